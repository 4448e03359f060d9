package integration

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestNoOutputReplacesAnotherKindOfFile(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	signedCapsule(s.shell, "a.cose")
	s.typed(0, "policy show --out policy.cose")
	contents := [][]byte{s.read("a.cose"), s.read("agent.jwk"), []byte("<!doctype html><title>Verification report: mine</title>"), bytes.Repeat([]byte("notes\n"), 32)}
	for _, c := range []struct{ file, command string }{
		{"r.html", "logctl verify --html r.html policy.cose"},
		{"p.cose", "logctl policy show --out p.cose"},
		{"r.cose", "logctl receipt policy.cose --out r.cose"},
		{"k.pub.jwk", "logctl keygen --out k.jwk"},
		{"d.json", "logctl delegate --key agent.jwk --issuer a --subject b --subject-key agent.pub.jwk --scope s --out d.json"},
		{"m.jsonl", "logctl memory append m.jsonl --domain d --write user_intent --content a.cose"},
		{"a.json", "logctl audit --state a.json"},
		{"b.json.leaves", "logctl audit --state b.json"},
		{"c.json.leaves.new", "logctl audit --state c.json"},
		{"e.json.replay", "logctl audit --state e.json --replay --key data/admin.jwk"},
		{"one/checkpoint", "logctl audit --state f.json --mirror one"},
		{"two/tile/0/000.p/2", "logctl audit --state f.json --mirror two"},
		{"a.db", "logserver backup a.db"},
		{"b.db.failed", "logserver backup b.db"},
	} {
		for _, content := range contents {
			s.write(c.file, content)
			words := strings.Fields(c.command)
			s.run(2, words[0], words[1:]...)
			if !bytes.Equal(s.read(c.file), content) {
				t.Errorf("%s changed %s", c.command, c.file)
			}
		}
	}
	s.typed(2, "verify policy.cose --html data").says("not a regular file")
	// The leaves of an earlier audit are no stranger's file.
	fixture.Check(t, os.Remove(s.path("f.json")))
	s.typed(0, "audit --state f.json")
}

func TestAStoppedRunLeavesNoEarlierReport(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	signedCapsule(sh, "a.cose")
	sh.write("r.html", nil)
	for range 2 {
		sh.typed(0, "verify --html r.html a.cose")
	}
	green := sh.read("r.html")
	stops := func(sh *shell, line string) {
		t.Helper()
		sh.write("r.html", green)
		sh.typed(2, line)
		if files.Exists(sh.path("r.html")) {
			t.Errorf("the report outlived %s", line)
		}
	}
	for _, flags := range []string{"--require anchord a.cose", "--trust absent a.cose", "--revoked= a.cose", "--at never a.cose", "--unknown a.cose", ""} {
		stops(sh, "verify "+flags+" --html r.html")
		stops(sh.with("CAPSULELOG_HTML=r.html"), "verify "+flags)
	}
	stops(sh, "verfy --html=r.html a.cose")

	sh.write("r.html", green)
	sh.with("CAPSULELOG_HTML=r.html").typed(2, "inspect --unknown")
	sh.typed(0, "verify --html r.html --help")
	sh.typed(2, "verify --unknown --html a.cose")
	if !files.Exists(sh.path("r.html")) || !files.Exists(sh.path("a.cose")) {
		t.Fatal("a command that was to write no report removed a file")
	}

	fixture.Check(t, os.Symlink("r.html", sh.path("latest.html")))
	sh.typed(2, "verify --html latest.html --trust absent a.cose")
	if len(sh.read("r.html")) > 0 {
		t.Error("the report outlived a run that named it by a link")
	}
	sh.typed(0, "verify --html latest.html a.cose")
	if !bytes.Contains(sh.read("r.html"), []byte("No check failed")) {
		t.Error("the report was not written through its link")
	}

	// This run waits for its input, so kill -9 would find the report gone.
	waiting := sh.command("logctl", "verify", "--html", "r.html", "-")
	stdin := fixture.Must(waiting.StdinPipe())
	defer stdin.Close()
	fixture.Check(t, waiting.Start())
	eventually(t, "the earlier report to go", func() bool { return !files.Exists(sh.path("r.html")) })
	fixture.Check(t, waiting.Process.Kill())
	_ = waiting.Wait() // it was killed
}
