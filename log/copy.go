package log

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Backup writes a consistent copy of a SQLite log, which may be running, and checks it.
func Backup(ctx context.Context, database, destination string, key *receipts.LogKey) (receipts.Tree, error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return receipts.Tree{}, err
	} else if err := errors.Join(db.Backup(ctx, destination), db.Close()); err != nil {
		return receipts.Tree{}, err
	}
	tree, err := Check(ctx, destination, key)
	if err != nil { // it must not pass for a good one, and may still be the best there is
		return receipts.Tree{}, errors.Join(fmt.Errorf("%w; the copy is kept as %s.failed", err, destination), os.Rename(destination, destination+".failed"))
	}
	return tree, nil
}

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
		for _, table := range append([]*sqldb.Table{&entriesTable, &tilesTable, &headsTable, &unchainedHeadsTable, &witnessedTable}, index.Tables...) {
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
