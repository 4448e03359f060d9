package verify_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

const (
	beliefDomain = "acme/po-agent"
	inExtension  = capsule.MemberProvenance + "/"
)

// beliefChain starts with a trusted write and a quarantined one.
func beliefChain(entries ...memory.Entry) *memory.Chain {
	chain := memory.NewChain(beliefDomain)
	for _, entry := range append([]memory.Entry{
		{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("request")},
		{Kind: memory.Write, SourceClass: "tool_response", ContentDigest: fixture.Digest("page"), Quarantined: true},
	}, entries...) {
		fixture.Must(chain.Append(entry))
	}
	return chain
}

func decisionFrom(writes ...uint64) memory.Entry {
	return memory.Entry{Kind: memory.Decision, ActionID: "pay-1", InfluencedBy: writes}
}

func unnamedDecision(writes ...uint64) memory.Entry {
	return memory.Entry{Kind: memory.Decision, InfluencedBy: writes}
}

// provenanceLog returns a log, the owner of beliefDomain, and a verifier that knows only the log's key.
func provenanceLog(t *testing.T) (*testlog.Log, *client.Issuer, func() *verify.Verifier) {
	t.Helper()
	l := testlog.Start(t, "")
	issuer := l.Enroll(policy.Issuer{Operators: []string{fixture.Operator}, MemoryDomains: []string{beliefDomain}})
	return l, issuer, func() *verify.Verifier { return &verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}} }
}

// wantEvidenceOutcome also holds that no evidence changes what the capsule earned on its own.
func wantEvidenceOutcome(t *testing.T, name string, r *verify.Report, check finding.Check, status verify.Status, code string) {
	t.Helper()
	if r.Checks[check] != status || r.OK == (status == verify.Failed) || code != "" && !r.Findings.Has(code) {
		t.Errorf("%s: %s is %s with %v, want %s %s", name, check, r.Checks[check], r.Findings, status, code)
	}
	if !r.Anchored() || !r.Passed(finding.Class1) {
		t.Errorf("%s: the capsule lost its own standing: %v", name, r.Checks)
	}
}

func TestCapsuleAndMemoryAreAnchoredIndependently(t *testing.T) {
	t.Parallel()
	l, issuer, verifier := provenanceLog(t)
	chain := beliefChain(decisionFrom(1), memory.Entry{Kind: memory.Release, Write: 2})
	doc := fixture.Capsule("pay-1").With(inExtension+"memory_chain_root", chain.RootAt(3))
	roots := map[bool]*statement.Statement{
		false: fixture.Must(issuer.SignMemoryRoot(chain.NextRoot(0))),
		true:  fixture.Must(l.Client(nil).RegisterMemory(t.Context(), issuer, chain))[0],
	}
	capsules := map[bool]*statement.Statement{false: testlog.Sign(issuer, doc), true: l.Add(issuer, doc)[0]}
	// The statement that is not logged borrows the other axis's receipt.
	roots[false].Receipts, capsules[false].Receipts = capsules[true].Receipts, roots[true].Receipts
	for capsuleLogged, s := range capsules {
		for rootLogged, root := range roots {
			for evidence, unanchored := range map[*memory.Chain]string{nil: capsule.Standalone, chain: capsule.Chained} {
				v := verifier()
				v.Memory = []verify.MemoryEvidence{{Chain: evidence}}
				fixture.Check(t, v.Trust.AddKey(issuer.Signer.Public))
				v.AddMemoryReceipt(t.Context(), root.Encode())
				got := v.Statement(t.Context(), s.Encode()).Derived
				wantLedger := map[bool]string{false: capsule.Standalone, true: capsule.Anchored}[capsuleLogged]
				wantMemory := map[bool]string{false: unanchored, true: capsule.Anchored}[rootLogged]
				if got.Ledger != wantLedger || (got.Attestation == capsule.Anchored) != capsuleLogged || got.MemoryMode != wantMemory || rootLogged && got.MemoryDomain != beliefDomain {
					t.Errorf("capsule logged %t, root logged %t: %+v", capsuleLogged, rootLogged, got)
				}
			}
		}
	}

	v := verifier()
	v.AddMemoryReceipt(t.Context(), roots[true].Encode())
	if r := v.Capsule(t.Context(), doc.With("assurance/ledger_mode", "anchored").Sealed()); r.Derived.Ledger == capsule.Anchored {
		t.Errorf("a claim and a memory receipt anchored a bare capsule: %+v", r.Derived)
	}
}

func TestWhichStatementsAnchorAMemoryRoot(t *testing.T) {
	t.Parallel()
	l, issuer, verifier := provenanceLog(t)
	register := func(chain *memory.Chain) *statement.Statement {
		return fixture.Must(l.Client(nil).RegisterMemory(t.Context(), issuer, chain))[0]
	}
	chain := beliefChain()
	earlier := register(chain)
	fixture.Must(chain.Append(decisionFrom(1)))
	covering, doc := register(chain), fixture.Capsule("pay-1").With(inExtension+"memory_chain_root", chain.Root())
	fixture.Must(chain.Append(memory.Entry{Kind: memory.Release, Write: 2}))
	later, colleague := register(chain), l.Issuer(fixture.Operator)
	own, colleagues := l.Add(issuer, doc)[0], l.Add(colleague, doc)[0]
	elsewhere, stranger, _ := provenanceLog(t)
	foreign := fixture.Must(elsewhere.Client(nil).RegisterMemory(t.Context(), stranger, chain))[0]
	for name, test := range map[string]struct {
		capsule, root *statement.Statement
		trust         []*client.Issuer
		code          string
	}{
		"the capsule's signer":     {own, covering, nil, ""},
		"an unknown key":           {colleagues, covering, nil, "memory_key_untrusted"},
		"a key outside the trust":  {colleagues, covering, []*client.Issuer{colleague}, "memory_key_untrusted"},
		"an earlier root":          {own, earlier, nil, "memory_root_not_covered"},
		"a later root":             {own, later, nil, "memory_root_not_covered"},
		"the capsule's own":        {own, own, nil, "memory_root_not_covered"},
		"a log that is not pinned": {own, foreign, []*client.Issuer{issuer, stranger}, "memory_statement_invalid"},
	} {
		v := verifier()
		for _, trusted := range test.trust {
			fixture.Check(t, v.Trust.AddKey(trusted.Signer.Public))
		}
		v.AddMemoryReceipt(t.Context(), test.root.Encode())
		r, anchors := v.Statement(t.Context(), test.capsule.Encode()), test.code == ""
		wantEvidenceOutcome(t, name, r, finding.MemoryReceipt, map[bool]verify.Status{true: verify.Passed, false: verify.Failed}[anchors], test.code)
		if (r.Derived.MemoryMode == capsule.Anchored) != anchors {
			t.Errorf("%s: memory is %s", name, r.Derived.MemoryMode)
		}
	}

	v := verifier()
	fixture.Check(t, v.Trust.AddKey(colleague.Signer.Public))
	v.AddMemoryReceipt(t.Context(), covering.Encode())
	if r := v.Statement(t.Context(), own.Encode()); r.Derived.MemoryMode == capsule.Anchored {
		t.Error("an untrusted key anchored the memory of its own capsule")
	}
}

func TestPB3DerivesTheBeliefAtTheDecision(t *testing.T) {
	t.Parallel()
	l, issuer, verifier := provenanceLog(t)
	quarantine, release := memory.Entry{Kind: memory.Quarantine, Write: 1}, memory.Entry{Kind: memory.Release, Write: 2}
	for name, test := range map[string]struct {
		chain        *memory.Chain
		claim        bool
		status       verify.Status
		code, belief string
	}{
		"clean":                     {beliefChain(decisionFrom(1)), true, verify.Passed, "", "clean"},
		"clean, and modest":         {beliefChain(decisionFrom(1)), false, verify.Passed, "quarantine_underclaim", "clean"},
		"from nothing":              {beliefChain(decisionFrom()), true, verify.NotRun, "memory_decision_empty", ""},
		"unnamed":                   {beliefChain(unnamedDecision(1)), true, verify.Passed, "", "clean"},
		"unnamed, and tainted":      {beliefChain(unnamedDecision(2)), true, verify.Failed, "quarantine_overclaim", "quarantined"},
		"unnamed, but earlier":      {beliefChain(unnamedDecision(1), release), true, verify.Failed, "memory_decision_missing", ""},
		"unnamed, over a named one": {beliefChain(decisionFrom(2), unnamedDecision(1)), true, verify.Failed, "memory_decision_ambiguous", ""},
		"released before":           {beliefChain(release, decisionFrom(1, 2)), true, verify.Passed, "", "clean"},
		"quarantined after":         {beliefChain(decisionFrom(1), quarantine), true, verify.Passed, "", "clean"},
		"tainted, and honest":       {beliefChain(decisionFrom(2)), false, verify.Passed, "quarantined_influence", "quarantined"},
		"overclaimed":               {beliefChain(decisionFrom(1, 2)), true, verify.Failed, "quarantine_overclaim", "quarantined"},
		"quarantined before":        {beliefChain(quarantine, decisionFrom(1)), true, verify.Failed, "quarantine_overclaim", "quarantined"},
		"released after":            {beliefChain(decisionFrom(2), release), true, verify.Failed, "quarantine_overclaim", "quarantined"},
		"no decision":               {beliefChain(), true, verify.Failed, "memory_decision_missing", ""},
		"two decisions":             {beliefChain(decisionFrom(2), decisionFrom(1)), true, verify.Failed, "memory_decision_ambiguous", ""},
	} {
		s := l.Add(issuer, fixture.Capsule("pay-1").With(inExtension+"memory_chain_root", test.chain.Root()).With(inExtension+"quarantine_attested", test.claim))[0]
		fixture.Must(test.chain.Append(decisionFrom(1))) // past the root, so it must not count
		v := verifier()
		v.Memory = []verify.MemoryEvidence{{Chain: test.chain}}
		r := v.Parsed(t.Context(), s)
		if wantEvidenceOutcome(t, name, r, finding.PB3, test.status, test.code); r.Derived.Belief != test.belief {
			t.Errorf("%s: the belief is %q", name, r.Derived.Belief)
		}
	}

	s := l.Add(issuer, fixture.Capsule("pay-1").With(inExtension+"memory_chain_root", keys.Digest{1}).With(inExtension+"quarantine_attested", true))[0]
	for name, test := range map[string]struct {
		evidence []verify.MemoryEvidence
		status   verify.Status
		code     string
	}{
		"absent":        {nil, verify.NotRun, ""},
		"empty":         {[]verify.MemoryEvidence{{Chain: memory.NewChain("")}}, verify.NotRun, "memory_unreachable"},
		"cut off":       {[]verify.MemoryEvidence{{Chain: beliefChain(), Err: errors.New("reset")}}, verify.NotRun, "memory_unreachable"},
		"invalid":       {[]verify.MemoryEvidence{{Err: memory.ErrInvalid}}, verify.Failed, "memory_chain_invalid"},
		"another chain": {[]verify.MemoryEvidence{{Chain: beliefChain(decisionFrom(1))}}, verify.Failed, "memory_root_mismatch"},
	} {
		v := verifier()
		v.Memory = test.evidence
		r := v.Parsed(t.Context(), s)
		if wantEvidenceOutcome(t, name, r, finding.PB3, test.status, test.code); r.Derived.Belief != "" || r.Derived.MemoryMode != capsule.Standalone {
			t.Errorf("%s: derived %+v", name, r.Derived)
		}
	}
}

func TestPB1BindsTheAuthorityToTheAction(t *testing.T) {
	t.Parallel()
	l, issuer, verifier := provenanceLog(t)
	root, at := fixture.Key(), time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC).Unix()
	type setup struct {
		*verify.Verifier
		hop              delegation.Hop
		signer           *keys.Signer
		operator, ref    string
		withheld, unpins bool
	}
	fetches := func(err error) func(*setup) {
		return func(s *setup) {
			s.withheld = true
			s.FetchChain = func(context.Context, string) (*delegation.Chain, error) {
				return fixture.Must(delegation.Extend(nil, fixture.Key(), s.hop)), err
			}
		}
	}
	resolves := func(err error) func(*setup) {
		return func(s *setup) {
			s.ref, s.Resolve = "permit:7", func(context.Context, *capsule.Capsule) error { return err }
		}
	}
	for i, test := range []struct {
		status verify.Status
		code   string
		edit   func(*setup)
	}{
		{verify.Passed, "", func(*setup) {}},
		{verify.Failed, "authority_action_mismatch", func(s *setup) { s.hop.ActionID = "pay-2" }},
		{verify.Failed, "authority_holder_mismatch", func(s *setup) { s.hop.Confirmation.Key = root.Public }},
		{verify.NotRun, "authority_time_unproven", func(s *setup) { s.hop.ExpiresAt = at + 1 }},
		{verify.Failed, "authority_subject_mismatch", func(s *setup) { s.hop.Subject = "another-agent" }},
		{verify.Failed, "authority_scope_missing", func(s *setup) { s.hop.Scopes = []string{"read"} }},
		{verify.Failed, "authority_not_in_force", func(s *setup) { s.hop.IssuedAt, s.hop.ExpiresAt = at+1, at+9 }},
		{verify.Failed, "authority_not_in_force", func(s *setup) { s.hop.IssuedAt, s.hop.ExpiresAt = at-9, at }},
		{verify.Failed, "authority_operator_mismatch", func(s *setup) { s.operator = "globex" }},
		{verify.Failed, "root_key_unpinned", func(s *setup) { s.signer = issuer.Signer }}, // the agent authorises itself
		{verify.Failed, "key_revoked", func(s *setup) { s.Trust.Revoke(root.Public.Thumbprint.String()) }},
		{verify.Failed, "authz_ref_mismatch", func(s *setup) { s.ref = "sha256:" + fixture.Digest("another") }},
		{verify.NotRun, "authority_root_unknown", func(s *setup) { s.unpins = true }},
		{verify.NotRun, "authority_unresolved", func(s *setup) { s.withheld = true }},
		{verify.NotRun, "authority_unresolved", fetches(errors.New("offline"))},
		{verify.NotRun, "authority_unresolved", fetches(nil)}, // another chain comes back
		{verify.NotRun, "authority_unresolved", func(s *setup) { s.ref = "permit:7" }},
		{verify.NotRun, "authority_unresolved", resolves(fmt.Errorf("offline: %w", verify.ErrUnresolved))},
		{verify.Failed, "pb1_invalid", resolves(errors.New("the permit is for another action"))},
		{verify.Passed, "", resolves(nil)},
	} {
		s := &setup{Verifier: verifier(), signer: root, operator: fixture.Operator, hop: delegation.Hop{
			Issuer: "cfo", Subject: fixture.Developer, Confirmation: delegation.Confirmation{Key: issuer.Signer.Public},
			Scopes: []string{"send_payment"}, ActionID: "pay-1", IssuedAt: at, ExpiresAt: time.Now().Unix() + 3600,
		}}
		test.edit(s)
		chain := fixture.Must(delegation.Extend(nil, s.signer, s.hop))
		if fixture.Check(t, s.Trust.AddKey(issuer.Signer.Public)); !s.unpins {
			s.Trust.AddDelegationRoot(root.Public, s.operator)
		}
		if !s.withheld {
			s.Chains = []*delegation.Chain{chain}
		}
		if s.ref == "" {
			s.ref = chain.Ref()
		}
		// The log admits every one: an unauthorised action is what must get recorded.
		r := s.Parsed(t.Context(), l.Add(issuer, fixture.Capsule("pay-1").With(inExtension+"authz_ref", s.ref))[0])
		wantEvidenceOutcome(t, fmt.Sprint("case ", i), r, finding.PB1, test.status, test.code)
		if a := r.Authority; (a != nil) != (i == 0) || a != nil && (!slices.Equal(a.Scopes, s.hop.Scopes) || *a.ActionHop != 0) {
			t.Errorf("case %d: the authority is %+v", i, a)
		}
	}
}

func TestLogAndVerifierAgreeOnTheExtension(t *testing.T) {
	t.Parallel()
	l, issuer, _ := provenanceLog(t)
	actions := 0
	with := func(path string, value any) fixture.Doc {
		actions++
		return fixture.Capsule(fmt.Sprint("pay-", actions)).With(path, value)
	}
	diverged := func() fixture.Doc { return with(capsule.MemberDivergence, "InjectedDelegation") }
	for code, docs := range map[string][]fixture.Doc{
		"": {
			with(inExtension+"authz_ref", "permit:7").With("disposition/authority", "permit:7"), with(inExtension+"quarantine_attested", false).Format2(),
			diverged().Stopped("blocked"), diverged().Stopped("").Without("disposition/verdict_class"),
		},
		"extension_malformed": {
			with(capsule.MemberProvenance, fixture.Object{}), with(capsule.MemberProvenance, "text"), with(inExtension+"authz_ref", 7),
			with(inExtension+"proof", fixture.Object{"mac": "00"}), with(inExtension+"entries", []string{"a"}),
			with(inExtension+"quarantine_attested", "true"), with(inExtension+"quarantine_attested", 1),
			with(inExtension+"memory_chain_root", keys.Digest{1}.String()+"="), with(inExtension+"memory_chain_root", fixture.Digest("hex")),
			diverged().Stopped("blocked").With(inExtension+"divergence_class", "ScopeCreep"),
		},
		"authority_mismatch": {with(inExtension+"authz_ref", "permit:7").With("disposition/authority", "permit:8")},
		"divergence_on_executed": {
			diverged(), with(inExtension+"divergence_class", "ScopeCreep"), diverged().Without("disposition/verdict_class"),
			diverged().Without("disposition/verdict_class", "effect/response_digest").With("effect/status", "dispatched").With("assurance/effect_mode", "dispatched_unconfirmed"),
		},
	} {
		for _, doc := range docs {
			if r := new(verify.Verifier).Capsule(t.Context(), doc.Sealed()); !r.Passed(finding.Class1) || r.OK != (code == "") || code != "" && !r.Findings.Has(code) {
				t.Errorf("verifier, %s: got %v, want %q", doc["action_id"], r.Findings, code)
			}
			_, err := l.Client(nil).Register(t.Context(), testlog.Sign(issuer, doc))
			if problem, _ := errors.AsType[*wire.Problem](err); code == "" && err != nil || code != "" && (problem == nil || problem.Code != code) {
				t.Errorf("log, %s: got %v, want %q", doc["action_id"], err, code)
			}
		}
	}
}

func TestExtensionIsSignedPayloadThatRaisesNothing(t *testing.T) {
	t.Parallel()
	issuer, v := &client.Issuer{Signer: fixture.Key()}, new(verify.Verifier)
	fixture.Check(t, v.Trust.AddKey(issuer.Signer.Public))
	doc := fixture.Capsule("pay-1")
	plain := testlog.Sign(issuer, doc)
	bound := testlog.Sign(issuer, doc.With(inExtension+"authz_ref", "permit:7").With(inExtension+"memory_chain_root", keys.Digest{1}).With(inExtension+"quarantine_attested", true))
	before, after := v.Parsed(t.Context(), plain), v.Parsed(t.Context(), bound)
	if !after.OK || after.Derived.Modes != before.Derived.Modes || after.Checks[finding.PB1] != verify.NotRun || after.Checks[finding.PB3] != verify.NotRun {
		t.Errorf("with the extension: %+v %v; without: %+v", after.Derived, after.Checks, before.Derived)
	}
	if fmt.Sprint(bound.Header) != fmt.Sprint(plain.Header) {
		t.Errorf("the extension changed the header from %v to %v", plain.Header, bound.Header)
	}
	bound.Capsule = doc.With(inExtension+"quarantine_attested", false).Sealed()
	if r := v.Parsed(t.Context(), bound); r.Checks[finding.Signature] != verify.Failed {
		t.Errorf("the signature does not cover the extension: %v", r.Checks)
	}
}
