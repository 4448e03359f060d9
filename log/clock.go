package log

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// MaxClockSkew is how far a server's clock may be behind the log's time, or from its database's.
const MaxClockSkew = 5 * time.Minute

// ErrClock reports a clock that cannot be trusted to date a head.
var ErrClock = errors.New("a clock is wrong, so nothing is signed")

// Now returns the time on this server's clock.
func (l *Log) Now() time.Time { return l.config.Now() }

// headTime returns the time for the head that follows old. It runs back only for
// a batch that says why, and then no further than the head that it names.
func (l *Log) headTime(ctx context.Context, tx *sqldb.Tx, old *Head, requests []*request) (time.Time, error) {
	floor := old
	if size := rewindOf(requests); size != nil {
		heads, err := readHeads(ctx, tx, "WHERE size <= ? ORDER BY size DESC LIMIT 1", int64(*size))
		if err != nil {
			return time.Time{}, err
		}
		floor = append(heads, new(Head))[0]
	}
	if err := l.checkDatabaseClock(ctx, tx); err != nil {
		return time.Time{}, err
	}
	now := l.Now().Truncate(time.Second)
	if now.Before(floor.Time) {
		return floor.Time, checkNotBehind(now, floor)
	}
	return now, nil
}

func rewindOf(requests []*request) *uint64 {
	for _, r := range requests {
		if r.entry.RewindsTo != nil {
			return r.entry.RewindsTo
		}
	}
	return nil
}

func checkNotBehind(now time.Time, head *Head) error {
	if head.Time.Sub(now) <= MaxClockSkew {
		return nil
	}
	return fmt.Errorf("%w: this server's says %s, and the head of size %d is dated %s; set this clock, or if the head's time is the wrong one, run `logserver correct-clock`",
		ErrClock, timeText(now), head.Size, timeText(head.Time))
}

func (l *Log) checkDatabaseClock(ctx context.Context, tx *sqldb.Tx) error {
	if l.simulatedClock {
		return nil
	}
	theirs, hasClock, err := tx.Clock(ctx)
	if err != nil || !hasClock {
		return err
	}
	if ours := l.Now(); ours.Sub(theirs).Abs() > MaxClockSkew {
		return fmt.Errorf("%w: this server's says %s, and PostgreSQL's %s", ErrClock, timeText(ours), timeText(theirs))
	}
	return nil
}

func timeText(t time.Time) string { return t.UTC().Format(time.RFC3339) }
