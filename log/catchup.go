package log

import (
	"context"
	"fmt"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Refresh returns a state that includes every commit so far, by any server.
func (l *Log) Refresh(ctx context.Context) (*Snapshot, error) {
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
	l.advancing.Lock()
	defer l.advancing.Unlock()
	if overtaken() { // by whoever held the lock
		return l.Snapshot(), nil
	} else if err := l.halted(); err != nil {
		return nil, err
	}
	s, err = l.catchUp(ctx, l.db)
	if isFinal(err) {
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
	} else if head.Size <= seen.Size && head.Tree != seen {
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

func forkError(seen, stored receipts.Tree) error {
	return fmt.Errorf("%w: this server has seen the head of size %d, and the database's head of size %d does not extend it; "+
		"the database was restored from an older backup or replaced, so nothing will be signed (see docs/operations.md)", ErrFork, seen.Size, stored.Size)
}
