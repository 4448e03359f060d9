package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"
)

// Tx is a transaction that holds the log's write lock. It is not safe for
// concurrent use.
type Tx struct {
	conn     *sql.Conn
	dialect  dialect
	prepared map[string]statement
	// failed is the first error of the database. SQLite may have rolled back
	// with it, and would then commit each later statement on its own.
	failed error

	hasStandby bool      // PostgreSQL's commits wait for one
	marked     time.Time // when a commit last made sure of it
}

func newTx(conn *sql.Conn, d dialect) *Tx {
	return &Tx{conn: conn, dialect: d, prepared: map[string]statement{}}
}

// Write runs work in a transaction. If it returns an error, the commit may or
// may not have happened; the next transaction sees which.
func (db *DB) Write(ctx context.Context, work func(*Tx) error) error {
	db.writeLock.Lock()
	defer db.writeLock.Unlock()
	// A caller that goes away must not leave the transaction open.
	ctx = context.WithoutCancel(ctx)
	if db.writer == nil {
		ctx, cancel := db.dialect.context(ctx)
		defer cancel()
		conn, err := db.pool.Conn(ctx)
		if err != nil {
			return err
		}
		db.writer = newTx(conn, db.dialect)
	}
	tx := db.writer
	tx.failed = nil
	err := db.dialect.begin(ctx, tx)
	if err == nil {
		err = work(tx)
	}
	if err == nil {
		err = db.dialect.commit(ctx, tx)
	}
	if err != nil {
		db.rollBack(ctx)
	}
	return err
}

// rollBack ends the writer's transaction after a failure.
func (db *DB) rollBack(ctx context.Context) {
	if db.dialect.recover() {
		_ = db.writer.script(ctx, "ROLLBACK") // it may have rolled back by itself
		return
	}
	// The connection may be silent, or lead to a standby. Closing it rolls back
	// with no wait, and makes a pooler close its side too.
	discard(db.writer.conn)
	db.writer.close()
	db.writer = nil
	dropIdle(db.pool)
}

func (tx *Tx) close() {
	for _, stmt := range tx.prepared {
		_ = stmt.Close() // the connection may be gone
	}
	_ = tx.conn.Close()
}

// script runs statements that take no parameters.
func (tx *Tx) script(ctx context.Context, statements string) error {
	ctx, cancel := tx.dialect.context(ctx)
	defer cancel()
	_, err := tx.conn.ExecContext(ctx, statements)
	return err
}

func (tx *Tx) with(ctx context.Context, query string, use func(context.Context, statement) error) (err error) {
	if tx.failed != nil {
		return tx.failed
	}
	defer func() { tx.failed = err }()
	ctx, cancel := tx.dialect.context(ctx)
	defer cancel()
	stmt := tx.prepared[query]
	if stmt == nil {
		if stmt, err = prepare(ctx, tx.dialect, tx.conn, query); err != nil { // kept until close
			return err
		}
		tx.prepared[query] = stmt
	}
	return use(ctx, stmt)
}

// Each implements Reader. It sees the transaction's own writes.
func (tx *Tx) Each(ctx context.Context, row func(*sql.Rows) error, query string, args ...any) error {
	var rowErr error
	err := tx.with(ctx, query, func(ctx context.Context, stmt statement) error {
		return each(ctx, tx.dialect, stmt, func(rows *sql.Rows) error {
			rowErr = row(rows)
			return rowErr
		}, args)
	})
	if rowErr != nil { // the caller's, so the transaction stands
		tx.failed = nil
	}
	return err
}

// Exec runs one statement.
func (tx *Tx) Exec(ctx context.Context, query string, args ...any) error {
	return tx.with(ctx, query, func(ctx context.Context, stmt statement) error {
		_, err := stmt.ExecContext(ctx, args...)
		return err
	})
}

// Table names a table and its columns, the primary key first.
type Table struct {
	Name    string
	Columns []string
}

// Insert adds rows of int64 and []byte values.
func (tx *Tx) Insert(ctx context.Context, table *Table, rows ...[]any) error {
	if len(rows) == 0 {
		return nil
	} else if err := tx.dialect.insert(ctx, tx, table, rows); err != nil {
		return fmt.Errorf("writing %s: %w", table.Name, err)
	}
	return nil
}

// insertEach runs an INSERT for each row.
func (tx *Tx) insertEach(ctx context.Context, table *Table, rows [][]any) error {
	query := "INSERT INTO " + table.Name + " (" + strings.Join(table.Columns, ", ") + ") VALUES (?" + strings.Repeat(", ?", len(table.Columns)-1) + ")"
	for _, row := range rows {
		if err := tx.Exec(ctx, query, row...); err != nil {
			return err
		}
	}
	return nil
}
