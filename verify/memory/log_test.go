package memory_test

import (
	"bytes"
	"errors"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

func owner(l *testlog.Log, domains ...string) *client.Issuer {
	return l.Enroll(policy.Issuer{Operators: []string{fixture.Operator}, MemoryDomains: domains})
}

// submit returns the log's refusal, or the zero Problem.
func submit(t *testing.T, l *testlog.Log, issuer *client.Issuer, root memory.Root) wire.Problem {
	_, err := l.Client(nil).Register(t.Context(), fixture.Must(issuer.SignMemoryRoot(root)))
	if problem, ok := errors.AsType[*wire.Problem](err); ok {
		return *problem
	} else if err != nil {
		t.Error(err)
	}
	return wire.Problem{}
}

// branch replays a chain's first entries and adds new ones.
func branch(file []byte, keep, add int) *memory.Chain {
	chain := fixture.Must(memory.Replay(bytes.NewReader(bytes.Join(bytes.SplitAfter(file, []byte("\n"))[:keep], nil))))
	for range add {
		fixture.Must(chain.Append(write(false)))
	}
	return chain
}

func TestLogRefusesRollbacksForksAndRewrites(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		issuer, neighbour := owner(l, domain), owner(l, "acme/other")
		chain, file := build(write(false), write(true), write(false), write(false))
		if p := submit(t, l, issuer, chain.NextRoot(2)); p.Status != http.StatusConflict {
			t.Errorf("a first root that starts midway: %+v", p)
		}
		for _, keep := range []int{2, 4} {
			fixture.Must(l.Client(nil).RegisterMemory(t.Context(), issuer, branch(file, keep, 0)))
		}
		rewritten, skipping := branch(bytes.Replace(file, []byte(`"quarantined":true,`), nil, 1), 4, 1), branch(file, 4, 1).NextRoot(4)
		skipping.Seq++
		size, latest := l.Size(), chain.Root()
		for name, test := range map[string]struct {
			root memory.Root
			code string
		}{
			"rolled back":           {branch(file, 3, 0).NextRoot(2), "memory_rollback"},
			"started again":         {branch(file, 1, 0).NextRoot(0), "memory_rollback"},
			"forked":                {branch(file, 2, 2).NextRoot(2), "memory_fork"},
			"forked and longer":     {branch(file, 2, 5).NextRoot(2), "memory_fork"},
			"rewritten":             {rewritten.NextRoot(4), "memory_fork"},
			"rewritten, sent whole": {rewritten.NextRoot(0), "memory_fork"},
			"a seq that skips":      {skipping, "memory_fork"},
		} {
			if p := submit(t, l, issuer, test.root); p.Status != http.StatusConflict || p.Code != test.code || p.LatestSize != 4 || !bytes.Equal(p.LatestRoot, latest[:]) {
				t.Errorf("%s: got %+v, want 409 %s, naming the latest", name, p, test.code)
			}
		}
		next := branch(file, 4, 1).NextRoot(4)
		if p := submit(t, l, neighbour, next); p.Code != "domain_not_allowed" {
			t.Errorf("another issuer's domain: %+v", p)
		}
		if _, err := l.Client(issuer.Signer).RegisterMemory(t.Context(), issuer, branch(file, 2, 0)); err == nil || !strings.Contains(err.Error(), "memory_rollback") {
			t.Errorf("a chain cut back to a logged root: %v", err)
		}
		if p := submit(t, l, issuer, next); p.Status != 0 || l.Size() != size+1 {
			t.Errorf("the honest next root: %+v; the log grew by %d", p, l.Size()-size)
		}
	})
}

func TestExactlyOneRivalRootWins(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		servers := []*testlog.Log{testlog.Start(t, database)}
		issuer := owner(servers[0], domain)
		if strings.HasPrefix(database, "postgres") {
			folder := servers[0].Folder
			folder.Dir, folder.KeyFile = t.TempDir(), folder.Path("log.key")
			servers = append(servers, testlog.Open(t, folder))
		}
		var history []byte
		for round := range 5 {
			size := servers[0].Size()
			var racers sync.WaitGroup
			var lines [8][]byte
			var answers [8]wire.Problem
			for i := range lines {
				rival := branch(history, round, 0)
				rival.Domain = domain
				lines[i] = fixture.Must(rival.Append(write(false)))
				racers.Go(func() { answers[i] = submit(t, servers[i%len(servers)], issuer, rival.NextRoot(uint64(round))) })
			}
			racers.Wait()
			winners := 0
			for i, answer := range answers {
				if answer.Status == 0 {
					winners, history = winners+1, append(history, lines[i]...)
				} else if answer.Code != "memory_fork" {
					t.Errorf("a loser was told %+v", answer)
				}
			}
			if winners != 1 || servers[0].Size() != size+1 {
				t.Fatalf("round %d: %d winners, and %d new entries", round, winners, servers[0].Size()-size)
			}
		}
	})
}

func TestOpaqueDomainsKeepOnlyTheirOrder(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	issuer := owner(l, domain, "acme/plain")
	l.Edit(func(d *policy.Document) { d.AddOpaqueDomains(domain) })
	chain, _ := build(write(false))
	a, b, c := keys.Digest{1}, keys.Digest{2}, keys.Digest{3}
	for i, step := range []struct {
		root memory.Root
		code string
	}{
		{memory.Root{Domain: "acme/plain", Seq: 10, ChainRoot: a}, "memory_digests_missing"},
		{chain.NextRoot(0), "memory_domain_opaque"},
		{memory.Root{Domain: domain, Seq: 10, ChainRoot: a}, ""},
		{memory.Root{Domain: domain, Seq: 10, ChainRoot: b, Previous: &a}, "memory_fork"},
		{memory.Root{Domain: domain, Seq: 9, ChainRoot: b, Previous: &a}, "memory_rollback"},
		{memory.Root{Domain: domain, Seq: 30, ChainRoot: b, Previous: &c}, "memory_fork"},
		{memory.Root{Domain: domain, Seq: 30, ChainRoot: b, Previous: &a}, ""},
	} {
		if p := submit(t, l, issuer, step.root); p.Code != step.code {
			t.Errorf("step %d: got %+v, want %q", i, p, step.code)
		}
	}
}
