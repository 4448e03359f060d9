package log

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// A head of schema 1 is unchained: it does not sign the size of the one before.
// The migration lists them all in this table.
var unchainedHeadsTable = sqldb.Table{Name: "unchained_heads", Columns: []string{"size"}}

func missingHead(size uint64) error {
	return fmt.Errorf("%w: the head of size %d is missing", sqldb.ErrCorrupt, size)
}

// eachHead visits the heads up to a size, each with the size of the stored head
// before it and the previous size that it signs, if any.
func eachHead(ctx context.Context, db sqldb.Reader, size uint64, visit func(head *Head, before uint64, signed *uint64) error) error {
	for before := uint64(0); ; {
		heads, err := readHeads(ctx, db, "WHERE size > ? AND size <= ? ORDER BY size LIMIT 1000", int64(before), int64(size))
		if err != nil || len(heads) == 0 {
			return err
		}
		for _, head := range heads {
			signed, err := head.previousSize()
			if err != nil {
				return err
			}
			if err := visit(head, before, signed); err != nil {
				return err
			}
			before = head.Size
		}
	}
}

// checkHeads finds missing heads up to a size.
func checkHeads(ctx context.Context, db sqldb.Reader, size uint64) error {
	if err := checkListedHeads(ctx, db); err != nil {
		return err
	}
	return eachHead(ctx, db, size, func(head *Head, before uint64, signed *uint64) error {
		switch {
		case signed != nil && *signed > before:
			return missingHead(*signed)
		case signed != nil && *signed < before:
			return fmt.Errorf("%w: the head of size %d follows that of size %d, not %d", sqldb.ErrCorrupt, head.Size, *signed, before)
		case signed == nil && before == 0 && head.Size > 1: // a new log's first entry is committed alone
			return missingHead(1)
		case head.Size-before > maxBatch:
			return fmt.Errorf("%w: a head is missing between sizes %d and %d, which are more than one commit apart", sqldb.ErrCorrupt, before, head.Size)
		}
		return nil
	})
}

// checkListedHeads finds the unchained heads that were lost since the migration.
func checkListedHeads(ctx context.Context, db sqldb.Reader) error {
	const firstSchemaWithList = 2
	var schema int
	err := db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&schema) }, "SELECT max(version_id) FROM goose_db_version")
	if err != nil || schema < firstSchemaWithList {
		return err
	}
	for size, more := uint64(0), true; more && err == nil; {
		more = false
		err = db.Each(ctx, func(rows *sql.Rows) error {
			var stored bool
			if err := rows.Scan(&size, &stored); err != nil {
				return err
			}
			if !stored {
				return missingHead(size)
			}
			more = true
			return nil
		}, "SELECT size, EXISTS (SELECT 1 FROM heads WHERE heads.size = listed.size) FROM unchained_heads listed WHERE size > ? ORDER BY size LIMIT 1000", int64(size))
	}
	return err
}

// CheckUnchainedHeads looks for the one trace that a head lost before the
// migration can leave: an entry that the index dates earlier than its first head.
// hasLogTime says which records took their time from their head. It returns the
// number of heads before which one could still be missing.
func CheckUnchainedHeads(ctx context.Context, database string, hasLogTime func(*index.Record) bool) (unproven uint64, err error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	latest, err := readLatestHead(ctx, db)
	if err != nil {
		return 0, err
	}
	err = eachHead(ctx, db, latest.Size, func(head *Head, before uint64, signed *uint64) error {
		if signed != nil {
			return errEnough // so are all later ones
		}
		if head.Size == before+1 {
			return nil
		}
		unproven++
		return index.EachRecord(ctx, db, before, head.Size, func(r *index.Record) error {
			if hasLogTime(r) && r.Time < head.Time.UnixMicro() {
				return fmt.Errorf("%w: the first head of entry %d is missing: the entry was logged earlier than the head of size %d", sqldb.ErrCorrupt, r.Position, head.Size)
			}
			return nil
		})
	})
	if errors.Is(err, errEnough) {
		return unproven, nil
	}
	return unproven, err
}
