package policy_test

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func TestACommonNameKeepsItsCAsConstraints(t *testing.T) {
	t.Parallel()
	root := testca.NewRoot("root")
	permitted, excluded := x509.Certificate{PermittedDNSDomains: []string{"a.example"}}, x509.Certificate{ExcludedDNSDomains: []string{"b.example"}}
	for _, test := range []struct {
		constraints x509.Certificate
		name        string
		allowed     bool
	}{
		{x509.Certificate{}, "build agent", true},
		{permitted, "a.example", true}, {permitted, "Agent.A.example", true},
		{permitted, "agent.b.example", false}, {permitted, "nota.example", false}, {permitted, "build agent", false},
		{permitted, "agent@b.example/.a.example", false}, {permitted, "https://b.example/x.a.example", false},
		{x509.Certificate{PermittedDNSDomains: []string{".a.example"}}, "a.example", false},
		{excluded, "agent.a.example", true}, {excluded, "AGENT.B.example", false}, {excluded, "b.example.", false}, {excluded, "192.0.2.1", false},
		{x509.Certificate{PermittedEmailAddresses: []string{"a.example"}}, "agent@b.example", false},
		{x509.Certificate{PermittedURIDomains: []string{"a.example"}}, "agent.b.example", false},
	} {
		leaf := testca.Template("urn:x")
		leaf.URIs, leaf.Subject.CommonName = nil, test.name
		limited := test.constraints
		limited.Subject.CommonName, limited.IsCA, limited.NotBefore, limited.NotAfter = "limited", true, leaf.NotBefore, leaf.NotAfter
		chain := root.Issue(testca.NewKey(), limited).CA("below it").Issue(testca.NewKey(), leaf).Chain
		if _, err := policy.VerifyCertificates(chain, root.Chain[0], test.name, time.Now(), policy.Rules); (err == nil) != test.allowed {
			t.Errorf("%q: got %v, want allowed: %t", test.name, err, test.allowed)
		}
	}
}
