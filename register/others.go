package register

import (
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Tip is the latest state of a memory domain or of a producer's ledger.
type Tip struct {
	_    struct{} `cbor:",toarray"`
	Size uint64   // a memory chain's seq, or a ledger's node count
	Root [32]byte
}

// ConflictError refuses a statement that does not continue from the Latest.
type ConflictError struct {
	*finding.Finding
	Latest Tip
}

func (e *ConflictError) Unwrap() error { return e.Finding }

// readTip returns the zero Tip if no entry has the key.
func readTip(ctx context.Context, history index.View, key index.Key) (Tip, error) {
	record, err := history.Latest(ctx, key)
	if err != nil || record == nil {
		return Tip{}, err
	}
	return readNote[Tip](record)
}

func (c *Candidate) admitPolicy() error {
	p := c.content.Policy
	var inForce log.Hash
	if c.policy != nil {
		inForce = c.policy.ID
	}
	if p.Origin != c.rules.origin {
		return finding.Errorf(finding.Policy, "origin_mismatch", "the policy is for %.200q, and this log is %q", p.Origin, c.rules.origin)
	} else if p.Previous != inForce {
		return finding.Errorf(CheckHistory, "policy_stale", "the policy must name the one in force, %v, as previous", inForce)
	}
	c.rules.parsed.Add(c.ID, p)
	return nil
}

func (c *Candidate) admitMemoryRoot(ctx context.Context, history index.View, r *index.Record) error {
	root := c.content.MemoryRoot
	if opaque := slices.Contains(c.policy.OpaqueDomains, root.Domain); opaque && !root.IsOpaque() {
		return finding.Errorf(finding.Memory, "memory_domain_opaque", "domain %q is opaque, so its roots have no entry_digests", root.Domain)
	} else if !opaque && root.IsOpaque() {
		return finding.Errorf(finding.Memory, "memory_digests_missing", "entry_digests is required, since domain %q is not opaque", root.Domain)
	}
	domain := KeyMemoryDomain.Key(root.Domain)
	tip, err := readTip(ctx, history, domain)
	if err != nil {
		return err
	} else if !root.Follows(tip.Size, tip.Root) {
		code := "memory_fork"
		if root.Seq < tip.Size {
			code = "memory_rollback"
		}
		if tip.Size == 0 {
			return &ConflictError{finding.Errorf(finding.Memory, code, "domain %q has no root yet, so its first must start at entry 1", root.Domain), tip}
		}
		return &ConflictError{finding.Errorf(finding.Memory, code, "the root does not continue from the latest of domain %q: seq %d, chain_root %v",
			root.Domain, tip.Size, keys.Digest(tip.Root)), tip}
	}
	r.Keys, r.Note = append(r.Keys, domain), strictcbor.Encode(Tip{Size: root.Seq, Root: root.ChainRoot})
	for _, covered := range root.Covered() {
		r.Keys = append(r.Keys, KeyMemoryRoot.Key(string(covered[:])))
	}
	return nil
}

// admitDelegation files a chain under the operators that both its root and its
// registrar speak for.
func (c *Candidate) admitDelegation(r *index.Record) error {
	chain, own := c.content.Chain, c.identity.Rights.Operators
	_, rootFor := c.policy.DelegationRoot(chain.Hops[0].IssuerKey)
	shared := slices.DeleteFunc(slices.Concat(own, rootFor), func(operator string) bool {
		return !policy.Covers(own, operator) || !policy.Covers(rootFor, operator)
	})
	if slices.Sort(shared); len(shared) == 0 {
		return finding.Errorf(finding.Issuer, "operator_not_allowed", "the chain's root is pinned for none of this issuer's operators")
	}
	for _, operator := range slices.Compact(shared) {
		r.Keys = append(r.Keys, KeyOperator.Key(operator))
	}
	if r.Keys = append(r.Keys, KeyDelegation.Key(chain.Ref())); chain.Last().ActionID != "" {
		r.Keys = append(r.Keys, KeyAction.Key(chain.Last().ActionID))
	}
	return nil
}

func (c *Candidate) admitLedger(ctx context.Context, history index.View, r *index.Record) error {
	checkpoint, wrongProof := c.content.Ledger, c.content.Findings.Err()
	stampID := checkpoint.StampID()
	stamp, ledger := keyLedgerStamp.Key(string(stampID[:])), keyLedgerTip.Key(checkpoint.ID)
	// A checkpoint that one route accepted may come again through the other,
	// which gives it another leaf.
	if accepted, err := history.Latest(ctx, stamp); err != nil || accepted != nil && wrongProof == nil {
		if accepted != nil && accepted.Has(keyFirstSeen.Key("")) {
			r.Keys = append(r.Keys, keyFirstSeen.Key(""))
		}
		return err
	}
	tip, err := readTip(ctx, history, ledger)
	if err != nil {
		return err
	}
	conflict := func(code, detail string) error {
		return &ConflictError{finding.Errorf(finding.Ledger, code, "%s; the last accepted checkpoint has size %d and root %v", detail, tip.Size, log.Hash(tip.Root)), tip}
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
	r.Keys, r.Note = append(r.Keys, stamp, ledger), strictcbor.Encode(Tip{Size: checkpoint.Tree.Size, Root: checkpoint.Tree.Root})
	return nil
}

// IsFirstSeen reports whether the checkpoint at a position was its ledger's first in this log.
func IsFirstSeen(ctx context.Context, history index.View, position uint64) (bool, error) {
	r, err := history.Record(ctx, position)
	return r != nil && r.Has(keyFirstSeen.Key("")), err
}
