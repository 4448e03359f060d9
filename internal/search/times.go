package search

import (
	"context"
	"time"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/wire"
)

// withTimes returns a search's query of the index, with its periods applied.
//
// A record has the time that its statement claims. The time of logging rises
// with the position, so a bound on it is a bound on the position. The effective
// time is the earlier of the two. So it is at or after "since" if both are, and
// before "until" if either is.
func (s Searcher) withTimes(ctx context.Context, q *Query) (query index.Query, err error) {
	query = q.Query
	disputes, err := register.Disputes(ctx, s.Snapshot.Index())
	loggedBefore := func(t *time.Time, otherwise uint64) uint64 {
		if t == nil || err != nil {
			return otherwise
		}
		var count uint64
		count, err = register.LoggedBefore(ctx, s.Snapshot, disputes, *t)
		return count
	}
	query.From = max(loggedBefore(q.logged.since, 0), loggedBefore(q.effective.since, 0))
	query.To = loggedBefore(q.logged.until, s.Snapshot.Size)
	query.UntilFrom = loggedBefore(q.effective.until, 0)
	if since := q.effective.since; since != nil {
		query.Since = new(since.UnixMicro())
	}
	if until := q.effective.until; until != nil {
		query.Until = new(until.UnixMicro())
	}
	return query, err
}

// date gives a hit the times that its first head bears out.
func (s Searcher) date(ctx context.Context, hit *wire.Hit, head *log.Head) error {
	disputes, err := register.Disputes(ctx, s.Snapshot.Index())
	by, disputed := disputes.TimeOf(head.Size, head.Time)
	hit.LoggedAt, hit.Times = by, verify.TimesOf(&hit.Fields, by)
	if disputed {
		hit.Times = verify.DisputedTimesOf(&hit.Fields, head.Time, by)
	}
	return err
}
