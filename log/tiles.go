package log

import (
	"context"
)

const cachedTiles = 1024 // at most 24 KiB each

// ForRuns returns a copy that is quicker at proving many neighbouring entries,
// and is for one goroutine only.
func (s *Snapshot) ForRuns() *Snapshot {
	copied := *s
	copied.expanded = map[tileID]*tile{}
	return &copied
}

func (s *Snapshot) tile(ctx context.Context, id tileID) (*tile, error) {
	if id.level() >= uint64(len(s.edge.tiles)) {
		return nil, ErrNotFound
	} else if filling := &s.edge.tiles[id.level()]; id > filling.id {
		return nil, ErrNotFound
	} else if id == filling.id {
		return filling, nil
	} else if t := s.expanded[id]; t != nil {
		return t, nil
	}
	t, cached := s.log.tiles.Get(id)
	if !cached {
		var err error
		if t, err = readTile(ctx, s.log.db, id); err != nil {
			return nil, err
		} else if id.level() > 0 { // these are few, and on the path of many entries
			t = newTile(id, t.row)
		}
		s.log.tiles.Add(id, t)
	}
	if s.expanded != nil && t.nodes == nil {
		t = newTile(id, t.row)
		s.expanded[id] = t
	}
	return t, nil
}

// Tile returns a C2SP hash tile. A width of 0 means a full one.
func (s *Snapshot) Tile(ctx context.Context, level, index uint64, width uint8) ([]byte, error) {
	return s.encodeTile(ctx, level, index, width, func(b []byte, t *tile, i uint64) []byte {
		h := t.node(0, i)
		return append(b, h[:]...)
	})
}

// EntryBundle returns a C2SP entry bundle, whose entries are the entry ids.
func (s *Snapshot) EntryBundle(ctx context.Context, index uint64, width uint8) ([]byte, error) {
	return s.encodeTile(ctx, 0, index, width, func(b []byte, t *tile, i uint64) []byte {
		return append(append(b, 0, byte(len(Hash{}))), t.row[i][:]...)
	})
}

func (s *Snapshot) encodeTile(ctx context.Context, level, index uint64, width uint8, encode func([]byte, *tile, uint64) []byte) ([]byte, error) {
	id, count := tileAt(level, index), uint64(width-1)+1
	if id.level() != level || id.index() != index {
		return nil, ErrNotFound
	}
	t, err := s.tile(ctx, id)
	if err != nil {
		return nil, err
	} else if count > uint64(len(t.row)) {
		return nil, ErrNotFound
	}
	b := make([]byte, 0, count*uint64(2+len(Hash{})))
	for i := range count {
		b = encode(b, t, i)
	}
	return b, nil
}
