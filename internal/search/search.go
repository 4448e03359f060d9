package search

import (
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

// maxPageBytes ends a page early when its statements are large.
const maxPageBytes = 4 << 20

// Searcher is one reader's view of one state of the log.
type Searcher struct {
	Snapshot *log.Snapshot
	Reader   *policy.Reader
}

// visitor takes each result in turn, and returns false to stop. cursor gives
// what a later page needs to go on after that result.
type visitor func(r *index.Record, cursor func() []uint64) bool

// Page returns one page of results. Entries are never moved or removed, so
// paging neither skips nor repeats while the log grows.
func (s Searcher) Page(ctx context.Context, q *Query) (page wire.Page, err error) {
	page.Entries = []wire.Hit{}
	var last []uint64 // set once the page is full
	var hitErr error
	size := 0
	err = s.walk(ctx, q, func(r *index.Record, cursor func() []uint64) bool {
		if last != nil {
			page.Next = encodeCursor(last)
			return false
		}
		var hit wire.Hit
		hit, hitErr = s.Hit(ctx, r)
		page.Entries = append(page.Entries, hit)
		size += sizeOf(&hit)
		if len(page.Entries) == q.Limit || size > maxPageBytes {
			last = cursor()
		}
		return hitErr == nil
	})
	if hitErr != nil {
		err = hitErr
	}
	return page, err
}

// sizeOf returns what a hit counts towards maxPageBytes: its statement, and any
// long text that it quotes from it, which escaping can make six times longer.
func sizeOf(hit *wire.Hit) int {
	const usualText, escaped = 1 << 10, 6
	text := 0
	for _, field := range []string{
		hit.Issuer, hit.Subject, hit.ActionID, hit.ActionType, hit.Developer, hit.Timestamp, hit.VerdictClass,
		hit.Decision, hit.Approver, hit.EffectType, hit.EffectStatus, hit.Relation, hit.AuthzRef,
	} {
		text += len(field)
	}
	return len(hit.Statement) + escaped*max(text-usualText, 0)
}

func (s Searcher) walk(ctx context.Context, q *Query, visit visitor) error {
	view := s.Snapshot.Index()
	query, err := s.withTimes(ctx, q)
	if err != nil || query.To == 0 {
		return err
	}
	if q.relation != "" {
		relative, err := s.readable(view.Latest(ctx, q.relative))
		if relative == nil {
			return err
		}
		matching := func(r *index.Record, cursor func() []uint64) bool {
			return !view.Matches(&query, r) || visit(r, cursor)
		}
		switch q.relation {
		case "ancestors_of":
			return s.ancestors(ctx, relative, q.cursor, matching)
		case "descendants_of":
			return s.descendants(ctx, relative, q.cursor, matching)
		}
		query.All = slices.Insert(slices.Clone(query.All), 0, []index.Key{register.KeyParent.Number(relative.Position)})
		query.From = max(query.From, relative.Position)
	}
	if keys := register.ReadableKeys(s.Reader); keys != nil {
		query.All = append(slices.Clip(query.All), keys)
	}
	if q.cursor != nil && q.Newest {
		if query.To = min(query.To, q.cursor[0]); query.To == 0 {
			return nil
		}
	} else if q.cursor != nil {
		query.From = max(query.From, q.cursor[0]+1)
	}
	for r, err := range view.Scan(ctx, query) {
		if err != nil {
			return err
		}
		if !register.CanRead(s.Reader, r) {
			continue
		}
		listed, err := s.standsForItsCapsule(ctx, q, r)
		if err != nil {
			return err
		}
		if listed && !visit(r, func() []uint64 { return []uint64{r.Position} }) {
			break
		}
	}
	return nil
}

// readable passes on a lookup's result, with what is forbidden made absent.
func (s Searcher) readable(r *index.Record, err error) (*index.Record, error) {
	if err != nil || r == nil || !register.CanRead(s.Reader, r) {
		return nil, err
	}
	return r, nil
}

// Find returns the entry with an id, or log.ErrNotFound if it is absent or forbidden.
func (s Searcher) Find(ctx context.Context, id log.Hash) (*index.Record, error) {
	r, err := s.readable(s.Snapshot.Find(ctx, id))
	if r == nil && err == nil {
		err = log.ErrNotFound
	}
	return r, err
}

// Hit describes an entry that the reader may read.
func (s Searcher) Hit(ctx context.Context, r *index.Record) (wire.Hit, error) {
	signed, head, err := Statement(ctx, s.Snapshot, r.Position)
	if err != nil {
		return wire.Hit{}, err
	}
	hit := wire.Hit{Index: r.Position, EntryID: log.EntryID(r), Summary: verify.Summarize(signed), Statement: signed.Encode()}
	if err := s.date(ctx, &hit, head); err != nil {
		return wire.Hit{}, err
	}
	if hit.Kind != verify.KindCapsule {
		return hit, nil
	}
	if hit.OtherSigners, err = s.otherSigners(ctx, r); err != nil {
		return wire.Hit{}, err
	}
	first, err := register.FirstStatement(ctx, s.Snapshot.Index(), r)
	if err != nil {
		return wire.Hit{}, err
	}
	hit.Open = hit.IsOpen() && !s.Snapshot.Index().IsClosed(first.Position)
	if first.Has(register.KeyRival.Key("")) {
		hit.Findings = []string{capsule.ConcurrentSupersedes().Code}
	}
	return hit, nil
}
