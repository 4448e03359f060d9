package receipts

import (
	"crypto/sha256"
	"encoding/binary"
	"sync/atomic"

	"github.com/transparency-dev/merkle/rfc6962"
)

// HashLeaf returns the RFC 9162 hash of the leaf that holds an entry id.
func HashLeaf(id Hash) Hash {
	var preimage [1 + len(id)]byte
	copy(preimage[1:], id[:])
	return sha256.Sum256(preimage[:])
}

// HashChildren returns the RFC 9162 hash of an inner node.
func HashChildren(left, right Hash) Hash {
	preimage := [1 + 2*len(left)]byte{1}
	copy(preimage[1+copy(preimage[1:], left[:]):], right[:])
	return sha256.Sum256(preimage[:])
}

// Hasher is merkle's own hasher, with fewer allocations on the path that every
// proof takes.
var Hasher = hasher{rfc6962.DefaultHasher}

type hasher struct{ *rfc6962.Hasher }

func (h hasher) HashLeaf(leaf []byte) []byte {
	if len(leaf) != sha256.Size {
		return h.Hasher.HashLeaf(leaf)
	}
	node := HashLeaf(Hash(leaf))
	return node[:]
}

func (h hasher) HashChildren(left, right []byte) []byte {
	if len(left) != sha256.Size || len(right) != sha256.Size {
		return h.Hasher.HashChildren(left, right)
	}
	parent := HashChildren(Hash(left), Hash(right))
	return parent[:]
}

// pathHasher is Hasher for inclusion proofs. The paths of neighbouring entries
// differ only near their leaves, so it remembers the nodes that it met last.
type pathHasher struct {
	hasher
	recent [1024]atomic.Pointer[family]
}

type family struct{ left, right, parent Hash }

var paths = &pathHasher{hasher: Hasher}

// HashChildren takes nodes of 32 bytes. Its result is shared, and must not be changed.
func (h *pathHasher) HashChildren(left, right []byte) []byte {
	slot := &h.recent[int(binary.BigEndian.Uint16(left))%len(h.recent)]
	f := slot.Load()
	if f == nil || f.left != Hash(left) || f.right != Hash(right) {
		f = &family{Hash(left), Hash(right), HashChildren(Hash(left), Hash(right))}
		slot.Store(f)
	}
	return f.parent[:]
}
