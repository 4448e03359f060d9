package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// following is a running logctl register --follow.
type following struct {
	*process
	t *testing.T
}

func followAsAgent(s *server, args ...string) following {
	return following{s.start("logctl", append([]string{"register", "--key", "agent.jwk", "--out", "out", "--retry-for", "0s"}, args...)...), s.t}
}

func (f following) await(texts ...string) {
	f.t.Helper()
	for _, text := range texts {
		eventually(f.t, text, func() bool { return f.exited() || strings.Contains(f.String(), text) })
	}
	outcome{t: f.t, stdout: f.String()}.says(texts...)
}

// end stops the follower, which must exit with a status.
func (f following) end(status int, texts ...string) {
	f.t.Helper()
	if got := f.stop(syscall.SIGTERM); got != status {
		f.t.Errorf("exit %d, want %d:\n%s", got, status, f)
	}
	f.await(texts...)
}

func appendText(s *server, name string, text []byte) {
	file := fixture.Must(os.OpenFile(s.path(name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
	fixture.Must(file.Write(text))
	fixture.Check(s.t, file.Close())
}

func appendCapsules(s *server, name string, docs ...fixture.Doc) {
	for _, doc := range docs {
		appendText(s, name, append(doc.Sealed(), '\n'))
	}
}

func TestFollowKeepsWhatItReadWhileTheLogIsDown(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	docs := chainedCapsules(8)
	s.kill()
	appendCapsules(s, "l.jsonl", docs[0])
	f := followAsAgent(s, "--follow", "l.jsonl")
	f.await("trying again")
	registerAsAgent(s, 2, "out", "--follow", "l.jsonl").says("another process is following l.jsonl")
	appendCapsules(s, "l.jsonl", docs[1:4]...)
	fixture.Check(t, os.Remove(s.path("l.jsonl")))
	appendCapsules(s, "l.jsonl", docs[4])
	f.end(2, "l.jsonl is not all registered yet")

	appendCapsules(s, "l.jsonl", docs[5])
	fixture.Check(t, os.Rename(s.path("l.jsonl"), s.path("l.jsonl.1")))
	appendCapsules(s, "l.jsonl", docs[6:]...)
	s.restart()
	f = followAsAgent(s, "--follow", "l.jsonl")
	f.await("l.jsonl.1:2 is entry 7", "l.jsonl:2 is entry 9")
	f.end(0, "Registered 8, refused 0.")
	wantAnchoredFolder(s, "out", "agent.pub.jwk", len(docs))

	// What vanishes while nobody is looking cannot be vouched for.
	fixture.Check(t, os.Remove(s.path("l.jsonl")))
	appendCapsules(s, "l.jsonl", fixture.Capsule("after"))
	registerAsAgent(s, 2, "out", "--follow", "l.jsonl").says("after line 2 is missing from the log", "Registered 1,")
	appendCapsules(s, "l.jsonl", fixture.Capsule("later"))
	f = followAsAgent(s, "--follow", "l.jsonl")
	f.await("l.jsonl:2 is entry 11")
	f.end(0, "Registered 1,")
}

func TestFollowRetriesRefusals(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	foreign := fixture.Capsule("foreign").With("operator", "globex")
	appendCapsules(s, "a.jsonl", foreign, fixture.Capsule("child").With("operator", "globex").After(foreign.ID(), "follows"))
	parent := fixture.Capsule("parent")
	appendCapsules(s, "b.jsonl", fixture.Capsule("early").After(parent.ID(), "follows"))
	f := followAsAgent(s, "--follow", "a.jsonl", "--follow", "b.jsonl", "--follow", "./a.jsonl")
	f.await("a.jsonl:2: refused", "b.jsonl:1: refused")
	appendCapsules(s, "a.jsonl", parent)
	f.await("b.jsonl:1 is entry 3")
	enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "po-agent*", "--operator", "globex")
	f.await("a.jsonl:2 is entry 6")
	f.end(0, "Registered 4, refused 0.")
	if strings.Count(f.String(), ": refused") != 3 {
		t.Errorf("a refusal was repeated:\n%s", f)
	}
}

func TestFollowAMemoryChain(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	remember := func() {
		entry := memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("x")}
		fixture.Must(memory.AppendFile(s.path("m.jsonl"), "acme/po-agent", entry))
	}
	args := []string{"--issuer", "po-agent@1", "--follow", "m.jsonl", "--follow", "l.jsonl"}
	f := followAsAgent(s, args...)
	remember()
	appendCapsules(s, "l.jsonl", fixture.Capsule("pay"))
	f.await("m.jsonl:1: refused", "l.jsonl:1 is entry 2")
	enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "po-agent*", "--operator", "acme", "--memory-domain", "acme/po-agent")
	f.await("m.jsonl:1 is entry 4")
	remember()
	f.end(0, "m.jsonl:2 is entry 5", "Registered 3, refused 0.")

	// A root that somebody else registered is fetched.
	remember()
	s.logctl(0, "memory", "register", "--key", "agent.jwk", "--issuer", "po-agent@1", "--out", "elsewhere", "m.jsonl")
	remember()
	f = followAsAgent(s, args...)
	f.await("m.jsonl:3 is entry 6", "m.jsonl:4 is entry 7")
	appendText(s, "m.jsonl", []byte("{}\n"))
	f.end(1, "m.jsonl:5: refused: no later entry", "Registered 2, refused 1.")
	if reports := jsonLines[report](s.logctl(0, "verify", "--json", "--trust", "agent.pub.jwk", "--require", "receipt", "out")); len(reports) != 5 {
		t.Errorf("out holds %d statements, want a capsule and four roots", len(reports))
	}
}

func TestFollowRereadsItsCertificate(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	root := testca.NewRoot("root")
	enrollProducer(s, "--spiffe-root", s.write("root.pem", root.ChainPEM()), "--issuer", "spiffe://example.org/*", "--operator", "acme")
	first, second := root.Leaf("spiffe://example.org/first"), root.Leaf("spiffe://example.org/second")
	docs := capsules("pay", 3)
	f := followAsAgent(s, "--key", s.write("svid.key", first.KeyPEM()), "--cert", s.write("svid.pem", first.ChainPEM()), "--follow", "l.jsonl")
	for i, step := range []struct {
		file     string
		content  []byte
		signedAs string
	}{{"unrelated", nil, "first"}, {"svid.key", second.KeyPEM(), "first"}, {"svid.pem", second.ChainPEM(), "second"}} {
		s.write(step.file, step.content)
		appendCapsules(s, "l.jsonl", docs[i])
		f.await(fmt.Sprintf("l.jsonl:%d is entry", i+1))
		if signed := fixture.Must(statement.Parse(s.read("out/" + docs[i].ID() + ".cose"))); signed.Issuer != "spiffe://example.org/"+step.signedAs {
			t.Errorf("after writing %s, it signed as %s", step.file, signed.Issuer)
		}
	}
	f.end(0, "signing with the earlier key")
}

func TestFollowOutlastsAProxy(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	statuses := []int{http.StatusNotFound, http.StatusBadGateway, http.StatusInternalServerError, http.StatusOK, http.StatusForbidden}
	var requests atomic.Int64
	forward := httputil.NewSingleHostReverseProxy(fixture.Must(url.Parse(s.url)))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch n := int(requests.Add(1)); {
		case n <= len(statuses):
			http.Error(w, "<html>back soon</html>", statuses[n-1])
		case r.ContentLength > 4<<10:
			http.Error(w, "<html>too large</html>", http.StatusRequestEntityTooLarge)
		default:
			forward.ServeHTTP(w, r)
		}
	}))
	defer proxy.Close()
	f := followAsAgent(s, "--url", proxy.URL, "--follow", s.ledger("l.jsonl", chainedCapsules(10)...))
	f.await("l.jsonl:10 is entry 11")
	f.end(0, "Registered 10, refused 0.")
}

func TestATornLineSwallowsNoCapsule(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	docs := chainedCapsules(3)
	appendCapsules(s, "l.jsonl", docs[0])
	appendText(s, "l.jsonl", fixture.Capsule("torn").Sealed()[:300])
	f := followAsAgent(s, "--follow", "l.jsonl")
	f.await("l.jsonl:1 is entry")
	appendCapsules(s, "l.jsonl", docs[1:]...)
	f.await("l.jsonl:3 is entry")
	f.end(1, "l.jsonl:2: refused", "Registered 3, refused 1.")
	registerAsAgent(s, 1, "again", "l.jsonl").says("l.jsonl:2: refused", "Registered 3, refused 1.")
	var passed []bool
	for _, r := range jsonLines[report](withoutLogKey(s).logctl(1, "verify", "--json", "l.jsonl")) {
		passed = append(passed, r.OK)
	}
	if !slices.Equal(passed, []bool{true, false, true, true}) {
		t.Errorf("verify passed %v", passed)
	}
}

func TestAQueueIsNotStrandedByAMove(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.kill()
	follow := func(out, ledger string) following {
		return following{s.start("logctl", "register", "--key", "agent.jwk", "--retry-for", "0s", "--out", out, "--follow", ledger), t}
	}
	s.write("a/l.jsonl", nil)
	appendCapsules(s, "a/l.jsonl", fixture.Capsule("queued"))
	f := follow("a/out", "a/l.jsonl")
	f.await("trying again")
	f.end(2)
	s.restart()
	fixture.Check(t, os.Rename(s.path("a"), s.path("b")))

	f = follow("b/out", "b/another.jsonl")
	f.await("waiting for it")
	f.end(2, "holds unregistered capsules")
	size := s.size()
	f = follow("b/out", "b/l.jsonl")
	eventually(t, "the capsule to be logged", func() bool { return s.size() > size })
	f.end(0)
}
