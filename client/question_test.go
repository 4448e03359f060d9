package client_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	searchapi "github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// misled returns a client that gets the answers to other requests than its own.
func misled(t *testing.T, l *testlog.Log, instead func(asked *url.URL) string) *client.Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := l.Do(http.MethodGet, instead(r.URL), nil, l.Admin)
		w.WriteHeader(answer.Status)
		_, _ = w.Write(answer.Body)
	}))
	t.Cleanup(server.Close)
	c := fixture.Must(client.New(server.URL, l.Key))
	c.Reader, c.Patience = l.Admin, 0
	return c
}

func TestSearchRefusesTheAnswerToAnotherQuestion(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	agent := l.Enroll(policy.Issuer{Operators: []string{"*"}, MemoryDomains: []string{"m"}})
	root := fixture.Capsule("root").Stopped("deferred")
	child := fixture.Capsule("child").After(root.ID(), "follows")
	grandchild, theirs := fixture.Capsule("grandchild").After(child.ID(), "follows"), fixture.Capsule("theirs").With("operator", "globex")
	l.Add(agent, root, child, grandchild, theirs, fixture.Capsule("their child").With("operator", "globex").After(theirs.ID(), "follows"))
	l.Add(&client.Issuer{Signer: agent.Signer, Name: "relay"}, theirs)
	chain := memory.NewChain("m")
	fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "erp", ContentDigest: fixture.Digest("")}))
	fixture.Must(l.Client(nil).RegisterMemory(t.Context(), agent, chain))

	search := func(asked, answered string) ([]client.Hit, error) {
		question := fixture.Must(url.ParseQuery(asked))
		hits, _, err := misled(t, l, func(u *url.URL) string {
			if u.RawQuery != question.Encode() {
				return u.RequestURI()
			}
			return "/v1/entries?" + answered
		}).Search(t.Context(), question, "")
		return hits, err
	}
	const other = "action_id=theirs"
	tested := map[string]bool{"cursor": true}
	for asked, answered := range map[string]string{
		"operator=acme": other, "operator=": "kind=memory_root", "developer=x": other, "developer=": "kind=policy", "issuer=relay": other,
		"action_id=root": other, "kind=outcome": other, "verdict_class=deferred": other, "effect_status=failed": other, "open=true": other,
		"capsule_id=" + root.ID(): other, "signers_of=" + root.ID(): other, "authz_ref=sha256:00": other,
		"memory_domain=n": "kind=memory_root", "memory_root=" + keys.Digest{1}.String(): "kind=memory_root",
		"since=2026-12-02": other, "until=2026-12-01": other, "logged_since=2999-01-01": other, "logged_until=2026-12-02": other,
		"children_of=" + root.ID(): "action_id=grandchild", "descendants_of=" + root.ID(): "descendants_of=" + theirs.ID(),
		"ancestors_of=" + grandchild.ID(): "action_id=root", "order=newest": "order=oldest", "order=oldest": "order=newest", "limit=1": "limit=2",
	} {
		name, _, _ := strings.Cut(asked, "=")
		tested[name] = true
		if _, err := search(asked, asked); err != nil {
			t.Errorf("%s, answered honestly: %v", asked, err)
		}
		if _, err := search(asked, answered); !errors.Is(err, client.ErrUnverified) {
			t.Errorf("%s, answered as %s: %v", asked, answered, err)
		}
	}
	for _, name := range searchapi.Parameters() {
		if !tested[name] {
			t.Errorf("no case tries %s", name)
		}
	}
	if hits, err := search(other, "signers_of="+theirs.ID()); err != nil || len(hits) != 1 {
		t.Errorf("a capsule that is served twice gives %d hits: %v", len(hits), err)
	}
}

func TestPoliciesReceiptsAndProofsMustBeThoseAskedFor(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	ctx, honest := t.Context(), l.Client(nil)
	s := l.Add(l.Issuer("acme"), fixture.Capsule("a"))[0] // entry 2, under the policy of entry 1
	_, old, err := honest.Checkpoint(ctx)
	fixture.Check(t, err)
	l.Issuer("globex")
	l.Issuer("initech")
	answering := func(query string) *client.Client {
		once := true
		return misled(t, l, func(u *url.URL) string {
			if !once {
				return u.RequestURI()
			}
			once = false
			return u.Path + "?" + query
		})
	}
	for at, want := range []uint64{0, 0, 1, 1, 3, 4} {
		if r, err := honest.PolicyAt(ctx, uint64(at)); err != nil || r.Log.Index != want {
			t.Errorf("the policy at %d: %+v, %v", at, r, err)
		}
	}
	errs := map[string]error{}
	_, errs["a later policy"] = answering("").PolicyAt(ctx, 2)
	_, errs["an earlier policy"] = answering("at=0").PolicyAt(ctx, 2)
	_, errs["a history with a gap"] = answering("at=2").PolicyFile(ctx, fixture.Must(honest.Policy(ctx)).Statement)
	_, _, errs["a later receipt"] = answering("size=latest").Receipt(ctx, s.ID())
	_, _, errs["another size"] = answering("size=5").ReceiptAt(ctx, s.ID(), 4)
	_, errs["another extension"] = answering("from=3&to=5").Extension(ctx, old, 4)
	for name, err := range errs {
		if !errors.Is(err, client.ErrUnverified) {
			t.Errorf("%s: %v", name, err)
		}
	}
}
