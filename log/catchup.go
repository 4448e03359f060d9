package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Refresh returns a state that includes every commit so far, by any server.
func (l *Log) Refresh(ctx context.Context) (*Snapshot, error) {
	return l.refresh(ctx, func() error { return cmp.Or(l.halted(), l.stalled()) })
}

// refresh gives up if it would have to catch up while obstacle returns an error.
func (l *Log) refresh(ctx context.Context, obstacle func() error) (*Snapshot, error) {
	s := l.Snapshot()
	if !l.db.Shared {
		return s, nil
	}
	head, err := readLatestHead(ctx, l.db)
	if err != nil || head.Tree == s.Tree {
		return s, err
	}
	overtaken := func() bool { return head.Size > s.Size && l.Snapshot().Size >= head.Size }
	if overtaken() {
		return l.Snapshot(), nil
	}
	if err := obstacle(); err != nil {
		return nil, err
	}
	l.advancing.Lock()
	defer l.advancing.Unlock()
	if overtaken() { // by whoever held the lock
		return l.Snapshot(), nil
	} else if err := obstacle(); err != nil {
		return nil, err
	}
	s, err = l.catchUp(ctx, l.db)
	if isFinal(err) || errors.Is(err, sqldb.ErrStalled) {
		l.setTrouble(err)
	}
	return s, err
}

// catchUp brings the snapshot to the database's latest head: one from another
// server, or our own after a commit whose outcome was unknown. The caller
// holds l.advancing.
func (l *Log) catchUp(ctx context.Context, db sqldb.Reader) (*Snapshot, error) {
	old := l.Snapshot()
	head, err := readLatestHead(ctx, db)
	seen := l.guard.seen
	if err != nil || head.Tree == seen && old.Size == seen.Size {
		return old, err
	}
	if err := l.confirm(ctx, db, head); err != nil {
		return nil, err
	}
	if head.Size <= seen.Size && head.Tree != seen {
		return nil, forkError(seen, head.Tree)
	} else if err := head.checkSignature(l.config.Key); err != nil {
		return nil, err
	}
	s := &Snapshot{Head: head, log: l, edge: old.edge, newFrom: head.Size}
	for s.edge.size < head.Size {
		to := min(head.Size, s.edge.size+maxBatch)
		if s.edge.size < seen.Size {
			to = min(to, seen.Size)
		}
		ids, err := readHashes(ctx, db, 0, s.edge.size, to)
		if err != nil {
			return nil, err
		} else if s.edge, _ = s.edge.extend(ids); to == seen.Size && s.edge.tree() != seen {
			break
		}
	}
	if s.edge.tree() != head.Tree {
		// Damage can be repaired, where a fork is final, so tell them apart.
		if err := walk(ctx, db, old.Size, head.Size, func([]Stored, []*Head) error { return nil }); err != nil {
			return nil, err
		}
		return nil, forkError(old.Tree, head.Tree)
	}
	// Sync advances state that snapshots share, so nothing after it may fail.
	if err := l.guard.record(head); err != nil {
		return nil, err
	} else if s.index, err = old.index.Sync(ctx, db, head.Size); err != nil {
		return nil, err
	}
	l.snapshot.Store(s)
	return s, nil
}

// confirm comes before any use of a head that this server did not see committed.
// A head that a failover could still lose must reach neither a receipt nor the
// fork guard, and the old head of a standby must not pass for a rollback.
func (l *Log) confirm(ctx context.Context, from sqldb.Reader, head *Head) error {
	return l.db.Confirm(ctx, from, func(primary sqldb.Reader) error {
		// An older head than this server knows counts only if it is still the latest.
		rest, args := "ORDER BY size DESC LIMIT 1", []any(nil)
		if head.Size > l.guard.seen.Size {
			rest, args = "WHERE size = ?", []any{int64(head.Size)}
		}
		heads, err := readHeads(ctx, primary, rest, args...)
		if err != nil {
			return err
		}
		var found receipts.Tree
		if len(heads) > 0 {
			found = heads[0].Tree
		}
		if found != head.Tree {
			return errors.New("two connections to the database show different heads, as during a failover")
		}
		return nil
	})
}

// readDurableHead returns the latest head for a start, waiting for a missing
// standby unless the fork guard shows that head to have been confirmed before.
func (l *Log) readDurableHead(ctx context.Context, saved receipts.Tree) (head *Head, err error) {
	err = sqldb.Outwait(ctx, l.config.Logger, func() error {
		head, err = readLatestHead(ctx, l.db)
		if err != nil || head.Tree == saved || head.Size == 0 {
			return err
		}
		return l.confirm(ctx, l.db, head)
	})
	return head, err
}

func forkError(seen, stored receipts.Tree) error {
	return fmt.Errorf("%w: this server has seen the head of size %d, and the database's head of size %d does not extend it; "+
		"the database was restored from an older backup or replaced, so nothing will be signed (see docs/operations.md)", ErrFork, seen.Size, stored.Size)
}
