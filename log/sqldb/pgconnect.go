package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	connections = 8
	// connectTimeout is for each host of the URL, and leaves time to try the next.
	connectTimeout = 5 * time.Second
)

// newPool returns connections to a PostgreSQL URL. If primaryOnly, they pass
// over every host that is a standby.
func newPool(url string, primaryOnly bool) (*sql.DB, error) {
	direct, err := pgx.ParseConfig(url)
	if err != nil {
		return nil, errors.New("the PostgreSQL URL is malformed") // the parser's message may show the password
	}
	if direct.ConnectTimeout == 0 {
		direct.ConnectTimeout = connectTimeout
	}
	if primaryOnly {
		direct.ValidateConnect = andPrimary(direct.ValidateConnect)
	}
	pooled := direct.Copy()
	pooled.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	pooled.DialFunc = withoutCancels(direct.DialFunc)

	pool := sql.OpenDB(connector{stdlib.GetConnector(*direct), stdlib.GetConnector(*pooled)})
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	return pool, nil
}

// andPrimary adds to what the URL's target_session_attrs asks of a host.
func andPrimary(asked pgconn.ValidateConnectFunc) pgconn.ValidateConnectFunc {
	return func(ctx context.Context, conn *pgconn.PgConn) error {
		// A refused connection closes inside this transaction. That makes a pooler
		// close its own to the standby, which it would otherwise keep handing out.
		results, err := conn.Exec(ctx, "BEGIN; SELECT pg_is_in_recovery()").ReadAll()
		if err != nil {
			return err
		}
		if string(results[1].Rows[0][0]) == "t" {
			return errOnStandby
		}
		if err := conn.Exec(ctx, "ROLLBACK").Close(); err != nil || asked == nil {
			return err
		}
		return asked(ctx, conn)
	}
}

// connector prepares statements only where they last. A pooler such as
// PgBouncer may give each transaction another backend, which lacks them.
type connector struct {
	driver.Connector
	pooled driver.Connector
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// A pooler greets its client with a process id that it made up.
	session := conn.(*stdlib.Conn).Conn()
	var backend uint32
	err = session.QueryRow(ctx, "SELECT pg_backend_pid()", pgx.QueryExecModeSimpleProtocol).Scan(&backend)
	if err == nil && backend == session.PgConn().PID() {
		return conn, nil
	}
	_ = conn.Close()
	if err != nil {
		return nil, err
	}
	return c.pooled.Connect(context.WithValue(ctx, connecting{}, true))
}

// connecting marks the context of a dial that opens a session.
type connecting struct{}

// withoutCancels refuses the driver's other dials, which cancel a query that it
// has given up on. Such a request can crash PgBouncer 1.18, and before that
// version it could cancel another client's query.
func withoutCancels(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		if ctx.Value(connecting{}) == nil {
			return nil, errors.New("no query is cancelled through a pooler")
		}
		return dial(ctx, network, address)
	}
}

// dropIdle closes the connections that are not in use. What silenced one has
// likely silenced them all, and each would take a time-out to find that out.
func dropIdle(pool *sql.DB) {
	pool.SetMaxIdleConns(0)
	pool.SetMaxIdleConns(connections)
}

// discard closes a connection, where Close would return it to the pool.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

// withPgx lends out the driver's own connection.
func withPgx(conn *sql.Conn, use func(*pgx.Conn) error) error {
	return conn.Raw(func(raw any) error { return use(raw.(*stdlib.Conn).Conn()) })
}
