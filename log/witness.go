package log

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"time"

	"github.com/transparency-dev/tessera"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

const witnessInterval = time.Second

var witnessedTable = sqldb.Table{Name: "witnessed", Columns: []string{"size", "checkpoint"}}

// ErrNotWitnessed reports that no head meets the witness policy yet.
var ErrNotWitnessed = errors.New("the witnesses have not cosigned a checkpoint yet")

// WitnessState is how far the witnesses have followed the log.
type WitnessState struct {
	Size       uint64
	Checkpoint []byte // cosigned; nil if there is none yet
	Err        error  // of the last attempt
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
	if state := l.Witnesses(); state != nil && state.Checkpoint == nil {
		return nil, ErrNotWitnessed
	} else if state != nil {
		return state.Checkpoint, nil
	} else if s.Size == 0 {
		return nil, ErrNotFound
	}
	return s.Checkpoint, nil
}

// witness runs beside registration and follows committed heads, so a slow or
// absent witness delays only the checkpoint.
func (l *Log) witness(ctx context.Context) {
	var cosign func(ctx context.Context, size uint64, root []byte) ([]byte, error)
	if l.config.Signer != nil {
		client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
		cosign = tessera.NewAppendOptions().WithCheckpointSigner(l.config.Signer.Checkpoints()).
			WithWitnesses(*l.config.Witnesses, nil).CheckpointPublisher(driver{l}, client)
	}
	every(ctx, witnessInterval, func() {
		err := l.loadWitnessed(ctx)
		if s := l.Snapshot(); err == nil && cosign != nil && s.Size > l.witnessed.Load().Size && l.halted() == nil {
			var checkpoint []byte
			if checkpoint, err = cosign(ctx, s.Size, s.Root[:]); err == nil {
				err = l.storeWitnessed(ctx, s.Size, checkpoint)
			}
		}
		l.updateWitnessed(func(state *WitnessState) {
			if err != nil && state.Err == nil && ctx.Err() == nil {
				l.config.Logger.Warn("the witnesses did not cosign", "error", err)
			}
			state.Err = err
		})
	})
}

func (l *Log) storeWitnessed(ctx context.Context, size uint64, checkpoint []byte) error {
	if err := l.db.Write(ctx, func(tx *sqldb.Tx) error {
		if err := tx.Exec(ctx, "DELETE FROM witnessed WHERE size <= ?", int64(size)); err != nil {
			return err
		}
		return tx.Exec(ctx, "INSERT INTO witnessed (size, checkpoint) VALUES (?, ?)", int64(size), checkpoint)
	}); err != nil {
		return err
	}
	return l.loadWitnessed(ctx)
}

// loadWitnessed adopts the stored checkpoint if it is newer, meets today's
// policy and belongs to this history.
func (l *Log) loadWitnessed(ctx context.Context) error {
	var checkpoint []byte
	err := l.db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&checkpoint) },
		"SELECT checkpoint FROM witnessed WHERE size > ? ORDER BY size DESC LIMIT 1", int64(l.witnessed.Load().Size))
	if err != nil || checkpoint == nil {
		return err
	}
	s, err := l.Refresh(ctx)
	if err != nil {
		return err
	}
	tree, invalid := l.config.Key.OpenCheckpoint(checkpoint)
	if invalid != nil || !l.config.Witnesses.Satisfied(checkpoint) {
		return nil //nolint:nilerr // the next cosigning replaces it
	}
	if head, err := s.HeadAt(ctx, tree.Size); err != nil {
		return err
	} else if head.Tree != tree {
		return forkError(tree, s.Tree)
	}
	l.updateWitnessed(func(state *WitnessState) {
		if tree.Size > state.Size {
			state.Size, state.Checkpoint = tree.Size, checkpoint
		}
	})
	return nil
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
