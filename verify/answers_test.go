package verify_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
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
)

// firm is a log with an agent, an officer who may grant it authority, and a relay that may sign under any name.
type firm struct {
	*testlog.Log
	t            *testing.T
	now          time.Time
	setClock     func(time.Time)
	agent, relay *client.Issuer
	officer      *keys.Signer
	chains       []*delegation.Chain
}

func newFirm(t *testing.T) *firm {
	t.Parallel()
	f := &firm{t: t, now: time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC), officer: fixture.Key()}
	f.Log, f.setClock = testlog.StartAt(t, "", f.now)
	f.agent = f.Enroll(policy.Issuer{Patterns: []string{"po-agent*"}, Operators: []string{"acme"}, MemoryDomains: []string{beliefDomain}})
	f.relay = f.Enroll(policy.Issuer{Patterns: []string{"relay"}, Operators: []string{"acme"}})
	f.agent.Name, f.relay.Name = fixture.Developer, "relay"
	f.Edit(func(d *policy.Document) {
		d.AddDelegationRoot(f.officer.Public, "acme")
		d.AddDelegate(f.agent.Signer.Public)
	})
	return f
}

// grant returns the authz_ref of a chain for an hour from now.
func (f *firm) grant(action string) string { return f.extend(nil, f.officer, action, f.now) }

func (f *firm) extend(parent *delegation.Chain, by *keys.Signer, action string, from time.Time) string {
	chain := fixture.Must(delegation.Extend(parent, by, delegation.Hop{
		Issuer: "cfo", Subject: fixture.Developer, Confirmation: delegation.Confirmation{Key: f.agent.Signer.Public},
		Scopes: []string{"send_payment", "write_order"}, ActionID: action, IssuedAt: from.Unix(), ExpiresAt: from.Add(time.Hour).Unix(),
	}))
	f.chains = append(f.chains, chain)
	return chain.Ref()
}

func payment(action, ref string) fixture.Doc {
	return fixture.Capsule(action).With(inExtension+"authz_ref", ref)
}

func (f *firm) verifier(trust ...[]byte) *verify.Verifier {
	if trust == nil {
		trust = [][]byte{f.PolicyFile()}
	}
	return trusting(f.t, &verify.Verifier{LogKeys: []*receipts.LogKey{f.Key}, Chains: f.chains}, trust...)
}

// together verifies statements in view of each other.
func (f *firm) together(v *verify.Verifier, statements ...*statement.Statement) (reports []*verify.Report) {
	seen := new(verify.Seen)
	for _, s := range statements {
		seen.Add(v.Parsed(f.t.Context(), s))
	}
	informed := *v
	informed.Seen = seen
	for _, s := range statements {
		reports = append(reports, informed.Parsed(f.t.Context(), s))
	}
	return reports
}

func (f *firm) check(s *statement.Statement) *verify.Report { return f.together(f.verifier(), s)[0] }

// want checks one result. A pass with no code must have no finding of its own.
func want(t *testing.T, name string, r *verify.Report, check finding.Check, status verify.Status, code string) {
	t.Helper()
	quiet := !slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Check == check })
	if r.Checks[check] != status || code != "" && !r.Findings.Has(code) || code == "" && !quiet {
		t.Errorf("%s: %s is %s with %v, want %s %s", name, check, r.Checks[check], r.Findings, status, code)
	}
}

func enveloped(issuer *client.Issuer, doc fixture.Doc, producer *keys.Signer) *statement.Statement {
	s := testlog.Sign(issuer, doc)
	s.Envelopes = [][]byte{fixture.Envelope(producer, doc.ID())}
	return s
}

func (f *firm) register(s *statement.Statement) *statement.Statement {
	return fixture.Must(f.Client(nil).Register(f.t.Context(), s))
}

func TestAnAgentsNameCountsOnlyWithItsKey(t *testing.T) {
	f := newFirm(t)
	gateway := f.Enroll(policy.Issuer{Patterns: []string{"gateway"}, Operators: []string{"acme"}, Developers: []string{"po-*"}})
	gateway.Name = "gateway"
	domain := testca.NewRoot("trust domain")
	svid := domain.Leaf("spiffe://example.org/intern")
	intern := fixture.Must(client.NewIssuer(svid.Key, svid.Chain[0]))
	f.Edit(func(d *policy.Document) {
		d.AddIssuer(policy.Issuer{SPIFFERoot: domain.Chain[0].Raw, Patterns: []string{"spiffe://example.org/*"}, Operators: []string{"acme"}})
	})
	f.setClock(time.Now())
	for i, test := range []struct {
		issuer           *client.Issuer
		developer, agent string
	}{
		{f.agent, "po-agent@1", verify.AgentBound},
		{&client.Issuer{Signer: f.agent.Signer, Name: "po-agent-host"}, "po-agent@1", verify.AgentBound},
		{gateway, "po-agent@1", verify.AgentBound},
		{f.relay, "po-agent@1", verify.AgentClaimed},
		{f.relay, "", ""},
		{intern, "spiffe://example.org/intern", verify.AgentBound},
		{intern, "spiffe://example.org/treasurer", verify.AgentClaimed},
	} {
		s := f.Add(test.issuer, fixture.Capsule(fmt.Sprint(i)).With("developer", test.developer))[0]
		if r := f.check(s); !r.Anchored() || r.Agent != test.agent {
			t.Errorf("case %d: the agent is %q, want %q: %v", i, r.Agent, test.agent, r.Findings)
		}
		if r := new(verify.Verifier).Parsed(t.Context(), s); r.Agent == verify.AgentBound {
			t.Errorf("case %d: the agent is bound, though nothing is trusted", i)
		}
	}
}

func TestTimeIsBoundedByTheFirstReceipt(t *testing.T) {
	f := newFirm(t)
	for offset, test := range map[time.Duration]struct {
		status verify.Status
		code   string
	}{
		0: {verify.Passed, ""}, 5 * time.Minute: {verify.Passed, ""}, -time.Hour: {verify.Passed, ""},
		5*time.Minute + time.Second: {verify.Failed, "timestamp_after_logging"},
		-time.Hour - time.Second:    {verify.Passed, "logged_late"},
	} {
		r := f.check(f.Add(f.agent, fixture.Capsule("a").With("timestamp", f.now.Add(offset).Format(time.RFC3339)))[0])
		want(t, offset.String(), r, finding.Time, test.status, test.code)
		if !r.Anchored() || !r.Times.Effective.Equal(f.now.Add(min(offset, 0))) {
			t.Errorf("%v: anchored %t, with times %+v", offset, r.Anchored(), r.Times)
		}
	}

	// A year on, a later receipt must neither clear a postdated capsule nor make an honest one late.
	logged := f.Add(f.agent, fixture.Capsule("honest"), fixture.Capsule("postdated").With("timestamp", "2027-06-01T00:00:00Z"))
	f.setClock(f.now.AddDate(1, 0, 0))
	f.Add(f.agent, fixture.Capsule("later"))
	for i, s := range logged {
		first := s.Receipts[0]
		later, _, err := f.Client(nil).ReceiptAt(t.Context(), s.ID(), 0)
		fixture.Check(t, err)
		s.Receipts = [][]byte{later}
		r := f.check(s)
		if want(t, "a later receipt", r, finding.Time, verify.NotRun, "receipt_not_first"); r.Times.Late {
			t.Error("a later receipt marks lateness")
		}
		s.Receipts = [][]byte{later, first}
		if r := f.check(s); r.OK != (i == 0) || r.Passed(finding.Time) != (i == 0) || !r.Log.Time.Equal(f.now) {
			t.Errorf("with both receipts: %v, logged at %v", r.Findings, r.Log.Time)
		}
	}
}

func TestPB1NeedsItsHolder(t *testing.T) {
	f := newFirm(t)
	standing := f.grant("")
	for _, action := range []string{"pay-1", "pay-2"} {
		r := f.check(f.Add(f.agent, payment(action, standing))[0])
		if want(t, action, r, finding.PB1, verify.Passed, ""); !r.Authority.Standing || !r.Authority.TimeProven {
			t.Errorf("the authority is %+v", r.Authority)
		}
	}
	relayed := f.Add(f.relay, payment("relayed", standing))[0]
	want(t, "another signer", f.check(relayed), finding.PB1, verify.Failed, "authority_holder_mismatch")
	want(t, "its own envelope", f.check(f.register(enveloped(f.relay, payment("own", standing), f.relay.Signer))), finding.PB1, verify.Failed, "authority_holder_mismatch")
	byEnvelope := f.register(enveloped(f.relay, payment("enveloped", standing), f.agent.Signer))
	want(t, "the holder's envelope", f.check(byEnvelope), finding.PB1, verify.Passed, "")
	countersigned := f.Add(f.agent, payment("relayed", standing))[0]
	want(t, "the holder's other statement", f.together(f.verifier(), relayed, countersigned)[0], finding.PB1, verify.Passed, "")

	offline := trusting(t, &verify.Verifier{Chains: f.chains}, f.PolicyFile())
	want(t, "no signature", offline.Capsule(t.Context(), payment("bare", standing).Sealed()), finding.PB1, verify.NotRun, "authority_holder_unproven")
	want(t, "no receipt", offline.Parsed(t.Context(), testlog.Sign(f.agent, payment("unlogged", standing))), finding.PB1, verify.Passed, "authority_time_claimed")
	want(t, "no effect type", f.check(f.Add(f.agent, payment("untyped", standing).Without("effect/type"))[0]), finding.PB1, verify.NotRun, "authority_scope_unknown")

	f.Edit(func(d *policy.Document) { d.Revoke(f.agent.Signer.Public.Thumbprint) })
	want(t, "an envelope by a key since revoked", f.check(byEnvelope), finding.PB1, verify.NotRun, "authority_holder_unproven")
	late := testlog.Sign(f.agent, payment("own", standing)) // a thief's, which no log would take
	want(t, "an unlogged statement by it", f.together(f.verifier(), f.Add(f.relay, payment("own", standing))[0], late)[0], finding.PB1, verify.Failed, "authority_holder_mismatch")
}

func TestPB1IsJudgedWhereItsHolderSigned(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("")
	relayed := f.Add(f.relay, payment("expired", ref), payment("revoked", ref))
	f.setClock(f.now.Add(2 * time.Hour))
	for _, r := range f.together(f.verifier(), relayed[0], f.Add(f.agent, payment("expired", ref))[0]) {
		want(t, "after the expiry", r, finding.PB1, verify.NotRun, "authority_time_unproven")
	}
	f.Edit(func(d *policy.Document) { d.Revoke(f.officer.Public.Thumbprint) })
	signed := f.Add(f.agent, payment("revoked", ref))[0]
	for _, r := range f.together(f.verifier(), relayed[1], signed) {
		want(t, "after a hop's revocation", r, finding.PB1, verify.Failed, "key_revoked")
	}
}

func TestPB1NeedsAReceiptWithinTheChainsTime(t *testing.T) {
	f := newFirm(t)
	for start, test := range map[time.Duration]struct {
		status verify.Status
		code   string
	}{
		5 * time.Minute: {verify.Passed, ""}, 5*time.Minute + time.Second: {verify.Failed, "authority_not_in_force"},
		-65 * time.Minute: {verify.Passed, ""}, -65*time.Minute - time.Second: {verify.NotRun, "authority_time_unproven"},
	} {
		from := f.now.Add(start)
		doc := payment("pay", f.extend(nil, f.officer, "", from)).With("timestamp", from.Format(time.RFC3339))
		want(t, start.String(), f.check(f.Add(f.agent, doc)[0]), finding.PB1, test.status, test.code)
	}
}

func TestAChainForOneActionCoversOneDispatch(t *testing.T) {
	f := newFirm(t)
	dispatched := func(doc fixture.Doc) fixture.Doc {
		return doc.Without("effect/response_digest").With("effect/status", "dispatched").With("assurance/effect_mode", "dispatched_unconfirmed")
	}
	type docs = []fixture.Doc
	for name, test := range map[string]struct {
		// later returns what follows a first dispatch. pay makes another capsule of that action.
		later  func(first string, pay func() fixture.Doc) docs
		reused bool // by the last of them
	}{
		"a second dispatch": {func(_ string, pay func() fixture.Doc) docs { return docs{pay()} }, true},
		"one dated earlier": {func(_ string, pay func() fixture.Doc) docs {
			return docs{pay().With("timestamp", "2026-12-01T09:29:00Z")}
		}, true},
		"executed, with no effect": {func(_ string, pay func() fixture.Doc) docs { return docs{pay().Stopped("executed")} }, true},
		"a blocked one":            {func(_ string, pay func() fixture.Doc) docs { return docs{pay().Stopped("blocked")} }, false},
		"its confirmation":         {func(first string, pay func() fixture.Doc) docs { return docs{pay().After(first, "confirms")} }, false},
		"a child that follows":     {func(first string, pay func() fixture.Doc) docs { return docs{pay().After(first, "follows")} }, true},
		"a dispatch that confirms": {func(first string, pay func() fixture.Doc) docs {
			return docs{dispatched(pay()).After(first, "confirms")}
		}, true},
		"another request": {func(first string, pay func() fixture.Doc) docs {
			return docs{pay().After(first, "confirms").With("effect/request_digest", fixture.Digest("more"))}
		}, true},
		"another effect": {func(first string, pay func() fixture.Doc) docs {
			return docs{pay().After(first, "confirms").With("effect/type", "write_order")}
		}, true},
		"a second success": {func(first string, pay func() fixture.Doc) docs {
			return docs{pay().After(first, "confirms"), pay().After(first, "confirms").With("effect/response_digest", fixture.Digest("again"))}
		}, true},
		"a confirmation further down": {func(first string, pay func() fixture.Doc) docs {
			between := pay().Stopped("timeout").After(first, "follows")
			return docs{between, pay().After(between.ID(), "confirms")}
		}, false},
		"a hop of the holder's own": {func(_ string, pay func() fixture.Doc) docs {
			granted := f.chains[len(f.chains)-1]
			return docs{pay().With(inExtension+"authz_ref", f.extend(granted, f.agent.Signer, granted.Last().ActionID, f.now.Add(-time.Minute)))}
		}, true},
	} {
		ref, made := f.extend(nil, f.officer, name, f.now.Add(-time.Minute)), 0
		pay := func() fixture.Doc {
			made++
			return payment(name, ref).With("epoch_id", fmt.Sprint(made))
		}
		// Another agent's attempt comes first, and must not use the grant up.
		statements := f.Add(f.relay, pay())
		first := dispatched(pay())
		statements = append(statements, f.Add(f.agent, append(docs{first}, test.later(first.ID(), pay)...)...)...)
		slices.Reverse(statements)
		reports := f.together(f.verifier(), statements...)
		for i, r := range reports[:len(reports)-1] {
			if i == 0 && test.reused {
				want(t, name, r, finding.PB1, verify.Failed, "authority_reused")
			} else {
				want(t, name, r, finding.PB1, verify.Passed, "")
			}
		}
	}

	ref := f.grant("unlogged")
	v := trusting(t, &verify.Verifier{Chains: f.chains}, f.PolicyFile())
	reports := v.Ledger(t.Context(), [][]byte{payment("unlogged", ref).With("timestamp", "2026-12-01T09:31:00Z").Sealed(), payment("unlogged", ref).Sealed()})
	if !reports[0].Findings.Has("authority_reused") || !reports[1].OK {
		t.Errorf("in a ledger: %v, then %v", reports[0].Findings, reports[1].Findings)
	}
}

// remembering returns a capsule that names a chain's root and attests to it.
func remembering(doc fixture.Doc, chain *memory.Chain) fixture.Doc {
	return doc.With(inExtension+"memory_chain_root", chain.Root()).With(inExtension+"quarantine_attested", true)
}

func (f *firm) withMemory(v *verify.Verifier, chain *memory.Chain, roots ...*statement.Statement) *verify.Verifier {
	if chain != nil {
		v.Memory = []verify.MemoryEvidence{{Chain: chain}}
	}
	for _, root := range roots {
		v.AddMemoryReceipt(f.t.Context(), root.Encode())
	}
	return v
}

func (f *firm) registerMemory(chain *memory.Chain) *statement.Statement {
	return fixture.Must(f.Client(nil).RegisterMemory(f.t.Context(), f.agent, chain))[0]
}

func TestAnUnnamedDecisionServesOneAction(t *testing.T) {
	f := newFirm(t)
	chain := beliefChain(unnamedDecision(1))
	stranger := f.Issuer("globex")
	borrowed := f.Add(stranger, remembering(fixture.Capsule("borrowed").With("operator", "globex"), chain))[0]
	colleagues := f.Add(f.relay, remembering(fixture.Capsule("a colleague's"), chain))[0]
	first := remembering(fixture.Capsule("pay/1"), chain)
	confirmation := remembering(fixture.Capsule("pay/2"), chain).With("effect", first["effect"]).After(first.ID(), "confirms")
	logged := f.Add(f.agent, first, confirmation, remembering(fixture.Capsule("pay/1").Stopped("denied"), chain), remembering(fixture.Capsule("pay/3"), chain))
	for i, r := range f.together(f.withMemory(f.verifier(), chain, f.registerMemory(chain)), append(logged, borrowed, colleagues)...) {
		if i < 3 {
			want(t, fmt.Sprint("capsule ", i), r, finding.PB3, verify.Passed, "")
		} else if want(t, fmt.Sprint("capsule ", i), r, finding.PB3, verify.Failed, "memory_decision_reused"); r.Derived.Belief != "" {
			t.Errorf("capsule %d: the belief is %s", i, r.Derived.Belief)
		}
	}
}

func TestAMemoryRootAnchorsOnlyItsOwnTenantsCapsules(t *testing.T) {
	f := newFirm(t)
	chain := beliefChain(decisionFrom(1))
	opaque := func(domain string, operators ...string) *statement.Statement {
		owner := f.Enroll(policy.Issuer{Operators: operators, MemoryDomains: []string{domain}})
		f.Edit(func(d *policy.Document) { d.AddOpaqueDomains(domain) })
		return f.register(fixture.Must(owner.SignMemoryRoot(memory.Root{Domain: domain, Seq: 1, ChainRoot: chain.Root()})))
	}
	foreign, sibling, ownerless, own := opaque("globex/m", "globex"), opaque("acme/other", "acme"), opaque("service"), f.registerMemory(chain)
	s := f.Add(f.relay, remembering(fixture.Capsule("pay-1"), chain))[0]
	byKeys := func() *verify.Verifier { return f.verifier(f.relay.Signer.Public.JWK(), foreign.IssuerKey) }
	for name, test := range map[string]struct {
		v      *verify.Verifier
		status verify.Status
		code   string
	}{
		"a colleague's root":              {f.withMemory(f.verifier(), chain, own), verify.Passed, "memory_of_another_agent"},
		"beside a foreign one":            {f.withMemory(f.verifier(), chain, foreign, own, sibling), verify.Passed, "memory_of_another_agent"},
		"another tenant's":                {f.withMemory(f.verifier(), nil, foreign), verify.Failed, "memory_domain_foreign"},
		"another domain than the chain's": {f.withMemory(f.verifier(), chain, sibling), verify.Failed, "memory_domain_mismatch"},
		"a domain of no operator":         {f.withMemory(f.verifier(), nil, ownerless), verify.NotRun, "memory_owner_unknown"},
		"a trusted key, with no policy":   {f.withMemory(byKeys(), nil, foreign), verify.NotRun, "memory_owner_unknown"},
	} {
		r := test.v.Parsed(t.Context(), s)
		if want(t, name, r, finding.MemoryReceipt, test.status, test.code); (r.Derived.MemoryMode == capsule.Anchored) != (test.status == verify.Passed) {
			t.Errorf("%s: memory is %s", name, r.Derived.MemoryMode)
		}
	}
	want(t, "an opaque root", f.check(foreign), finding.Memory, verify.NotRun, "memory_domain_opaque")
	want(t, "a root with digests", f.check(own), finding.Memory, verify.Passed, "")
}

func TestACheckWithNothingToCheckIsNotRun(t *testing.T) {
	t.Parallel()
	for i, test := range []struct {
		doc      fixture.Doc
		pb2, pb4 verify.Status
	}{
		{payment("a", "permit:7"), verify.NotRun, verify.NotRun},
		{fixture.Capsule("a").With(inExtension+"quarantine_attested", true).With("disposition/authority", "permit:7"), verify.NotRun, verify.NotRun},
		{payment("a", "permit:7").With("disposition/authority", "permit:7"), verify.Passed, verify.NotRun},
		{fixture.Capsule("a").Stopped("blocked").With(capsule.MemberDivergence, "ScopeCreep"), verify.NotRun, verify.Passed},
	} {
		if r := new(verify.Verifier).Capsule(t.Context(), test.doc.Sealed()); r.Checks[finding.PB2] != test.pb2 || r.Checks[finding.PB4] != test.pb4 {
			t.Errorf("case %d: %v", i, r.Checks)
		}
	}
}

func TestNoAnswerIsDrawnFromAnAlteredFile(t *testing.T) {
	f := newFirm(t)
	chain := beliefChain(decisionFrom(1))
	doc := func() fixture.Doc { return remembering(payment("pay-1", f.chains[0].Ref()), chain) }
	f.grant("")
	logged, whole := f.register(enveloped(f.agent, doc(), f.agent.Signer)), f.Add(f.agent, doc().Format2())[0]
	v := f.withMemory(f.verifier(), chain, f.registerMemory(chain))
	answers := []finding.Check{finding.Time, finding.PB1, finding.PB3, finding.MemoryReceipt, finding.Producer}
	if r := v.Parsed(t.Context(), logged); !r.Passed(answers...) || r.Altered {
		t.Fatalf("the original: %v", r.Findings)
	}
	edit := func(data []byte) []byte { return bytes.Replace(data, []byte("09:30:00"), []byte("09:31:00"), 1) }
	flip := func(data []byte) []byte { return append(slices.Clone(data[:len(data)-1]), ^data[len(data)-1]) }
	resealed, brokenEnvelope := *logged, *logged
	resealed.Capsule, resealed.Envelopes, brokenEnvelope.Envelopes = doc().With("epoch_id", "2").Sealed(), nil, [][]byte{flip(logged.Envelopes[0])}
	for name, r := range map[string]*verify.Report{
		"an edited capsule":  v.Statement(t.Context(), edit(logged.Encode())),
		"an edited payload":  v.Statement(t.Context(), edit(whole.Encode())),
		"a resealed capsule": v.Parsed(t.Context(), &resealed),
		"a broken signature": v.Statement(t.Context(), flip(logged.Encode())),
		"a broken envelope":  v.Parsed(t.Context(), &brokenEnvelope),
		"edited JSON":        v.Capsule(t.Context(), edit(doc().Sealed())),
	} {
		_, isAction := r.Action()
		if !r.Altered || r.OK || isAction || slices.ContainsFunc(answers, func(check finding.Check) bool { return r.Passed(check) }) ||
			r.Authority != nil || r.Times != nil || r.Agent != "" || r.Derived.Belief != "" || r.Derived.MemoryMode != "" {
			t.Errorf("%s: %+v", name, r)
		}
	}

	want(t, "no receipt", v.Parsed(t.Context(), testlog.Sign(f.agent, doc())), finding.PB3, verify.NotRun, "capsule_in_doubt")

	// Signed afresh, it is not altered, but its borrowed receipt gives it away.
	forged := testlog.Sign(f.agent, doc().With("epoch_id", "2"))
	forged.Receipts = logged.Receipts
	r := v.Parsed(t.Context(), forged)
	want(t, "a borrowed receipt", r, finding.PB1, verify.NotRun, "capsule_in_doubt")
	if want(t, "a borrowed receipt", r, finding.PB3, verify.NotRun, "capsule_in_doubt"); r.Derived.Belief != "" {
		t.Errorf("the belief is %s", r.Derived.Belief)
	}
}
