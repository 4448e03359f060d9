package verify_test

import (
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// disputeSince has a log say, at its present time, that its clock was wrong from an earlier one on.
func disputeSince(t *testing.T, l *testlog.Log, since time.Time) []byte {
	signer := fixture.Must(files.Parse(l.Folder.Path(datadir.PrivateKey), receipts.ParseSigner))
	fixture.Must(l.CorrectClock(t.Context(), signer, since))
	return fixture.Must(l.Client(nil).ClockStatements(t.Context()))[0]
}

func TestADisputedTimeProvesNothing(t *testing.T) {
	f := newFirm(t)
	ref, root := f.grant(""), testca.NewRoot("root")
	leaf := root.Leaf("https://example.org/agent")
	f.Edit(func(d *policy.Document) {
		d.AddIssuer(policy.Issuer{X509Root: root.Chain[0].Raw, Patterns: []string{"*"}, Operators: []string{"acme"}})
	})
	f.setClock(f.now.Add(time.Minute))
	paid := f.Add(f.agent, payment("pay", ref))[0]
	want(t, "before the dispute", f.check(paid), finding.PB1, verify.Passed, "")
	f.setClock(time.Now())
	certified := f.Add(fixture.Must(client.NewIssuer(leaf.Key, leaf.Chain...)), fixture.Capsule("certified"))[0]

	// The clock had stood still, and both the chain and the certificate have expired meanwhile.
	f.setClock(time.Now().AddDate(0, 0, 1))
	earlierFile, said := f.PolicyFile(), disputeSince(t, f.Log, f.now.Add(time.Second))
	for _, v := range []*verify.Verifier{f.verifier(), f.verifier(earlierFile, said)} {
		want(t, "its time", v.Parsed(t.Context(), paid), finding.Time, verify.NotRun, "time_disputed")
		want(t, "its authority", v.Parsed(t.Context(), paid), finding.PB1, verify.NotRun, "authority_time_unproven")
		want(t, "its certificate", v.Parsed(t.Context(), certified), finding.Issuer, verify.NotRun, "time_disputed")
	}

	unlogged := fixture.Must(statement.Parse(said))
	unlogged.Receipts = nil
	if f.verifier().AddTrust(t.Context(), unlogged.Encode()) == nil {
		t.Error("a clock statement counts without a receipt")
	}
	other, _ := testlog.StartAt(t, "", f.now)
	v := trusting(t, &verify.Verifier{LogKeys: []*receipts.LogKey{f.Key, other.Key}}, disputeSince(t, other, f.now))
	want(t, "under another log's statement", v.Parsed(t.Context(), paid), finding.Time, verify.Passed, "")
}
