// Package sqldb is the seam between the log and its database. Everything that
// differs between SQLite and PostgreSQL is in this package; the SQL above it is
// written once, with ? for parameters.
package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"time"
)

// StallLimit is how long a commit may take before the log counts as stalled.
const StallLimit = 10 * time.Second

var (
	// ErrCorrupt reports stored data that fails its checksum or its hash.
	ErrCorrupt = errors.New("stored data is damaged")
	// ErrReplaced reports database files that another program changed or swapped.
	ErrReplaced = errors.New("the database was replaced or changed by another program")
	// ErrStalled reports a database that has not made a commit durable within
	// StallLimit. It may still do so.
	ErrStalled = errors.New("the database is not completing commits")
)

// dialect is what each database does in its own way.
type dialect interface {
	rewrite(query string) string
	// context bounds a query, where it could otherwise wait for ever.
	context(ctx context.Context) (context.Context, context.CancelFunc)
	// begin starts a transaction that excludes every other writer of the log
	// and whose commit is durable.
	begin(ctx context.Context, tx *Tx) error
	insert(ctx context.Context, tx *Tx, table *Table, rows [][]any) error
	commit(ctx context.Context, tx *Tx) error
	// damaged reports whether an error is the database's own word for a bad page.
	damaged(err error) bool
	// recover reports whether the writer's connection is kept after a failed transaction.
	recover() bool
	close() error
}

// DB is an open database with the current schema.
type DB struct {
	// Shared is set when another process may write to the database.
	Shared bool

	pool     *sql.DB
	dialect  dialect
	prepared sync.Map // query → statement, for the pool

	writeLock sync.Mutex
	writer    *Tx // the one connection that writes; nil until needed
}

// IsPostgres reports whether source is a PostgreSQL URL, as opposed to a path.
func IsPostgres(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

// Open opens a PostgreSQL URL or a SQLite file. Unless readOnly, it creates or
// migrates the schema.
func Open(ctx context.Context, source string, readOnly bool) (*DB, error) {
	return open(ctx, source, readOnly, !readOnly)
}

// OpenPrimary is Open for a server, which must not even read from a PostgreSQL
// standby: one that lags looks like a database that was rolled back.
func OpenPrimary(ctx context.Context, source string, readOnly bool) (*DB, error) {
	return open(ctx, source, readOnly, true)
}

func open(ctx context.Context, source string, readOnly, primaryOnly bool) (*DB, error) {
	if IsPostgres(source) {
		return openPostgres(ctx, source, readOnly, primaryOnly)
	} else if strings.Contains(source, "://") {
		return nil, errors.New("the database must be a postgres:// URL or the path of a SQLite file")
	}
	return openSQLite(ctx, source, readOnly)
}

// Close releases the database.
func (db *DB) Close() error {
	db.writeLock.Lock()
	defer db.writeLock.Unlock()
	if db.writer != nil {
		db.writer.close()
	}
	return errors.Join(db.pool.Close(), db.dialect.close())
}

// Reader runs queries, inside a transaction or outside.
type Reader interface {
	// Each calls row for every result. It must not start another query.
	Each(ctx context.Context, row func(*sql.Rows) error, query string, args ...any) error
}

// Each implements Reader. It sees committed data only.
func (db *DB) Each(ctx context.Context, row func(*sql.Rows) error, query string, args ...any) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	limited, cancel := db.dialect.context(ctx)
	defer cancel()
	stmt, ok := db.prepared.Load(query)
	if !ok {
		fresh, err := prepare(limited, db.dialect, db.pool, query) // kept until the pool closes
		if err != nil {
			return err
		}
		stmt, _ = db.prepared.LoadOrStore(query, fresh)
	}
	err := each(limited, db.dialect, stmt.(statement), row, args)
	if err != nil && limited.Err() != nil && ctx.Err() == nil { // only PostgreSQL's queries time out
		dropIdle(db.pool)
	}
	return err
}

func each(ctx context.Context, d dialect, stmt statement, row func(*sql.Rows) error, args []any) (err error) {
	defer func() {
		if err != nil && d.damaged(err) { // its own text may name a file, and this one is shown to clients
			err = fmt.Errorf("%w: a page of the database", ErrCorrupt)
		}
	}()
	rows, err := stmt.QueryContext(ctx, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := row(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Checksum guards a row against bit rot, which neither database does by default.
func Checksum(key uint64, parts ...[]byte) int64 {
	sum := uint32(key) ^ uint32(key>>32)
	for _, part := range parts {
		sum = crc32.Update(sum, castagnoli, part)
	}
	return int64(sum)
}
