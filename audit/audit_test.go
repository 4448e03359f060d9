package audit_test

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

func start(t *testing.T) (*testlog.Log, *client.Issuer) {
	t.Parallel()
	l := testlog.Open(t, datadir.Folder{Dir: t.TempDir()})
	return l, l.Issuer("acme")
}

// fill adds capsules until the log has a size.
func fill(l *testlog.Log, agent *client.Issuer, name string, size uint64) []*statement.Statement {
	var docs []fixture.Doc
	for i := l.Size(); i < size; i++ {
		docs = append(docs, fixture.Capsule(fmt.Sprint(name, i)))
	}
	return l.Add(agent, docs...)
}

// clone is the dishonest operator's tool: the same key over a copy of the database.
func clone(t *testing.T, l *testlog.Log) *testlog.Log {
	folder := datadir.Folder{Dir: t.TempDir(), KeyFile: l.Folder.Path(datadir.PrivateKey)}
	fixture.Must(log.Backup(t.Context(), l.Folder.Source(), folder.Source(), l.Key))
	return testlog.Open(t, folder)
}

// smuggle logs a statement without asking the rules.
func smuggle(t *testing.T, l *testlog.Log, s *statement.Statement) uint64 {
	admit := func(context.Context, index.View, time.Time) (*index.Record, error) {
		return &index.Record{Keys: []index.Key{register.KeyOperator.Key("acme")}}, nil
	}
	unique := receipts.Hash(fixture.Key().Public.Thumbprint)
	return fixture.Must(l.Log.Add(t.Context(), &log.Entry{ID: s.ID(), Content: unique, Statement: s.Encode(), Admit: admit})()).Position
}

// lying returns a client of l whose answers pass through edit.
func lying(t *testing.T, l *testlog.Log, edit func(path string, answer *testlog.Answer)) *client.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := l.Do(r.Method, r.URL.RequestURI(), nil, l.Admin)
		edit(r.URL.RequestURI(), &answer)
		w.WriteHeader(answer.Status)
		_, _ = w.Write(answer.Body)
	}))
	t.Cleanup(server.Close)
	c := fixture.Must(client.New(server.URL, l.Key))
	c.Reader, c.Patience = l.Admin, 0
	return c
}

func auditor(t *testing.T, c *client.Client) *audit.Auditor {
	return &audit.Auditor{Client: c, StateFile: filepath.Join(t.TempDir(), "state"), Replay: c.Reader != nil}
}

// caught returns the path of the evidence, if there is any.
func caught(t *testing.T, err error, index uint64, detail string) string {
	t.Helper()
	m, ok := errors.AsType[*audit.Misbehaviour](err)
	if !ok || m.Index == nil || *m.Index != index || !strings.Contains(m.Detail, detail) {
		t.Fatalf("got %v, want misbehaviour at entry %d: %s", err, index, detail)
	}
	return m.Evidence
}

func confirmed(t *testing.T, l *testlog.Log, path, want string) {
	t.Helper()
	v, evidence := verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}, fixture.Must(os.ReadFile(path))
	if r := v.Evidence(evidence); !r.OK || r.Derived.Misbehaviour != want || r.Passed("fork") != (want == verify.Fork) {
		t.Errorf("the evidence gives %+v, want %s", r, want)
	}
}

func TestAnHonestLogPassesAndOnlyWhatIsNewIsRead(t *testing.T) {
	l, agent := start(t)
	var paths []string
	var mu sync.Mutex
	a := auditor(t, lying(t, l, func(path string, _ *testlog.Answer) {
		mu.Lock()
		defer mu.Unlock()
		paths = append(paths, path)
	}))
	var previous uint64
	for _, size := range []uint64{3, 255, 256, 257, 1300, 1300, 1400} {
		if size == 1400 {
			agent = l.Issuer("acme") // a policy change in the middle of a run
		}
		fill(l, agent, "a", size)
		paths = nil
		r, err := a.Audit(t.Context())
		if err != nil || r.Size != size || r.PreviousSize != previous || *r.Replay != (audit.Replayed{Complete: true, Admitted: size, New: size - previous, Rules: policy.Rules}) {
			t.Fatalf("size %d: %+v, %v", size, r, err)
		}
		previous = size
	}
	want := []string{"/checkpoint", "/tile/entries/005.p/120", "/tile/0/005.p/120", "/tile/1/000.p/5", "/v1/policy", "/v1/statements?start=1300&count=100"}
	if !slices.Equal(slices.Sorted(slices.Values(paths)), slices.Sorted(slices.Values(want))) {
		t.Errorf("the last audit fetched %v", paths)
	}

	fixture.Check(t, os.Remove(a.StateFile+".leaves"))
	if r, err := a.Audit(t.Context()); err != nil || r.PreviousSize != 1400 {
		t.Errorf("with only the state file: %+v, %v", r, err)
	}
}

func TestReplayCatchesWhatShouldNotBeThere(t *testing.T) {
	l, agent := start(t)
	revoked, first := l.Issuer("acme"), fill(l, agent, "a", 10)[0]
	l.Add(revoked, fixture.Capsule("in time"))
	l.Edit(func(d *policy.Document) { d.Revoke(revoked.Signer.Public.Thumbprint) })
	for code, s := range map[string]*statement.Statement{
		"timestamp_invalid":    testlog.Sign(agent, fixture.Capsule("x").With("timestamp", "yesterday")),
		"key_revoked":          testlog.Sign(revoked, fixture.Capsule("x")),
		"operator_not_allowed": testlog.Sign(agent, fixture.Capsule("x").With("operator", "globex")),
		"signature_invalid":    testlog.Sign(agent, fixture.Capsule("x")).WithSignature(make([]byte, 64)),
		"chain_parent_missing": testlog.Sign(agent, fixture.Capsule("x").After(fixture.Digest(""), "follows")),
		"already in the log":   first,
	} {
		dishonest := clone(t, l)
		at := smuggle(t, dishonest, s)
		fill(dishonest, agent, "b", at+3)
		a := auditor(t, dishonest.Client(l.Admin))
		for range 2 { // it does not forget
			_, err := a.Audit(t.Context())
			caught(t, err, at, code)
		}
	}
}

func TestReplayCatchesAlteredAndWithheldStatements(t *testing.T) {
	l, agent := start(t)
	victim := fill(l, agent, "a", 9)[3] // entry 5
	served := victim.Encode()
	swapped, rewritten := testlog.Sign(agent, fixture.Capsule("other")), *victim
	swapped.Receipts, rewritten.Capsule = victim.Receipts, fixture.Capsule("other").Sealed()
	for detail, instead := range map[string][]byte{
		"leaf_mismatch":      swapped.Encode(),
		"capsule_not_signed": rewritten.Encode(),
		"withholds":          (&wire.Problem{Cause: wire.Cause{Status: http.StatusNotFound}}).Encode(),
		"not for this entry": nil,
	} {
		_, err := auditor(t, lying(t, l, func(_ string, answer *testlog.Answer) {
			answer.Body = bytes.Replace(answer.Body, served, instead, 1)
		})).Audit(t.Context())
		caught(t, err, 5, detail)
	}
	_, err := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
		if strings.HasPrefix(path, "/v1/statements") {
			answer.Body, _, _ = bytes.Cut(answer.Body, served)
		}
	})).Audit(t.Context())
	caught(t, err, 5, "withholds")
}

func TestReplayResumesAndCanBePartial(t *testing.T) {
	l, agent := start(t)
	partner, tenant := l.Enroll(policy.Issuer{Operators: []string{"globex"}, Cite: []string{"acme"}}), l.Auditor("globex")
	fill(l, agent, "a", 1200)
	l.Add(partner, fixture.Capsule("own").With("operator", "globex"), fixture.Capsule("cites").With("operator", "globex").After(fixture.Capsule("a9").ID(), "follows"))

	a := auditor(t, l.Client(tenant))
	if r, err := a.Audit(t.Context()); err != nil || *r.Replay != (audit.Replayed{Admitted: 5, New: 1202, Hidden: 1196, Unsettled: 1, Rules: policy.Rules}) {
		t.Fatalf("a tenant's replay: %+v, %v", r, err)
	}
	a.Client = lying(t, l, func(path string, answer *testlog.Answer) {
		if strings.Contains(path, "start=1000") {
			*answer = testlog.Answer{Status: http.StatusServiceUnavailable}
		}
	})
	if _, err := a.Audit(t.Context()); !client.IsTransient(err) {
		t.Fatalf("an outage gave %v", err)
	}
	a.Client = l.Client(l.Admin)
	if r, err := a.Audit(t.Context()); err != nil || *r.Replay != (audit.Replayed{Complete: true, Admitted: 1202, New: 202, Rules: policy.Rules}) {
		t.Errorf("after the outage: %+v, %v", r.Replay, err)
	}
}

func TestRewrittenHistoryAndRollback(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 100)
	old := clone(t, l)
	fill(l, agent, "a", 300)
	a := auditor(t, l.Client(nil))
	fixture.Must(a.Audit(t.Context()))
	saved := fixture.Must(os.ReadFile(a.StateFile))

	a.Client = old.Client(nil)
	_, err := a.Audit(t.Context())
	evidence := caught(t, err, 100, "rollback")
	confirmed(t, l, evidence, verify.Rollback)
	asFork := bytes.Replace(fixture.Must(os.ReadFile(evidence)), []byte("rollback"), []byte("fork"), 1)
	if (&verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}).Evidence(asFork).OK {
		t.Error("two consistent heads passed as a fork")
	}

	fill(old, agent, "a", 123)
	for _, size := range []uint64{256, 300, 600} {
		fill(old, agent, "b", size)
		_, err := a.Audit(t.Context())
		confirmed(t, l, caught(t, err, 123, "fork"), verify.Fork)
	}
	if !bytes.Equal(fixture.Must(os.ReadFile(a.StateFile)), saved) {
		t.Error("the saved state was replaced")
	}
	a.Client = l.Client(nil)
	fill(l, agent, "a", 310)
	fixture.Must(a.Audit(t.Context()))
}

func TestTwoClientsShownDifferentHistories(t *testing.T) {
	l, agent := start(t)
	shared := fill(l, agent, "a", 20)[0]
	other := clone(t, l)
	fill(l, agent, "a", 30)
	theirReceipt := fill(other, agent, "b", 21)[0]
	theirs := auditor(t, other.Client(nil))
	fill(other, agent, "b", 40)
	fixture.Must(theirs.Audit(t.Context()))

	check := func(path string) error {
		_, err := auditor(t, l.Client(nil)).Audit(t.Context(), fixture.Must(audit.ReadHeads(t.Context(), path, l.Key))...)
		return err
	}
	save := func(data []byte) string {
		path := filepath.Join(t.TempDir(), "file")
		fixture.Check(t, os.WriteFile(path, data, 0o600))
		return path
	}
	fixture.Check(t, check(save(shared.Encode())))
	fixture.Check(t, check(save(bytes.ReplaceAll(l.Log.Snapshot().Checkpoint, []byte("\n"), []byte(" \r\n")))))
	confirmed(t, l, caught(t, check(save(theirReceipt.Encode())), 20, "fork"), verify.Fork)
	confirmed(t, l, caught(t, check(theirs.StateFile), 20, "fork"), verify.Fork)
}

func TestDamagedAndMissingTiles(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 600)
	flip := func(offset int) func(*testlog.Answer) { return func(a *testlog.Answer) { a.Body[offset] ^= 1 } }
	for _, c := range []struct {
		path   string
		damage func(*testlog.Answer)
		index  uint64
	}{
		{"/tile/0/001", flip(32 * 7), 263},
		{"/tile/entries/001", flip(34*9 + 5), 265},
		{"/tile/entries/001", flip(1), 256},
		{"/tile/1/000.p/2", flip(40), 256},
		{"/tile/0/002.p/88", func(a *testlog.Answer) { a.Body = a.Body[:64] }, 512},
		{"/tile/entries/000", func(a *testlog.Answer) { *a = testlog.Answer{Status: http.StatusNotFound} }, 0},
	} {
		a := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
			if path == c.path {
				c.damage(answer)
			}
		}))
		_, err := a.Audit(t.Context())
		if caught(t, err, c.index, "tile/"); files.Exists(a.StateFile) {
			t.Errorf("%s: the head was saved all the same", c.path)
		}
	}
}

func TestAMirrorCanBeAuditedInTurn(t *testing.T) {
	l, agent := start(t)
	a, mirror := auditor(t, l.Client(nil)), t.TempDir()
	fixture.Must(a.Audit(t.Context())) // the state is ahead of the mirror
	a.Mirror = mirror
	static := httptest.NewServer(http.FileServer(http.Dir(mirror)))
	defer static.Close()
	second := []*audit.Auditor{auditor(t, fixture.Must(client.New(mirror, l.Key))), auditor(t, fixture.Must(client.New(static.URL, l.Key)))}
	for _, size := range []uint64{10, 256, 256, 700} {
		fill(l, agent, "a", size)
		want := fixture.Must(a.Audit(t.Context()))
		for _, b := range second {
			if got, err := b.Audit(t.Context()); err != nil || got.Root != want.Root {
				t.Fatalf("size %d: %+v, %v", size, got, err)
			}
		}
	}
	if files.Exists(filepath.Join(mirror, "tile/0/000.p")) {
		t.Error("a partial tile outlived its full one")
	}
}

func TestWatch(t *testing.T) {
	l, agent := start(t)
	var failing atomic.Pointer[string]
	stale := l.Log.Snapshot().Checkpoint
	a := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
		if mode := *failing.Load(); mode == path {
			*answer = testlog.Answer{Status: http.StatusServiceUnavailable}
		} else if mode == "stale" && path == "/checkpoint" {
			answer.Body = stale
		}
	}))
	a.Replay = false
	watch := audit.Watch{Interval: time.Millisecond, StallAfter: 50 * time.Millisecond, Report: func(*audit.Result) error { return nil }}
	fill(l, agent, "a", 5)
	for _, mode := range []string{"stale", "/checkpoint", "/readyz"} {
		if failing.Store(&mode); !errors.Is(a.Watch(t.Context(), watch), audit.ErrStalled) {
			t.Errorf("%s was not seen as a stall", mode)
		}
	}

	failing.Store(new(""))
	watch.StallAfter = time.Minute
	watch.Report = func(r *audit.Result) error {
		if fill(l, agent, "a", r.Size+1); r.Size == 8 {
			failing.Store(new("stale"))
		}
		return nil
	}
	caught(t, a.Watch(t.Context(), watch), 2, "rollback")
}

func TestAForkCannotBeForgedAgainstAnHonestLog(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 3)
	three := l.Log.Snapshot()
	fill(l, agent, "a", 4)
	four := l.Log.Snapshot()
	// Moving a byte from one node to its sibling keeps their parent's hash.
	path := fixture.Must(receipts.Parse(fixture.Must(four.ConsistencyReceipt(t.Context(), 3, four.Head)))).Consistency[0].Path
	longer := slices.Concat(path[0], path[1][:1])
	forged := fixture.Must(json.Marshal(verify.Evidence{
		Misbehaviour: verify.Fork, First: verify.SignedTree{Checkpoint: string(three.Checkpoint)}, Second: verify.SignedTree{Checkpoint: string(four.Checkpoint)},
		Prefix: receipts.Hash(receipts.Hasher.HashChildren(path[2], longer)), Proof: [][]byte{longer, path[1][1:], path[2]},
	}))
	if r := (&verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}).Evidence(forged); r.OK || !r.Findings.Has("fork_not_proven") {
		t.Errorf("got %+v", r)
	}
}

func TestReplayRefusesAnInventedPolicy(t *testing.T) {
	l, agent := start(t)
	invented := clone(t, l)
	invented.Admin = l.Admin
	invented.Auditor("nobody")
	for _, size := range []uint64{2, 5} { // the invented policy lies past the audited tree, then inside it
		fill(l, agent, "a", size)
		_, err := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
			if path == "/v1/policy" {
				*answer = invented.Do(http.MethodGet, path, nil, nil)
			}
		})).Audit(t.Context())
		caught(t, err, 2, "not in its history")
	}
}

func TestAnHonestLogIsNotAccused(t *testing.T) {
	l, agent := start(t)
	a := auditor(t, l.Client(nil))
	a.Mirror = t.TempDir()
	fixture.Must(a.Audit(t.Context()))
	fill(l, agent, "a", 3)
	_, olderMirror := auditor(t, fixture.Must(client.New(a.Mirror, l.Key))).Audit(t.Context(), audit.Head{Name: "receipt", Tree: l.Log.Snapshot().Tree})
	_, refusedToken := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
		if strings.HasPrefix(path, "/v1/statements") {
			*answer = testlog.Answer{Status: http.StatusUnauthorized}
		}
	})).Audit(t.Context())
	for _, err := range []error{olderMirror, refusedToken} {
		if _, accused := errors.AsType[*audit.Misbehaviour](err); err == nil || accused {
			t.Errorf("got %v, want an audit that could not be done", err)
		}
	}
}

func TestProgressAndAStarAuditorsCompleteReplay(t *testing.T) {
	l, agent := start(t)
	a := auditor(t, l.Client(l.Auditor("*")))
	fill(l, agent, "a", 1200)
	var steps []string
	a.Progress = func(stage string, done, total uint64) {
		steps = append(steps, fmt.Sprint(stage, " ", done, "/", total))
	}
	if r := fixture.Must(a.Audit(t.Context())); !r.Replay.Complete || !slices.Equal(steps, []string{"tiles 1200/1200", "replay 1000/1200", "replay 1200/1200"}) {
		t.Errorf("got %+v after %v", r.Replay, steps)
	}
}

func TestAnInterruptedMirrorKeepsItsCheckpoint(t *testing.T) {
	l, agent := start(t)
	a := auditor(t, l.Client(nil))
	a.Mirror = t.TempDir()
	before := fixture.Must(a.Audit(t.Context()))
	fill(l, agent, "a", 600)
	fixture.Check(t, os.MkdirAll(filepath.Join(a.Mirror, "tile/0/001/in-the-way"), 0o755))
	if _, err := a.Audit(t.Context()); err == nil {
		t.Fatal("a tile could not be written, yet the mirror succeeded")
	}
	if got, err := auditor(t, fixture.Must(client.New(a.Mirror, l.Key))).Audit(t.Context()); err != nil || got.Root != before.Root {
		t.Errorf("the mirror now gives %+v, %v", got, err)
	}
}

func TestSearchTakesNothingOnTheLogsWord(t *testing.T) {
	l, agent := start(t)
	l.Add(agent, fixture.Capsule("real"))
	search := func(change func(*wire.Hit)) ([]client.Hit, error) {
		hits, _, err := lying(t, l, func(_ string, answer *testlog.Answer) {
			var page wire.Page
			fixture.Must(0, json.Unmarshal(answer.Body, &page))
			change(&page.Entries[0])
			answer.Body = fixture.Must(json.Marshal(page))
		}).Search(t.Context(), url.Values{"action_id": {"real"}}, "")
		return hits, err
	}
	if hits, err := search(func(hit *wire.Hit) { hit.ActionID, hit.Index = "invented", 9 }); err != nil || hits[0].ActionID != "real" || hits[0].Index != 2 {
		t.Errorf("with invented fields: %+v, %v", hits, err)
	}
	_, err := search(func(hit *wire.Hit) {
		unlogged := testlog.Sign(agent, fixture.Capsule("unlogged"))
		unlogged.Receipts = fixture.Must(statement.Parse(hit.Statement)).Receipts
		hit.Statement = unlogged.Encode()
	})
	if !errors.Is(err, client.ErrUnverified) {
		t.Errorf("with another entry's receipt: %v", err)
	}
}
