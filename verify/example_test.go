package verify_test

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"log"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

var (
	//go:embed testdata/log.vkey
	logKeyFile []byte
	//go:embed testdata/agent.pub.jwk
	agentKeyFile []byte
	//go:embed testdata/payment.cose
	paymentFile []byte
)

// A relying party pins a log's key and an agent's, and verifies a file that
// logctl register wrote.
func Example() {
	ctx := context.Background()
	logKey, err := receipts.ParseLogKey(logKeyFile)
	if err != nil {
		log.Fatal(err)
	}
	verifier := verify.Verifier{LogKeys: []*receipts.LogKey{logKey}}
	if err := verifier.AddTrust(ctx, agentKeyFile); err != nil {
		log.Fatal(err)
	}

	report := verifier.Statement(ctx, paymentFile)
	fmt.Println("ok:", report.OK, "anchored:", report.Anchored(), "issuer:", report.Checks[finding.Issuer])
	fmt.Println(report.Content.Capsule.ActionID, "is entry", report.Log.Index, "of", report.Log.Origin)

	edited := verifier.Statement(ctx, bytes.Replace(paymentFile, []byte(`"executed"`), []byte(`"timeout" `), 1))
	fmt.Println("ok:", edited.OK, "anchored:", edited.Anchored(), "because:", edited.Findings[0].Code)
	// Output:
	// ok: true anchored: true issuer: passed
	// pay-invoice-42 is entry 4 of log.example
	// ok: false anchored: false because: capsule_id_mismatch
}
