package log

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// Stored is an entry as the log keeps it.
type Stored struct {
	Position  uint64
	ID        Hash
	Statement []byte
}

var entriesTable = sqldb.Table{Name: "entries", Columns: []string{"position", "id", "checksum", "statement"}}

func (s *Stored) row() []any {
	return []any{int64(s.Position), s.ID[:], s.checksum(), s.Statement}
}

func (s *Stored) checksum() int64 { return sqldb.Checksum(s.Position, s.ID[:], s.Statement) }

// readEntries returns the entries in [from, to), or as many as it takes to pass maxBytes.
func readEntries(ctx context.Context, db sqldb.Reader, from, to uint64, maxBytes int) (entries []Stored, err error) {
	if to-from > 1 {
		if to, err = endWithin(ctx, db, from, to, maxBytes); err != nil {
			return nil, err
		}
	}
	entries = make([]Stored, 0, to-from)
	err = db.Each(ctx, func(rows *sql.Rows) error {
		s := Stored{Position: from + uint64(len(entries))}
		var id sql.RawBytes
		var checksum int64
		if err := rows.Scan(&id, &checksum, &s.Statement); err != nil {
			return err
		}
		if copy(s.ID[:], id); s.checksum() != checksum {
			return sqldb.ErrCorrupt
		}
		entries = append(entries, s)
		return nil
	}, "SELECT id, checksum, statement FROM entries WHERE position >= ? AND position < ? ORDER BY position", int64(from), int64(to))
	switch next := from + uint64(len(entries)); {
	case next == to: // SQLite looks one row past the range, where it may meet a bad page
		return entries, nil
	case errors.Is(err, sqldb.ErrCorrupt):
		return entries, fmt.Errorf("%w, at entry %d", err, next)
	case err == nil:
		return entries, fmt.Errorf("%w: entry %d is missing", sqldb.ErrCorrupt, next)
	}
	return entries, err
}

// errEnough stops a query early.
var errEnough = errors.New("enough rows")

// endWithin shortens a range to the entries that it takes to pass maxBytes.
// Their statements' query cannot just stop early: PostgreSQL sends every row regardless.
func endWithin(ctx context.Context, db sqldb.Reader, from, to uint64, maxBytes int) (uint64, error) {
	end, size := from, 0
	err := db.Each(ctx, func(rows *sql.Rows) error {
		if err := rows.Scan(&size); err != nil {
			return err
		} else if end, maxBytes = end+1, maxBytes-size; maxBytes < 0 {
			return errEnough
		}
		return nil
	}, "SELECT length(statement) FROM entries WHERE position >= ? AND position < ? ORDER BY position", int64(from), int64(to))
	switch _, inTransaction := db.(*sqldb.Tx); {
	case errors.Is(err, errEnough):
		return end, nil
	case !errors.Is(err, sqldb.ErrCorrupt):
		return to, err
	case inTransaction: // which can read no more
		return 0, fmt.Errorf("%w, at entry %d", err, end)
	}
	return min(end+1, to), nil // the entries before the damage are still good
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
