package audit_test

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/statement"
)

var morning = time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC)

func minutes(n int) time.Time { return morning.Add(time.Duration(n) * time.Minute) }

func TestAWrongTimeIsCorrectedForEveryone(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l, setClock := testlog.StartAt(t, database, morning)
		agent, ctx := l.Issuer("acme"), t.Context()
		addAt := func(at time.Time, doc fixture.Doc) *statement.Statement {
			setClock(at)
			return l.Add(agent, doc)[0]
		}
		before := addAt(minutes(1), fixture.Capsule("before"))
		wrong := addAt(morning.AddDate(10, 0, 0), fixture.Capsule("wrong"))
		postdated := l.Add(agent, fixture.Capsule("postdated").With("timestamp", "2030-01-01T00:00:00Z"))[0]
		saved := auditor(t, l.Client(l.Admin))
		fixture.Must(saved.Audit(ctx))

		setClock(minutes(10))
		size := l.Size()
		if err := l.Register(ctx, testlog.Sign(agent, fixture.Capsule("after")).Encode())[0].Err; !errors.Is(err, log.ErrClock) || l.Log.Ready() == nil || l.Size() != size {
			t.Fatalf("with the clock behind the log's: %v", err)
		}
		dispute := fixture.Must(l.CorrectClock(ctx, logSigner(l), time.Time{}))
		if want := (logstatement.Dispute{After: size - 2, Index: size, Size: size + 1, Time: minutes(10)}); dispute != want || l.Log.Ready() != nil {
			t.Fatalf("got %+v, want %+v", dispute, want)
		}
		if _, err := l.CorrectClock(ctx, logSigner(l), time.Time{}); !errors.Is(err, register.ErrClockRight) {
			t.Errorf("a second correction: %v", err)
		}
		after := addAt(minutes(20), fixture.Capsule("after"))

		v := &verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}
		fixture.Check(t, v.AddTrust(ctx, l.PolicyFile()))
		for s, want := range map[*statement.Statement]struct {
			status verify.Status
			logged time.Time
		}{
			before: {verify.Passed, minutes(1)}, wrong: {verify.NotRun, minutes(10)}, postdated: {verify.Failed, minutes(10)}, after: {verify.Passed, minutes(20)},
		} {
			if r := v.Parsed(ctx, s); r.Checks[finding.Time] != want.status || !r.Log.Time.Equal(want.logged) || r.Times.Late || !r.Anchored() {
				t.Errorf("%s: %v, logged at %v", s.Subject, r.Findings, r.Log.Time)
			}
		}
		for filter, want := range map[[2]string]string{
			{"logged_since", "2026-12-01T09:35:00Z"}: "wrong? postdated? after ",
			{"logged_since", "2026-12-01T09:45:00Z"}: "after ",
			{"logged_until", "2026-12-01T09:45:00Z"}: "before wrong? postdated? ",
			{"since", "2027-01-01"}:                  "",
		} {
			hits, _, err := l.Client(l.Admin).Search(ctx, url.Values{"kind": {"capsule"}, filter[0]: {filter[1]}}, "")
			got := ""
			for _, hit := range hits {
				got += hit.ActionID + map[bool]string{true: "? ", false: " "}[hit.Disputed]
			}
			if err != nil || got != want {
				t.Errorf("%s: got %q, want %q: %v", filter, got, want, err)
			}
		}

		// This one disputes the first correction too.
		setClock(minutes(5))
		fixture.Must(l.CorrectClock(ctx, logSigner(l), time.Time{}))
		v = &verify.Verifier{LogKeys: v.LogKeys}
		if fixture.Check(t, v.AddTrust(ctx, l.PolicyFile())); !v.Parsed(ctx, wrong).Log.Time.Equal(minutes(5)) {
			t.Error("a disputed correction still dates an entry")
		}
		for _, a := range []*audit.Auditor{saved, auditor(t, l.Client(l.Admin)), auditor(t, l.Client(l.Auditor("globex")))} {
			if r, err := a.Audit(ctx); err != nil || len(r.Disputes) != 2 || r.Disputes[1].After != dispute.After {
				t.Fatalf("%+v, %v", r, err)
			}
		}
		setClock(morning.AddDate(-50, 0, 0))
		if _, err := l.CorrectClock(ctx, logSigner(l), time.Time{}); err == nil {
			t.Error("a clock from before the log was made disputed all of it")
		}
	})
}

func TestReplayCatchesATimeThatRunsBackWithoutLeave(t *testing.T) {
	t.Parallel()
	clock := func(l *testlog.Log, after uint64) *statement.Statement {
		return fixture.Must(logstatement.Statement{Kind: logstatement.KindClock, After: &after}.Sign(logSigner(l)))
	}
	for detail, reason := range map[string]func(l *testlog.Log) *statement.Statement{
		"with no clock statement": func(l *testlog.Log) *statement.Statement {
			return testlog.Sign(&client.Issuer{Signer: l.Admin}, fixture.Capsule("x"))
		},
		"behind the last undisputed": func(l *testlog.Log) *statement.Statement { return clock(l, l.Size()-1) },
		"not_the_log": func(l *testlog.Log) *statement.Statement {
			honest := clock(l, 1)
			return fixture.Must(statement.Sign(l.Admin, honest.Header, honest.Payload))
		},
	} {
		l, setClock := testlog.StartAt(t, "", morning)
		saved := auditor(t, l.Client(l.Admin))
		for _, at := range []int{10, 20} {
			setClock(minutes(at))
			l.Issuer("acme")
			fixture.Must(saved.Audit(t.Context()))
		}
		setClock(minutes(5))
		s := reason(l)
		admit := func(context.Context, index.View, time.Time) (*index.Record, error) { return new(index.Record), nil }
		at := fixture.Must(l.Log.Add(t.Context(), &log.Entry{ID: s.ID(), Content: s.ID(), Statement: s.Encode(), Admit: admit, RewindsTo: new(uint64(0))})()).Position
		for _, a := range []*audit.Auditor{saved, auditor(t, l.Client(l.Admin))} {
			_, err := a.Audit(t.Context())
			caught(t, err, at, detail)
		}
	}
}
