package log

import (
	"context"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// Amend stores what amend makes of an entry's statement, unless that is nil. The
// tree is not touched, so amend must change nothing that the entry's id covers.
func (l *Log) Amend(ctx context.Context, position uint64, amend func(statement []byte) ([]byte, error)) error {
	if l.add == nil {
		return ErrReadOnly
	}
	if err := l.Ready(); err != nil {
		return err
	}
	return l.db.Write(ctx, func(tx *sqldb.Tx) error {
		entries, err := readEntries(ctx, tx, position, position+1, 0)
		if err != nil {
			return err
		}
		stored := entries[0]
		if stored.Statement, err = amend(stored.Statement); err != nil || stored.Statement == nil {
			return err
		}
		return tx.Exec(ctx, "UPDATE entries SET checksum = ?, statement = ? WHERE position = ?", stored.checksum(), stored.Statement, int64(position))
	})
}
