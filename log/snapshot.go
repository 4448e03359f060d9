package log

import (
	"context"

	"github.com/capsulelog/capsulelog/log/index"
)

// Snapshot is the log at one committed head. It never changes, and is safe for
// concurrent use.
type Snapshot struct {
	*Head

	log   *Log
	edge  edge
	index *index.Index
	// Head is known to be the first head for the entries from newFrom on.
	newFrom uint64
	// expanded is set only in a snapshot from ForRuns.
	expanded map[tileID]*tile
}

// Index returns the index of the snapshot's entries.
func (s *Snapshot) Index() index.View { return s.index.View(s.log.db) }

// Find returns the record of the entry with an id, or ErrNotFound.
func (s *Snapshot) Find(ctx context.Context, id Hash) (*index.Record, error) {
	record, err := s.Index().Latest(ctx, kindID.Key(string(id[:])))
	if err == nil && record == nil {
		err = ErrNotFound
	}
	return record, err
}

// Position is Find for a caller that goes on to prove the entry. It confirms
// each candidate against the tile which that proof needs anyway.
func (s *Snapshot) Position(ctx context.Context, id Hash) (uint64, error) {
	for position, err := range s.Index().Candidates(ctx, index.Query{All: [][]index.Key{{kindID.Key(string(id[:]))}}, Newest: true}) {
		if err != nil {
			return 0, err
		} else if t, err := s.tile(ctx, tileAt(0, position/tileWidth)); err != nil || t.row[position%tileWidth] == id {
			return position, err
		}
	}
	return 0, ErrNotFound
}

// Entry returns the entry at a position.
func (s *Snapshot) Entry(ctx context.Context, position uint64) (Stored, error) {
	entries, err := s.Entries(ctx, position, position+1, 0)
	if err != nil {
		return Stored{}, err
	}
	return entries[0], nil
}

// Entries returns the entries in [from, to), or as many as it takes to pass
// maxBytes. With an error, it returns the ones before the fault.
func (s *Snapshot) Entries(ctx context.Context, from, to uint64, maxBytes int) ([]Stored, error) {
	if from >= to || to > s.Size {
		return nil, ErrNotFound
	}
	return readEntries(ctx, s.log.db, from, to, maxBytes)
}
