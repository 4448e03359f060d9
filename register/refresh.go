package register

import (
	"context"
	"sync/atomic"

	"github.com/capsulelog/capsulelog/log"
)

// refresher lets callers share a query for the latest head. Strangers can cause
// that query, and must not fill the database's connections with it.
type refresher struct {
	begun atomic.Uint64 // queries so far

	// turn holds a value while a caller uses the fields below.
	turn     chan struct{}
	answered uint64 // the number of the query that gave these
	snapshot *log.Snapshot
	err      error
}

// refresh is Log.Refresh. Any query that began after the call did will do.
func (r *refresher) refresh(ctx context.Context, l *log.Log) (*log.Snapshot, error) {
	tooEarly := r.begun.Load()
	select {
	case r.turn <- struct{}{}:
		defer func() { <-r.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if r.answered > tooEarly {
		return r.snapshot, r.err
	}
	number := r.begun.Add(1)
	snapshot, err := l.Refresh(ctx)
	if ctx.Err() == nil { // that one caller gave up is no answer for the others
		r.answered, r.snapshot, r.err = number, snapshot, err
	}
	return snapshot, err
}
