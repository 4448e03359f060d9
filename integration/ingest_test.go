package integration

import (
	"bytes"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// registered is a line of logctl register --json.
type registered struct {
	OK    bool   `json:"ok"`
	File  string `json:"file"`
	Line  int    `json:"line"`
	Index uint64 `json:"index"`
	Out   string `json:"out"`
	Code  string `json:"code"`
}

func registerAsAgent(s *server, status int, out string, args ...string) outcome {
	s.t.Helper()
	return s.logctl(status, append([]string{"register", "--key", "agent.jwk", "--out", out}, args...)...)
}

func withoutLogKey(s *server) *shell {
	return &shell{s.t, s.dir, slices.DeleteFunc(slices.Clone(s.env), func(v string) bool { return strings.HasPrefix(v, "CAPSULELOG_LOG_KEY=") })}
}

// savedStatements returns the content of a folder's .cose files, by name.
func savedStatements(s *server, folder string) map[string]string {
	saved := map[string]string{}
	for _, path := range fixture.Must(filepath.Glob(s.path(folder + "/*.cose"))) {
		saved[filepath.Base(path)] = string(fixture.Must(os.ReadFile(path)))
	}
	return saved
}

func chainedCapsules(n int) []fixture.Doc {
	docs := capsules("step", n)
	for i := 1; i < n; i++ {
		docs[i].After(docs[i-1].ID(), "follows")
	}
	return docs
}

func TestRegisterSendsParentsFirst(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	docs := chainedCapsules(1010) // more than a batch
	slices.Reverse(docs)
	lines := jsonLines[registered](registerAsAgent(s, 0, "out", "--json", s.ledger("a.jsonl", docs[:5]...), s.ledger("b.jsonl", docs[5:]...)))
	if last := lines[len(lines)-1]; len(lines) != len(docs) || last.File != "a.jsonl" || last.Line != 1 || last.Index != 1011 {
		t.Errorf("%d answers, the last being %+v", len(lines), last)
	}
	wantAnchoredFolder(s, "out", "agent.pub.jwk", len(docs))
}

func TestRegisterNamesEachRefusal(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	foreign := fixture.Capsule("foreign").With("operator", "globex")
	s.write("ledger.jsonl", bytes.Join([][]byte{
		fixture.Capsule("first").Sealed(),
		foreign.Sealed(),
		nil,
		fixture.Capsule("torn").Sealed()[:200],
		bytes.Replace(fixture.Capsule("edited").Sealed(), []byte(`"edited"`), []byte(`"other"`), 1),
		fixture.Capsule("orphan").After(foreign.ID(), "follows").Sealed(),
		fixture.Capsule("large").With("note", strings.Repeat("x", 1<<20)).Sealed(),
		fixture.Capsule("last").Format2().Sealed(),
	}, []byte("\n")))
	got := map[int]string{}
	o := registerAsAgent(s, 1, "out", "--json", "ledger.jsonl").says("ledger.jsonl:2: refused", "globex", "ledger.jsonl:4: refused")
	for _, line := range jsonLines[registered](o) {
		got[line.Line] = line.Code
	}
	if want := map[int]string{1: "", 2: "operator_not_allowed", 4: "invalid_json", 5: "capsule_id_mismatch", 6: "chain_parent_missing", 7: "too_large", 8: ""}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}

	fixture.Check(t, os.Mkdir(s.path("bare"), 0o700))
	registerAsAgent(s, 2, "out", "absent.json", s.write("empty.json", nil), "bare", s.ledger("more.jsonl", fixture.Capsule("more"))).
		says("absent.json", "empty.json: there is no capsule", "bare: the folder has no", "Registered 1,", "3 of the inputs")
	wantAnchoredFolder(s, "out", "agent.pub.jwk", 3)
}

func TestRegisterSavesNoUnverifiedReceipt(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.serve("other")
	registerAsAgent(s, 1, "out", "--url", s.url, "--log-key", "other/log.vkey", s.ledger("ledger.jsonl", capsules("pay", 2)...)).says("ledger.jsonl:2: not saved")
	if len(savedStatements(s, "out")) > 0 {
		t.Error("a receipt was saved that the pinned key did not sign")
	}
}

func TestRegisterRetriesAndResumes(t *testing.T) {
	t.Parallel()
	for _, alg := range []string{"ed25519", "es256"} {
		t.Run(alg, func(t *testing.T) {
			t.Parallel()
			s := newShell(t).serve("data")
			s.logctl(0, "keygen", "--alg", alg, "--out", "agent.jwk")
			enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "po-agent*", "--operator", "acme")
			docs := chainedCapsules(30)

			// The log commits these requests, and their answers are lost.
			var toLose atomic.Int32
			forward := httputil.NewSingleHostReverseProxy(fixture.Must(url.Parse(s.url)))
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				left := toLose.Add(-1)
				if left < 0 {
					forward.ServeHTTP(w, r)
					return
				}
				if forward.ServeHTTP(httptest.NewRecorder(), r); left%2 == 0 {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(http.StatusBadGateway)
			}))
			defer proxy.Close()

			toLose.Store(1)
			registerAsAgent(s, 2, "out", "--url", proxy.URL, "--retry-for", "0s", s.ledger("ledger.jsonl", docs[:20]...)).says("run the same command again")
			if s.size() != 22 || len(savedStatements(s, "out")) > 0 {
				t.Fatal("the first run was to be logged but not saved")
			}
			toLose.Store(2)
			registerAsAgent(s, 0, "out", "--url", proxy.URL, "--retry-for", "1m", s.ledger("ledger.jsonl", docs...)).says("trying again")
			saved := savedStatements(s, "out")
			if registerAsAgent(s, 0, "out", "ledger.jsonl"); s.size() != 32 || !maps.Equal(saved, savedStatements(s, "out")) {
				t.Errorf("running again changed the files, or the log: size %d", s.size())
			}
			wantAnchoredFolder(s, "out", "agent.pub.jwk", 30)
		})
	}
}

func TestRegisterWaitsOutARateLimit(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent("--rate-limit", "10")
	registerAsAgent(s, 0, "out", "--retry-for", "1m", s.ledger("ledger.jsonl", chainedCapsules(16)...)).says("rate limit", "trying again")
	wantAnchoredFolder(s, "out", "agent.pub.jwk", 16)
}

func TestRegisterOverwritesNothing(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.enroll("second", "--issuer", "*", "--operator", "acme")
	doc := fixture.Capsule("pay")
	name := "out/" + doc.ID() + ".cose"
	s.write(name, []byte("not a statement"))
	registerAsAgent(s, 0, "out", s.ledger("ledger.jsonl", doc))
	if aside := fixture.Must(filepath.Glob(s.path(name + ".*.old"))); len(aside) != 1 || string(fixture.Must(os.ReadFile(aside[0]))) != "not a statement" {
		t.Errorf("what was in the way is now in %v", aside)
	}
	first := s.read(name)
	s.logctl(0, "register", "--key", "second.jwk", "--out", "out", "ledger.jsonl")
	if !bytes.Equal(s.read(name), first) || len(savedStatements(s, "out")) != 2 {
		t.Error("another signer's statement replaced the first")
	}

	other := s.serve("other")
	other.logctl(0, "policy", "enroll", "--admin-key", "other/admin.jwk", "--key", "agent.pub.jwk", "--issuer", "*", "--operator", "acme")
	registerAsAgent(other, 0, "out", "ledger.jsonl")
	wantAnchoredFolder(s, name, "agent.pub.jwk", 1)
	wantAnchoredFolder(other, name, "agent.pub.jwk", 1)
}

func TestFollow(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	docs := append(chainedCapsules(7), fixture.Capsule("foreign").With("operator", "globex"))
	follow := func() *process {
		return s.start("logctl", "register", "--key", "agent.jwk", "--out", "out", "--retry-for", "0s", "--follow", "ledger.jsonl")
	}
	add := func(parts ...[]byte) {
		file := fixture.Must(os.OpenFile(s.path("ledger.jsonl"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
		fixture.Must(file.Write(slices.Concat(parts...)))
		fixture.Check(t, file.Close())
	}
	line := func(i int) []byte { return append(docs[i].Sealed(), '\n') }
	await := func(p *process, text string) {
		t.Helper()
		eventually(t, text, func() bool { return p.exited() || strings.Contains(p.String(), text) })
		outcome{t: t, stdout: p.String()}.says(text)
	}

	p := follow()
	await(p, "waiting for it")
	add(line(0), line(1)[:300])
	await(p, "ledger.jsonl:1 is entry 2")
	add(line(1)[300:], []byte(`{"kind":"checkpoint_stamp","v":1}`+"\n"))
	await(p, "ledger.jsonl:2 is entry 3")

	s.kill()
	add(line(2))
	await(p, "trying again")
	s.restart()
	await(p, "ledger.jsonl:4 is entry 4")

	p.kill()
	add(line(3), docs[4].Sealed())
	p = follow()
	await(p, "ledger.jsonl:6 is entry 6")
	if strings.Contains(p.String(), "ledger.jsonl:1 ") {
		t.Errorf("the restart began again at the top:\n%s", p)
	}

	fixture.Check(t, os.Rename(s.path(s.ledger("rotated", docs[5])), s.path("ledger.jsonl")))
	await(p, "ledger.jsonl:1 is entry 7")
	if p.stop(syscall.SIGTERM) != 0 {
		t.Errorf("a clean stop failed:\n%s", p)
	}

	// A restart takes up a refused capsule again.
	add(line(7), line(6))
	p = follow()
	await(p, "ledger.jsonl:2: refused")
	await(p, "ledger.jsonl:3 is entry 8")
	p.kill()
	enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "po-agent*", "--operator", "globex")
	await(follow(), "ledger.jsonl:2 is entry 10")
	wantAnchoredFolder(s, "out", "agent.pub.jwk", len(docs))
}

func TestFollowAnSDKLedger(t *testing.T) {
	t.Parallel()
	fixture.Python(t)
	s := newShell(t).serve("data")
	s.agent("--operator", "globex")
	p := s.start("logctl", "register", "--key", "agent.jwk", "--out", "out", "--follow", "books")
	count := jsonLines[map[string]int](producerScript(s.shell, "sdk_ledger.py"))[0]["books"]
	eventually(t, "every capsule", func() bool { return p.exited() || strings.Count(p.String(), " is entry ") == count })
	if p.stop(os.Interrupt) != 0 {
		t.Errorf("following failed:\n%s", p)
	}
	wantAnchoredFolder(s, "out", "agent.pub.jwk", count)
}

func TestRegisterReadsFilesAsSaved(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	docs := []fixture.Doc{fixture.Capsule("Zürich 1"), fixture.Capsule("two").Format2()}
	registerAsAgent(s, 0, "clean", s.ledger("clean.jsonl", docs...))
	want, size, clean := savedStatements(s, "clean"), s.size(), string(s.read("clean.jsonl"))
	pretty := func(text string) string {
		value := jsontext.Value(text)
		fixture.Check(t, value.Indent(jsontext.WithIndent("  ")))
		return string(value) + "\n"
	}
	one, two := string(docs[0].Sealed()), string(docs[1].Sealed())
	s.write("dossier d'été/1.json", []byte(pretty(one)))
	s.write("dossier d'été/deeper/2.JSON", []byte(two))
	s.write("dossier d'été/._1.json", []byte{0, 5, 22})
	s.write("dossier d'été/notes.txt", []byte("not a capsule"))
	s.write("padded.jwk", []byte("\ufeff"+pretty(string(s.read("agent.jwk")))+" \r\n\r\n"))
	s.write("padded.vkey", append(s.read("data/log.vkey"), " \r\n\n"...))

	names := []string{"-", "dossier d'été"}
	for name, text := range map[string]string{
		"crlf.jsonl": strings.ReplaceAll(clean, "\n", "\r\n"), "blank.jsonl": "\n" + strings.ReplaceAll(clean, "\n", "\n \n\n"),
		"unended.jsonl": strings.TrimSpace(clean), "bom.jsonl": "\ufeff" + clean, "pretty.json": pretty(one) + pretty(two),
		"array.json": "[" + one + "," + two + "]", "pretty array.json": "\ufeff" + strings.ReplaceAll(pretty("["+one+","+two+"]"), "\n", "\r\n"),
		"utf16.jsonl": fixture.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)), "März, 2026.txt": clean,
	} {
		names = append(names, s.write(name, []byte(text)))
	}
	for i, name := range names {
		out := fmt.Sprint("reçus ", i)
		for _, args := range [][]string{{"register", "--key", "padded.jwk", "--log-key", "padded.vkey", "--out", out, name}, {"verify", "--json", name}} {
			command := withoutLogKey(s).command("logctl", args...)
			command.Stdin = strings.NewReader(clean)
			if o := s.try(command); o.status != 0 || args[0] == "verify" && len(jsonLines[report](o)) != 2 {
				t.Errorf("%s %s: %+v", args[0], name, o)
			}
		}
		if !maps.Equal(savedStatements(s, out), want) || s.size() != size {
			t.Errorf("%s gave another result than the clean file", name)
		}
	}
	s.write("broken.json", []byte(strings.Replace(pretty("["+one+"]"), `"decide",`, `decide,`, 1)))
	registerAsAgent(s, 1, "out", "broken.json").says("broken.json:4: refused", "invalid character")
}
