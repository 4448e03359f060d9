package log

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/index"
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
	// RewindsTo, if set, lets the entry's head go back in time as far as the head
	// of that size. Its batch is then added whole or not at all.
	RewindsTo *uint64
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
