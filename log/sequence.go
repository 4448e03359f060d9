package log

import (
	"context"
	"errors"
	"runtime"

	"github.com/transparency-dev/tessera"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// Add queues an entry, and returns a function that waits until it is durable
// or refused. Entries are placed in the order of the calls to Add.
//
// After any error but a refusal the entry may still be in the log. Adding it
// again is safe, and tells.
func (l *Log) Add(ctx context.Context, e *Entry) func() (Added, error) {
	if l.add == nil {
		return func() (Added, error) { return Added{}, ErrReadOnly }
	}
	// Tessera's entries hold only the leaf, so the request passes it in the
	// context. It comes out in driver.add, which puts it on l.queue.
	r := &request{entry: e, done: make(chan struct{})}
	future := l.add(context.WithValue(ctx, requestKey{}, r), tessera.NewEntry(e.ID[:]))
	return func() (Added, error) {
		if _, err := future(); err != nil {
			return Added{}, err
		}
		return r.Added, nil
	}
}

// Gather keeps a commit from starting until done is called, so that a client's
// batch is not split over several heads. The caller must not wait for an entry meanwhile.
func (l *Log) Gather() (done func()) {
	l.queue.gathering.RLock()
	return l.queue.gathering.RUnlock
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
			return adviseReindex(errors.New("the index lacks records"))
		}
		at, err := l.headTime(ctx, tx, old.Head, requests)
		if err != nil {
			return err
		}

		records = old.index.Begin(tx, len(requests))
		ids, rows := make([]Hash, 0, len(requests)), make([][]any, 0, len(requests))
		for _, r := range requests {
			r.Position, r.Repeat, r.err = Place(ctx, records, r.entry, at)
			if r.err == nil && !r.Repeat {
				ids = append(ids, r.entry.ID)
				rows = append(rows, (&Stored{r.Position, r.entry.ID, r.entry.Statement}).row())
			}
		}
		if len(ids) < len(requests) && rewindOf(requests) != nil {
			return errors.New("the log changed while its time was being corrected; try again")
		}
		if len(ids) == 0 {
			return l.probe(ctx, tx)
		}

		// The signatures exist from here on, but leave only after the commit.
		// A crash before it loses them with everything else.
		next = &Snapshot{log: l, newFrom: old.Size}
		next.edge, filled = old.edge.extend(ids)
		next.Head = &Head{Head: l.config.Signer.SignHead(next.edge.tree(), old.Size, at)}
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
