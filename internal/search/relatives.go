package search

import (
	"cmp"
	"context"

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

// siblingsAtOnce spares a parent of many children a scan for each of them.
const siblingsAtOnce = 8

// descendants walks down from a capsule in log order, through the entries that
// the reader may read and that were in the log at the first page.
func (s Searcher) descendants(ctx context.Context, top *index.Record, cursor []uint64, visit visitor) (err error) {
	view, next := s.Snapshot.Index(), resume(s.Reader, cursor)
	if next.end == 0 {
		// The reader's own newest entry, so that a cursor says nothing of other tenants.
		if err := s.walk(ctx, &Query{Query: index.Query{Newest: true}, everySigner: true}, func(r *index.Record, _ func() []uint64) bool {
			next.end = r.Position + 1
			return false
		}); err != nil {
			return err
		}
	}
	siblingsPushed := map[uint64]bool{} // on this page
	pushChildren := func(parent, after uint64) error {
		pushed := 0
		for r, err := range view.Scan(ctx, index.Query{All: [][]index.Key{{register.KeyParent.Number(parent)}}, From: after + 1, To: next.end}) {
			if err != nil {
				return err
			} else if !register.CanRead(s.Reader, r) {
				continue
			}
			next.push(r)
			if pushed++; pushed == siblingsAtOnce {
				break
			}
			siblingsPushed[r.Position] = true
		}
		return nil
	}
	if len(next.positions) == 0 { // the first page, or a frontier that is gone
		err = pushChildren(top.Position, top.Position)
	}
	for len(next.positions) > 0 && err == nil {
		var r *index.Record
		if r, err = s.readable(next.pop(ctx, view)); r == nil {
			continue
		}
		if parent, ok := r.Number(register.KeyParent); ok && !siblingsPushed[r.Position] {
			err = pushChildren(parent, r.Position)
		}
		delete(siblingsPushed, r.Position)
		err = cmp.Or(err, pushChildren(r.Position, r.Position), ctx.Err())
		if err == nil && r.Position > next.done && !visit(r, func() []uint64 { return next.cursor(s.Reader, r.Position) }) {
			break
		}
	}
	return err
}
