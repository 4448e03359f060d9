package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// served is a run of the log's entries, and what their receipts prove.
type served struct {
	entries []log.Replayed
	heads   []*receipts.Inclusion // nil where there is no statement
}

// fetch returns at least one entry from position at on.
func (r *replayer) fetch(ctx context.Context, at, end uint64) (served, error) {
	items, err := r.Client.Statements(ctx, at, min(end-at, wire.MaxBatch))
	if client.IsRefusal(err) && end-at > 1 {
		items, err = r.Client.Statements(ctx, at, 1) // narrow the fault down to its entry
	}
	// A wrong clock or a revocation gives 401 from an honest log.
	if p, ok := errors.AsType[*wire.Problem](err); ok && p.Status == http.StatusUnauthorized {
		return served{}, fmt.Errorf("reading from entry %d: %w", at, err)
	} else if err == nil && len(items) == 0 || r.everything && client.IsRefusal(err) {
		return served{}, misbehaviourAt(at, "the log withholds the statement: %v", cmp.Or(err, errors.New("it answered with nothing")))
	} else if err != nil {
		return served{}, fmt.Errorf("reading from entry %d: %w", at, err)
	}
	ids, err := readLeaves(r.present.leaves, at, at+uint64(len(items)))
	if err != nil {
		return served{}, err
	}
	run := served{make([]log.Replayed, len(items)), make([]*receipts.Inclusion, len(items))}
	parallel.For(len(items), func(i int) {
		run.entries[i], run.heads[i] = r.open(at+uint64(i), receipts.Hash(ids[i*hashSize:]), items[i])
	})
	return run, nil
}

// open ties a served statement to its place in the tree, and reads the time of
// its admission from its receipt.
func (r *replayer) open(position uint64, id receipts.Hash, item []byte) (log.Replayed, *receipts.Inclusion) {
	e := log.Replayed{ID: id}
	if p := wire.ParseProblem(item); p != nil {
		if r.everything || !client.IsNotFound(p) {
			e.Err = misbehaviourAt(position, "the log withholds the statement: %v", p)
		}
		return e, nil
	}
	s, err := statement.Parse(item)
	if err != nil || len(s.Receipts) != 1 {
		e.Err = misbehaviourAt(position, "the log served something other than a statement with its receipt")
		return e, nil
	}
	inclusion, err := r.Client.Key.VerifyInclusion(s.Receipts[0], id[:])
	if err != nil || inclusion.Index != position || !inclusion.Capsulelog || inclusion.Time.IsZero() {
		e.Err = misbehaviourAt(position, "the statement's receipt is not for this entry")
		return e, nil
	}
	s.Receipts = nil
	e.Statement, e.At = s.Encode(), inclusion.Time
	return e, inclusion
}
