package index

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// The index's tables. Each row's data ends with a checksum.
var (
	Records  = sqldb.Table{Name: "index_records", Columns: []string{"position", "data"}}
	Segments = sqldb.Table{Name: "index_segments", Columns: []string{"position", "data"}}
	Buckets  = sqldb.Table{Name: "index_buckets", Columns: []string{"position", "data"}}

	Tables = []*sqldb.Table{&Records, &Segments, &Buckets}
)

// Stored returns the number of records in a database.
func Stored(ctx context.Context, db sqldb.Reader) (size uint64, err error) {
	return endOf(ctx, db, &Records)
}

// Clear deletes a database's index.
func Clear(ctx context.Context, tx *sqldb.Tx) error {
	for _, table := range Tables {
		if err := tx.Exec(ctx, "DELETE FROM "+table.Name); err != nil {
			return err
		}
	}
	return nil
}

func row(position uint64, data []byte) []any {
	return []any{int64(position), binary.LittleEndian.AppendUint32(data, uint32(sqldb.Checksum(position, data)))}
}

func readRows(ctx context.Context, db sqldb.Reader, table *sqldb.Table, from, to uint64, use func(position uint64, data []byte) error) error {
	if from >= to {
		return nil
	}
	return db.Each(ctx, checked(table, use),
		"SELECT position, data FROM "+table.Name+" WHERE position >= ? AND position < ? ORDER BY position", int64(from), int64(min(to, math.MaxInt64)))
}

// checked passes a row to use if its checksum holds.
func checked(table *sqldb.Table, use func(position uint64, data []byte) error) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var position uint64
		var data []byte
		if err := rows.Scan(&position, &data); err != nil {
			return err
		}
		end := len(data) - 4
		if end < 0 || binary.LittleEndian.Uint32(data[end:]) != uint32(sqldb.Checksum(position, data[:end])) {
			return fmt.Errorf("%w: row %d of %s", sqldb.ErrCorrupt, position, table.Name)
		}
		return use(position, data[:end])
	}
}

func readRow(ctx context.Context, db sqldb.Reader, table *sqldb.Table, position uint64) (data []byte, err error) {
	found := false
	err = readRows(ctx, db, table, position, position+1, func(_ uint64, row []byte) error {
		data, found = row, true
		return nil
	})
	if err == nil && !found {
		err = missing(table, position)
	}
	return data, err
}

func missing(table *sqldb.Table, position uint64) error {
	return fmt.Errorf("%w: row %d of %s is missing", sqldb.ErrCorrupt, position, table.Name)
}
