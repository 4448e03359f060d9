package search

import (
	"cmp"
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
)

// ancestors walks up from a capsule, and stops below one that the reader may not read.
func (s Searcher) ancestors(ctx context.Context, r *index.Record, cursor []uint64, visit visitor) (err error) {
	view := s.Snapshot.Index()
	if cursor != nil {
		r, err = s.readable(view.Record(ctx, cursor[0]))
	}
	for r != nil && ctx.Err() == nil {
		parent, ok := r.Number(register.KeyParent)
		if !ok {
			break
		}
		r, err = s.readable(view.Record(ctx, parent))
		if r != nil && !visit(r, func() []uint64 { return []uint64{parent} }) {
			break
		}
	}
	return cmp.Or(err, ctx.Err())
}

// descendants walks down from a capsule in log order, through the entries that
// the reader may read.
//
// The frontier holds the next unvisited child of every visited capsule. A
// cursor carries it, so that a page of a deep chain costs the same wherever it
// starts. When it is too large for that, the next page walks from the top.
func (s Searcher) descendants(ctx context.Context, top *index.Record, cursor []uint64, visit visitor) error {
	view := s.Snapshot.Index()
	var frontier []*index.Record // latest first
	push := func(r *index.Record, err error) error {
		if r != nil {
			at, known := slices.BinarySearchFunc(frontier, r, func(a, b *index.Record) int { return cmp.Compare(b.Position, a.Position) })
			if !known {
				frontier = slices.Insert(frontier, at, r)
			}
		}
		return err
	}
	nextChild := func(parent, after uint64) (*index.Record, error) {
		for r, err := range view.Scan(ctx, index.Query{All: [][]index.Key{{register.KeyParent.Number(parent)}}, From: after + 1}) {
			if err != nil || register.CanRead(s.Reader, r) {
				return r, err
			}
		}
		return nil, nil
	}

	var done uint64
	var err error
	if cursor != nil {
		done = cursor[0]
	}
	if len(cursor) <= 1 {
		err = push(nextChild(top.Position, top.Position))
	} else {
		for _, position := range cursor[1:] {
			err = cmp.Or(err, push(s.readable(view.Record(ctx, position))))
		}
	}
	for len(frontier) > 0 && err == nil {
		r := frontier[len(frontier)-1]
		frontier = frontier[:len(frontier)-1]
		if parent, ok := r.Number(register.KeyParent); ok {
			err = push(nextChild(parent, r.Position))
		}
		if err = cmp.Or(err, push(nextChild(r.Position, r.Position)), ctx.Err()); err != nil || r.Position <= done {
			continue
		}
		if !visit(r, func() []uint64 {
			positions := []uint64{r.Position}
			for i := 0; i < len(frontier) && len(frontier) < maxCursor; i++ {
				positions = append(positions, frontier[i].Position)
			}
			return positions
		}) {
			break
		}
	}
	return err
}
