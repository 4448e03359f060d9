package log

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/migrations"
)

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
		if err == nil {
			l.config.Logger.Info("the log has recovered")
		} else if before == nil || isFinal(err) {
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

// maintain keeps Ready and the snapshot true while there are no requests.
func (l *Log) maintain(ctx context.Context) {
	var lastSeen *Snapshot
	every(ctx, 500*time.Millisecond, func() {
		if l.config.Signer == nil {
			_, err := l.Refresh(ctx)
			if ctx.Err() == nil {
				l.setTrouble(err)
			}
		} else if l.Snapshot() == lastSeen {
			_, _ = l.commit(context.WithoutCancel(ctx), nil) // it records its own trouble
		}
		lastSeen = l.Snapshot()
	})
}

func every(ctx context.Context, interval time.Duration, work func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			work()
		}
	}
}
