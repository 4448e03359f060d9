package sqldb

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/capsulelog/capsulelog/migrations"
)

const (
	queryTimeout = 30 * time.Second
	connections  = 8
	// Below this many rows, COPY costs more round trips than it saves.
	minCopyRows = 3
)

// beginWrite holds a lock that every writer of the log takes, so each
// statement after it sees all earlier commits. The time-out frees the lock if
// its holder freezes.
const beginWrite = `BEGIN ISOLATION LEVEL READ COMMITTED;
	SET LOCAL synchronous_commit = on;
	SET LOCAL idle_in_transaction_session_timeout = '20s';
	SELECT pg_advisory_xact_lock(hashtext('capsulelog/' || current_schema()))`

type postgres struct{}

func openPostgres(ctx context.Context, url string, readOnly bool) (*DB, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errors.New("the PostgreSQL URL is malformed") // the parser's message may show the password
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	pool := stdlib.OpenDB(*config)
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)

	var fsync string
	switch err = pool.QueryRowContext(ctx, "SHOW fsync").Scan(&fsync); {
	case err != nil:
	case readOnly:
		err = migrations.Check(ctx, pool)
	case fsync != "on":
		err = errors.New("the server runs with fsync off, so it could lose entries that have receipts")
	default:
		err = migrations.Apply(ctx, pool, true)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("PostgreSQL: %w", err), pool.Close())
	}
	return &DB{Shared: true, pool: pool, dialect: postgres{}}, nil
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

func (postgres) begin(ctx context.Context, tx *Tx) error { return tx.script(ctx, beginWrite) }

func (p postgres) insert(ctx context.Context, tx *Tx, table *Table, rows [][]any) error {
	if len(rows) < minCopyRows {
		return tx.insertEach(ctx, table, rows)
	}
	return p.raw(ctx, tx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.CopyFrom(ctx, pgx.Identifier{table.Name}, table.Columns, pgx.CopyFromRows(rows))
		return err
	})
}

func (p postgres) commit(ctx context.Context, tx *Tx) error {
	// This has no time limit: cancelling the wait for a synchronous standby
	// would leave a commit that only the primary has.
	return p.raw(ctx, tx, func(_ context.Context, conn *pgx.Conn) error {
		// After a failed statement, COMMIT succeeds and rolls back.
		tag, err := conn.Exec(ctx, "COMMIT")
		if err == nil && tag.String() != "COMMIT" {
			return pgx.ErrTxCommitRollback
		}
		return err
	})
}

func (p postgres) raw(ctx context.Context, tx *Tx, use func(context.Context, *pgx.Conn) error) error {
	ctx, cancel := p.context(ctx)
	defer cancel()
	return tx.conn.Raw(func(conn any) error { return use(ctx, conn.(*stdlib.Conn).Conn()) })
}

func (postgres) damaged(err error) bool {
	const dataCorrupted, indexCorrupted = "XX001", "XX002"
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (failure.Code == dataCorrupted || failure.Code == indexCorrupted)
}

func (postgres) recover() bool { return false }

func (postgres) close() error { return nil }
