package policy_test

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

var admin = fixture.Key()

func document(grants ...policy.Issuer) policy.Document {
	return policy.Document{Rules: policy.Rules, Origin: "log.example", Admins: []*keys.Public{admin.Public}, Issuers: grants}
}

// verdict returns the code of the refusal, or "" if the policy allows the statement.
func verdict(p *policy.Policy, s *statement.Statement, scope policy.Scope, at time.Time) string {
	id, err := p.Identify(s, at, policy.Rules)
	if err == nil {
		err = p.Authorize(id, s, scope)
	}
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f.Code
	} else if err != nil {
		return err.Error()
	} else if id.Revoked {
		return "revoked"
	}
	return ""
}

func claim(key *keys.Signer, contentType, issuer string) *statement.Statement {
	return &statement.Statement{Header: statement.Header{KeyID: key.Public.Thumbprint[:], ContentType: contentType, Issuer: issuer}}
}

func TestInvalidDocuments(t *testing.T) {
	t.Parallel()
	key, root, all := fixture.Key().Public, testca.NewRoot("root"), []string{"*"}
	der, impostor := root.Chain[0].Raw, fixture.Key().Public
	impostor.ID = string(admin.Public.Thumbprint[:])
	grant := func(g policy.Issuer) func(*policy.Document) { return func(d *policy.Document) { d.AddIssuer(g) } }
	for _, c := range []struct {
		want string
		edit func(*policy.Document)
	}{
		{"no admin", func(d *policy.Document) { d.Admins = nil }},
		{"no admin", func(d *policy.Document) { d.Revoke(admin.Public.Thumbprint) }},
		{"version 3", func(d *policy.Document) { d.Rules = 3 }},
		{"version 0", func(d *policy.Document) { d.Rules = 0 }},
		{"key is missing", func(d *policy.Document) { d.Admins = append(d.Admins, nil) }},
		{"same kid", func(d *policy.Document) { d.AddDelegate(impostor) }},
		{"at least one operator", func(d *policy.Document) { d.AddAuditor(key) }},
		{"at least one operator", func(d *policy.Document) { d.AddDelegationRoot(key) }},
		{"could register nothing", grant(policy.Issuer{Key: key})},
		{"exactly one", grant(policy.Issuer{Patterns: all})},
		{"exactly one", grant(policy.Issuer{Patterns: all, Key: key, X509Root: der})},
		{"exactly one", grant(policy.Issuer{Patterns: all, X509Root: der, SPIFFERoot: der})},
		{"negative", grant(policy.Issuer{Patterns: all, Key: key, RateLimit: -1})},
		{"200 bytes", grant(policy.Issuer{Patterns: all, Key: key, Operators: []string{strings.Repeat("x", 201)}})},
		{"Ed25519", grant(policy.Issuer{X509Root: der, Ledgers: []string{"books"}})},
		{"not a CA", grant(policy.Issuer{Patterns: all, X509Root: root.Leaf("urn:a").Chain[0].Raw})},
		{"spiffe_root takes", grant(policy.Issuer{Patterns: all, SPIFFERoot: der})},
		{"spiffe_root takes", grant(policy.Issuer{Patterns: []string{"spiffe://example.org*"}, SPIFFERoot: der})},
		{"spiffe_root takes", grant(policy.Issuer{Patterns: []string{"spiffe://example.org/*"}, X509Root: der})},
	} {
		d := document()
		c.edit(&d)
		if _, err := policy.New(d); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("want %q, got %v", c.want, err)
		}
	}
}

func TestParseNamesTheLineAndNoSecret(t *testing.T) {
	t.Parallel()
	private := string(fixture.Must(admin.PrivateJWK()))
	secret := regexp.MustCompile(`"d":"([^"]+)"`).FindStringSubmatch(private)[1]
	for _, member := range []string{`"Admins":[]`, `"rules":1`, `"origin":7`, `"origin" "x"`, `"admins":[` + private + `]`} {
		if _, err := policy.Parse([]byte("{\n\"rules\":1,\n" + member + "\n}")); err == nil || !strings.HasPrefix(err.Error(), "line 3: ") || strings.Contains(err.Error(), secret) {
			t.Errorf("%.20s: %v", member, err)
		}
	}
}

func TestPatternsAgreeWithRegexp(t *testing.T) {
	t.Parallel()
	words := []string{""}
	for i := 0; len(words[i]) < 4; i++ {
		words = append(words, words[i]+"a", words[i]+".", words[i]+"*")
	}
	for _, pattern := range words {
		p := fixture.Must(policy.New(document(policy.Issuer{Key: admin.Public, Patterns: []string{pattern}})))
		twin := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$")
		for _, issuer := range words {
			if got := verdict(p, claim(admin, statement.TypeOutcome, issuer), policy.Scope{}, time.Now()); (got == "") != twin.MatchString(issuer) {
				t.Errorf("pattern %q, iss %q: %q", pattern, issuer, got)
			}
		}
	}
}

func TestRightsOfPinnedKeys(t *testing.T) {
	t.Parallel()
	agent, revoked, auditor, stranger := fixture.Key(), fixture.Key(), fixture.Key(), fixture.Key()
	d := document(
		policy.Issuer{Key: agent.Public, Patterns: []string{"buy*"}, Operators: []string{"acme"}, Cite: []string{"globex"}, MemoryDomains: []string{"notes"}},
		policy.Issuer{Key: agent.Public, Patterns: []string{"sell*"}, Operators: []string{""}, ContentTypes: []string{"text/plain"}, Ledgers: []string{"books"}},
		policy.Issuer{Key: revoked.Public, Patterns: []string{"*"}, Operators: []string{"*"}},
	)
	d.AddAuditor(auditor.Public, "acme")
	d.Revoke(revoked.Public.Thumbprint)
	p := fixture.Must(policy.Parse(fixture.Must(d.Encode())))
	operator := func(name string) policy.Scope { return policy.Scope{Operator: &name} }
	const capsule = statement.TypeCapsuleID
	for i, c := range []struct {
		s     *statement.Statement
		scope policy.Scope
		want  string
	}{
		{claim(agent, capsule, "buyer"), operator("acme"), ""},
		{claim(agent, capsule, "seller"), operator(""), ""},
		{claim(agent, capsule, "seller"), operator("acme"), "operator_not_allowed"},
		{claim(agent, capsule, "buyer"), operator(""), "operator_not_allowed"},
		{claim(agent, capsule, "buyer"), operator("globex"), "operator_not_allowed"},
		{claim(agent, capsule, "other"), operator("acme"), "issuer_not_allowed"},
		{claim(agent, statement.TypeMemoryRoot, "buyer"), policy.Scope{MemoryDomain: new("notes")}, ""},
		{claim(agent, statement.TypeMemoryRoot, "seller"), policy.Scope{MemoryDomain: new("notes")}, "domain_not_allowed"},
		{claim(agent, "text/plain", "seller"), policy.Scope{}, ""},
		{claim(agent, "text/plain", "buyer"), policy.Scope{}, "content_type_not_allowed"},
		{claim(agent, statement.TypeLedger, "books"), policy.Scope{}, ""},
		{claim(agent, statement.TypeLedger, "seller"), policy.Scope{}, "ledger_not_enrolled"},
		{claim(auditor, statement.TypeLedger, "books"), policy.Scope{}, "log_key_mismatch"},
		{claim(stranger, statement.TypeLedger, "books"), policy.Scope{}, "log_key_mismatch"},
		{claim(agent, statement.TypePolicy, "buyer"), policy.Scope{}, "not_admin"},
		{claim(admin, statement.TypePolicy, "log.example"), policy.Scope{}, ""},
		{claim(admin, capsule, "buyer"), operator("acme"), "issuer_not_allowed"},
		{claim(auditor, capsule, "buyer"), operator("acme"), "issuer_not_allowed"},
		{claim(stranger, capsule, "buyer"), operator("acme"), "key_unknown"},
		{claim(revoked, capsule, "buyer"), operator("acme"), "revoked"},
		{claim(revoked, capsule, "SPIFFE://example.org/a"), operator("acme"), "issuer_not_allowed"},
	} {
		if got := verdict(p, c.s, c.scope, time.Now()); got != c.want {
			t.Errorf("case %d: %q, want %q", i+1, got, c.want)
		}
	}
	audits := p.Reader(auditor.Public.Thumbprint)
	if p.Reader(revoked.Public.Thumbprint) != nil || p.Reader(stranger.Public.Thumbprint) != nil ||
		!p.Reader(admin.Public.Thumbprint).Everything || audits.Everything || !slices.Equal(audits.Audits, []string{"acme"}) {
		t.Error("the readers are not those of the policy")
	}
}

func TestCertificates(t *testing.T) {
	t.Parallel()
	const name, workload = "https://build.example/agent", "spiffe://example.org/agent"
	root, domain, types := testca.NewRoot("root"), testca.NewRoot("domain"), []string{"text/plain"}
	ca, lost := root.CA("ca"), root.CA("lost")
	d := document(
		policy.Issuer{X509Root: root.Chain[0].Raw, Patterns: []string{"*"}, ContentTypes: types},
		policy.Issuer{SPIFFERoot: domain.Chain[0].Raw, Patterns: []string{"spiffe://example.org/*"}, ContentTypes: types},
		policy.Issuer{Key: admin.Public, Patterns: []string{"*"}, ContentTypes: types},
	)
	d.Revoke(fixture.Must(keys.NewPublic(lost.Key.Public())).Thumbprint)
	p := fixture.Must(policy.New(d))
	signed := func(h *testca.Holder, issuer string) *statement.Statement {
		// The kid names a pinned key, which must not help a bad certificate.
		header := claim(admin, "text/plain", issuer).Header
		for _, c := range h.Chain {
			header.Chain = append(header.Chain, c.Raw)
		}
		return fixture.Must(statement.Sign(fixture.Must(keys.NewSigner(h.Key)), header, []byte("x")))
	}
	edited := func(edit func(*x509.Certificate)) *testca.Holder {
		template := testca.Template(name)
		edit(&template)
		return ca.Issue(testca.NewKey(), template)
	}
	fingerprint := sha256.Sum256(root.Chain[0].Raw)
	did, leaf := "did:x509:0:sha256:"+keys.EncodeBase64(fingerprint[:]), ca.Leaf(name)
	const mismatch, untrusted = "certificate_issuer_mismatch", "certificate_untrusted"
	for i, c := range []struct {
		holder       *testca.Holder
		issuer, want string
	}{
		{leaf, name, ""},
		{leaf, "build agent", ""},
		{leaf, did + "::subject:CN:build%20agent::san:uri:https%3A%2F%2Fbuild.example%2Fagent", ""},
		{leaf, did, mismatch},
		{leaf, did + "::subject:CN:build%20agent::eku:1.2.3", mismatch},
		{leaf, strings.Replace(did, "sha256", "sha512", 1) + "::subject:CN:build%20agent", mismatch},
		{ca.Leaf(did + "::subject:CN:victim"), did + "::subject:CN:victim", mismatch},
		{leaf, name + "/other", mismatch},
		{&testca.Holder{Key: leaf.Key, Chain: leaf.Chain[:1]}, name, untrusted},
		{leaf.Leaf(name), name, untrusted},
		{testca.NewRoot("root").Leaf(name), name, untrusted},
		{edited(func(c *x509.Certificate) { c.KeyUsage = x509.KeyUsageKeyAgreement }), name, untrusted},
		{lost.Leaf(name), name, "revoked"},
		{domain.Leaf(workload), workload, ""},
		{domain.Leaf(workload), workload + "/other", mismatch},
		{domain.Leaf("spiffe://other.org/agent"), "spiffe://other.org/agent", "issuer_not_allowed"},
		{domain.Leaf(name), name, untrusted},
		{ca.Leaf(workload), workload, untrusted},
	} {
		if got := verdict(p, signed(c.holder, c.issuer), policy.Scope{}, time.Now()); got != c.want {
			t.Errorf("case %d, %s: %q, want %q", i+1, c.issuer, got, c.want)
		}
	}

	for issuer, holder := range map[string]*testca.Holder{name: leaf, workload: domain.Leaf(workload)} {
		s, c := signed(holder, issuer), holder.Chain[0]
		id := fixture.Must(p.Identify(s, time.Now(), policy.Rules))
		for at, want := range map[time.Time]string{
			c.NotBefore.Add(-time.Second): "certificate_expired", c.NotBefore: "", c.NotAfter: "", c.NotAfter.Add(time.Second): "certificate_expired",
		} {
			if got := verdict(p, s, policy.Scope{}, at); got != want || id.ValidAt(at) != (want == "") {
				t.Errorf("%s at %v: %q, want %q", issuer, at, got, want)
			}
		}
	}
}

func TestEditsRepeatAndLeaveTheOriginal(t *testing.T) {
	t.Parallel()
	key := fixture.Key().Public
	original := document(policy.Issuer{Key: key, Patterns: []string{"a"}, Operators: []string{"acme"}})
	original.AddAuditor(key, "acme")
	before, d := fixture.Must(original.Encode()), original
	for range 2 {
		d.AddIssuer(policy.Issuer{Key: key, Patterns: []string{"a"}, Operators: []string{"globex"}})
		d.AddIssuer(policy.Issuer{Key: key, Patterns: []string{"b"}, Operators: []string{"initech"}})
		d.AddAuditor(key, "globex")
		d.AddAdmin(key)
		d.Revoke(key.Thumbprint)
	}
	got := fmt.Sprint(len(d.Issuers), d.Issuers[0].Operators, d.Issuers[1].Operators, len(d.Auditors), d.Auditors[0].Operators, len(d.Admins), len(d.Revoked))
	if got != "2 [acme globex] [initech] 1 [acme globex] 2 1" || !bytes.Equal(before, fixture.Must(original.Encode())) {
		t.Errorf("got %s from %s", got, fixture.Must(original.Encode()))
	}
}
