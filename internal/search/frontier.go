package search

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// frontier holds the next unvisited children of every capsule that a walk has
// visited. It goes from one page to the next, so that a page costs the same
// wherever it starts.
type frontier struct {
	// The walk lists the entries between these two. Without an end, it would
	// list some of those that are logged meanwhile, and skip others.
	done, end uint64
	positions []uint64                 // rising
	records   map[uint64]*index.Record // those that this page has read already
}

// A walk's cursor is: done, 0, end, positions. When these are too many they are
// parked here, and the cursor has 0 and their digest instead. If they are gone,
// or on another server, that page walks from the top.
//
// Each party has a lot of its own, so that no tenant can push out another's.
var parked, _ = lru.New[fair.Party, *lot](64) // fails only for a size of 0

type lot = lru.Cache[ticket, []uint64]

func lotOf(reader *policy.Reader) *lot {
	party := fair.Reader(reader)
	if known, ok := parked.Get(party); ok {
		return known
	}
	fresh, _ := lru.New[ticket, []uint64](16) // as above
	parked.Add(party, fresh)
	return fresh
}

type ticket struct {
	reader keys.Digest
	digest uint64
}

func resume(reader *policy.Reader, cursor []uint64) *frontier {
	f := &frontier{records: map[uint64]*index.Record{}}
	if len(cursor) > 0 {
		f.done = cursor[0]
	}
	if len(cursor) < 3 || cursor[1] != 0 {
		return f
	}
	f.end, f.positions = cursor[2], cursor[3:]
	if len(f.positions) == 2 && f.positions[0] == 0 {
		t := ticket{reader.Key.Thumbprint, f.positions[1]}
		own := lotOf(reader)
		f.positions, _ = own.Peek(t)
		own.Remove(t)
	}
	f.positions = slices.Compact(slices.Sorted(slices.Values(f.positions)))
	return f
}

func (f *frontier) cursor(reader *policy.Reader, done uint64) []uint64 {
	cursor := []uint64{done, 0, f.end}
	if len(cursor)+len(f.positions) <= maxCursor {
		return append(cursor, f.positions...)
	}
	digest := sha256.Sum256(appendPositions(nil, f.positions))
	t := ticket{reader.Key.Thumbprint, binary.BigEndian.Uint64(digest[:]) % maxPosition}
	lotOf(reader).Add(t, slices.Clone(f.positions))
	return append(cursor, 0, t.digest)
}

func (f *frontier) push(r *index.Record) {
	if at, known := slices.BinarySearch(f.positions, r.Position); !known {
		f.positions, f.records[r.Position] = slices.Insert(f.positions, at, r.Position), r
	}
}

// pop returns nil for a position that is not in the log.
func (f *frontier) pop(ctx context.Context, view index.View) (*index.Record, error) {
	position := f.positions[0]
	r := f.records[position]
	f.positions = f.positions[1:]
	if delete(f.records, position); r == nil {
		return view.Record(ctx, position)
	}
	return r, nil
}
