package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/capsulelog/capsulelog/migrations"
)

const (
	// queryTimeout is how long it can take to notice a connection that has gone silent.
	queryTimeout = 20 * time.Second
	// Below this many rows, COPY costs more round trips than it saves.
	minCopyRows = 3
)

// postgres keeps nothing in a session from one transaction to the next, so
// that it works behind a pooler.
type postgres struct{}

func openPostgres(ctx context.Context, url string, readOnly, primaryOnly bool) (*DB, error) {
	pool, err := newPool(url, primaryOnly)
	if err != nil {
		return nil, err
	}
	db := &DB{Shared: true, pool: pool, dialect: postgres{}}
	if !readOnly {
		err = db.prepareToWrite(ctx)
	}
	if err == nil {
		err = migrations.Check(ctx, pool)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("PostgreSQL: %w", err), db.Close())
	}
	return db, nil
}

// prepareToWrite refuses a server that is not durable, and migrates the schema.
func (db *DB) prepareToWrite(ctx context.Context) error {
	var fsync string
	if err := db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&fsync) }, "SELECT current_setting('fsync')"); err != nil {
		return err
	}
	if fsync != "on" {
		return errors.New("the server runs with fsync off, so it could lose entries that have receipts")
	}
	if migrations.Current(ctx, db.pool) {
		return nil
	}
	// Under the write lock, servers that start together take turns.
	return Outwait(ctx, slog.Default(), func() error {
		return db.Write(ctx, func(tx *Tx) error { return migrations.ApplyPostgres(ctx, tx.conn) })
	})
}

func (postgres) rewrite(query string) string {
	for n := 1; strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

func (postgres) context(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, queryTimeout)
}

func (p postgres) insert(ctx context.Context, tx *Tx, table *Table, rows [][]any) error {
	if len(rows) < minCopyRows {
		return tx.insertEach(ctx, table, rows)
	}
	ctx, cancel := p.context(ctx)
	defer cancel()
	return withPgx(tx.conn, func(conn *pgx.Conn) error {
		_, err := conn.CopyFrom(ctx, pgx.Identifier{table.Name}, table.Columns, pgx.CopyFromRows(rows))
		return err
	})
}

func (postgres) damaged(err error) bool {
	const dataCorrupted, indexCorrupted = "XX001", "XX002"
	return hasCode(err, dataCorrupted) || hasCode(err, indexCorrupted)
}

func hasCode(err error, code string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.Code == code
}

func (postgres) recover() bool { return false }

func (postgres) close() error { return nil }
