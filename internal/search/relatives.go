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

// descendants walks down from a capsule in log order, through the entries that
// the reader may read.
func (s Searcher) descendants(ctx context.Context, top *index.Record, cursor []uint64, visit visitor) (err error) {
	view, next := s.Snapshot.Index(), resume(s.Reader, cursor)
	pushChild := func(parent, after uint64) error {
		for r, err := range view.Scan(ctx, index.Query{All: [][]index.Key{{register.KeyParent.Number(parent)}}, From: after + 1}) {
			if err != nil {
				return err
			} else if register.CanRead(s.Reader, r) {
				next.push(r)
				break
			}
		}
		return nil
	}
	var done uint64
	if cursor != nil {
		done = cursor[0]
	}
	if len(next.positions) == 0 { // the first page, or a frontier that is gone
		err = pushChild(top.Position, top.Position)
	}
	for len(next.positions) > 0 && err == nil {
		var r *index.Record
		if r, err = s.readable(next.pop(ctx, view)); r == nil {
			continue
		}
		if parent, ok := r.Number(register.KeyParent); ok {
			err = pushChild(parent, r.Position)
		}
		err = cmp.Or(err, pushChild(r.Position, r.Position), ctx.Err())
		if err == nil && r.Position > done && !visit(r, func() []uint64 { return next.cursor(s.Reader, r.Position) }) {
			break
		}
	}
	return err
}
