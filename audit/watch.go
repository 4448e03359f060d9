package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/receipts"
)

// ErrStalled reports a log that has stopped doing its job.
var ErrStalled = errors.New("the log has stalled")

// Watch says how often to audit, and what counts as a stall.
type Watch struct {
	Interval time.Duration
	// StallAfter is how long the log may be unreachable, unable to write, or
	// holding entries that its checkpoint does not advance to.
	StallAfter time.Duration
	// MaxIdle, if set, is how long it may go without a new entry. A quiet log
	// signs no new heads, so by default that is no fault.
	MaxIdle time.Duration
	// Report is told of the first audit, and of each that finds the log grown.
	Report func(*Result) error
	// Warn, if set, is told when trouble begins that will be a stall if it lasts.
	Warn func(error)
}

// Watch audits until the context ends, which returns nil, or the log
// misbehaves or stalls. others are checked once.
func (a *Auditor) Watch(ctx context.Context, w Watch, others ...Head) error {
	watcher := *a
	watcher.Client = behindProxy(a.Client)
	return watcher.watch(ctx, w, others)
}

func (a *Auditor) watch(ctx context.Context, w Watch, others []Head) error {
	healthy, grew, troubled := time.Now(), time.Now(), false
	var reported uint64 // no tree is empty, so 0 means none yet
	for {
		if reported == 0 {
			_ = a.Client.Ready(ctx) // this shows the proxyFilter whether the source is a server or a mirror
		}
		result, err := a.Audit(ctx, others...)
		if err != nil && !client.IsTransient(err) && ctx.Err() == nil {
			return err
		}
		if err == nil && result.Size > reported {
			if err := w.Report(result); err != nil {
				return err
			}
			grew, reported, others = time.Now(), result.Size, nil
		}
		if err == nil && result.Size == result.PreviousSize {
			err = a.checkIdle(ctx, receipts.Tree{Size: result.Size, Root: result.Root})
		}
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // stopping is not a failure
		case err == nil:
			healthy = time.Now()
		case time.Since(healthy) >= w.StallAfter:
			return fmt.Errorf("%w for %v: %w", ErrStalled, w.StallAfter, err)
		case !troubled && w.Warn != nil:
			w.Warn(err)
		}
		troubled = err != nil
		if w.MaxIdle > 0 && time.Since(grew) >= w.MaxIdle {
			return fmt.Errorf("%w: no new entry for %v", ErrStalled, w.MaxIdle)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(w.Interval):
		}
	}
}

// checkIdle tells a quiet log from a stuck one. A mirror has neither route.
func (a *Auditor) checkIdle(ctx context.Context, tree receipts.Tree) error {
	if err := a.Client.Ready(ctx); err != nil && !client.IsNotFound(err) {
		return err
	}
	latest, err := a.Client.Extension(ctx, tree, 0)
	if client.IsNotFound(err) {
		return nil
	} else if err == nil && latest.Size > tree.Size {
		err = fmt.Errorf("its checkpoint stays at %d of %d entries", tree.Size, latest.Size)
	}
	return err
}
