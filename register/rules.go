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
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// InForce is a policy and its place in the log.
type InForce struct {
	*policy.Policy
	ID       log.Hash
	Position uint64
	// Version is that of the admission rules: the highest that any policy or
	// rules statement has named so far.
	Version int
}

// sameAs reports whether both judge every statement alike. Neither may be nil.
func (f *InForce) sameAs(other *InForce) bool { return f.ID == other.ID && f.Version == other.Version }

// version is Version, or for an empty log the lowest.
func (f *InForce) version() int {
	if f == nil {
		return policy.Rules1
	}
	return f.Version
}

// raisedTo returns the same policy under rules of at least a version.
func (f *InForce) raisedTo(version int) *InForce {
	if f == nil || version <= f.Version {
		return f
	}
	raised := *f
	raised.Version = version
	return &raised
}

// Rules admits statements to one log. It is safe for concurrent use.
type Rules struct {
	key  *receipts.LogKey
	read func(ctx context.Context, position uint64) ([]byte, error)

	parsed  *lru.Cache[log.Hash, *policy.Policy]
	parsing sync.Mutex
	known   atomic.Pointer[knownPolicy]
}

// knownPolicy is the policy in force after size committed entries.
type knownPolicy struct {
	policy *InForce
	size   uint64
}

// NewRules returns the rules of the log with a key. read returns a
// committed statement; it is asked for policies that these Rules did not admit.
func NewRules(key *receipts.LogKey, read func(ctx context.Context, position uint64) ([]byte, error)) *Rules {
	parsed, _ := lru.New[log.Hash, *policy.Policy](4) // fails only for a size of 0
	r := &Rules{key: key, read: read, parsed: parsed}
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
	if err != nil {
		return nil, err
	}
	inForce := known.policy
	if record != nil {
		if inForce, err = r.load(ctx, record); err != nil {
			return nil, err
		}
	}
	inForce = inForce.raisedTo(known.policy.version())
	for version := policy.Rules; version > inForce.version(); version-- {
		raising, err := history.First(ctx, index.Query{All: [][]index.Key{{keyRules.Number(uint64(version))}}, From: known.size})
		if err != nil {
			return nil, err
		}
		if raising != nil {
			return inForce.raisedTo(version), nil
		}
	}
	return inForce, nil
}

// load returns the policy that a record stands for, under the rules that it names itself.
func (r *Rules) load(ctx context.Context, record *index.Record) (*InForce, error) {
	id := log.EntryID(record)
	p, err := r.parse(ctx, id, record.Position)
	if err != nil {
		return nil, err
	}
	return &InForce{Policy: p, ID: id, Position: record.Position, Version: p.Rules}, nil
}

func (r *Rules) parse(ctx context.Context, id log.Hash, position uint64) (*policy.Policy, error) {
	if p, ok := r.parsed.Get(id); ok {
		return p, nil
	}
	r.parsing.Lock() // a large policy is slow to parse, and takes much memory
	defer r.parsing.Unlock()
	p, ok := r.parsed.Get(id)
	if ok {
		return p, nil
	}
	data, err := r.read(ctx, position)
	if err != nil {
		return nil, err
	}
	s, err := statement.Parse(data)
	if err == nil && s.ID() != id {
		err = errors.New("it does not hash to its leaf")
	}
	if err == nil {
		p, err = policy.Parse(s.Payload)
	}
	if err != nil {
		// Not wrapped: this is the log's trouble, and no refusal of the caller's statement.
		return nil, fmt.Errorf("the stored policy at entry %d is unusable: %v", position, err) //nolint:errorlint // as said
	}
	r.parsed.Add(id, p)
	return p, nil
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
