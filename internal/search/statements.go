package search

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Statement returns an entry's statement, with its first receipt attached, and
// the head that the receipt is for.
func Statement(ctx context.Context, snapshot *log.Snapshot, position uint64) (*statement.Statement, *log.Head, error) {
	stored, err := snapshot.Entry(ctx, position)
	if err != nil {
		return nil, nil, err
	}
	head, err := snapshot.FirstHead(ctx, position)
	if err != nil {
		return nil, nil, err
	}
	s, err := withReceipt(ctx, snapshot, stored, head)
	return s, head, err
}

// withReceipt decodes a stored statement and attaches its receipt at head.
func withReceipt(ctx context.Context, snapshot *log.Snapshot, stored log.Stored, head *log.Head) (*statement.Statement, error) {
	receipt, err := snapshot.Receipt(ctx, stored.ID, stored.Position, head)
	if err != nil {
		return nil, err
	}
	s, err := statement.Parse(stored.Statement)
	if err != nil {
		return nil, err
	}
	s.Receipts = [][]byte{receipt}
	return s, nil
}

// Statements returns the encoded statements from start on, with their receipts, and
// nil for each that the reader may not read. It ends early when they are large,
// or with the damage of the entry that would come next.
func (s Searcher) Statements(ctx context.Context, start, count uint64) (encoded [][]byte, damage, err error) {
	snapshot := s.Snapshot.ForRuns()
	end := min(start+count, snapshot.Size)
	if start >= end {
		return nil, nil, nil
	}
	heads, err := snapshot.FirstHeads(ctx, start, end)
	if err != nil {
		return nil, nil, err
	}
	for at, size := start, 0; at < end && size < maxPageBytes; at = start + uint64(len(encoded)) {
		// Hidden entries are never read, so their sizes cannot show in where the run ends.
		readable := end
		if !s.Reader.Everything {
			if record, err := s.readable(snapshot.Index().Record(ctx, at)); err != nil {
				return nil, nil, err
			} else if readable = at + 1; record == nil {
				encoded = append(encoded, nil)
				continue
			}
		}
		entries, readErr := snapshot.Entries(ctx, at, readable, maxPageBytes-size)
		for _, stored := range entries {
			signed, err := withReceipt(ctx, snapshot, stored, heads[len(encoded)])
			if err != nil {
				return nil, nil, err
			}
			encoded = append(encoded, signed.Encode())
			size += len(encoded[len(encoded)-1])
		}
		if errors.Is(readErr, sqldb.ErrCorrupt) {
			return encoded, readErr, nil
		} else if readErr != nil {
			return nil, nil, readErr
		}
	}
	return encoded, nil, nil
}
