package register

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Preparer returns what readies the entries after those in view for log.Replay.
func (r *Rules) Preparer(ctx context.Context, done index.View) (log.Preparer, error) {
	inForce, err := r.Policy(ctx, done)
	return func(entries []log.Replayed) {
		candidates := make([]*Candidate, len(entries))
		parallel.For(len(entries), func(i int) {
			if e := &entries[i]; e.Statement != nil && e.Err == nil {
				candidates[i], e.Err = r.parseLogged(e.Statement, e.ID)
			}
		})
		// Guess each entry's policy, so that signatures are checked on all cores.
		// The verdict is admit's, under the policy that really is in force.
		guesses := make([]*InForce, len(entries))
		for i, c := range candidates {
			guesses[i] = inForce
			if c != nil {
				inForce = c.wouldPutInForce(inForce)
			}
		}
		parallel.For(len(entries), func(i int) {
			if c := candidates[i]; c != nil {
				_ = c.Check(guesses[i], entries[i].At)
				entries[i].Entry = &c.Entry
			}
		})
	}, err
}

// wouldPutInForce returns what is in force after the statement, if it is admitted.
func (c *Candidate) wouldPutInForce(before *InForce) *InForce {
	switch c.statement.ContentType {
	case statement.TypePolicy:
		if p := c.readContent().Policy; p != nil {
			return &InForce{Policy: p, ID: c.ID, Version: max(p.Rules, before.version())}
		}
	case statement.TypeLog:
		if said := c.readContent().Log; said != nil {
			return before.raisedTo(said.Rules)
		}
	}
	return before
}

func (r *Rules) parseLogged(data []byte, leaf log.Hash) (*Candidate, error) {
	c, err := r.Parse(data)
	if err != nil {
		return nil, err
	} else if c.ID != leaf && (c.useStampLeaf() != nil || c.ID != leaf) {
		return nil, finding.Errorf(CheckHistory, "leaf_mismatch", "the statement does not hash to the leaf in the tree")
	}
	c.Statement = data // as it was stored already
	return c, nil
}

// LacksEarlierEntry reports whether a refusal could be undone by an earlier
// entry that the caller has not seen.
func LacksEarlierEntry(err error) bool {
	_, conflict := errors.AsType[*ConflictError](err)
	f, ok := errors.AsType[*finding.Finding](err)
	return conflict || ok && (f.Code == "chain_parent_missing" || f.Code == "action_unknown")
}

// Reindex rebuilds a log's index by admitting every entry again.
func Reindex(ctx context.Context, config log.Config) (size uint64, err error) {
	tree, err := log.Reindex(ctx, config, func(s *log.Snapshot, done index.View) (log.Preparer, error) {
		return rulesOf(config.Key, func() *log.Snapshot { return s }).Preparer(ctx, done)
	})
	return tree.Size, err
}

// HasLogTime reports whether a record has the time of its entry's first head.
// A capsule's has the time that it claims.
func HasLogTime(r *index.Record) bool { return !r.Has(KeyKind.Key(verify.KindCapsule)) }
