package sqldb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// PostgreSQL commits on the primary first, and then waits for its synchronous
// standby. Other sessions see nothing meanwhile. But if the wait is cancelled,
// the backend is ended or the primary restarts, they all see a commit that a
// failover would lose. So a row that can be read is not yet durable: that takes
// a commit of our own, after it, whose wait ran to its end.

const (
	// mark gives a commit something to replicate, or it would not wait for the
	// standby. It touches no table, so a role that only reads may run it.
	mark         = "SELECT pg_logical_emit_message(true, 'capsulelog', '');"
	confirmation = mark + "COMMIT /* a confirmation */"
	// markInterval is how often a quiet log makes sure of its standby.
	markInterval = 5 * time.Second
)

var (
	errSilent    = fmt.Errorf("%w: PostgreSQL has not answered for %v", ErrStalled, StallLimit)
	errNoStandby = fmt.Errorf("%w: a commit is waiting for PostgreSQL's synchronous standby", ErrStalled)
	errOnStandby = errors.New("connected to a standby, not to the primary")
)

// beginDurable starts a transaction on the primary with some statements, and
// reports whether commits wait for a standby.
func beginDurable(ctx context.Context, conn *pgx.Conn, statements string) (hasStandby bool, err error) {
	results, err := conn.PgConn().Exec(ctx, `BEGIN ISOLATION LEVEL READ COMMITTED;
		SET LOCAL synchronous_commit = on;
		SET LOCAL client_min_messages = warning;`+statements+`
		SELECT pg_is_in_recovery(), current_setting('synchronous_standby_names')`).ReadAll()
	if err != nil {
		return false, err
	}
	row := results[len(results)-1].Rows[0]
	inRecovery, standbys := string(row[0]) == "t", row[1]
	if inRecovery { // a pooler can move a connection that began on the primary
		return false, errOnStandby
	}
	return len(standbys) > 0, nil
}

func (postgres) commit(ctx context.Context, tx *Tx) error {
	ctx, cancel := context.WithTimeout(ctx, StallLimit)
	defer cancel()
	statements := "COMMIT"
	if tx.hasStandby && time.Since(tx.marked) >= markInterval {
		statements, tx.marked = mark+statements, time.Now()
	}
	err := withPgx(tx.conn, func(conn *pgx.Conn) error { return awaitCommit(ctx, conn.PgConn(), statements) })
	switch {
	case err == nil || ctx.Err() == nil:
		return err
	case tx.hasStandby:
		return errNoStandby
	}
	return errSilent
}

// awaitCommit runs statements that end in COMMIT. When the context ends it
// leaves the backend waiting, where the driver would cancel it. That keeps the
// commit out of sight, so every server can go on answering reads.
func awaitCommit(ctx context.Context, conn *pgconn.PgConn, statements string) error {
	conn.Frontend().SendQuery(&pgproto3.Query{String: statements})
	if err := conn.Frontend().Flush(); err != nil {
		return err
	}
	var lastTag string
	for {
		message, err := conn.ReceiveMessage(ctx)
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		case *pgproto3.NoticeResponse:
			// A warning is the only sign that the wait for the standby was cut short.
			if message.SeverityUnlocalized == "WARNING" {
				return fmt.Errorf("%w: the commit may be on the primary alone: %s", ErrStalled, message.Message)
			}
		case *pgproto3.CommandComplete:
			lastTag = string(message.CommandTag)
		case *pgproto3.ReadyForQuery:
			if lastTag != "COMMIT" { // after a failed statement, COMMIT succeeds and rolls back
				return pgx.ErrTxCommitRollback
			}
			return nil
		}
	}
}

// Confirm returns nil once what was read from a reader is as durable as a
// commit of this server's own. It may run reread, which must fail unless it
// finds the same again: after a failover, another database is answering.
func (db *DB) Confirm(ctx context.Context, from Reader, reread func(Reader) error) error {
	if _, ok := db.dialect.(postgres); !ok {
		return nil
	}
	if writer, ok := from.(*Tx); ok && !writer.hasStandby {
		return nil
	}
	ctx = context.WithoutCancel(ctx) // a caller that goes away would leave a backend waiting
	limited, cancel := context.WithTimeout(ctx, StallLimit)
	defer cancel()
	conn, err := db.pool.Conn(limited)
	if err != nil {
		return err
	}
	tx := newTx(conn, db.dialect)
	defer tx.close()
	if err = confirmIn(limited, tx, reread); err == nil {
		return nil
	}
	discard(conn)
	if limited.Err() == nil {
		return err
	}
	if tx.hasStandby {
		db.cancelConfirmations(ctx)
		return errNoStandby
	}
	return errSilent
}

func confirmIn(ctx context.Context, tx *Tx, reread func(Reader) error) error {
	err := withPgx(tx.conn, func(conn *pgx.Conn) (err error) {
		tx.hasStandby, err = beginDurable(ctx, conn, "")
		return err
	})
	if err != nil {
		return err
	}
	if err := reread(tx); err != nil {
		return err
	}
	if !tx.hasStandby {
		return tx.script(ctx, "COMMIT")
	}
	return withPgx(tx.conn, func(conn *pgx.Conn) error { return awaitCommit(ctx, conn.PgConn(), confirmation) })
}

// cancelConfirmations frees the backends of confirmations that are overdue, by
// any server. They hide nothing, and would pile up while the standby is gone.
func (db *DB) cancelConfirmations(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = db.pool.ExecContext(ctx, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity
		WHERE usename = current_user AND wait_event = 'SyncRep' AND query = $1 AND xact_start < now() - interval '8 seconds'`,
		confirmation) // the next attempt gets what this one misses
}
