// Package verify checks capsules, statements and their receipts offline.
//
// It trusts only what its caller gives it. In particular, it calls a capsule
// anchored only after it has recomputed the leaf from the signed statement and
// followed the inclusion proof to a root signed by one of Verifier.LogKeys.
//
// The subpackages hold the rules of each format. Nothing here needs a
// database or a server.
package verify

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Verifier holds a relying party's keys and evidence. Every field is optional:
// a check that lacks what it needs is reported as not run. It is safe for
// concurrent use once it is set up.
type Verifier struct {
	// LogKeys are the logs to trust. With any, a statement without a receipt fails.
	LogKeys []*receipts.LogKey
	// Witnesses is a quorum that must have cosigned each receipt's tree.
	Witnesses Quorum
	// Trust holds the issuers and delegation roots to trust.
	Trust Trust

	// Chains are the evidence for PB-1. FetchChain is asked for any other.
	Chains []*delegation.Chain
	// FetchChain returns the chain with the given Ref. Its errors mean "not run".
	FetchChain func(ctx context.Context, ref string) (*delegation.Chain, error)
	// Resolve judges an authz_ref that names no delegation chain: nil if the
	// authority covers the capsule, ErrUnresolved if it cannot tell.
	Resolve func(ctx context.Context, c *capsule.Capsule) error
	// Memory is the evidence for PB-3.
	Memory []MemoryEvidence
	// Seen holds the other capsules in view. Without them, nothing shows that an
	// authority or a decision was used twice, or who else signed a capsule.
	Seen *Seen

	// memoryRoots is nil until a statement is added. It has their reports, by each root that they cover.
	memoryRoots map[keys.Digest][]*Report
}

var (
	statementChecks = []finding.Check{finding.Signature, finding.Issuer, finding.Receipt}
	capsuleChecks   = append([]finding.Check{
		finding.Class1, finding.Profile, finding.Time, finding.PB1, finding.PB2, finding.PB3, finding.PB4, finding.MemoryReceipt,
	}, statementChecks...)
)

// Statement verifies an encoded statement with the receipts attached to it.
func (v *Verifier) Statement(ctx context.Context, data []byte) *Report {
	s, err := statement.Parse(data)
	if err != nil {
		r := newReport(new(Content), capsuleChecks...)
		r.add(asFindings(finding.Format, err)...)
		return r
	}
	return v.Parsed(ctx, s)
}

// Parsed is Statement for a statement that is already decoded.
func (v *Verifier) Parsed(ctx context.Context, s *statement.Statement) *Report {
	content := ReadContent(s)
	r := newReport(content, capsuleChecks...)
	r.Statement, r.EntryID, r.ContentType = s, s.ID(), s.ContentType
	r.Altered = content.altered
	r.add(content.Findings...)
	r.add(asFindings(finding.Format, statement.CheckSpelling(s.ContentType))...)
	checkContent(r)
	v.checkReceipts(r)
	trust, err := v.Trust.at(r.places)
	if err != nil {
		r.fail(finding.Issuer, "policy_unreadable", "the policy at this entry's place: %v", err)
		return r
	}
	if s.ContentType == statement.TypeLog {
		v.checkLogSigner(r)
	} else {
		trust.checkSigner(r)
	}
	if content.Chain != nil && !r.Altered {
		trust.checkChain(r, content.Chain)
	}
	if content.Capsule != nil {
		if f, ok := errors.AsType[*finding.Finding](s.CheckHeader()); ok {
			r.fail(finding.Profile, f.Code, "%s", f.Detail)
		} else if f, ok := errors.AsType[*finding.Finding](content.CheckSubject(s)); ok && !r.Altered {
			r.Findings.Warn(f.Check, f.Code, "the statement's sub does not name this capsule's operator and action")
		}
		v.checkCapsule(ctx, r, trust)
		r.upgrade()
	}
	return r
}

// checkContent names the check that reading a statement amounted to, unless
// that had nothing to check.
func checkContent(r *Report) {
	switch c := r.Content; {
	case c.MemoryRoot != nil && c.MemoryRoot.IsOpaque():
		r.notRun(finding.Memory, "memory_domain_opaque", "the root is opaque, so no digests lead to it")
	case c.MemoryRoot != nil:
		r.ran(finding.Memory)
	case c.Ledger != nil && (c.Ledger.Previous.Size == 0 || !c.Ledger.Proven):
		r.notRun(finding.Ledger, "ledger_unproven", "the checkpoint has no proof that it extends an earlier one")
	case c.Ledger != nil:
		r.ran(finding.Ledger)
	case c.Policy != nil:
		r.ran(finding.Policy)
	case c.Log != nil:
		r.ran(finding.LogStatement)
	case r.ContentType == statement.TypeOutcome:
		r.ran(finding.Outcome)
	}
}

// Capsule verifies bare capsule JSON, which is never anchored.
func (v *Verifier) Capsule(ctx context.Context, data []byte) *Report {
	return v.bare(ctx, capsule.Check(data))
}

// Ledger verifies one producer's capsules, in order, as the store for each other.
func (v *Verifier) Ledger(ctx context.Context, capsules [][]byte) []*Report {
	checked, reports := make([]*capsule.Capsule, len(capsules)), make([]*Report, len(capsules))
	parallel.For(len(capsules), func(i int) { checked[i] = capsule.Check(capsules[i]) })
	capsule.CheckStore(checked)
	verifyAll := func(v *Verifier) {
		parallel.For(len(capsules), func(i int) { reports[i] = v.bare(ctx, checked[i]) })
	}
	verifyAll(v)
	if v.Seen == nil && v.ComparesCapsules() {
		informed := *v
		informed.Seen = new(Seen)
		informed.Seen.Add(reports...)
		verifyAll(&informed)
	}
	return reports
}

// ComparesCapsules reports whether there is evidence for a check that Seen bears on.
func (v *Verifier) ComparesCapsules() bool {
	return len(v.Chains)+len(v.Memory) > 0 || v.FetchChain != nil
}

func (v *Verifier) bare(ctx context.Context, c *capsule.Capsule) *Report {
	content := new(Content)
	content.setCapsule(c, nil)
	r := newReport(content, capsuleChecks...)
	r.Altered = content.altered
	r.add(content.Findings...)
	if len(v.LogKeys) > 0 {
		r.notRun(finding.Receipt, "bare_json", "bare JSON cannot hold a receipt; to see whether it was logged, verify the .cose file that registration wrote")
	}
	if v.Witnesses != nil {
		r.fail(finding.Witnesses, "quorum_not_met", "bare JSON has no receipt for witnesses to cosign; verify the .cose file that registration wrote")
	}
	v.checkCapsule(ctx, r, v.Trust.now())
	return r
}

func (v *Verifier) checkCapsule(ctx context.Context, r *Report, trust trustAt) {
	c := r.Content.Capsule
	if r.ran(finding.Class1); !c.IsObject {
		return
	}
	r.ran(finding.Profile)
	if r.Derived.Modes = c.Modes; c.Recomputed != "" {
		r.CapsuleID = &c.Recomputed
	}
	if r.Void() {
		return
	}
	r.Agent = agentStanding(r, c)
	trust.checkProducers(r)
	v.checkTime(r, c)
	if !c.Extension.Present {
		return
	}
	r.ran(finding.Provenance)
	if r.Passed(finding.Provenance) && c.Extension.HasTwoReferences {
		r.ran(finding.PB2)
	}
	if r.Passed(finding.Provenance) && c.Extension.DivergenceClass != "" {
		r.ran(finding.PB4)
	}
	if c.Extension.AuthzRef != "" {
		v.checkAuthority(ctx, r, c)
	}
	if c.Extension.MemoryRoot != nil {
		r.Derived.MemoryMode = capsule.Standalone
		v.checkMemory(r, c)
		v.checkMemoryReceipt(r, c)
	}
}

// upgrade is the only place where a capsule becomes anchored.
func (r *Report) upgrade() {
	if !r.Passed(finding.Signature, finding.Class1, finding.Receipt) || r.failed(finding.Issuer, finding.Profile, finding.Witnesses) {
		return
	}
	r.Derived.Attestation = capsule.Anchored
	if r.Content.Capsule.Parent == "" || r.Log.Inclusion.Capsulelog {
		r.Derived.Ledger = capsule.Anchored
	} else {
		r.Findings.Note(finding.Receipt, "ancestors_not_shown", "only a capsulelog, pinned by its verifier key, is known to hold a capsule's ancestors")
	}
}
