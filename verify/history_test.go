package verify_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestHistoryStaysTrue(t *testing.T) {
	revoke := func(key func(*firm) *keys.Signer) func(*firm, *policy.Document) {
		return func(f *firm, d *policy.Document) { d.Revoke(key(f).Public.Thumbprint) }
	}
	for name, test := range map[string]struct {
		change func(*firm, *policy.Document)
		code   string // of a payment that is logged afterwards; "" if none can be
	}{
		"the agent is revoked":    {revoke(func(f *firm) *keys.Signer { return f.agent.Signer }), ""},
		"the officer is revoked":  {revoke(func(f *firm) *keys.Signer { return f.officer }), "key_revoked"},
		"the root is removed":     {func(_ *firm, d *policy.Document) { d.DelegationRoots = nil }, "root_key_unpinned"},
		"the delegate is removed": {func(_ *firm, d *policy.Document) { d.Delegates = nil }, "key_unpinned"},
		"the tenant leaves":       {func(_ *firm, d *policy.Document) { d.Issuers, d.DelegationRoots, d.Delegates = nil, nil, nil }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFirm(t)
			chain, ref := beliefChain(decisionFrom(1)), f.grant("")
			earlier := []*statement.Statement{
				f.register(fixture.Must(f.agent.SignDelegation(f.chains[0]))), f.registerMemory(chain), f.Add(f.agent, remembering(payment("pay-1", ref), chain))[0],
			}
			verifyEarlier := func() []*verify.Report { return f.together(f.withMemory(f.verifier(), chain, earlier[1]), earlier...) }
			before := verifyEarlier()
			if !before[2].Passed(finding.Issuer, finding.PB1, finding.PB3, finding.MemoryReceipt) || !before[0].Passed(finding.Delegation) {
				t.Fatalf("before the change: %v, %v", before[0].Checks, before[2].Checks)
			}
			f.Edit(func(d *policy.Document) { test.change(f, d) })
			later := testlog.Sign(f.agent, payment("pay-2", ref))
			if test.code != "" {
				later = f.register(later)
			} else if f.Refusal(later) == "" {
				t.Error("a later payment was admitted")
			}
			f.Issuer("globex")
			for i, after := range verifyEarlier() {
				if !maps.Equal(after.Checks, before[i].Checks) || after.Derived != before[i].Derived {
					t.Errorf("entry %d had %v, and now has %v: %v", i, before[i].Checks, after.Checks, after.Findings)
				}
			}
			if test.code != "" {
				want(t, "a later payment", f.check(later), finding.PB1, verify.Failed, test.code)
			} else if r := f.check(later); r.Checks[finding.Issuer] != verify.Failed || r.Passed(finding.PB1) {
				t.Errorf("a later payment: %v", r.Checks)
			}
		})
	}
}

func TestSeveralPoliciesAndTheirGaps(t *testing.T) {
	f := newFirm(t)
	alone := func() []byte { return fixture.Must(f.Client(nil).Policy(t.Context())).Statement.Encode() }
	ref, first := f.grant(""), alone()
	permitted := f.Add(f.agent, payment("in time", ref))[0]
	f.Edit(func(d *policy.Document) { d.Revoke(f.officer.Public.Thumbprint) })
	revocation, forbidden := alone(), f.Add(f.agent, payment("too late", ref))[0]
	newcomer := f.Issuer("acme")
	newcomers := f.Add(newcomer, fixture.Capsule("new"))[0]
	f.Issuer("globex")
	newest := alone()

	check := func(s *statement.Statement, policies ...[]byte) *verify.Report {
		return f.verifier(policies...).Parsed(t.Context(), s)
	}
	want(t, "between two neighbours", check(permitted, revocation, first, first), finding.PB1, verify.Passed, "")
	want(t, "after the revocation", check(forbidden, first, revocation), finding.PB1, verify.Failed, "key_revoked")
	for _, s := range []*statement.Statement{permitted, forbidden} {
		want(t, "under the newest alone", check(s, newest), finding.PB1, verify.NotRun, "authority_history_missing")
		want(t, "in a gap", check(s, first, newest), finding.PB1, verify.NotRun, "authority_history_missing")
	}
	want(t, "enrolled in a gap", check(newcomers, first, newest), finding.Issuer, verify.Passed, "")

	other := testlog.Start(t, "")
	elsewhere := other.Add(other.Issuer("acme"), fixture.Capsule("elsewhere"))[0]
	both := trusting(t, &verify.Verifier{LogKeys: []*receipts.LogKey{f.Key, other.Key}}, f.PolicyFile(), other.PolicyFile())
	want(t, "in another log", both.Parsed(t.Context(), elsewhere), finding.Issuer, verify.Passed, "")
	want(t, "under that log's policy", both.Parsed(t.Context(), permitted), finding.Issuer, verify.Passed, "")
	if err := trusting(t, new(verify.Verifier), first).AddTrust(t.Context(), newest); err == nil {
		t.Error("two policies of one log were taken with nothing to order them")
	}
}

func TestAPolicyFileCannotHideOrInventAChange(t *testing.T) {
	f := newFirm(t)
	for name, damage := range map[string]func(earlier [][]byte) [][]byte{
		"one left out": func(earlier [][]byte) [][]byte { return slices.Delete(earlier, 1, 2) },
		"out of order": func(earlier [][]byte) [][]byte { return [][]byte{earlier[1], earlier[0]} },
		"cut short":    func(earlier [][]byte) [][]byte { return [][]byte{earlier[0][:len(earlier[0])-9]} },
		"with no receipt": func([][]byte) [][]byte {
			previous := fixture.Must(f.Client(nil).PolicyAt(t.Context(), f.Size()-1)).Statement
			previous.Receipts = nil
			file := fixture.Must(verify.NewPolicyFile(fixture.Must(statement.Parse(f.PolicyFile()))))
			file.AddEarlier(previous)
			return file.Statement().EarlierPolicies
		},
	} {
		file := fixture.Must(statement.Parse(f.PolicyFile()))
		file.EarlierPolicies = damage(file.EarlierPolicies)
		if err := (&verify.Verifier{LogKeys: []*receipts.LogKey{f.Key}}).AddTrust(t.Context(), file.Encode()); err == nil || !strings.Contains(err.Error(), "damaged") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestRevokingACABarsWhatIsUnderIt(t *testing.T) {
	t.Parallel()
	root := testca.NewRoot("root")
	leaf := root.CA("intermediate").Leaf("https://example.org/agent")
	s, _, err := fixture.Must(client.NewIssuer(leaf.Key, leaf.Chain...)).SignCapsule(fixture.Capsule("a").Sealed())
	fixture.Check(t, err)
	want(t, "nothing revoked", trusting(t, new(verify.Verifier), root.ChainPEM()).Parsed(t.Context(), s), finding.Issuer, verify.Passed, "")
	for _, certificate := range leaf.Chain {
		v := trusting(t, new(verify.Verifier), root.ChainPEM())
		v.Trust.Revoke(fixture.Must(keys.NewPublic(certificate.PublicKey)).Thumbprint.String())
		want(t, certificate.Subject.CommonName, v.Parsed(t.Context(), s), finding.Issuer, verify.Failed, "key_revoked")
	}
}

// FuzzPolicyFile lets nothing but the log's own policies into a history.
func FuzzPolicyFile(f *testing.F) {
	l, admin := newLaxLog(1, "log.example"), seededKey(9)
	first := policy.Document{Rules: policy.Rules, Origin: "log.example", Admins: []*keys.Public{admin.Public}}
	older, second := l.add(fixture.Must(first.Sign(admin))), first
	early := l.add(signDoc(seededKey(1), fixture.Capsule("before its enrolment")))
	second.Previous = older.ID()
	second.AddIssuer(policy.Issuer{Key: seededKey(1).Public, Patterns: []string{"*"}, Operators: []string{"*"}})
	file := fixture.Must(verify.NewPolicyFile(l.add(fixture.Must(second.Sign(admin)))))
	file.AddEarlier(older)
	f.Add(file.Statement().EarlierPolicies[0])
	f.Fuzz(func(t *testing.T, frame []byte) {
		damaged, v := *file.Statement(), l.verifier()
		damaged.EarlierPolicies = [][]byte{frame}
		if v.AddTrust(t.Context(), damaged.Encode()) == nil && !v.Parsed(t.Context(), early).Findings.Has("key_unknown") {
			t.Fatal("another policy stood in for the first")
		}
	})
}

func TestAnotherLogsRevocationCountsFromItsTime(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("")
	other, setClock := testlog.StartAt(t, "", f.now)
	earlier := f.Add(f.agent, payment("earlier", ref))[0]
	setClock(f.now.Add(time.Minute))
	other.Edit(func(d *policy.Document) {
		d.Revoke(f.agent.Signer.Public.Thumbprint)
		d.Revoke(f.officer.Public.Thumbprint)
	})
	f.setClock(f.now.Add(2 * time.Minute))
	later, relayed := f.Add(f.agent, payment("later", ref))[0], f.Add(f.relay, payment("relayed", ref))[0]
	v := trusting(t, &verify.Verifier{LogKeys: []*receipts.LogKey{f.Key, other.Key}, Chains: f.chains}, f.PolicyFile(), other.PolicyFile())
	want(t, "its signer, before", v.Parsed(t.Context(), earlier), finding.Issuer, verify.Passed, "key_revoked_later")
	want(t, "its hop, before", v.Parsed(t.Context(), earlier), finding.PB1, verify.Passed, "")
	want(t, "its signer, after", v.Parsed(t.Context(), later), finding.Issuer, verify.Failed, "key_revoked")
	want(t, "its hop, after", v.Parsed(t.Context(), relayed), finding.PB1, verify.Failed, "key_revoked")
}
