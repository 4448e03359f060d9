package audit

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// The table "replay_times" has each undisputed head that moved the log's time
// on, since a clock statement may take the log back to any of them.
const createTimes = "CREATE TABLE IF NOT EXISTS replay_times (size INTEGER PRIMARY KEY, signed_at INTEGER NOT NULL) STRICT"

// errTimesMissing reports a saved replay that began before times were kept.
var errTimesMissing = errors.New("the saved replay lacks the time of a head")

type headTime struct {
	size uint64
	at   time.Time
}

// clock follows the log's time through the entries of one run.
type clock struct {
	// times are the run's additions to the table, and keep is the largest size that stays in it.
	times []headTime
	keep  uint64
}

func saidIn(e *log.Replayed) *logstatement.Statement {
	s, err := statement.Parse(e.Statement)
	if err != nil || s.ContentType != statement.TypeLog {
		return nil
	}
	said, _ := logstatement.Parse(s) // admission refuses one that is malformed, or not the log's
	return said
}

// followClock checks that the log's time runs back only in the head of a clock
// statement, and no further than the last head that stays undisputed. Only a
// rules statement may come before it there. The entry has a statement.
func (r *replayer) followClock(ctx context.Context, position uint64, e *log.Replayed, head *receipts.Inclusion) error {
	ranBack, awaited := e.At.Before(r.HeadTime), r.AwaitsClock
	if e.At.After(r.HeadTime) {
		r.clock.times = append(r.clock.times, headTime{head.Size, e.At})
	}
	if !ranBack && !awaited && (e.Entry == nil || e.Entry.RewindsTo == nil) {
		return nil
	}
	said := saidIn(e)
	r.AwaitsClock = said != nil && said.Kind == logstatement.KindRules && head.Size == position+2
	if r.AwaitsClock {
		return nil
	}
	if said == nil || said.After == nil {
		return misbehaviourAt(position, "the log's clock runs back, to %v, with no clock statement", e.At)
	}
	floor, err := r.rewind(ctx, *said.After)
	if err != nil {
		return err
	}
	if e.At.Before(floor) {
		return misbehaviourAt(position, "the log's clock runs back to %v, behind the last undisputed head's %v", e.At, floor)
	}
	r.clock.times = append(r.clock.times, headTime{head.Size, e.At})
	return nil
}

// rewind forgets the times of the heads above a size, and returns the time at that size.
func (r *replayer) rewind(ctx context.Context, size uint64) (time.Time, error) {
	c := &r.clock
	c.keep = min(c.keep, size)
	for len(c.times) > 0 && c.times[len(c.times)-1].size > size {
		c.times = c.times[:len(c.times)-1]
	}
	if len(c.times) > 0 {
		return c.times[len(c.times)-1].at, nil
	}
	if !r.KeepsTimes {
		return time.Time{}, errTimesMissing
	}
	var seconds int64
	err := r.db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&seconds) },
		"SELECT signed_at FROM replay_times WHERE size <= ? ORDER BY size DESC LIMIT 1", int64(c.keep))
	return time.Unix(seconds, 0).UTC(), err
}

func (c *clock) save(ctx context.Context, tx *sqldb.Tx) error {
	if err := tx.Exec(ctx, "DELETE FROM replay_times WHERE size > ?", int64(c.keep)); err != nil {
		return err
	}
	for _, t := range c.times {
		if err := tx.Exec(ctx, "INSERT OR REPLACE INTO replay_times (size, signed_at) VALUES (?, ?)", int64(t.size), t.at.Unix()); err != nil {
			return err
		}
	}
	return nil
}
