package client_test

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/api"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Sign a capsule, register it, and verify the result offline.
func Example() {
	demo := startDemo()
	defer demo.stop()
	ctx := context.Background()

	logKey, err := receipts.ParseLogKey(demo.verifierKey) // the content of log.vkey
	exitOn(err)
	c, err := client.New(demo.url, logKey)
	exitOn(err)
	issuer, err := client.NewIssuer(demo.agentKey) // any crypto.Signer, such as one in a KMS
	exitOn(err)

	signed, _, err := issuer.SignCapsule(demo.capsuleJSON("acme"))
	exitOn(err)
	logged, err := c.Register(ctx, signed)
	exitOn(err)

	verifier := verify.Verifier{LogKeys: []*receipts.LogKey{logKey}}
	exitOn(verifier.Trust.AddKey(issuer.Signer.Public))
	fmt.Println("before:", verifier.Statement(ctx, signed.Encode()).Derived.Ledger)
	fmt.Println("after:", verifier.Statement(ctx, logged.Encode()).Derived.Ledger)
	// Output:
	// before: standalone
	// after: anchored
}

// A refusal belongs to one statement, and names the check that failed.
func ExampleClient_RegisterAll() {
	demo := startDemo()
	defer demo.stop()

	issuer, err := client.NewIssuer(demo.agentKey)
	exitOn(err)
	var statements []*statement.Statement
	for _, operator := range []string{"globex", "acme"} {
		signed, _, err := issuer.SignCapsule(demo.capsuleJSON(operator))
		exitOn(err)
		statements = append(statements, signed)
	}
	results, err := demo.client.RegisterAll(context.Background(), statements)
	exitOn(err)
	for _, result := range results {
		if problem, ok := errors.AsType[*wire.Problem](result.Err); ok {
			fmt.Println("refused:", problem.Status, problem.Code)
			continue
		}
		exitOn(result.Err)
		fmt.Println("index:", result.Inclusion.Index)
	}
	// Output:
	// refused: 403 operator_not_allowed
	// index: 2
}

// Reading takes a key that the policy names.
func ExampleClient_Search() {
	demo := startDemo()
	defer demo.stop()
	ctx := context.Background()

	issuer, err := client.NewIssuer(demo.agentKey)
	exitOn(err)
	signed, _, err := issuer.SignCapsule(demo.capsuleJSON("acme"))
	exitOn(err)
	_, err = demo.client.Register(ctx, signed)
	exitOn(err)

	demo.client.Reader = issuer.Signer
	hits, _, err := demo.client.Search(ctx, url.Values{"operator": {"acme"}}, "")
	exitOn(err)
	for _, hit := range hits {
		fmt.Println(hit.Index, hit.ActionID, hit.VerdictClass)
	}
	// Output: 2 pay-1 executed
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// demoLog is a real log, in which agentKey may write for the operator acme.
type demoLog struct {
	url         string
	verifierKey []byte
	agentKey    crypto.Signer
	client      *client.Client
	stop        func()
}

func (demoLog) capsuleJSON(operator string) []byte {
	return fixture.Capsule("pay-1").With("operator", operator).Sealed()
}

func startDemo() demoLog {
	ctx, quiet, agent := context.Background(), slog.New(slog.DiscardHandler), fixture.Key()
	folder := datadir.Folder{Dir: fixture.Must(os.MkdirTemp("", "capsulelog-example-"))}
	folder.Config.Logger = quiet
	registrar, _, err := folder.Open(ctx)
	exitOn(err)
	server := httptest.NewServer(api.New(registrar, http.NotFoundHandler(), quiet))
	c := fixture.Must(client.New(server.URL, registrar.Log.Key()))
	_, err = c.EditPolicy(ctx, fixture.Must(files.Parse(folder.Path(datadir.AdminKey), keys.ParseSigner)), func(d *policy.Document) error {
		d.AddIssuer(policy.Issuer{Key: agent.Public, Patterns: []string{"po-agent*"}, Operators: []string{"acme"}})
		return nil
	})
	exitOn(err)
	return demoLog{server.URL, fixture.Must(os.ReadFile(folder.Path("log.vkey"))), agent.Key, c, func() {
		server.Close()
		exitOn(errors.Join(registrar.Log.Close(), os.RemoveAll(folder.Dir)))
	}}
}
