package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/transparency-dev/merkle/compact"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Replayed counts what a replay has covered, over all of its runs.
type Replayed struct {
	// Complete is set only for a reader of everything, to whom nothing was refused.
	Complete bool   `json:"complete"`
	Admitted uint64 `json:"admitted"`
	New      uint64 `json:"new"` // entries looked at in this run
	// Hidden entries were not readable. Unsettled ones passed every rule except
	// one that may depend on a hidden entry.
	Hidden    uint64 `json:"hidden"`
	Unsettled uint64 `json:"unsettled"`
	// Rules is the version of the admission rules after the last entry.
	Rules int `json:"rules"`
}

// replayer runs the server's own admission code against an index of its own.
type replayer struct {
	*Auditor
	present    Head
	everything bool

	db    *sqldb.DB
	rules *register.Rules
	index *index.Index
	tree  *compact.Range
	clock clock
	savedReplay
}

func (a *Auditor) replay(ctx context.Context, present Head, result *Result) (err error) {
	served, err := a.Client.Policy(ctx)
	if err != nil {
		return err
	}
	if err := a.checkInHistory(ctx, present, served); err != nil {
		return err
	}
	reader := served.Content.Policy.Reader(a.Client.Reader.Public.Thumbprint)
	if reader == nil {
		return fmt.Errorf("the log's policy does not let key %v read", a.Client.Reader.Public.Thumbprint)
	}
	r := &replayer{Auditor: a, present: present, everything: reader.Everything}
	if r.db, err = sqldb.Open(ctx, a.StateFile+".replay", false); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.db.Close()) }()
	if err := r.resume(ctx, reader.Key.Thumbprint); err != nil {
		return fmt.Errorf("%s.replay: %w", a.StateFile, err)
	}

	err = r.run(ctx)
	if errors.Is(err, errTimesMissing) {
		if err = r.startOver(ctx); err == nil {
			err = r.run(ctx)
		}
	}
	if err != nil {
		if _, accused := errors.AsType[*Misbehaviour](err); accused && !present.hasLeaves() {
			return damagedLeaves(present)
		}
		return err
	} else if treeOf(r.tree) != present.Tree {
		return fmt.Errorf("%s.replay is from another history; delete it to replay from the start", a.StateFile)
	}
	inForce, err := r.rules.Policy(ctx, r.index.View(r.db))
	if err != nil {
		return err
	}
	if inForce != nil && inForce.Position > served.Log.Index {
		return misbehaviourAt(inForce.Position, "the log has this policy, but serves the earlier one of entry %d as in force", served.Log.Index)
	}
	if inForce != nil {
		r.Rules = inForce.Version
	}
	r.Complete = r.everything && r.Hidden == 0
	if result.Disputes, err = register.Disputes(ctx, r.index.View(r.db)); err != nil {
		return err
	}
	result.Restarts, err = register.Restarts(ctx, r.index.View(r.db))
	result.Replay = &r.Replayed
	return err
}

// checkInHistory ties the served policy to the audited tree. An invented one
// could narrow the reader, and make withheld entries look merely hidden.
func (a *Auditor) checkInHistory(ctx context.Context, present Head, served *verify.Report) error {
	at, tree := served.Log.Index, served.Log.Inclusion.Tree
	if at < present.Tree.Size {
		if id, err := readLeaves(present.leaves, at, at+1); err != nil || receipts.Hash(id) == served.EntryID {
			return err
		} else if !present.hasLeaves() {
			return damagedLeaves(present)
		}
	} else if later, err := a.Client.Extension(ctx, present.Tree, tree.Size); err == nil && later == tree || client.IsTransient(err) || ctx.Err() != nil {
		return err
	}
	return misbehaviourAt(at, "the policy that the log serves is not in its history")
}

// run fetches, verifies and places runs of entries, all three at once.
func (r *replayer) run(ctx context.Context) error {
	prepare, err := r.rules.Preparer(ctx, r.index.View(r.db))
	if err != nil {
		return err
	}
	start, end := r.index.Size(), r.present.Tree.Size
	fetchAll := func(ctx context.Context, send func(served) error) error {
		for at := start; at < end; {
			next, err := r.fetch(ctx, at, end)
			if err != nil {
				return err
			} else if err := send(next); err != nil {
				return err
			}
			at += uint64(len(next.entries))
		}
		return nil
	}
	verifyAll := func(ctx context.Context, send func(served) error) error {
		return parallel.Pipe(ctx, fetchAll, func(next served) error {
			prepare(next.entries)
			return send(next)
		})
	}
	return parallel.Pipe(ctx, verifyAll, func(next served) error {
		err := r.place(ctx, next)
		if err == nil {
			r.progress("replay", r.index.Size()-start, end-start)
		}
		return err
	})
}

// place replays the next entries, and saves the progress only if all pass.
func (r *replayer) place(ctx context.Context, next served) (err error) {
	first, entries := r.index.Size(), next.entries
	r.clock = clock{keep: math.MaxInt64}
	for i := range entries {
		e := &entries[i]
		e.Err = cmp.Or(e.Err, r.followHeads(ctx, e, next.heads[i]))
		if r.New++; e.Statement == nil {
			r.Hidden++
		} else if r.Admitted++; e.Entry != nil && r.Hidden > 0 {
			e.Entry.Admit = r.tolerateHidden(e.Entry.Admit)
		}
		if e.Entry != nil && next.heads[i].PreviousSize == nil {
			e.Entry.Admit = r.onlyUnderRules1(e.Entry.Admit)
		}
	}
	r.Range = slices.Clone(r.tree.Hashes())
	r.index, err = log.Replay(ctx, r.db, r.index, entries, func(tx *sqldb.Tx, added index.View) error { return r.save(ctx, tx, added, first, entries) })
	if failed, ok := errors.AsType[*log.ReplayError](err); ok {
		if m, ok := errors.AsType[*Misbehaviour](failed.Err); ok {
			return m
		} else if register.IsRefusal(failed.Err) {
			return misbehaviourAt(failed.Position, "the log holds a statement that it should not: %v", failed.Err)
		}
	}
	return err
}

// followHeads checks that the heads in the receipts cut this very tree into
// batches, and follows their clock.
func (r *replayer) followHeads(ctx context.Context, e *log.Replayed, head *receipts.Inclusion) error {
	position := r.tree.End()
	appendLeaves(r.tree, e.ID[:])
	if e.Statement == nil && r.AwaitsClock {
		return misbehaviourAt(position, "the log's clock has run back, with no clock statement")
	}
	if e.Statement != nil {
		sameBatch := position < r.Head.Size
		switch {
		case head.IsLater(), sameBatch && (head.Tree != r.Head || !e.At.Equal(r.HeadTime)):
			return misbehaviourAt(position, "the receipt is not from the first head that covers the entry")
		case !sameBatch && head.PreviousSize != nil && *head.PreviousSize < r.Head.Size:
			return misbehaviourAt(position, "the head of size %d claims to follow that of size %d, and so to be the first for older entries", head.Size, *head.PreviousSize)
		}
		if err := r.followClock(ctx, position, e, head); err != nil {
			return err
		}
		r.Head, r.HeadTime = head.Tree, e.At
	}
	if r.tree.End() == r.Head.Size && treeOf(r.tree) != r.Head {
		return misbehaviourAt(position, "the receipt is from another history than the checkpoint")
	}
	return nil
}

// onlyUnderRules1 is for an entry whose head does not sign the previous head's size.
func (r *replayer) onlyUnderRules1(admit log.Admit) log.Admit {
	return func(ctx context.Context, history index.View, at time.Time) (*index.Record, error) {
		record, err := admit(ctx, history, at)
		if err != nil {
			return nil, err
		}
		inForce, err := r.rules.Policy(ctx, history)
		if err == nil && inForce != nil && inForce.Version >= policy.Rules2 {
			err = misbehaviourAt(history.Size(), "the head does not sign the previous head's size, as rules %d demand", inForce.Version)
		}
		return record, err
	}
}

func (r *replayer) tolerateHidden(admit log.Admit) log.Admit {
	return func(ctx context.Context, history index.View, at time.Time) (*index.Record, error) {
		record, err := admit(ctx, history, at)
		if record != nil && register.LacksEarlierEntry(err) {
			r.Admitted, r.Unsettled, err = r.Admitted-1, r.Unsettled+1, nil
		}
		return record, err
	}
}
