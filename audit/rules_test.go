package audit_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func logSigner(l *testlog.Log) *receipts.Signer {
	return fixture.Must(files.Parse(l.Folder.Path(datadir.PrivateKey), receipts.ParseSigner))
}

func TestReplayHoldsEachEntryToItsOwnRules(t *testing.T) {
	t.Parallel()
	l := testlog.StartUnderRules1(t, "")
	agent := l.Issuer("acme")
	wrongSubject := func(action string) *statement.Statement {
		usual := testlog.Sign(agent, fixture.Capsule(action))
		usual.Subject = "another action"
		s := fixture.Must(statement.Sign(agent.Signer, usual.Header, usual.Payload))
		s.Capsule = usual.Capsule
		return s
	}
	fixture.Must(l.Client(nil).Register(t.Context(), wrongSubject("before")))
	saved := auditor(t, l.Client(l.Admin))
	if r, err := saved.Audit(t.Context()); err != nil || r.Replay.Rules != 1 {
		t.Fatalf("under rules 1: %+v, %v", r, err)
	}
	l.Stop()
	l = testlog.Open(t, l.Folder)
	l.Issuer("globex") // this policy still names rules 1
	saved.Client = l.Client(l.Admin)
	for _, a := range []*audit.Auditor{saved, auditor(t, l.Client(l.Admin)), auditor(t, l.Client(agent.Signer))} {
		if r, err := a.Audit(t.Context()); err != nil || r.Replay.Rules != 2 || r.Replay.Admitted != l.Size() {
			t.Fatalf("after the upgrade: %+v, %v", r, err)
		}
	}

	said := func(signer *keys.Signer, issuer, payload string) *statement.Statement {
		return fixture.Must(statement.Sign(signer, statement.Header{ContentType: statement.TypeLog, Issuer: issuer, Subject: "rules"}, []byte(payload)))
	}
	own := fixture.Must(logSigner(l).Statements())
	for _, test := range []struct {
		code string
		s    *statement.Statement
	}{
		{"header_subject_mismatch", wrongSubject("after")},
		{"not_the_log", said(l.Admin, l.Key.Origin, `{"kind":"rules","rules":2}`)},
		{"not_the_log", said(own, "other.example", `{"kind":"rules","rules":2}`)},
		{"rules_unknown", said(own, l.Key.Origin, `{"kind":"rules","rules":1}`)},
		{"rules_not_raised", said(own, l.Key.Origin, `{"rules":2,"kind":"rules"}`)},
		{"log_statement_unknown", said(own, l.Key.Origin, `{"kind":"amnesty"}`)},
	} {
		dishonest := clone(t, l)
		at := smuggle(t, dishonest, test.s)
		_, err := auditor(t, dishonest.Client(l.Admin)).Audit(t.Context())
		caught(t, err, at, test.code)
	}
}

func TestReplayChecksWhatAHeadSaysOfItsPredecessor(t *testing.T) {
	l, agent := start(t)
	victim := l.Add(agent, fixture.Capsule("a"))[0]
	id := victim.ID()
	inclusion := fixture.Must(l.Key.VerifyInclusion(victim.Receipts[0], id[:]))
	signer := logSigner(l)
	silent := receipts.Head{Tree: inclusion.Tree}
	silent.Protected = strictcbor.Encode(map[int]any{1: -8, 395: 1, 15: map[int]any{1: l.Key.Origin, 2: fmt.Sprint("tree/", inclusion.Size), 6: inclusion.Time.Unix()}})
	silent.Signature = fixture.Must(fixture.Must(signer.Statements()).Sign(sign1.ToBeSigned(silent.Protected, inclusion.Root[:])))
	for detail, head := range map[string]receipts.Head{
		"claims to follow":       signer.SignHead(inclusion.Tree, inclusion.Index-1, inclusion.Time),
		"not from the first":     signer.SignHead(inclusion.Tree, inclusion.Index+1, inclusion.Time),
		"does not sign the prev": silent,
	} {
		resigned := *victim
		resigned.Receipts = [][]byte{head.InclusionReceipt(inclusion.Index, inclusion.Path)}
		_, err := auditor(t, lying(t, l, func(_ string, answer *testlog.Answer) {
			answer.Body = bytes.Replace(answer.Body, victim.Encode(), resigned.Encode(), 1)
		})).Audit(t.Context())
		caught(t, err, inclusion.Index, detail)
	}
}
