package verify

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
)

// MemoryEvidence is the result of memory.Replay, or the error that kept a
// chain out of reach.
type MemoryEvidence struct {
	Chain *memory.Chain
	Err   error
}

// checkMemory is PB-3. Its findings give counts only, never a memory entry.
func (v *Verifier) checkMemory(r *Report, c *capsule.Capsule) {
	var outOfReach, invalid error
	for _, evidence := range v.Memory {
		if evidence.Chain != nil {
			if seq, ok := evidence.Chain.Reaches(*c.Extension.MemoryRoot); ok {
				checkBelief(r, c, evidence.Chain, seq)
				return
			}
		}
		switch {
		case errors.Is(evidence.Err, memory.ErrInvalid):
			invalid = evidence.Err
		case evidence.Err != nil:
			outOfReach = evidence.Err
		case evidence.Chain == nil || evidence.Chain.Seq() == 0:
			outOfReach = errors.New("the memory chain is empty")
		}
	}
	switch {
	case outOfReach != nil:
		r.Findings.Warn(finding.PB3, "memory_unreachable", "%v", outOfReach)
	case invalid != nil:
		r.fail(finding.PB3, "memory_chain_invalid", "%v", invalid)
	case len(v.Memory) > 0:
		r.fail(finding.PB3, "memory_root_mismatch", "the memory chain never reaches the capsule's memory_chain_root")
	}
}

func checkBelief(r *Report, c *capsule.Capsule, chain *memory.Chain, seq uint64) {
	r.Derived.MemoryMode, r.Derived.MemoryDomain = capsule.Chained, chain.Domain
	decisions, tainted := chain.Influence(c.ActionID, seq)
	if decisions == 0 {
		r.fail(finding.PB3, "memory_decision_missing", "the chain records no decision about this action")
		return
	} else if decisions > 1 {
		r.fail(finding.PB3, "memory_decision_ambiguous", "the chain records %d decisions about this action", decisions)
		return
	}
	r.ran(finding.PB3)
	if r.Derived.Belief = BeliefClean; tainted == 0 {
		return
	}
	r.Derived.Belief = BeliefQuarantined
	if claim := c.Extension.QuarantineAttested; claim != nil && *claim {
		r.fail(finding.PB3, "quarantine_overclaim", "the capsule claims quarantine_attested, but %d of the writes behind its decision were quarantined", tainted)
	} else {
		r.Findings.Warn(finding.PB3, "quarantined_influence", "%d of the writes behind the decision were quarantined; the capsule does not claim otherwise", tainted)
	}
}

// AddMemoryReceipt adds a memory root statement, with its receipt, as evidence
// for the memory axis. Set LogKeys and Trust first.
func (v *Verifier) AddMemoryReceipt(ctx context.Context, data []byte) {
	if v.memoryRoots == nil {
		v.memoryRoots = map[keys.Digest][]*Report{}
	}
	if r := v.Statement(ctx, data); r.Content.MemoryRoot != nil {
		for _, covered := range r.Content.MemoryRoot.Covered() {
			v.memoryRoots[covered] = append(v.memoryRoots[covered], r)
		}
	}
}

// checkMemoryReceipt is the only place where a memory root becomes anchored.
func (v *Verifier) checkMemoryReceipt(r *Report, root keys.Digest) {
	if v.memoryRoots == nil {
		return
	}
	failure := finding.Errorf(finding.MemoryReceipt, "memory_root_not_covered", "no given statement is a memory root that covers memory_chain_root")
	for _, m := range v.memoryRoots[root] {
		sameSigner := m.Signer != nil && r.Passed(finding.Signature) && m.Signer.Key == r.Signer.Key
		switch {
		case m.Checks[finding.Signature] == Failed || m.Checks[finding.Receipt] == Failed || m.Checks[finding.Witnesses] == Failed:
			failure = finding.Errorf(finding.MemoryReceipt, "memory_statement_invalid", "%v", m.Findings.Err())
		case !m.Passed(finding.Signature, finding.Receipt):
			failure = &finding.Finding{Check: finding.MemoryReceipt, Severity: finding.Warning, Code: "memory_statement_unchecked", Detail: "the memory root's signature or receipt could not be checked"}
		case m.Checks[finding.Issuer] == Failed:
			failure = finding.Errorf(finding.MemoryReceipt, "memory_key_untrusted", "%v", m.Findings.Err())
		case !sameSigner && !m.Passed(finding.Issuer):
			failure = finding.Errorf(finding.MemoryReceipt, "memory_key_untrusted", "the memory root's key is neither the capsule's signer nor trusted")
		default:
			r.ran(finding.MemoryReceipt)
			r.Derived.MemoryMode, r.Derived.MemoryDomain = capsule.Anchored, m.Content.MemoryRoot.Domain
			if m.Content.MemoryRoot.IsOpaque() {
				r.Findings.Warn(finding.MemoryReceipt, "memory_domain_opaque", "the domain is opaque: the log checked only the order of its roots")
			}
			return
		}
	}
	r.add(*failure)
}
