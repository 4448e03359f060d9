// Package audit checks a log from outside: that it only ever grows, that its
// tiles are the tree that it signed, and that it admitted nothing that it
// should not have.
package audit

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/gofrs/flock"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/logstatement"
)

// Auditor follows one log.
type Auditor struct {
	Client *client.Client
	// StateFile holds the last head that was verified. Beside it go the tree's
	// leaves (.leaves), a replay's progress (.replay) and any evidence.
	StateFile string
	// Witnesses, if set, must have cosigned each checkpoint.
	Witnesses verify.Quorum
	// Mirror, if set, is a folder that gets a static copy of the verified tree.
	Mirror string
	// Replay runs admission again on every statement that Client.Reader may read.
	Replay bool
	// Progress, if set, is told how far a stage has come.
	Progress func(stage string, done, total uint64)
}

// Result is what one audit found to be in order.
type Result struct {
	Origin       string        `json:"origin"`
	Size         uint64        `json:"size"`
	Root         receipts.Hash `json:"root"`
	PreviousSize uint64        `json:"previous_size"` // 0 on a first audit, which had no head to compare with
	Witnessed    bool          `json:"witnessed"`
	HeadsChecked int           `json:"heads_checked"` // of those given to Audit
	Replay       *Replayed     `json:"replay"`        // nil if not run
	// A replay also finds every correction of the clock, and every restart of a ledger.
	Disputes logstatement.Disputes `json:"clock_statements,omitempty"`
	Restarts []register.Restart    `json:"ledger_restarts,omitempty"`
}

// Misbehaviour is the error for a log that broke its promises, as opposed to
// one that could not be reached.
type Misbehaviour struct {
	Detail string `json:"detail"`
	// Index is the first entry that is affected, where that is known.
	Index *uint64 `json:"index,omitzero"`
	// Evidence is the file of signed heads that logctl verify confirms, if any.
	Evidence string `json:"evidence,omitempty"`
}

func (m *Misbehaviour) Error() string {
	text := m.Detail
	if m.Index != nil {
		text = fmt.Sprintf("entry %d: %s", *m.Index, text)
	}
	if m.Evidence != "" {
		text += "; the evidence is in " + m.Evidence
	}
	return text
}

func misbehaviourAt(index uint64, format string, args ...any) *Misbehaviour {
	return &Misbehaviour{Detail: fmt.Sprintf(format, args...), Index: &index}
}

// Head is a head that the log signed, from anywhere.
type Head struct {
	Name   string // for messages
	Signed verify.SignedTree
	Tree   receipts.Tree

	leaves string  // the file of its leaves, if they are known
	index  *uint64 // of its entry, if it came from a receipt
}

func (a *Auditor) progress(stage string, done, total uint64) {
	if a.Progress != nil {
		a.Progress(stage, done, total)
	}
}

// Audit checks the log's present head against the saved one, and each of others
// against the log's present history. It saves the new head only if the tree is
// in order. A log at fault gives a *Misbehaviour.
func (a *Auditor) Audit(ctx context.Context, others ...Head) (_ *Result, err error) {
	lock := flock.New(a.StateFile + ".lock")
	if locked, err := lock.TryLock(); err != nil {
		return nil, err
	} else if !locked {
		return nil, fmt.Errorf("another audit is using %s", a.StateFile)
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()

	checkpoint, tree, err := a.Client.Checkpoint(ctx)
	if errors.Is(err, client.ErrUnverified) {
		return nil, &Misbehaviour{Detail: err.Error()}
	} else if err != nil {
		return nil, err
	} else if tree.Size == 0 {
		return nil, &Misbehaviour{Detail: "the log signed an empty tree, which has no policy"}
	}
	saved, t, err := loadState(a.StateFile, a.Client.Key)
	if err != nil {
		return nil, err
	}
	present := Head{Name: "the log's checkpoint", Signed: verify.SignedTree{Checkpoint: string(checkpoint)}, Tree: tree}
	if t, err = a.extend(ctx, saved, t, present); err != nil {
		return nil, err
	} else if a.Witnesses != nil && !a.Witnesses.Satisfied(checkpoint) {
		return nil, &Misbehaviour{Detail: "the checkpoint lacks the witnesses' quorum"}
	}
	present.leaves = saved.leaves
	if err := a.checkOthers(ctx, present, others); err != nil {
		return nil, err
	} else if err := a.saveState(saved, present, t); err != nil {
		return nil, err
	}

	result := &Result{Origin: a.Client.Key.Origin, Size: tree.Size, Root: tree.Root, PreviousSize: saved.Tree.Size, Witnessed: a.Witnesses != nil, HeadsChecked: len(others)}
	if a.Mirror != "" {
		if err := a.mirror(ctx, present); err != nil {
			return nil, fmt.Errorf("mirror: %w", err)
		}
	}
	if a.Replay {
		if err := a.replay(ctx, present, result); err != nil {
			return nil, err
		}
	}
	return result, nil
}

// extend carries the saved range on through the log's new tiles. Arriving at
// the present root proves at once that the tree only grew and that the tiles are its own.
func (a *Auditor) extend(ctx context.Context, saved Head, t *tiling, present Head) (*tiling, error) {
	if info, err := os.Stat(saved.leaves); saved.Tree.Size > 0 && (err != nil || uint64(info.Size()) < saved.Tree.Size*hashSize) {
		return a.startOver(ctx, saved, present)
	} else if present.Tree.Size < saved.Tree.Size {
		return a.startOver(ctx, saved, present)
	}
	err := a.download(ctx, t, present.Tree, saved.leaves)
	if _, mismatch := errors.AsType[*Misbehaviour](err); mismatch && saved.Tree.Size > 0 {
		return a.startOver(ctx, saved, present)
	}
	return t, err
}

// startOver reads the log's whole tree, to tell a fork from damaged tiles, or
// because the saved leaves are gone.
func (a *Auditor) startOver(ctx context.Context, saved, present Head) (*tiling, error) {
	t, theirs := newTiling(), saved.leaves+".new"
	defer func() { _ = os.Remove(theirs) }() // it is gone if it was kept
	damage := a.download(ctx, t, present.Tree, theirs)
	if _, misbehaved := errors.AsType[*Misbehaviour](damage); damage == nil {
		present.leaves = theirs
	} else if !misbehaved && present.Tree.Size > saved.Tree.Size {
		return nil, damage
	}
	if err := a.compare(saved, present); err != nil {
		return nil, err
	} else if damage != nil {
		return nil, damage
	}
	return t, os.Rename(theirs, saved.leaves)
}
