package log

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// The kinds of key that the log gives every record. Callers use others.
const (
	kindID      index.Kind = '#'
	kindContent index.Kind = '='
)

// EntryID returns the id of a record's entry.
func EntryID(r *index.Record) (id Hash) {
	value, _ := r.Value(kindID)
	copy(id[:], value)
	return id
}

// Entry is a statement that asks to be added.
type Entry struct {
	// ID becomes the leaf.
	ID Hash
	// Content is equal for entries that differ only in their signature.
	Content   Hash
	Statement []byte
	Admit     Admit
	// Vouch, if set, must pass before the sender is told that the content is in
	// the log under another signature. Otherwise anyone could probe for it.
	Vouch func(ctx context.Context, history index.View, at time.Time) error
}

// Admit decides on an entry, given every earlier one and the time of the head
// that will cover it. It runs under the write lock, so it must be quick. Its
// error refuses this entry alone.
type Admit func(ctx context.Context, history index.View, at time.Time) (*index.Record, error)

// ResignedError reports content that is in the log under another signature.
type ResignedError struct{ First uint64 }

func (e *ResignedError) Error() string {
	return fmt.Sprintf("the same content is already in the log, as entry %d", e.First)
}

// Place gives an entry its position, or finds the one that it already has. The
// server calls it to extend the log, and an auditor to replay it.
func Place(ctx context.Context, batch *index.Batch, e *Entry, at time.Time) (position uint64, repeat bool, err error) {
	id, content := kindID.Key(string(e.ID[:])), kindContent.Key(string(e.Content[:]))
	if first, err := batch.Latest(ctx, content); err != nil {
		return 0, false, err
	} else if first != nil && first.Has(id) {
		return first.Position, true, nil
	} else if first != nil {
		if e.Vouch != nil {
			err = e.Vouch(ctx, batch.View, at)
		}
		return 0, false, cmp.Or[error](err, &ResignedError{first.Position})
	}
	record, err := e.Admit(ctx, batch.View, at)
	if err != nil {
		return 0, false, err
	}
	record.Keys = append(record.Keys, id, content)
	batch.Add(record)
	return record.Position, false, nil
}

// sequence commits batches until the queue is closed and empty. A batch is
// whatever queued up during the last commit.
func (l *Log) sequence(ctx context.Context) {
	for range l.queue.wake {
		for {
			if l.queue.length() < fairBatch {
				runtime.Gosched() // let the handlers that are ready join this batch
			}
			batch := l.queue.take()
			if len(batch) == 0 {
				break
			}
			s, err := l.commit(ctx, batch)
			for _, r := range batch {
				// A refusal may rest on an entry that was just rolled back, so
				// a failed commit overrides it.
				if r.Snapshot = s; err != nil {
					r.err = err
				}
				close(r.done)
			}
		}
	}
}

// commit is the log's whole write path. An empty batch only checks that the
// database is there and still holds this history.
func (l *Log) commit(ctx context.Context, requests []*request) (_ *Snapshot, err error) {
	l.advancing.Lock()
	defer l.advancing.Unlock()
	if err := l.halted(); err != nil {
		return nil, err
	}
	defer func() { l.setTrouble(err) }()

	var old, next *Snapshot
	var records *index.Batch
	var filled []*tile
	err = l.db.Write(ctx, func(tx *sqldb.Tx) (err error) {
		// Holding the lock, learn what has happened since our last commit. If
		// that one's outcome was unknown, this settles it.
		if old, err = l.catchUp(ctx, tx); err != nil {
			return err
		} else if indexed, err := index.Stored(ctx, tx); err != nil {
			return err
		} else if indexed != old.Size {
			return errors.New("the index is being rebuilt")
		}
		at := l.config.Now().Truncate(time.Second)
		if at.Before(old.Time) {
			at = old.Time
		}

		records = old.index.Begin(tx, len(requests))
		ids, rows := make([]Hash, 0, len(requests)), make([][]any, 0, len(requests))
		for _, r := range requests {
			if r.Position, r.Repeat, r.err = Place(ctx, records, r.entry, at); r.err == nil && !r.Repeat {
				ids, rows = append(ids, r.entry.ID), append(rows, (&Stored{r.Position, r.entry.ID, r.entry.Statement}).row())
			}
		}
		if len(ids) == 0 {
			return l.probe(ctx, tx)
		}

		// The signatures exist from here on, but leave only after the commit.
		// A crash before it loses them with everything else.
		next = &Snapshot{log: l, newFrom: old.Size}
		next.edge, filled = old.edge.extend(ids)
		next.Head = &Head{Head: l.config.Signer.SignHead(next.edge.tree(), at)}
		if next.Checkpoint, err = l.signCheckpoint(ctx, next.Size, next.Root[:]); err != nil {
			return err
		} else if err := tx.Insert(ctx, &entriesTable, rows...); err != nil {
			return err
		} else if err := tx.Insert(ctx, &tilesTable, tileRows(filled)...); err != nil {
			return err
		} else if err := records.Write(ctx); err != nil {
			return err
		}
		return tx.Insert(ctx, &headsTable, next.row())
	})
	if err != nil || next == nil {
		return old, err
	}

	// The batch is durable. After a crash or an error here, the next catchUp
	// or Open finds it, and a retry gets its receipt as a repeat. The guard
	// comes first: no head may leave that a restart could forget.
	if err := l.guard.record(next.Head); err != nil {
		return nil, err
	} else if next.index, err = records.Committed(ctx, l.db); err != nil {
		return nil, err
	}
	for _, t := range filled { // the batch's receipts are about to need them
		l.tiles.Add(t.id, t)
	}
	l.snapshot.Store(next)
	return next, nil
}

// probe writes something after a failure, so that the log calls itself ready
// only once writes work again.
func (l *Log) probe(ctx context.Context, tx *sqldb.Tx) error {
	if l.Ready() == nil {
		return nil
	}
	padding := make([]byte, 64<<10)
	_, _ = rand.Read(padding) // so that it neither compresses nor matches the last one
	return tx.Exec(ctx, "INSERT INTO probe (id, padding) VALUES (0, ?) ON CONFLICT (id) DO UPDATE SET padding = excluded.padding", padding)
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
