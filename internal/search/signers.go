package search

import (
	"context"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/wire"
)

// standsForItsCapsule reports whether a list shows a matching entry. One capsule
// is one action, so of its statements only one is shown: the first that the
// reader may read, by the issuer that was asked for. The other filters judge
// that one, so that no capsule falls into two periods.
func (s Searcher) standsForItsCapsule(ctx context.Context, q *Query, r *index.Record) (bool, error) {
	if _, isCopy := r.Value(register.KeyCopy); !isCopy || q.everySigner {
		return true, nil
	}
	if operator, _ := r.Value(register.KeyOperator); q.issuer == "" && s.Reader.ReadsAllOf(operator) {
		return false, nil
	}
	view := s.Snapshot.Index()
	for earlier, err := range register.StatementsOf(ctx, view, r) {
		switch {
		case err != nil:
			return false, err
		case earlier.Position == r.Position:
			return true, nil
		case q.Unclosed && view.IsClosed(earlier.Position):
			return false, nil
		case register.CanRead(s.Reader, earlier) && (q.issuer == "" || earlier.Has(q.issuer)):
			return false, nil
		}
	}
	return true, nil
}

// otherSigners counts the other statements of an entry's capsule that the reader may read.
func (s Searcher) otherSigners(ctx context.Context, r *index.Record) (count int, err error) {
	for other, err := range register.StatementsOf(ctx, s.Snapshot.Index(), r) {
		if err != nil || count == wire.MaxSigners {
			return count, err
		}
		if other.Position != r.Position && register.CanRead(s.Reader, other) {
			count++
		}
	}
	return count, nil
}
