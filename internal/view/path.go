package view

import (
	"encoding/hex"
	"fmt"
	"math/bits"

	"github.com/capsulelog/capsulelog/verify"
)

// The geometry of the drawing, in the units of its viewBox.
const (
	pathTop  = 46
	pathStep = 32
)

// Path is an inclusion proof, laid out from the root down to the entry.
type Path struct {
	Index                uint64
	Entries              string // the size of the tree, in words
	Root, EntryID        string
	Siblings             []Sibling
	RootY, LeafY, Height int
}

// Sibling is one hash of the proof, and the entries that it stands for.
type Sibling struct {
	Hash, Covers string
	Left         bool
	Y            int // of the node that it joins
}

// pathOf returns nil unless a receipt has passed.
func pathOf(r *verify.Report) *Path {
	if r.Log == nil {
		return nil
	}
	proof := r.Log.Inclusion
	p := &Path{
		Index: proof.Index, Entries: Plural(proof.Size, "entry", "entries"), Root: proof.Root.String(), EntryID: r.EntryID.String(),
		RootY: pathTop, LeafY: pathTop + pathStep*len(proof.Path) + pathStep/2,
	}
	p.Height = p.LeafY + pathTop
	// RFC 9162 splits a range at the largest power of two below its length.
	from, to := uint64(0), proof.Size
	for depth := range proof.Path {
		split := from + 1<<(bits.Len64(to-from-1)-1)
		s := Sibling{Hash: hex.EncodeToString(proof.Path[len(proof.Path)-1-depth]), Left: proof.Index >= split, Y: pathTop + pathStep*depth}
		if s.Left {
			s.Covers, from = span(from, split), split
		} else {
			s.Covers, to = span(split, to), split
		}
		p.Siblings = append(p.Siblings, s)
	}
	return p
}

func span(from, to uint64) string {
	if to-from == 1 {
		return fmt.Sprintf("entry %d", from)
	}
	return fmt.Sprintf("entries %d–%d", from, to-1)
}
