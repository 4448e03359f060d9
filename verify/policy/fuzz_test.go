package policy_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// FuzzDocument holds that an accepted policy has an admin and survives being
// printed and read again, as logctl policy show and apply do.
func FuzzDocument(f *testing.F) {
	d := policy.Document{Rules: policy.Rules, Origin: "log.example"}
	d.AddAdmin(fixture.Key().Public)
	f.Add(fixture.Must(d.Encode()))
	d.AddIssuer(policy.Issuer{Key: fixture.Must(keys.Generate(keys.ES256)).Public, Patterns: []string{"a*"}, Operators: []string{""}, Ledgers: []string{"books"}, RateLimit: 5})
	d.AddAuditor(fixture.Key().Public, "*")
	d.AddDelegationRoot(fixture.Key().Public, "acme")
	d.Revoke(fixture.Key().Public.Thumbprint)
	f.Add(fixture.Must(d.Encode()))
	f.Fuzz(func(t *testing.T, payload []byte) {
		p, err := policy.Parse(payload)
		if err != nil {
			return
		}
		if !slices.ContainsFunc(p.Admins, func(key *keys.Public) bool { return p.Reader(key.Thumbprint) != nil }) {
			t.Fatal("accepted a policy without an admin")
		}
		printed, err := p.Encode()
		fixture.Check(t, err)
		again, err := policy.Parse(printed)
		fixture.Check(t, err)
		if reprinted := fixture.Must(again.Encode()); !bytes.Equal(printed, reprinted) {
			t.Fatalf("%s\nbecame\n%s", printed, reprinted)
		}
	})
}
