package log

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// This file maps the log's values to rows. Everything that it reads is checked
// against a checksum or a hash before it is returned.

var (
	headsTable   = sqldb.Table{Name: "heads", Columns: []string{"size", "root", "signed_at", "protected", "signature", "checkpoint", "checksum"}}
	entriesTable = sqldb.Table{Name: "entries", Columns: []string{"position", "id", "checksum", "statement"}}
	tilesTable   = sqldb.Table{Name: "tiles", Columns: []string{"id", "root", "checksum", "hashes"}}
)

// Head is a signed tree, in both of its forms.
type Head struct {
	receipts.Head
	Checkpoint []byte
}

func (h *Head) checksum() int64 {
	return sqldb.Checksum(h.Size, h.Root[:], binary.BigEndian.AppendUint64(nil, uint64(h.Time.Unix())), h.Protected, h.Signature, h.Checkpoint)
}

func (h *Head) row() []any {
	return []any{int64(h.Size), h.Root[:], h.Time.Unix(), h.Protected, h.Signature, h.Checkpoint, h.checksum()}
}

// readHeads returns the heads that the rest of a query selects.
func readHeads(ctx context.Context, db sqldb.Reader, rest string, args ...any) (heads []*Head, err error) {
	err = db.Each(ctx, func(rows *sql.Rows) error {
		h := new(Head)
		var root sql.RawBytes
		var signedAt, checksum int64
		if err := rows.Scan(&h.Size, &root, &signedAt, &h.Protected, &h.Signature, &h.Checkpoint, &checksum); err != nil {
			return err
		}
		copy(h.Root[:], root)
		if h.Time = time.Unix(signedAt, 0).UTC(); h.checksum() != checksum {
			return fmt.Errorf("%w: the head of size %d", sqldb.ErrCorrupt, h.Size)
		}
		heads = append(heads, h)
		return nil
	}, "SELECT size, root, signed_at, protected, signature, checkpoint, checksum FROM heads "+rest, args...)
	return heads, err
}

// readLatestHead returns a head of size 0 if there is none.
func readLatestHead(ctx context.Context, db sqldb.Reader) (*Head, error) {
	heads, err := readHeads(ctx, db, "ORDER BY size DESC LIMIT 1")
	if err != nil || len(heads) == 0 {
		return new(Head), err
	}
	return heads[0], nil
}

// firstHeads returns, for each position in [from, to), the first head that covers it.
func firstHeads(ctx context.Context, db sqldb.Reader, from, to uint64) ([]*Head, error) {
	heads, err := readHeads(ctx, db, "WHERE size > ? AND size <= (SELECT min(size) FROM heads WHERE size >= ?) ORDER BY size", int64(from), int64(to))
	if err != nil {
		return nil, err
	}
	first := make([]*Head, 0, to-from)
	for _, head := range heads {
		for from+uint64(len(first)) < min(head.Size, to) {
			first = append(first, head)
		}
	}
	if next := from + uint64(len(first)); next < to {
		return nil, fmt.Errorf("%w: no head covers entry %d", sqldb.ErrCorrupt, next)
	}
	return first, nil
}

// Stored is an entry as the log keeps it.
type Stored struct {
	Position  uint64
	ID        Hash
	Statement []byte
}

func (s *Stored) row() []any {
	return []any{int64(s.Position), s.ID[:], sqldb.Checksum(s.Position, s.ID[:], s.Statement), s.Statement}
}

// readEntries returns the entries in [from, to), or the first few if they are
// large: all but the last fit in maxBytes.
func readEntries(ctx context.Context, db sqldb.Reader, from, to uint64, maxBytes int) (entries []Stored, err error) {
	if to, err = endWithin(ctx, db, from, to, maxBytes); err != nil {
		return nil, err
	}
	entries = make([]Stored, 0, to-from)
	err = db.Each(ctx, func(rows *sql.Rows) error {
		s := Stored{Position: from + uint64(len(entries))}
		var id sql.RawBytes
		var checksum int64
		if err := rows.Scan(&id, &checksum, &s.Statement); err != nil {
			return err
		}
		if copy(s.ID[:], id); sqldb.Checksum(s.Position, s.ID[:], s.Statement) != checksum {
			return fmt.Errorf("%w: entry %d", sqldb.ErrCorrupt, s.Position)
		}
		entries = append(entries, s)
		return nil
	}, "SELECT id, checksum, statement FROM entries WHERE position >= ? AND position < ? ORDER BY position", int64(from), int64(to))
	if next := from + uint64(len(entries)); err == nil && next < to {
		err = fmt.Errorf("%w: entry %d is missing", sqldb.ErrCorrupt, next)
	}
	return entries, err
}

// endWithin halves a range until all but its last entry fit in maxBytes.
// Stopping a query early would not do: PostgreSQL sends every row regardless.
func endWithin(ctx context.Context, db sqldb.Reader, from, to uint64, maxBytes int) (end uint64, err error) {
	for end = to; end-from > 1; {
		var size int64
		if err := db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&size) },
			"SELECT coalesce(sum(length(statement)), 0) FROM entries WHERE position >= ? AND position < ?", int64(from), int64(end-1)); err != nil {
			return 0, err
		} else if size <= int64(maxBytes) {
			break
		}
		end = from + (end-from)/2
	}
	return end, nil
}

// readRow returns the hashes in [from, to) of one level of tiles. The caller
// must check them against a signed root.
func readRow(ctx context.Context, db sqldb.Reader, level, from, to uint64) (hashes []Hash, err error) {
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
		err = fmt.Errorf("%w: hashes are missing at level %d", sqldb.ErrCorrupt, level)
	}
	return hashes, err
}

// readEdge rebuilds the right edge of the tree at a size.
func readEdge(ctx context.Context, db sqldb.Reader, size uint64) (edge, error) {
	e := edge{size: size}
	for level, width := uint64(0), size; width > 0; level, width = level+1, width/tileWidth {
		row, err := readRow(ctx, db, level, width/tileWidth*tileWidth, width)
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

// walk visits the entries in [from, to) in runs, each with its first head.
func walk(ctx context.Context, db sqldb.Reader, from, to uint64, visit func([]Stored, []*Head) error) error {
	for from < to {
		entries, err := readEntries(ctx, db, from, min(to, from+maxBatch), maxBatchBytes)
		if err != nil {
			return err
		}
		heads, err := firstHeads(ctx, db, from, from+uint64(len(entries)))
		if err != nil {
			return err
		} else if err := visit(entries, heads); err != nil {
			return err
		}
		from += uint64(len(entries))
	}
	return nil
}
