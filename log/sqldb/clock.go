package sqldb

import (
	"context"
	"database/sql"
	"time"
)

// Clock returns the time at the database's server, or false if it has no clock of its own.
func (tx *Tx) Clock(ctx context.Context) (now time.Time, ok bool, err error) {
	if _, ok := tx.dialect.(postgres); !ok {
		return now, false, nil
	}
	err = tx.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&now) }, "SELECT clock_timestamp()")
	return now, true, err
}
