package audit_test

import (
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
)

func TestOnlyRules2AdmitFormat2ThatNamesItsScheme(t *testing.T) {
	t.Parallel()
	l := testlog.StartUnderRules1(t, "")
	doc := fixture.Capsule("a").Format2().With("canonicalization_id", "jcs-n")
	named := testlog.Sign(l.Issuer("acme"), doc)
	if code := l.Refusal(named); code != "unsupported_format_version" {
		t.Fatalf("under rules 1: %q", code)
	}
	dishonest := testlog.StartUnderRules1(t, "") // a clone would start under rules 2
	at := smuggle(t, dishonest, testlog.Sign(dishonest.Issuer("acme"), doc))
	_, err := auditor(t, dishonest.Client(dishonest.Admin)).Audit(t.Context())
	caught(t, err, at, "unsupported_format_version")

	l.Stop()
	l = testlog.Open(t, l.Folder)
	if code := l.Refusal(named); code != "" {
		t.Fatalf("under rules 2: %q", code)
	}
	if r, err := auditor(t, l.Client(l.Admin)).Audit(t.Context()); err != nil || r.Replay.Admitted != l.Size() {
		t.Errorf("the replay: %+v, %v", r, err)
	}
}
