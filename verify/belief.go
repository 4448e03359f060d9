package verify

import (
	"context"
	"errors"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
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
				v.checkBelief(r, c, evidence.Chain, seq)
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

func (v *Verifier) checkBelief(r *Report, c *capsule.Capsule, chain *memory.Chain, seq uint64) {
	r.Derived.MemoryMode, r.Derived.MemoryDomain = capsule.Chained, chain.Domain
	decisions := chain.Decisions(c.ActionID, seq)
	if len(decisions) == 0 {
		r.fail(finding.PB3, "memory_decision_missing", "the chain records no decision about this action")
		return
	}
	if len(decisions) > 1 {
		r.fail(finding.PB3, "memory_decision_ambiguous", "the chain records %d decisions about this action", len(decisions))
		return
	}
	belief := decisions[0]
	if belief.Unnamed {
		// A root is no secret once it is in a capsule, but only its domain's owner can anchor it.
		_, title, _ := v.findAnchor(r, c)
		r.decision = singleUse{receipts.Hash(*c.Extension.MemoryRoot), title, v.Seen.with(r).places}
		if v.Seen.checkDecision(r); r.failed(finding.PB3) {
			return
		}
	}
	if belief.Writes == 0 {
		r.notRun(finding.PB3, "memory_decision_empty", "the decision names no write, so there is no belief to check")
		return
	}
	attested := c.Extension.QuarantineAttested
	claimsClean, claimsTainted := attested != nil && *attested, attested != nil && !*attested
	switch {
	case belief.Quarantined > 0 && claimsClean:
		r.fail(finding.PB3, "quarantine_overclaim", "the capsule claims quarantine_attested, but %d of the writes behind its decision were quarantined", belief.Quarantined)
	case belief.Quarantined > 0:
		r.Findings.Warn(finding.PB3, "quarantined_influence", "%d of the writes behind the decision were quarantined; the capsule does not claim otherwise", belief.Quarantined)
	case claimsTainted:
		r.Findings.Warn(finding.PB3, "quarantine_underclaim", "the capsule says that quarantined input influenced it, but the chain shows none; one of the two is wrong")
	}
	passed := r.conclude(finding.PB3)
	if belief.Quarantined > 0 {
		r.Derived.Belief = BeliefQuarantined
	} else if passed {
		r.Derived.Belief = BeliefClean
	}
}

// AddMemoryReceipt adds a memory root statement, with its receipt, as evidence
// for the memory axis. Set LogKeys and Trust, with its revocations, first.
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
func (v *Verifier) checkMemoryReceipt(r *Report, c *capsule.Capsule) {
	if v.memoryRoots == nil {
		return
	}
	root, title, shortfall := v.findAnchor(r, c)
	if shortfall != nil {
		r.add(*shortfall)
		return
	}
	r.ran(finding.MemoryReceipt)
	r.Derived.MemoryMode, r.Derived.MemoryDomain = capsule.Anchored, root.Domain
	if title != asHolder {
		r.Findings.Warn(finding.MemoryReceipt, "memory_of_another_agent", "domain %.200q is its operator's, but nothing shows that it is this agent's", root.Domain)
	}
	if root.IsOpaque() {
		r.Findings.Warn(finding.MemoryReceipt, "memory_domain_opaque", "the domain is opaque: the log checked only the order of its roots")
	}
}

// findAnchor returns a logged root that anchors the capsule's memory, or why there is none.
func (v *Verifier) findAnchor(r *Report, c *capsule.Capsule) (*memory.Root, title, *finding.Finding) {
	shortfall := finding.Errorf(finding.MemoryReceipt, "memory_root_not_covered", "no given statement is a memory root that covers memory_chain_root")
	for i, m := range v.memoryRoots[*c.Extension.MemoryRoot] {
		next := anchorShortfall(r, c, m)
		if next == nil && v.isOwnMemory(r, c, m) {
			return m.Content.MemoryRoot, asHolder, nil
		}
		if next == nil {
			return m.Content.MemoryRoot, asColleague, nil
		}
		// One that may yet hold says more than one that cannot.
		if i == 0 || shortfall.Severity == finding.Error {
			shortfall = next
		}
	}
	return nil, asAnyone, shortfall
}

// isOwnMemory reports whether the root statement m is the agent's own, and not just its tenant's.
func (v *Verifier) isOwnMemory(r *Report, c *capsule.Capsule, m *Report) bool {
	switch {
	case slices.ContainsFunc(v.Seen.with(r).signatures, func(s signature) bool { return s.key == m.Signer.Key }):
		return true
	case r.identity != nil && slices.Contains(r.identity.Rights.MemoryDomains, m.Content.MemoryRoot.Domain):
		return true
	}
	return r.Agent == AgentBound && m.identity != nil && m.identity.SpeaksFor(c.Operator, c.Developer, m.Signer.Issuer)
}

// anchorShortfall returns why the root statement m does not anchor the capsule's memory, or nil.
func anchorShortfall(r *Report, c *capsule.Capsule, m *Report) *finding.Finding {
	fails := func(code, format string, args ...any) *finding.Finding {
		return finding.Errorf(finding.MemoryReceipt, code, format, args...)
	}
	unsettled := func(code, detail string) *finding.Finding {
		return &finding.Finding{Check: finding.MemoryReceipt, Severity: finding.Warning, Code: code, Detail: detail}
	}
	domain, replayed := m.Content.MemoryRoot.Domain, r.Derived.MemoryDomain
	switch {
	case m.failed(finding.Signature, finding.Receipt, finding.Witnesses):
		return fails("memory_statement_invalid", "%v", m.Findings.Err())
	case !m.Passed(finding.Signature, finding.Receipt):
		return unsettled("memory_statement_unchecked", "the memory root's signature or receipt could not be checked")
	case m.failed(finding.Issuer):
		return fails("memory_key_untrusted", "%v", m.Findings.Err())
	case replayed != "" && domain != replayed:
		return fails("memory_domain_mismatch", "the root is logged in domain %.200q, but the chain's is %.200q", domain, replayed)
	case r.Signer != nil && r.Signer.Key == m.Signer.Key:
		return nil
	case !m.Passed(finding.Issuer):
		return fails("memory_key_untrusted", "the memory root's key is neither the capsule's signer nor trusted")
	case m.identity == nil || len(m.identity.Tenants) == 0 || c.Operator == policy.NoTenant:
		return unsettled("memory_owner_unknown", "another key than the capsule's logged the memory root, and no trusted policy shows that both write for one tenant")
	case !policy.Covers(m.identity.Tenants, c.Operator):
		return fails("memory_domain_foreign", "operator %.200q does not own memory domain %.200q", c.Operator, domain)
	}
	return nil
}
