package verify

import (
	"errors"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/ledger"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Quorum judges the cosignatures on a checkpoint. A *witness.Policy is one.
type Quorum interface {
	Satisfied(checkpoint []byte) bool
}

// timedQuorum is a Quorum that can also tell by when it had cosigned.
type timedQuorum interface {
	QuorumTime(checkpoint []byte) (time.Time, bool)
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
	var failures []error
	leaves := leavesOf(r.EntryID, r.Content.Ledger)
	for _, receipt := range r.Statement.Receipts {
		for _, key := range v.LogKeys {
			for _, leaf := range leaves {
				inclusion, err := key.VerifyInclusion(receipt, leaf[:])
				if err != nil {
					failures = append(failures, err)
					continue
				}
				r.addInclusion(v.Trust.placeOf(inclusion, key), inclusion, key, leaf)
				v.checkWitnesses(r, inclusion, key)
			}
		}
	}
	if v.Witnesses != nil && !r.Passed(finding.Witnesses) {
		r.fail(finding.Witnesses, "quorum_not_met", "no receipt carries a checkpoint of its own tree that the log and the witnesses' quorum signed")
	}
	unsupported := func(err error) bool { return errors.Is(err, receipts.ErrUnsupportedVDS) }
	switch {
	case len(v.LogKeys) == 0:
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

// addInclusion records a receipt that passed. The report shows the earliest,
// and a capsulelog's before any other's.
func (r *Report) addInclusion(p place, inclusion *receipts.Inclusion, key *receipts.LogKey, leaf receipts.Hash) {
	shown := r.Log == nil || inclusion.Capsulelog && !r.Log.Inclusion.Capsulelog ||
		inclusion.Capsulelog == r.Log.Inclusion.Capsulelog && p.before(r.places[0])
	if !shown {
		r.places = append(r.places, p)
		return
	}
	r.places = slices.Insert(r.places, 0, p)
	r.EntryID, r.Log = leaf, &Logged{key.Origin, inclusion.Index, inclusion.Size, p.time, p.disputed, inclusion}
}

func (v *Verifier) checkWitnesses(r *Report, inclusion *receipts.Inclusion, key *receipts.LogKey) {
	if v.Witnesses == nil {
		return
	}
	tree, err := key.OpenCheckpoint(inclusion.Checkpoint)
	if err != nil || tree != inclusion.Tree || !v.Witnesses.Satisfied(inclusion.Checkpoint) {
		return
	}
	r.ran(finding.Witnesses)
	if quorum, ok := v.Witnesses.(timedQuorum); ok {
		if at, known := quorum.QuorumTime(inclusion.Checkpoint); known && (r.WitnessedBy.IsZero() || at.Before(r.WitnessedBy)) {
			r.WitnessedBy = at.UTC()
		}
	}
}
