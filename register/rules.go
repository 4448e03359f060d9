// Package register decides what a log admits.
//
// Admission depends only on a statement, its collateral, the earlier entries
// and the time of the first head that covers it. So the same Rules that a
// Registrar applies to extend a log let an auditor replay one.
package register

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// InForce is a policy and its place in the log.
type InForce struct {
	*policy.Policy
	ID       log.Hash
	Position uint64
}

// Rules admits statements to one log. It is safe for concurrent use.
type Rules struct {
	origin string
	read   func(ctx context.Context, position uint64) ([]byte, error)

	parsed  *lru.Cache[log.Hash, *policy.Policy]
	parsing sync.Mutex
	known   atomic.Pointer[knownPolicy]
}

// knownPolicy is the policy in force after size committed entries.
type knownPolicy struct {
	policy *InForce
	size   uint64
}

// NewRules returns the rules of the log with an origin. read returns a
// committed statement; it is asked for policies that these Rules did not admit.
func NewRules(origin string, read func(ctx context.Context, position uint64) ([]byte, error)) *Rules {
	parsed, _ := lru.New[log.Hash, *policy.Policy](4) // fails only for a size of 0
	r := &Rules{origin: origin, read: read, parsed: parsed}
	r.known.Store(new(knownPolicy))
	return r
}

// Policy returns the policy in force after the entries in view, or a later
// one that is committed. It returns nil for an empty log.
func (r *Rules) Policy(ctx context.Context, history index.View) (*InForce, error) {
	known := r.known.Load()
	// A batch's own entries may yet be rolled back, so they are not remembered.
	if committed := history.Committed(); committed.Size() > known.size {
		inForce, err := r.policyAfter(ctx, committed, known)
		if err != nil {
			return nil, err
		}
		before := known
		known = &knownPolicy{inForce, committed.Size()}
		r.known.CompareAndSwap(before, known)
	}
	return r.policyAfter(ctx, history, known)
}

// policyAfter looks only at the entries that came after what is known.
func (r *Rules) policyAfter(ctx context.Context, history index.View, known *knownPolicy) (*InForce, error) {
	if history.Size() <= known.size {
		return known.policy, nil
	}
	record, err := history.First(ctx, index.Query{All: [][]index.Key{{PolicyKey}}, From: known.size, Newest: true})
	if err != nil || record == nil {
		return known.policy, err
	}
	return r.load(ctx, record)
}

// load returns the policy that a record stands for.
func (r *Rules) load(ctx context.Context, record *index.Record) (*InForce, error) {
	inForce := &InForce{ID: log.EntryID(record), Position: record.Position}
	if inForce.Policy, _ = r.parsed.Get(inForce.ID); inForce.Policy != nil {
		return inForce, nil
	}
	r.parsing.Lock() // a large policy is slow to parse, and takes much memory
	defer r.parsing.Unlock()
	if inForce.Policy, _ = r.parsed.Get(inForce.ID); inForce.Policy != nil {
		return inForce, nil
	}
	data, err := r.read(ctx, record.Position)
	if err != nil {
		return nil, err
	}
	s, err := statement.Parse(data)
	if err == nil && s.ID() != inForce.ID {
		err = errors.New("it does not hash to its leaf")
	}
	if err == nil {
		inForce.Policy, err = policy.Parse(s.Payload)
	}
	if err != nil {
		// Not wrapped: this is the log's trouble, and no refusal of the caller's statement.
		return nil, fmt.Errorf("the stored policy at entry %d is unusable: %v", record.Position, err) //nolint:errorlint // as said
	}
	r.parsed.Add(inForce.ID, inForce.Policy)
	return inForce, nil
}

// AdmittingPolicy finds the policy under which the entry at a position is
// admitted: the latest before it, or for entry 0, itself.
func AdmittingPolicy(ctx context.Context, history index.View, position uint64) (*index.Record, error) {
	record, err := history.First(ctx, index.Query{All: [][]index.Key{{PolicyKey}}, To: max(position, 1), Newest: true})
	if err == nil && record == nil {
		err = log.ErrNotFound
	}
	return record, err
}
