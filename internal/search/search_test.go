package search_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// find pages through a search, and names each hit by its action or domain.
func find(t *testing.T, c *client.Client, query string) (names []string) {
	t.Helper()
	for cursor, first := "", true; first || cursor != ""; first = false {
		hits, next, err := c.Search(t.Context(), fixture.Must(url.ParseQuery(query)), cursor)
		fixture.Check(t, err)
		for _, hit := range hits {
			names = append(names, hit.ActionID+hit.MemoryDomain+strings.Join(hit.Findings, ""))
		}
		cursor = next
	}
	return names
}

func registerMemory(t *testing.T, l *testlog.Log, issuer *client.Issuer, domain string) *memory.Chain {
	chain := memory.NewChain(domain)
	for range 3 {
		fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))
	}
	fixture.Must(l.Client(nil).RegisterMemory(t.Context(), issuer, chain))
	return chain
}

func TestFilters(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		agent := l.Enroll(policy.Issuer{Operators: []string{"acme", ""}, MemoryDomains: []string{"notes"}})
		partner := l.Enroll(policy.Issuer{Operators: []string{"globex"}, Cite: []string{"acme"}})
		root := fixture.Capsule("root").With("timestamp", "2026-01-01T00:00:00.5Z")
		closed := fixture.Capsule("closed").Stopped("deferred").After(root.ID(), "follows")
		resolved, open := fixture.Capsule("resolved").Stopped("blocked"), fixture.Capsule("open").Stopped("escalated").After(root.ID(), "follows")
		closure := fixture.Capsule("closed").With("effect/status", "failed").With("assurance/effect_mode", "dispatched_unconfirmed").After(closed.ID(), "supersedes")
		l.Add(agent, root, closed, resolved, open, closure,
			fixture.Capsule("closed").Stopped("denied").After(closed.ID(), "supersedes"),
			fixture.Capsule("resolver").With("developer", "human-desk").After(resolved.ID(), "resolves"),
			fixture.Capsule("default").With("operator", "").With("timestamp", "2026-06-01T00:00:00Z"))
		l.Add(partner, fixture.Capsule("open").With("operator", "globex").After(open.ID(), "supersedes"))
		l.Add(&client.Issuer{Signer: agent.Signer, Name: "registrar"}, open) // the same capsule in a second statement
		chain := registerMemory(t, l, agent, "notes")

		check := func() {
			for query, want := range map[string]string{
				"capsule_id=" + open.ID():                                  "open",
				"signers_of=" + open.ID():                                  "open open",
				"issuer=registrar&open=true":                               "open",
				"action_id=closed":                                         "closed closed closedconcurrent_supersedes",
				"issuer=registrar":                                         "open",
				"operator=":                                                "default",
				"operator=globex":                                          "",
				"developer=human-desk":                                     "resolver",
				"verdict_class=blocked":                                    "resolved",
				"effect_status=failed&action_id=closed":                    "closed",
				"memory_domain=notes":                                      "notes",
				"memory_root=" + chain.RootAt(2).String():                  "notes",
				"until=2026-06-01":                                         "root",
				"since=2026-01-01T00:00:00.6Z&until=2026-07-01":            "default",
				"open=true":                                                "open",
				"ancestors_of=" + closure.ID() + "&limit=1":                "closed root",
				"descendants_of=" + root.ID() + "&limit=1":                 "closed open closed closedconcurrent_supersedes",
				"descendants_of=" + root.ID() + "&verdict_class=denied":    "closedconcurrent_supersedes",
				"children_of=" + root.ID() + "&order=newest&limit=1":       "open closed",
				"kind=capsule&verdict_class=executed&order=newest&limit=2": "default resolver closed root",
			} {
				if got := strings.Join(find(t, l.Client(agent.Signer), query), " "); got != want {
					t.Errorf("%s: got %q, want %q", query, got, want)
				}
			}
		}
		check()

		l.Stop()
		fixture.Must(register.Reindex(t.Context(), fixture.Must(l.Folder.Writer())))
		l = testlog.Open(t, l.Folder)
		check()
	})
}

func TestPagingIsStableWhileTheLogGrows(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("acme")
	var got, want []string
	for cursor := ""; len(want) < 60; {
		for range 5 {
			want = append(want, fmt.Sprint(len(want)))
			l.Add(agent, fixture.Capsule(want[len(want)-1]))
		}
		hits, next, err := l.Client(agent.Signer).Search(t.Context(), url.Values{"limit": {"4"}}, cursor)
		fixture.Check(t, err)
		for _, hit := range hits {
			got = append(got, hit.ActionID)
		}
		cursor = next
	}
	if !slices.Equal(got, want[:48]) {
		t.Errorf("got %v", got)
	}
}

func TestDescendantsOfRandomTrees(t *testing.T) {
	l := testlog.Open(t, datadir.Folder{Dir: t.TempDir()})
	agent, random := l.Issuer("acme"), rand.New(rand.NewPCG(5, 6))
	docs, ids, parents := []fixture.Doc{fixture.Capsule("0")}, []string{fixture.Capsule("0").ID()}, []int{-1}
	for i := 1; i < 1200; i++ {
		parent := random.IntN(i)
		if i > 600 { // one child each, which makes more branches than a cursor holds
			parent = i - 600
		}
		docs, parents = append(docs, fixture.Capsule(fmt.Sprint(i)).After(ids[parent], "follows")), append(parents, parent)
		ids = append(ids, docs[i].ID())
	}
	l.Add(agent, docs...)
	for _, top := range []int{0, 3, 40} {
		var want []string
		below := map[int]bool{top: true}
		for i, parent := range parents {
			if below[parent] {
				below[i], want = true, append(want, fmt.Sprint(i))
			}
		}
		if got := find(t, l.Client(agent.Signer), "limit=97&descendants_of="+ids[top]); !slices.Equal(got, want) {
			t.Errorf("descendants of %d: got %d, want %d", top, len(got), len(want))
		}
	}
}

func TestDescendantsAreThoseOfTheFirstPage(t *testing.T) {
	for _, size := range []int{20, 1200} { // the second has too many branches for a cursor
		l := testlog.Open(t, datadir.Folder{Dir: t.TempDir()})
		agent, other := l.Issuer("acme"), l.Auditor("acme")
		docs, want := []fixture.Doc{fixture.Capsule("0")}, []string{}
		for i := 1; i < size; i++ {
			docs, want = append(docs, fixture.Capsule(fmt.Sprint(i)).After(docs[(i-1)/2].ID(), "follows")), append(want, fmt.Sprint(i))
		}
		l.Add(agent, docs...)
		query := fmt.Sprintf("descendants_of=%s&limit=%d", docs[0].ID(), size/2)
		_, cursor, err := l.Client(agent.Signer).Search(t.Context(), fixture.Must(url.ParseQuery(query)), "")
		fixture.Check(t, err)

		l.Add(agent, fixture.Capsule("behind").After(docs[0].ID(), "follows"), fixture.Capsule("ahead").After(docs[size-1].ID(), "follows"))
		// Only the second of these finds a parked frontier.
		for i, reader := range []*keys.Signer{other, agent.Signer, agent.Signer} {
			if got := find(t, l.Client(reader), query+"&cursor="+cursor); !slices.Equal(got, want[size/2:]) {
				t.Errorf("size %d, try %d: got %v", size, i, got)
			}
		}
	}
}

func TestSearchAllStopsAtItsLimit(t *testing.T) {
	l := testlog.Open(t, datadir.Folder{Dir: t.TempDir()})
	agent := l.Issuer("acme")
	var docs []fixture.Doc
	var want, got []string
	for i := range 1300 {
		docs, want = append(docs, fixture.Capsule(fmt.Sprint(i))), append(want, fmt.Sprint(i))
	}
	l.Add(agent, docs...)
	collect := func(cursor string, limit int) string {
		return fixture.Must(l.Client(agent.Signer).SearchAll(t.Context(), nil, cursor, limit, func(hits []client.Hit) error {
			for _, hit := range hits {
				got = append(got, hit.ActionID)
			}
			return nil
		}))
	}
	if cursor := collect("", 1100); len(got) != 1100 || collect(cursor, 0) != "" || !slices.Equal(got, want) {
		t.Errorf("got %d hits", len(got))
	}
}

func TestHiddenEntriesDoNotShortenARun(t *testing.T) {
	l := testlog.Start(t, "")
	agent, rival := l.Issuer("acme"), l.Issuer("globex")
	first := l.Size()
	for i := range 6 {
		l.Add(rival, fixture.Capsule(fmt.Sprint(i)).With("operator", "globex").With("padding", strings.Repeat("x", 1_000_000)))
	}
	l.Add(agent, fixture.Capsule("own"))
	for reader, all := range map[*keys.Signer]bool{agent.Signer: true, l.Admin: false} {
		if items := fixture.Must(l.Client(reader).Statements(t.Context(), first, 7)); (len(items) == 7) != all {
			t.Errorf("got %d items", len(items))
		}
	}
}

// A reader's answers must be the same, byte for byte, before and after another
// tenant writes things that match every filter.
func TestATenantLearnsNothingOfAnother(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		agent, auditor := l.Issuer("acme"), l.Auditor("acme")
		rival := l.Enroll(policy.Issuer{Operators: []string{"globex"}, Cite: []string{"acme"}, MemoryDomains: []string{"secret"}})
		own := fixture.Capsule("shared").Stopped("blocked")
		l.Add(agent, own, fixture.Capsule("second").After(own.ID(), "follows"), fixture.Capsule("third").After(own.ID(), "follows"))
		theirs := fixture.Capsule("shared").With("operator", "globex").After(own.ID(), "supersedes")
		theirChild := fixture.Capsule("child").With("operator", "globex").Stopped("blocked").After(theirs.ID(), "follows")

		paths := []string{"/entries/" + testlog.Sign(rival, theirs).ID().String() + "/statement"}
		for _, query := range []string{
			"", "limit=2", "order=newest", "operator=globex", "action_id=shared", "developer=po-agent@1", "issuer=po-agent@1", "open=true",
			"verdict_class=blocked", "effect_status=confirmed", "memory_domain=secret", "kind=memory_root", "since=2020-01-01", "capsule_id=" + theirs.ID(),
			"ancestors_of=" + theirs.ID(), "ancestors_of=" + theirChild.ID(), "descendants_of=" + own.ID(), "descendants_of=" + theirs.ID(), "children_of=" + own.ID(),
			"limit=1&descendants_of=" + own.ID(),
		} {
			paths = append(paths, "/v1/entries?"+query)
			for position := range byte(11) {
				paths = append(paths, "/v1/entries?"+query+"&cursor="+keys.EncodeBase64([]byte{0, position}), "/v1/entries?"+query+"&cursor="+keys.EncodeBase64([]byte{position}),
					"/v1/entries?"+query+"&cursor="+keys.EncodeBase64([]byte{0, 0, 100, position}))
			}
		}
		paths = append(paths, "/v1/entries?ancestors_of="+own.ID()+"&cursor="+keys.EncodeBase64([]byte{byte(l.Size())}))
		ask := func() (answers [][]byte) {
			for i, path := range paths {
				answer := l.Do(http.MethodGet, path, nil, []*keys.Signer{agent.Signer, auditor}[i%2])
				answers = append(answers, fmt.Append(answer.Body, answer.Status))
			}
			return answers
		}
		before, first := ask(), l.Size()
		l.Add(rival, theirs, theirChild)
		registerMemory(t, l, rival, "secret")
		for i, after := range ask() {
			if !bytes.Equal(after, before[i]) {
				t.Errorf("%s changed:\n%.300s\n%.300s", paths[i], before[i], after)
			}
		}
		items := fixture.Must(l.Client(auditor).Statements(t.Context(), first, 10))
		if len(items) != 3 || slices.ContainsFunc(items, func(item []byte) bool { return wire.ParseProblem(item) == nil }) {
			t.Errorf("the bulk route gave %q", items)
		}
		if got := find(t, l.Client(rival.Signer), "ancestors_of="+theirChild.ID()); !slices.Equal(got, []string{"shared"}) {
			t.Errorf("the right to cite let the rival read %v", got)
		}
	})
}

func TestWhoReadsWhat(t *testing.T) {
	l := testlog.Start(t, "")
	only := l.Enroll(policy.Issuer{Operators: []string{"acme"}, MemoryDomains: []string{"only"}})
	both := l.Enroll(policy.Issuer{Operators: []string{"acme", "globex"}, MemoryDomains: []string{"both"}})
	l.Add(only, fixture.Capsule("a"))
	l.Add(both, fixture.Capsule("g").With("operator", "globex"))
	registerMemory(t, l, only, "only")
	registerMemory(t, l, both, "both")
	for name, c := range map[string]struct {
		reader *keys.Signer
		want   string
	}{
		"issuer": {only.Signer, "a only"}, "issuer of two": {both.Signer, "a g both"},
		"auditor": {l.Auditor("acme"), "a only"}, "auditor of two": {l.Auditor("acme", "globex"), "a g only both"},
		"auditor of all": {l.Auditor("*"), "a g only both"}, "admin": {l.Admin, "a g only both"},
	} {
		if got := strings.Join(strings.Fields(strings.Join(find(t, l.Client(c.reader), ""), " ")), " "); got != c.want {
			t.Errorf("%s reads %q, want %q", name, got, c.want)
		}
	}
	l.Edit(func(d *policy.Document) { d.Revoke(only.Signer.Public.Thumbprint) })
	for name, reader := range map[string]*keys.Signer{"nobody": nil, "a stranger": fixture.Key(), "a revoked key": only.Signer} {
		for _, path := range []string{"/v1/entries", "/v1/statements?start=0", "/entries/" + fixture.Digest("") + "/statement"} {
			if answer := l.Do(http.MethodGet, path, nil, reader); answer.Status != http.StatusUnauthorized {
				t.Errorf("%s got %d from %s", name, answer.Status, path)
			}
		}
	}
}

func TestBadQueriesAreNamed(t *testing.T) {
	for query, want := range map[string]string{
		"operater=acme": "unknown parameter", "operator=a&operator=b": "more than once", "limit=1001": "1 to 1000", "since=yesterday": "RFC 3339",
		"capsule_id=AB": "64 lowercase", "cursor=!": "cursor", "open=false": "true", "memory_root=AAAA": "want 32",
		"ancestors_of=" + fixture.Digest("") + "&children_of=" + fixture.Digest(""): "combined",
	} {
		if _, err := search.Parse(fixture.Must(url.ParseQuery(query))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", query, err, want)
		}
	}
}

func FuzzQuery(f *testing.F) {
	l := testlog.Start(f, "")
	agent, own := l.Issuer("acme"), fixture.Capsule("own")
	theirs := fixture.Capsule("theirs").With("operator", "globex").After(own.ID(), "follows")
	l.Add(agent, own, fixture.Capsule("child").After(own.ID(), "follows"))
	l.Add(l.Issuer("acme", "globex"), theirs)
	snapshot, inForce, err := l.Policy(f.Context())
	fixture.Check(f, err)
	searcher := search.Searcher{Snapshot: snapshot, Reader: inForce.Reader(agent.Signer.Public.Thumbprint)}
	f.Add("operator=globex&since=2020-01-01&order=newest&limit=1&open=true")
	f.Add("descendants_of=" + own.ID() + "&cursor=AAU")
	f.Add("ancestors_of=" + own.ID() + "&cursor=BQ")
	f.Fuzz(func(t *testing.T, text string) {
		values, _ := url.ParseQuery(text)
		q, err := search.Parse(values)
		if err != nil {
			return
		}
		page, err := searcher.Page(t.Context(), q)
		if err != nil || len(page.Entries) > q.Limit || slices.ContainsFunc(page.Entries, func(hit wire.Hit) bool { return hit.Operator == "globex" }) {
			t.Errorf("got %+v, %v", page, err)
		}
	})
}
