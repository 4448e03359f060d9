package verify

import (
	"errors"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/ledger"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Quorum judges the cosignatures on a checkpoint. tessera.WitnessGroup is one.
type Quorum interface {
	Satisfied(checkpoint []byte) bool
}

// Leaves returns what a receipt of a statement may prove: its entry id, and for
// a ledger checkpoint also the leaf that POST /checkpoints gives it.
func Leaves(s *statement.Statement) []receipts.Hash {
	var checkpoint *ledger.Checkpoint
	if s.ContentType == statement.TypeLedger {
		checkpoint, _ = ledger.Parse(s)
	}
	return leavesOf(s.ID(), checkpoint)
}

func leavesOf(id receipts.Hash, checkpoint *ledger.Checkpoint) []receipts.Hash {
	if checkpoint == nil {
		return []receipts.Hash{id}
	}
	return []receipts.Hash{id, checkpoint.StampID()}
}

// checkReceipts passes if any receipt holds under any trusted key, since a
// statement may carry receipts from logs that this verifier does not know.
func (v *Verifier) checkReceipts(r *Report) {
	if v.Witnesses != nil {
		defer func() {
			if !r.Passed(finding.Witnesses) {
				r.fail(finding.Witnesses, "quorum_not_met", "no receipt carries a checkpoint of its own tree that the log and the witnesses' quorum signed")
			}
		}()
	}
	if len(v.LogKeys) == 0 {
		return
	}
	leaves := leavesOf(r.EntryID, r.Content.Ledger)
	var failures []error
	for _, receipt := range r.Statement.Receipts {
		for _, key := range v.LogKeys {
			for _, leaf := range leaves {
				inclusion, err := key.VerifyInclusion(receipt, leaf[:])
				if err != nil {
					failures = append(failures, err)
					continue
				}
				witnessed := v.Witnesses != nil && isWitnessed(inclusion, key, v.Witnesses)
				if witnessed {
					r.ran(finding.Witnesses)
				}
				if r.Log == nil || witnessed || inclusion.Capsulelog && !r.Log.Inclusion.Capsulelog {
					r.EntryID, r.Log = leaf, &Logged{key.Origin, inclusion.Index, inclusion.Size, inclusion.Time, inclusion}
				}
			}
		}
	}
	unsupported := func(err error) bool { return errors.Is(err, receipts.ErrUnsupportedVDS) }
	switch {
	case r.Log != nil:
		r.ran(finding.Receipt)
	case len(failures) == 0:
		r.fail(finding.Receipt, "receipt_missing", "the statement carries no receipt")
	case !slices.ContainsFunc(failures, func(err error) bool { return !unsupported(err) }):
		r.fail(finding.Receipt, "unsupported_vds", "%v", failures[0])
	default:
		r.fail(finding.Receipt, "receipt_invalid", "%v", slices.DeleteFunc(failures, unsupported)[0])
	}
}

func isWitnessed(inclusion *receipts.Inclusion, key *receipts.LogKey, quorum Quorum) bool {
	tree, err := key.OpenCheckpoint(inclusion.Checkpoint)
	return err == nil && tree == inclusion.Tree && quorum.Satisfied(inclusion.Checkpoint)
}
