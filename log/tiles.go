package log

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/capsulelog/capsulelog/log/sqldb"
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

var tilesTable = sqldb.Table{Name: "tiles", Columns: []string{"id", "root", "checksum", "hashes"}}

// readHashes returns the hashes in [from, to) of one level of tiles. The caller
// must check them against a signed root.
func readHashes(ctx context.Context, db sqldb.Reader, level, from, to uint64) (hashes []Hash, err error) {
	query, want := "SELECT id FROM entries WHERE position >= ? AND position < ? ORDER BY position", to-from
	if level > 0 {
		query = "SELECT root FROM tiles WHERE id >= ? AND id < ? ORDER BY id"
		from, to = uint64(tileAt(level-1, from)), uint64(tileAt(level-1, to))
	}
	err = db.Each(ctx, func(rows *sql.Rows) error {
		var raw sql.RawBytes
		var h Hash
		err := rows.Scan(&raw)
		copy(h[:], raw)
		hashes = append(hashes, h)
		return err
	}, query, int64(from), int64(to))
	if err == nil && uint64(len(hashes)) != want {
		err = fmt.Errorf("%w: hashes are missing at level %d; `logserver check` names the row", sqldb.ErrCorrupt, level)
	}
	return hashes, err
}

// readEdge rebuilds the right edge of the tree at a size.
func readEdge(ctx context.Context, db sqldb.Reader, size uint64) (edge, error) {
	e := edge{size: size}
	for level, width := uint64(0), size; width > 0; level, width = level+1, width/tileWidth {
		row, err := readHashes(ctx, db, level, width/tileWidth*tileWidth, width)
		if err != nil {
			return edge{}, err
		}
		e.tiles = append(e.tiles, *newTile(tileAt(level, width/tileWidth), row))
	}
	return e, nil
}

// encode returns a full tile's root, and its row followed by its middle nodes.
func (t *tile) encode() (root Hash, hashes []byte) {
	hashes = make([]byte, 0, (tileWidth+midWidth)*len(Hash{}))
	for _, h := range t.row {
		hashes = append(hashes, h[:]...)
	}
	for i := range uint64(midWidth) {
		mid := t.node(midHeight, i)
		hashes = append(hashes, mid[:]...)
	}
	return t.node(tileHeight, 0), hashes
}

func tileRows(tiles []*tile) (rows [][]any) {
	for _, t := range tiles {
		root, hashes := t.encode()
		rows = append(rows, []any{int64(t.id), root[:], sqldb.Checksum(uint64(t.id), root[:], hashes), hashes})
	}
	return rows
}

func readTile(ctx context.Context, db sqldb.Reader, id tileID) (t *tile, err error) {
	err = db.Each(ctx, func(rows *sql.Rows) error {
		var root, data sql.RawBytes
		var checksum int64
		if err := rows.Scan(&root, &checksum, &data); err != nil {
			return err
		} else if len(data) == (tileWidth+midWidth)*len(Hash{}) && sqldb.Checksum(uint64(id), root, data) == checksum {
			hashes := make([]Hash, tileWidth+midWidth)
			for i := range hashes {
				hashes[i] = Hash(data[i*len(Hash{}):])
			}
			t = &tile{id: id, row: hashes[:tileWidth], mids: hashes[tileWidth:]}
		}
		return nil
	}, "SELECT root, checksum, hashes FROM tiles WHERE id = ?", int64(id))
	if err == nil && t == nil {
		err = fmt.Errorf("%w: tile %d of level %d", sqldb.ErrCorrupt, id.index(), id.level())
	}
	return t, err
}
