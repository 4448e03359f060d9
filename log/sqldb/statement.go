package sqldb

import (
	"context"
	"database/sql"
)

// session is the pool, or one connection of it.
type session interface {
	PrepareContext(ctx context.Context, query string) (*sql.Stmt, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// statement is a query that is ready to run in one session, many times.
type statement interface {
	QueryContext(ctx context.Context, args ...any) (*sql.Rows, error)
	ExecContext(ctx context.Context, args ...any) (sql.Result, error)
	Close() error
}

func prepare(ctx context.Context, d dialect, s session, query string) (statement, error) {
	if _, ok := d.(postgres); ok {
		return driverCached{s, d.rewrite(query)}, nil
	}
	return s.PrepareContext(ctx, d.rewrite(query)) //nolint:sqlclosecheck // the caller keeps it
}

// driverCached leaves it to the driver whether to prepare a query; see connector.
type driverCached struct {
	session session
	query   string
}

func (c driverCached) QueryContext(ctx context.Context, args ...any) (*sql.Rows, error) {
	return c.session.QueryContext(ctx, c.query, args...)
}

func (c driverCached) ExecContext(ctx context.Context, args ...any) (sql.Result, error) {
	return c.session.ExecContext(ctx, c.query, args...)
}

func (driverCached) Close() error { return nil }
