package log

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

var witnessedTable = sqldb.Table{Name: "witnessed", Columns: []string{"size", "checkpoint"}}

// ErrNotWitnessed reports that no head meets the witness policy yet.
var ErrNotWitnessed = errors.New("the witnesses have not cosigned a checkpoint yet")

var errNoQuorum = errors.New("too few of them did to meet the quorum")

// WitnessState is how far the witnesses have followed the log.
type WitnessState struct {
	Size       uint64
	Checkpoint []byte // cosigned; nil if there is none yet
	Err        error  // of the last attempt to meet the quorum
	// Failing names the witnesses, in the quorum or not, whose last request failed.
	Failing []string
	// Disputing names those that claim to have cosigned a history that the
	// database lacks. The log goes on, since it has only their word.
	Disputing []string
}

// Witnesses returns the witnesses' state, or nil if the log has none.
func (l *Log) Witnesses() *WitnessState {
	if l.config.Witnesses == nil {
		return nil
	}
	return l.witnessed.Load()
}

// Checkpoint returns the newest checkpoint that meets the witness policy.
func (l *Log) Checkpoint(ctx context.Context) ([]byte, error) {
	// Servers that share a database must not answer one client with older
	// checkpoints than each other, or an auditor would see a rollback.
	if l.config.Witnesses != nil && (l.db.Shared || l.witnessed.Load().Checkpoint == nil) {
		if err := l.loadWitnessed(ctx); err != nil {
			return nil, err
		}
	}
	s, err := l.Refresh(ctx)
	if err != nil {
		return nil, err
	}
	return l.checkpoint(s)
}

func (l *Log) checkpoint(s *Snapshot) ([]byte, error) {
	state := l.Witnesses()
	switch {
	case state != nil && state.Checkpoint == nil:
		return nil, ErrNotWitnessed
	case state != nil:
		return state.Checkpoint, nil
	case s.Size == 0:
		return nil, ErrNotFound
	}
	return s.Checkpoint, nil
}

// startWitnessing follows the witnesses until running ends. A read-only server
// asks none: it serves what a writer has gathered.
func (l *Log) startWitnessing(ctx, running context.Context) error {
	if l.config.Witnesses == nil {
		return nil
	}
	if l.config.Signer != nil {
		return l.startCosigning(ctx, running)
	}
	l.background.Go(func() {
		every(running, witnessInterval, func() { l.setWitnessErr(running, l.loadWitnessed(running)) })
	})
	return nil
}

var errWitnessedRow = fmt.Errorf("%w: the row in the table witnessed; delete it, and a writing server asks the witnesses again", sqldb.ErrCorrupt)

// storeWitnessed keeps a cosigned checkpoint, together with the cosignatures
// that are stored for the same head already.
func (l *Log) storeWitnessed(ctx context.Context, head *Head, cosigned []byte) error {
	if head.Size < l.witnessed.Load().Size {
		return nil
	}
	size := int64(head.Size)
	if err := l.db.Write(ctx, func(tx *sqldb.Tx) error {
		stored, err := readWitnessed(ctx, tx, "WHERE size = ?", size)
		if err != nil {
			return err
		}
		// The stored ones go first, because an earlier cosignature proves more.
		merged := l.config.Witnesses.AddCosignatures(head.Checkpoint, stored)
		merged = l.config.Witnesses.AddCosignatures(merged, cosigned)
		if bytes.Equal(merged, stored) {
			return nil
		}
		if err := tx.Exec(ctx, "DELETE FROM witnessed WHERE size <= ?", size); err != nil {
			return err
		}
		return tx.Exec(ctx, "INSERT INTO witnessed (size, checkpoint) VALUES (?, ?)", size, merged)
	}); err != nil {
		return err
	}
	return l.loadWitnessed(ctx)
}

// readWitnessed returns the newest stored checkpoint that a condition selects, or nil.
func readWitnessed(ctx context.Context, db sqldb.Reader, where string, args ...any) (checkpoint []byte, err error) {
	err = db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&checkpoint) },
		"SELECT checkpoint FROM witnessed "+where+" ORDER BY size DESC LIMIT 1", args...)
	return checkpoint, err
}

// loadWitnessed adopts the stored checkpoint if it is newer or has more
// cosignatures, meets today's policy and belongs to this history.
func (l *Log) loadWitnessed(ctx context.Context) error {
	known := l.witnessed.Load()
	checkpoint, err := readWitnessed(ctx, l.db, "WHERE size >= ?", int64(known.Size))
	if err != nil || checkpoint == nil || bytes.Equal(checkpoint, known.Checkpoint) {
		return err
	}
	if err := l.haltIfForked(ctx, checkpoint); err != nil {
		return err
	}
	tree, invalid := l.config.Key.OpenCheckpoint(checkpoint)
	if invalid != nil && l.config.Signer == nil {
		return errWitnessedRow
	}
	if invalid != nil || !l.config.Witnesses.Satisfied(checkpoint) {
		return nil //nolint:nilerr // the next cosigning replaces it
	}
	l.updateWitnessed(func(state *WitnessState) {
		if tree.Size > state.Size || tree.Size == state.Size && len(checkpoint) > len(state.Checkpoint) {
			state.Size, state.Checkpoint = tree.Size, checkpoint
		}
	})
	return nil
}

// setWitnessErr records how the last attempt to get a cosigned checkpoint ended.
func (l *Log) setWitnessErr(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	if err != nil && l.witnessed.Load().Err == nil {
		l.config.Logger.Warn("the witnesses did not cosign", "error", err)
	}
	l.updateWitnessed(func(state *WitnessState) { state.Err = err })
}

func (l *Log) updateWitnessed(change func(*WitnessState)) {
	for {
		before := l.witnessed.Load()
		after := *before
		if change(&after); l.witnessed.CompareAndSwap(before, &after) {
			return
		}
	}
}
