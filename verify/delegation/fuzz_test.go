package delegation_test

import (
	"errors"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func FuzzDelegation(f *testing.F) {
	var chain *delegation.Chain
	for signer, i := fixture.Key(), int64(0); i < 3; i++ {
		subject := fixture.Key()
		chain = fixture.Must(delegation.Extend(chain, signer, delegation.Hop{
			Issuer: "cfo", Subject: "agent", Confirmation: delegation.Confirmation{Key: subject.Public},
			Scopes: []string{"pay"}, IssuedAt: i, ExpiresAt: 100 - i, ActionID: "pay-1",
		}))
		f.Add(fixture.Must(chain.Encode()))
		signer = subject
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		chain, err := delegation.Parse(data)
		if _, isFinding := errors.AsType[*finding.Finding](err); isFinding {
			return
		}
		fixture.Check(t, err)
		again, err := delegation.Parse(fixture.Must(chain.Encode()))
		if err != nil || again.Ref() != chain.Ref() {
			t.Fatalf("the canonical form is another chain: %v", err)
		}
		if _, findings := chain.Verify(new(policy.Policy)); findings.Err() == nil {
			t.Fatal("a chain passed with no key pinned")
		}
	})
}
