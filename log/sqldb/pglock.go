package sqldb

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
)

const lockKey = `hashtext('capsulelog/' || current_schema())`

// takeLock waits a little for the lock that every writer of the log takes, so
// each statement after it sees all earlier commits. The other time-outs free
// the lock where evictHolder has no right to.
const takeLock = `
	SET LOCAL idle_in_transaction_session_timeout = '20s';
	SET LOCAL tcp_keepalives_idle = 5;
	SET LOCAL tcp_keepalives_interval = 5;
	SET LOCAL tcp_user_timeout = '20s';
	SET LOCAL lock_timeout = '2s';
	SELECT pg_advisory_xact_lock(` + lockKey + `);
	SET LOCAL lock_timeout = DEFAULT;`

// evictHolder ends the session that holds the lock, if it has been waiting for
// its client for six seconds. No time-out of PostgreSQL 16 interrupts a backend
// that is reading a COPY or the rest of a query, or sending an answer.
const evictHolder = `
	SELECT coalesce(wait_event = 'SyncRep', false),
		CASE WHEN wait_event_type = 'Client' AND state_change < now() - interval '6 seconds'
		THEN pg_terminate_backend(pid) ELSE false END
	FROM pg_locks JOIN pg_stat_activity USING (pid)
	WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND datname = current_database()
		AND (classid::bigint << 32 | objid::bigint) = ` + lockKey

var errLockHeld = fmt.Errorf("%w: another session holds the write lock", ErrStalled)

func (postgres) begin(ctx context.Context, tx *Tx) error {
	ctx, cancel := context.WithTimeout(ctx, StallLimit)
	defer cancel()
	return withPgx(tx.conn, func(conn *pgx.Conn) (err error) {
		const lockNotAvailable = "55P03"
		stall := errSilent
		for {
			tx.hasStandby, err = beginDurable(ctx, conn, takeLock)
			if hasCode(err, lockNotAvailable) {
				stall, err = lookAtHolder(ctx, conn, stall)
				if err == nil {
					continue
				}
			}
			if err != nil && ctx.Err() != nil {
				return stall
			}
			return err
		}
	})
}

// lookAtHolder runs after a wait for the lock. It evicts a holder that is cut
// off, and returns what is now known of the reason for the wait.
func lookAtHolder(ctx context.Context, conn *pgx.Conn, known error) (reason, err error) {
	if _, err := conn.Exec(ctx, "ROLLBACK"); err != nil {
		return known, err
	}
	var awaitsStandby, evicted bool
	err = conn.QueryRow(ctx, evictHolder).Scan(&awaitsStandby, &evicted)
	switch {
	case errors.Is(err, pgx.ErrNoRows): // the lock has just been freed
		return errLockHeld, nil
	case err != nil:
		return known, err
	case awaitsStandby:
		return errNoStandby, nil
	case evicted:
		slog.Warn("ended a PostgreSQL session that held the write lock and had gone silent")
	}
	return errLockHeld, nil
}

// Outwait repeats an attempt for as long as it meets a stalled database. It is
// for a start, which has nothing else to do meanwhile.
func Outwait(ctx context.Context, logger *slog.Logger, attempt func() error) error {
	for {
		err := attempt()
		if !errors.Is(err, ErrStalled) {
			return err
		}
		logger.Error("waiting for the database", "error", err)
		select {
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		case <-time.After(time.Second):
		}
	}
}
