package log

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/transparency-dev/tessera"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/verify/witness"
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

// witness runs beside registration and follows committed heads, so a slow or
// absent witness delays only the checkpoint.
func (l *Log) witness(ctx context.Context) {
	every(ctx, witnessInterval, func() {
		err := l.loadWitnessed(ctx)
		if err == nil && l.config.Signer != nil {
			err = l.gatherCosignatures(ctx)
		}
		l.updateWitnessed(func(state *WitnessState) {
			if err != nil && state.Err == nil && ctx.Err() == nil {
				l.config.Logger.Warn("the witnesses did not cosign", "error", err)
			}
			state.Err = err
		})
	})
}

// gatherCosignatures asks the witnesses about the newest head, unless they have
// cosigned it, and stores the checkpoint once it meets the policy.
func (l *Log) gatherCosignatures(ctx context.Context) error {
	s := l.Snapshot()
	signing := l.halted() == nil
	if !signing || s.Size <= l.witnessed.Load().Size {
		return nil
	}
	endpoints, err := l.config.Witnesses.Endpoints()
	if err != nil {
		return err
	}
	group := tessera.NewWitnessGroup(1, tesseraPolicy{l.config.Witnesses, endpoints})
	options := tessera.NewAppendOptions().WithCheckpointSigner(l.config.Signer.Checkpoints()).WithWitnesses(group, nil)
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	checkpoint, err := options.CheckpointPublisher(driver{l}, client)(ctx, s.Size, s.Root[:])
	if err != nil {
		return err
	}
	return l.storeWitnessed(ctx, s.Size, checkpoint)
}

// tesseraPolicy lets Tessera speak to the witnesses, while our policy decides
// when enough of them have answered.
type tesseraPolicy struct {
	policy    *witness.Policy
	endpoints []witness.Endpoint
}

func (t tesseraPolicy) Satisfied(checkpoint []byte) bool { return t.policy.Satisfied(checkpoint) }

func (t tesseraPolicy) Endpoints() map[string]note.Verifier {
	verifiers := make(map[string]note.Verifier)
	for i, endpoint := range t.endpoints {
		address := endpoint.URL.JoinPath("add-checkpoint")
		// Tessera keeps one key for each URL, but a witness may have several.
		// A fragment tells them apart, and is never sent.
		if verifiers[address.String()] != nil {
			address.Fragment = strconv.Itoa(i)
		}
		verifiers[address.String()] = answerVerifier{endpoint.Verifier}
	}
	return verifiers
}

// answerVerifier checks a witness's answer, which Tessera appends to the signed
// checkpoint. A blank line in the answer would turn all before it into the text
// to verify. Tessera would then keep a signature that is bad for the checkpoint
// itself, and one such witness could spoil the others' quorum.
type answerVerifier struct{ note.Verifier }

func (v answerVerifier) Verify(text, signature []byte) bool {
	return !bytes.Contains(text, []byte("\n\n")) && v.Verifier.Verify(text, signature)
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
