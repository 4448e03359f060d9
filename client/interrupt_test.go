package client_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type interruptAtGet struct{ cancel context.CancelFunc }

func (i interruptAtGet) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		i.cancel()
	}
	return http.DefaultTransport.RoundTrip(r)
}

// A second ECDSA signature makes the client fetch the first one's receipt.
func TestAnInterruptionIsNoRefusal(t *testing.T) {
	t.Parallel()
	l, issuer := testlog.Start(t, ""), &client.Issuer{Signer: fixture.Must(keys.Generate(keys.ES256))}
	l.Edit(func(d *policy.Document) {
		d.AddIssuer(policy.Issuer{Key: issuer.Signer.Public, Patterns: []string{"*"}, Operators: []string{"*"}})
	})
	l.Add(issuer, fixture.Capsule("pay"))

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c := l.Client(nil)
	c.HTTP.Transport = interruptAtGet{cancel}
	results, err := c.RegisterAll(ctx, []*statement.Statement{testlog.Sign(issuer, fixture.Capsule("pay"))})
	if !errors.Is(err, context.Canceled) || results[0] != (client.Result{}) {
		t.Errorf("got %+v and %v", results[0], err)
	}
}
