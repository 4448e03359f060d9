package log

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/migrations"
)

var errOverdue = fmt.Errorf("%w: it has kept this server waiting for %v", sqldb.ErrStalled, sqldb.StallLimit)

// Ready returns nil if the log can do its job: write, or for a read-only
// server, follow the database.
func (l *Log) Ready() error {
	if err := l.trouble.Load(); err != nil {
		return *err
	}
	return l.guard.err()
}

func isFinal(err error) bool { return errors.Is(err, ErrFork) || errors.Is(err, sqldb.ErrReplaced) }

func (l *Log) halted() error {
	if err := l.Ready(); isFinal(err) {
		return err
	}
	return nil
}

// stalled returns an error while the database is not completing commits. Only
// maintain waits for it then; everybody else is told at once.
func (l *Log) stalled() error {
	if err := l.Ready(); errors.Is(err, sqldb.ErrStalled) {
		return err
	}
	return nil
}

func (l *Log) setTrouble(err error) {
	for {
		before := l.trouble.Load()
		if before == nil && err == nil || before != nil && isFinal(*before) {
			return
		}
		after := &err
		if err == nil {
			after = nil
		}
		if !l.trouble.CompareAndSwap(before, after) {
			continue
		}
		l.queue.setStall(l.stalled)
		newStall := before != nil && errors.Is(err, sqldb.ErrStalled) && err.Error() != (*before).Error()
		if err == nil {
			l.config.Logger.Info("the log has recovered")
		} else if before == nil || isFinal(err) || newStall {
			l.config.Logger.Error("the log cannot advance", "error", err)
		}
		return
	}
}

// probe writes something after a failure, so that the log calls itself ready
// only once writes work again.
func (l *Log) probe(ctx context.Context, tx *sqldb.Tx) error {
	if l.Ready() == nil {
		return nil
	}
	padding := make([]byte, 64<<10)
	_, _ = rand.Read(padding) // so that it neither compresses nor matches the last one
	return tx.Exec(ctx, "INSERT INTO probe (id, padding, writer_schema) VALUES (0, ?, ?) ON CONFLICT (id) DO UPDATE SET padding = excluded.padding",
		padding, migrations.Version)
}

// maintain keeps Ready and the snapshot true while there are no requests. What
// holds up a commit holds up its next round too, so it times the rounds.
func (l *Log) maintain(ctx context.Context) {
	var lastSeen *Snapshot
	every(ctx, 500*time.Millisecond, func() {
		overdue := time.AfterFunc(sqldb.StallLimit, func() {
			if l.stalled() == nil && ctx.Err() == nil {
				l.setTrouble(errOverdue)
			}
		})
		defer overdue.Stop()
		if l.config.Signer == nil {
			l.follow(ctx)
		} else if l.Snapshot() == lastSeen || l.Ready() != nil {
			_, _ = l.commit(context.WithoutCancel(ctx), nil) // it records its own trouble
		}
		lastSeen = l.Snapshot()
	})
}

// follow is a read-only server's round.
func (l *Log) follow(ctx context.Context) {
	_, err := l.refresh(ctx, l.halted)
	if ctx.Err() == nil {
		l.setTrouble(err)
	}
}

func every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-ticker.C:
			work()
		}
	}
}
