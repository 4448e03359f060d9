package log

import (
	"context"
	"fmt"

	"github.com/transparency-dev/merkle/proof"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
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

// ForRuns returns a copy that is quicker at proving many neighbouring entries,
// and is for one goroutine only.
func (s *Snapshot) ForRuns() *Snapshot {
	copied := *s
	copied.expanded = map[tileID]*tile{}
	return &copied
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

// Entries returns the entries in [from, to), or the first few if they are large:
// all but the last fit in maxBytes. With an error, it returns those before the fault.
func (s *Snapshot) Entries(ctx context.Context, from, to uint64, maxBytes int) ([]Stored, error) {
	if from >= to || to > s.Size {
		return nil, ErrNotFound
	}
	return readEntries(ctx, s.log.db, from, to, maxBytes)
}

// FirstHead returns the first head that covers a position. Its time is the
// entry's, and it gives the entry's first receipt.
func (s *Snapshot) FirstHead(ctx context.Context, position uint64) (*Head, error) {
	if position >= s.Size {
		return nil, ErrNotFound
	} else if position >= s.newFrom {
		return s.Head, nil
	} else if head := s.log.heads.first(position); head != nil {
		return head, nil
	}
	heads, err := readHeads(ctx, s.log.db, "WHERE size > ? ORDER BY size LIMIT 1", int64(position))
	if err != nil {
		return nil, err
	} else if len(heads) == 0 || heads[0].Size > s.Size {
		return nil, fmt.Errorf("%w: no head covers entry %d", sqldb.ErrCorrupt, position)
	}
	s.log.heads.add(position, heads[0])
	return heads[0], nil
}

// FirstHeads is FirstHead for each position in [from, to).
func (s *Snapshot) FirstHeads(ctx context.Context, from, to uint64) ([]*Head, error) {
	if from >= to || to > s.Size {
		return nil, ErrNotFound
	}
	return firstHeads(ctx, s.log.db, from, to)
}

// HeadAt returns the head of exactly the given size, or ErrNotFound.
func (s *Snapshot) HeadAt(ctx context.Context, size uint64) (*Head, error) {
	head, err := s.FirstHead(ctx, size-1)
	if err == nil && head.Size != size {
		return nil, ErrNotFound
	}
	return head, err
}

// Receipt returns the inclusion receipt of an entry at a head that covers it.
// The path is checked against the signed root before it leaves.
func (s *Snapshot) Receipt(ctx context.Context, id Hash, position uint64, head *Head) ([]byte, error) {
	nodes, err := proof.Inclusion(position, head.Size)
	if err != nil {
		return nil, ErrNotFound
	}
	path, err := s.path(ctx, nodes)
	if err != nil {
		return nil, err
	} else if !head.Includes(id, position, path) {
		return nil, fmt.Errorf("%w: the path of entry %d does not lead to the head of size %d", sqldb.ErrCorrupt, position, head.Size)
	}
	return head.InclusionReceipt(position, path), nil
}

// FirstReceipt returns the receipt that an entry got when it was added, byte for byte.
func (s *Snapshot) FirstReceipt(ctx context.Context, id Hash, position uint64) ([]byte, error) {
	head, err := s.FirstHead(ctx, position)
	if err != nil {
		return nil, err
	}
	return s.Receipt(ctx, id, position, head)
}

// ConsistencyReceipt returns the receipt that head extends the tree of size from.
func (s *Snapshot) ConsistencyReceipt(ctx context.Context, from uint64, head *Head) ([]byte, error) {
	if from == 0 || from > head.Size {
		return nil, ErrNotFound
	}
	path, err := s.consistencyPath(ctx, from, head.Size)
	if err != nil {
		return nil, err
	}
	// The proof of the old tree's last entry yields that tree's root.
	nodes, _ := proof.Inclusion(from-1, from)
	peaks, err := s.path(ctx, nodes)
	if err != nil {
		return nil, err
	}
	last, err := s.tile(ctx, tileAt(0, (from-1)/tileWidth))
	if err != nil {
		return nil, err
	}
	old := head.Tree
	old.Size, old.Root = from, last.node(0, (from-1)%tileWidth)
	for _, peak := range peaks {
		old.Root = receipts.HashChildren(Hash(peak), old.Root)
	}
	if !head.Extends(old, path) {
		return nil, fmt.Errorf("%w: the path from size %d does not lead to the head of size %d", sqldb.ErrCorrupt, from, head.Size)
	}
	return head.ConsistencyReceipt(from, path), nil
}

func (s *Snapshot) consistencyPath(ctx context.Context, from, to uint64) ([][]byte, error) {
	nodes, err := proof.Consistency(from, to)
	if err != nil {
		return nil, err
	}
	return s.path(ctx, nodes)
}

func (s *Snapshot) path(ctx context.Context, nodes proof.Nodes) (_ [][]byte, err error) {
	hashes, path := make([]Hash, len(nodes.IDs)), make([][]byte, len(nodes.IDs))
	var t *tile
	for i, id := range nodes.IDs {
		at, height, index := locate(id)
		if t == nil || t.id != at {
			if t, err = s.tile(ctx, at); err != nil {
				return nil, err
			}
		}
		hashes[i] = t.node(height, index)
		path[i] = hashes[i][:]
	}
	return nodes.Rehash(path, receipts.Hasher.HashChildren)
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
