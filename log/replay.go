package log

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Replayed is an entry of a log, on its way through admission again.
type Replayed struct {
	ID Hash
	// Statement is nil for an entry that the caller may not read.
	Statement []byte
	// At is the time of the first head that covers the entry.
	At time.Time

	// A Preparer sets one of these for each entry that has a statement.
	Entry *Entry
	Err   error
}

// Preparer turns logged statements back into the entries that they were added
// as. It gets the log's entries in order, perhaps before earlier ones are placed.
type Preparer func(entries []Replayed)

// ReplayError names an entry that could not be placed where the log has it.
type ReplayError struct {
	Position uint64
	Err      error
}

func (e *ReplayError) Error() string { return fmt.Sprintf("entry %d: %v", e.Position, e.Err) }

func (e *ReplayError) Unwrap() error { return e.Err }

// Replay places the next entries of a log in an index, as the sequencer did,
// and returns the grown index. save, if set, joins the same transaction.
func Replay(ctx context.Context, db *sqldb.DB, ix *index.Index, entries []Replayed, save func(*sqldb.Tx, index.View) error) (*index.Index, error) {
	var batch *index.Batch
	if err := db.Write(ctx, func(tx *sqldb.Tx) error {
		batch = ix.Begin(tx, len(entries))
		for _, e := range entries {
			want := batch.Size()
			if e.Err != nil {
				return &ReplayError{want, e.Err}
			} else if e.Entry == nil {
				batch.Add(new(index.Record))
			} else if position, repeat, err := Place(ctx, batch, e.Entry, e.At); err != nil {
				return &ReplayError{want, err}
			} else if repeat {
				return &ReplayError{want, &ResignedError{position}}
			}
		}
		if err := batch.Write(ctx); err != nil || save == nil {
			return err
		}
		return save(tx, batch.View)
	}); err != nil {
		return nil, err
	}
	return batch.Committed(ctx, db)
}

func adviseReindex(err error) error {
	return fmt.Errorf("%w; `logserver reindex` rebuilds the index", err)
}

// Reindex rebuilds the index from the entries, and resumes if it was
// interrupted. newPreparer gets the log, and the part of the index that is done.
func Reindex(ctx context.Context, config Config, newPreparer func(*Snapshot, index.View) (Preparer, error)) (_ receipts.Tree, err error) {
	l, err := open(ctx, config)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	s, ix := l.Snapshot(), index.New(l.config.SegmentSize)
	done, err := index.Stored(ctx, l.db)
	if err != nil {
		return receipts.Tree{}, err
	}
	if resumed, damaged := index.New(l.config.SegmentSize).Sync(ctx, l.db, done); damaged == nil && done < s.Size && done > 0 {
		ix = resumed
	} else if err := l.db.Write(ctx, func(tx *sqldb.Tx) error { return index.Clear(ctx, tx) }); err != nil {
		return receipts.Tree{}, err
	}
	prepare, err := newPreparer(s, ix.View(l.db))
	if err != nil {
		return receipts.Tree{}, err
	}
	from := ix.Size()
	return s.Tree, parallel.Pipe(ctx, func(ctx context.Context, send func([]Replayed) error) error {
		return walk(ctx, l.db, from, s.Size, func(stored []Stored, heads []*Head) error {
			entries := make([]Replayed, len(stored))
			for i, s := range stored {
				entries[i] = Replayed{ID: s.ID, Statement: s.Statement, At: heads[i].Time}
			}
			prepare(entries)
			return send(entries)
		})
	}, func(entries []Replayed) (err error) {
		ix, err = Replay(ctx, l.db, ix, entries, nil)
		return err
	})
}
