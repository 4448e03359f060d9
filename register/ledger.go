package register

import (
	"context"
	"time"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/ledger"
)

func (c *Candidate) admitLedger(ctx context.Context, history index.View, r *index.Record) error {
	checkpoint, wrongProof := c.content.Ledger, c.content.Findings.Err()
	stampID := checkpoint.StampID()
	stamp, advanced := keyLedgerStamp.Key(string(stampID[:])), keyLedgerTip.Key(checkpoint.ID)
	// A checkpoint that one route accepted may come again through the other,
	// which gives it another leaf.
	if accepted, err := history.Latest(ctx, stamp); err != nil || accepted != nil && wrongProof == nil {
		if accepted != nil && accepted.Has(keyFirstSeen.Key("")) {
			r.Keys = append(r.Keys, keyFirstSeen.Key(""))
		}
		return err
	}
	tip, err := c.ledgerTip(ctx, history, checkpoint)
	if err != nil {
		return err
	}
	conflict := func(code, detail string) error {
		return &ConflictError{finding.Errorf(finding.Ledger, code, "%s; the last accepted checkpoint has size %d and root %v (an admin can run logctl policy restart-ledger)", detail, tip.Size, log.Hash(tip.Root)), tip}
	}
	switch known, previous := tip.Size > 0, checkpoint.Previous; {
	case !known && wrongProof != nil:
		return wrongProof
	case wrongProof != nil:
		return conflict("consistency_proof_invalid", "the consistency proof is wrong")
	case !known && !checkpoint.Proven:
		return finding.Errorf(finding.Ledger, "consistency_proof_required", "a checkpoint that names a predecessor needs a proof")
	case !known:
		r.Keys = append(r.Keys, keyFirstSeen.Key(""))
	case !checkpoint.Proven || previous.Size == 0:
		return conflict("consistency_proof_required", "the ledger is known, so a checkpoint must prove that it extends it")
	case previous.Size != tip.Size || previous.Root != tip.Root:
		return conflict("ledger_fork", "the ledger was forked or rolled back")
	}
	r.Keys, r.Note = append(r.Keys, stamp, advanced), strictcbor.Encode(Tip{Size: checkpoint.Tree.Size, Root: checkpoint.Tree.Root})
	return nil
}

// ledgerTip returns the last checkpoint that a ledger's next must extend, or the zero Tip.
func (c *Candidate) ledgerTip(ctx context.Context, history index.View, next *ledger.Checkpoint) (Tip, error) {
	query := index.Query{All: [][]index.Key{{keyLedgerTip.Key(next.ID)}}}
	if !c.underRules2() {
		return readTip(ctx, history, query)
	}
	query.All = append(query.All, c.ownEntries()) // an id is the hash of a path, which strangers can share
	restart, err := history.First(ctx, index.Query{All: [][]index.Key{c.ownRestarts(next.ID)}, Newest: true})
	if err != nil {
		return Tip{}, err
	}
	if restart == nil {
		return readTip(ctx, history, query)
	}
	query.From = restart.Position
	tip, err := readTip(ctx, history, query)
	// The SDK sends its oldest unstamped checkpoint first, which would start the ledger on a dead branch.
	issued, _ := time.Parse(time.RFC3339, next.IssuedAt) // ledger.Parse has checked it
	if err == nil && tip.Size == 0 && issued.UnixMicro() < restart.Time {
		err = finding.Errorf(finding.Ledger, "ledger_restarted", "entry %d restarted the ledger, and only a checkpoint issued since then can begin it", restart.Position)
	}
	return tip, err
}

// IsFirstSeen reports whether the checkpoint at a position was its ledger's first in this log.
func IsFirstSeen(ctx context.Context, history index.View, position uint64) (bool, error) {
	r, err := history.Record(ctx, position)
	return r != nil && r.Has(keyFirstSeen.Key("")), err
}
