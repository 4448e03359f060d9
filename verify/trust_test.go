package verify_test

import (
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// agentPolicy enrols a key, under the kid "agent", for the fixture's capsules.
func agentPolicy(agent *keys.Signer, revoked ...keys.Digest) *statement.Statement {
	admin, named := seededKey(9), *agent.Public
	named.ID = "agent"
	d := policy.Document{Rules: policy.Rules, Origin: "log.example", Admins: []*keys.Public{admin.Public}, Revoked: revoked}
	d.AddIssuer(policy.Issuer{Key: &named, Patterns: []string{"po-agent*"}, Operators: []string{fixture.Operator}})
	return fixture.Must(statement.Sign(admin, statement.Header{ContentType: statement.TypePolicy, Issuer: "admin", Subject: "policy"}, fixture.Must(jcs.Marshal(d))))
}

func trusting(t *testing.T, v *verify.Verifier, files ...[]byte) *verify.Verifier {
	t.Helper()
	for _, file := range files {
		fixture.Check(t, v.AddTrust(t.Context(), file))
	}
	return v
}

func TestIssuerPassesOnlyThroughTrust(t *testing.T) {
	t.Parallel()
	l, agent := newLaxLog(1, "log.example"), seededKey(1)
	byKey, byPolicy := trusting(t, l.verifier(), agent.Public.JWK()), trusting(t, l.verifier(), l.add(agentPolicy(agent)).Encode())
	check := func(v *verify.Verifier, key *keys.Signer, d fixture.Doc) *verify.Report {
		return v.Parsed(t.Context(), l.add(signDoc(key, d)))
	}
	for _, v := range []*verify.Verifier{byKey, byPolicy} {
		if r := check(v, agent, childCapsule()); !r.Anchored() || !r.Passed(finding.Issuer) || r.Signer.Key != agent.Public.Thumbprint {
			t.Errorf("a trusted key: %v", r.Findings)
		}
	}
	wantRefusal(t, "a stranger", check(byKey, seededKey(2), childCapsule()), "key_untrusted")
	wantRefusal(t, "not in the policy", check(byPolicy, seededKey(2), childCapsule()), "key_unknown")
	wantRefusal(t, "another tenant", check(byPolicy, agent, childCapsule().With("operator", "globex")), "operator_not_allowed")
	wantRefusal(t, "another name", check(byPolicy, agent, childCapsule().With("developer", "other")), "issuer_not_allowed")

	// The stranger names the trusted kid, and attaches its own key.
	genuine, stranger := signDoc(agent, childCapsule()), seededKey(2)
	forged := fixture.Must(statement.Sign(stranger, genuine.Header, genuine.Payload))
	forged.Capsule, forged.IssuerKey = genuine.Capsule, stranger.Public.JWK()
	wantRefusal(t, "a borrowed kid", byPolicy.Parsed(t.Context(), l.add(forged)), "signature_invalid")
}

func TestRevocationTakesEffectAtItsPlace(t *testing.T) {
	t.Parallel()
	l, other, agent := newLaxLog(1, "log.example"), newLaxLog(2, "other.example"), seededKey(1)
	before, elsewhere := l.add(signDoc(agent, fixture.Capsule("before"))), other.add(signDoc(agent, fixture.Capsule("elsewhere")))
	revocation := l.add(agentPolicy(agent, agent.Public.Thumbprint)).Encode()
	after := l.add(signDoc(agent, fixture.Capsule("after")))

	v := l.verifier()
	v.LogKeys = append(v.LogKeys, other.Key)
	trusting(t, v, revocation, agent.Public.JWK())
	if r := v.Parsed(t.Context(), before); !r.OK || !r.Anchored() || !r.Findings.Has("key_revoked_later") {
		t.Errorf("logged before the revocation: %v", r.Findings)
	}
	wantRefusal(t, "logged after", v.Parsed(t.Context(), after), "key_revoked")
	wantRefusal(t, "earlier in another log", v.Parsed(t.Context(), elsewhere), "key_revoked")
	wantRefusal(t, "no log key", trusting(t, new(verify.Verifier), revocation).Parsed(t.Context(), before), "key_revoked")
}

func TestRevokedList(t *testing.T) {
	t.Parallel()
	l, agent := newLaxLog(1, "log.example"), seededKey(1)
	s, jwk := l.add(signDoc(agent, childCapsule())), string(agent.Public.JWK())
	for source, file := range map[string][]byte{
		"policy":   l.add(agentPolicy(agent)).Encode(),
		"two kids": []byte(`{"keys":[{"kid":"agent",` + jwk[1:] + `,{"kid":"alias",` + jwk[1:] + `]}`),
	} {
		for _, name := range []string{"agent", agent.Public.Thumbprint.String()} {
			v := trusting(t, l.verifier(), file)
			if v.Trust.Revoke("", "someone else"); !v.Parsed(t.Context(), s).Anchored() {
				t.Errorf("%s: another key's revocation counted", source)
			}
			v.Trust.Revoke(name)
			wantRefusal(t, source+", "+name, v.Parsed(t.Context(), s), "key_revoked")
		}
	}

	v := l.verifier()
	v.Trust.Revoke(agent.Public.Thumbprint.String())
	wantRefusal(t, "with nothing trusted", v.Parsed(t.Context(), s), "key_revoked")
}

func TestRefusedTrustFiles(t *testing.T) {
	t.Parallel()
	l, agent := newLaxLog(1, "log.example"), seededKey(1)
	withKid := func(key *keys.Signer) string { return `{"kid":"k",` + string(key.Public.JWK()[1:]) }
	for want, file := range map[string][]byte{
		"receipt_missing": agentPolicy(agent).Encode(),
		"receipt_invalid": newLaxLog(2, "log.example").add(agentPolicy(agent)).Encode(),
		"not a policy":    l.add(signDoc(agent, childCapsule())).Encode(),
		"private key":     fixture.Must(agent.PrivateJWK()),
		"same kid":        []byte(`{"keys":[` + withKid(agent) + `,` + withKid(seededKey(2)) + `]}`),
	} {
		if err := l.verifier().AddTrust(t.Context(), file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
