package log

import (
	"context"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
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
