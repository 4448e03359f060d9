package log

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Check reads every row against its checksum, and rehashes the entry ids into
// every tile and head. It returns the latest tree. It writes nothing, and servers may be running.
func Check(ctx context.Context, database string, key *receipts.LogKey) (_ receipts.Tree, err error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return check(ctx, db, key)
}

func check(ctx context.Context, db sqldb.Reader, key *receipts.LogKey) (receipts.Tree, error) {
	latest, err := readLatestHead(ctx, db)
	if err != nil {
		return receipts.Tree{}, err
	} else if tree, err := key.OpenCheckpoint(latest.Checkpoint); err != nil || tree != latest.Tree {
		return receipts.Tree{}, ErrWrongKey
	}
	var e edge
	return latest.Tree, walk(ctx, db, 0, latest.Size, func(entries []Stored, heads []*Head) error {
		for i, entry := range entries {
			var filled []*tile
			if e, filled = e.extend([]Hash{entry.ID}); heads[i].Size == e.size && heads[i].Tree != e.tree() {
				return fmt.Errorf("%w: the entries do not hash to the head of size %d", sqldb.ErrCorrupt, e.size)
			}
			for _, want := range filled {
				stored, err := readTile(ctx, db, want.id)
				if err != nil {
					return err
				}
				_, got := stored.encode()
				if _, hashes := want.encode(); !slices.Equal(got, hashes) {
					return fmt.Errorf("%w: tile %d of level %d", sqldb.ErrCorrupt, want.id.index(), want.id.level())
				}
			}
		}
		return nil
	})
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

// Backup writes a consistent copy of a SQLite log, which may be running, and checks it.
func Backup(ctx context.Context, database, destination string, key *receipts.LogKey) (receipts.Tree, error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return receipts.Tree{}, err
	} else if err := errors.Join(db.Backup(ctx, destination), db.Close()); err != nil {
		return receipts.Tree{}, err
	}
	return Check(ctx, destination, key)
}

var witnessedTable = sqldb.Table{Name: "witnessed", Columns: []string{"size", "checkpoint"}}

// Copy copies a log into an empty database and checks the copy, in one
// transaction. It opens the source for writing, which keeps servers away from
// a SQLite log, and refuses one that the fork guard would.
func Copy(ctx context.Context, source Config, destination string) (_ receipts.Tree, err error) {
	l, err := open(ctx, source)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	db, err := sqldb.Open(ctx, destination, false)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	want := l.Snapshot().Tree
	return want, db.Write(ctx, func(tx *sqldb.Tx) error {
		if head, err := readLatestHead(ctx, tx); err != nil {
			return err
		} else if head.Size > 0 && head.Tree == want { // an earlier run got this far
			_, err := check(ctx, tx, source.Key)
			return err
		} else if head.Size > 0 {
			return errors.New("the destination already holds a log")
		}
		for _, table := range []*sqldb.Table{&entriesTable, &tilesTable, &headsTable, &witnessedTable, &index.Records, &index.Segments, &index.Buckets} {
			if err := copyTable(ctx, l.db, tx, table); err != nil {
				return err
			}
		}
		if got, err := check(ctx, tx, source.Key); err != nil {
			return err
		} else if got != want {
			return fmt.Errorf("the copy has size %d, want %d", got.Size, want.Size)
		}
		_, err := index.New(l.config.SegmentSize).Sync(ctx, tx, want.Size)
		return err
	})
}

func copyTable(ctx context.Context, from sqldb.Reader, to *sqldb.Tx, table *sqldb.Table) error {
	const rowsAtOnce = 128 // statements may be a mebibyte each
	key := table.Columns[0]
	query := fmt.Sprintf("SELECT %s FROM %s WHERE %s > ? ORDER BY %[3]s LIMIT %d", strings.Join(table.Columns, ", "), table.Name, key, rowsAtOnce)
	for after := any(int64(math.MinInt64)); ; {
		var rows [][]any
		if err := from.Each(ctx, func(result *sql.Rows) error {
			row, into := make([]any, len(table.Columns)), make([]any, len(table.Columns))
			for i := range row {
				into[i] = &row[i]
			}
			rows = append(rows, row)
			return result.Scan(into...)
		}, query, after); err != nil || len(rows) == 0 {
			return err
		} else if err := to.Insert(ctx, table, rows...); err != nil {
			return err
		}
		after = rows[len(rows)-1][0]
	}
}

// Reindex rebuilds the index from the entries, and resumes if it was
// interrupted. newPreparer gets a way to read earlier statements.
func Reindex(ctx context.Context, config Config, newPreparer func(*Snapshot) Preparer) (_ receipts.Tree, err error) {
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
	prepare := newPreparer(s)
	return s.Tree, walk(ctx, l.db, ix.Size(), s.Size, func(stored []Stored, heads []*Head) error {
		replayed := make([]Replayed, len(stored))
		for i, s := range stored {
			replayed[i] = Replayed{ID: s.ID, Statement: s.Statement, At: heads[i].Time}
		}
		if err := prepare(ctx, ix.View(l.db), replayed); err != nil {
			return err
		}
		ix, err = Replay(ctx, l.db, ix, replayed, nil)
		return err
	})
}
