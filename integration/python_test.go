package integration

import (
	"bytes"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
)

var pythonPackageInstall sync.Once

// withPythonPackage returns a shell whose Python imports capsulelog as pip installs it.
func withPythonPackage(s *shell) *shell {
	s.t.Helper()
	python := fixture.Python(s.t)
	target := filepath.Join(bin, "python")
	pythonPackageInstall.Do(func() {
		source := s.t.TempDir()
		fixture.Check(s.t, os.CopyFS(source, os.DirFS(filepath.Join(fixture.Root(), "python"))))
		s.run(0, python, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir", "--target", target, source)
	})
	if !files.Exists(filepath.Join(target, "capsulelog", "py.typed")) {
		s.t.Fatal("pip did not install the package with its py.typed")
	}
	return s.with("PYTHONPATH="+target, "PYTHONDONTWRITEBYTECODE=1")
}

// pythonDecision is what Memory.decide returned, or why it refused.
type pythonDecision struct {
	Root     keys.Digest `json:"memory_chain_root"`
	Attested bool        `json:"quarantine_attested"`
	AuthzRef string      `json:"authz_ref"`
	Refusal  string      `json:"refusal"`
}

func wantMemoryRoot(s *shell, file string, want keys.Digest) {
	s.t.Helper()
	if got := strings.TrimSpace(s.logctl(0, "memory", "root", file).stdout); got != want.String() {
		s.t.Errorf("%s: logctl gives the root %s, and Python %v", file, got, want)
	}
}

func TestPythonPackagePassesItsOwnTests(t *testing.T) {
	t.Parallel()
	s := withPythonPackage(newShell(t))
	o := s.run(0, fixture.Python(t), "-m", "unittest", "discover", "-s", filepath.Join(fixture.Root(), "python", "tests"))
	if !regexp.MustCompile(`Ran [1-9]\d* tests`).MatchString(o.stderr) {
		t.Errorf("no test ran:\n%s", o.stderr)
	}
}

func TestPythonDecisionsAreSealedWithoutASubprocess(t *testing.T) {
	t.Parallel()
	s := withPythonPackage(newShell(t))
	sealed := jsonLines[pythonDecision](producerScript(s, "memory_seal.py"))
	chain := fixture.Must(memory.Replay(bytes.NewReader(s.read("memory.jsonl"))))
	want := []pythonDecision{{Root: chain.RootAt(4), Attested: true, AuthzRef: "permit:7"}, {Root: chain.RootAt(6)}}
	if !slices.Equal(sealed, want) {
		t.Fatalf("the capsules hold %+v, want %+v", sealed, want)
	}
	wantMemoryRoot(s, "memory.jsonl", sealed[1].Root)

	reports := jsonLines[report](s.logctl(0, "verify", "--json", "--memory", "memory.jsonl", "--require", "pb3", "books"))
	if len(reports) != len(sealed) {
		t.Fatalf("%d reports, want %d", len(reports), len(sealed))
	}
	for _, r := range reports {
		if r.Checks["class1"] != "passed" || r.Derived["memory_mode"] != "chained" {
			t.Errorf("the capsule is not bound to the chain: %+v", r)
		}
	}
}

// While Python decides about a write, logctl keeps quarantining and releasing it.
func TestPythonAndLogctlAppendAtOnce(t *testing.T) {
	t.Parallel()
	const rounds = 25
	s := withPythonPackage(newShell(t))
	s.logctl(0, "memory", "append", "memory.jsonl", "--domain", "acme/po-agent", "--write", "user_intent", "--digest", fixture.Digest("pay"))
	script := filepath.Join(fixture.Root(), "integration", "testdata", "memory_decide.py")
	var deciders []*process
	for range 2 {
		decider := s.start(fixture.Python(t), script, "--until", "stop", "memory.jsonl")
		eventually(t, "Python's first decision", func() bool { return decider.String() != "" })
		deciders = append(deciders, decider)
	}
	for range rounds {
		s.logctl(0, "memory", "append", "memory.jsonl", "--quarantine", "1")
		eventually(t, "Python to see a quarantine", func() bool { return strings.Contains(deciders[0].String(), ": false") })
		s.logctl(0, "memory", "append", "memory.jsonl", "--release", "1")
	}
	s.write("stop", nil)
	var decisions []pythonDecision
	for _, decider := range deciders {
		eventually(t, "Python to stop", decider.exited)
		decisions = append(decisions, jsonLines[pythonDecision](outcome{t: t, stdout: decider.String()})...)
	}

	file := s.read("memory.jsonl")
	chain, err := memory.Replay(bytes.NewReader(file))
	if want := 1 + 2*rounds + len(decisions); err != nil || chain.Seq() != uint64(want) {
		t.Fatalf("%d entries, want %d: %v", chain.Seq(), want, err)
	}
	wantMemoryRoot(s, "memory.jsonl", chain.Root())
	cleanAt := map[keys.Digest]bool{}
	clean := true
	for line := range bytes.Lines(file) {
		var entry memory.Entry
		fixture.Check(t, json.Unmarshal(line, &entry))
		if entry.Kind == memory.Decision {
			cleanAt[chain.RootAt(entry.Seq)] = clean
		} else {
			clean = entry.Kind != memory.Quarantine
		}
	}
	attestedAt := map[keys.Digest]bool{}
	for _, decision := range decisions {
		attestedAt[decision.Root] = decision.Attested
	}
	if !maps.Equal(attestedAt, cleanAt) {
		t.Error("Python's roots and attestations are not those of its entries")
	}
}

// chainLine holds an entry's members by name, each spelled as JSON.
type chainLine map[string]string

func soundChain() []chainLine {
	digest := `"` + fixture.Digest("page") + `"`
	lines := []chainLine{
		{"kind": `"write"`, "source_class": `"user_intent"`, "content_digest": digest, "domain": `"acme/é"`},
		{"kind": `"write"`, "source_class": `"tool_response"`, "content_digest": digest, "quarantined": "true"},
		{"kind": `"release"`, "write": "2"},
		{"kind": `"decision"`, "action_id": `"pay-1"`, "influenced_by": "[1,2]"},
		{"kind": `"quarantine"`, "write": "1"},
		{"kind": `"decision"`, "influenced_by": "[2]"},
	}
	for i, line := range lines {
		line["seq"] = fmt.Sprint(i + 1)
		line["salt"] = `"` + keys.EncodeBase64(bytes.Repeat([]byte{byte(250 + i)}, 16)) + `"`
	}
	return lines
}

func spellChain(lines []chainLine) string {
	var text strings.Builder
	for _, line := range lines {
		var members []string
		for _, name := range slices.Sorted(maps.Keys(line)) {
			members = append(members, `"`+name+`":`+line[name])
		}
		text.WriteString("{" + strings.Join(members, ",") + "}\n")
	}
	return text.String()
}

// chainsWithOddMembers drops each member of each entry, and gives it each odd value.
func chainsWithOddMembers() (chains []string) {
	salt := strings.Repeat("A", 21)
	values := []string{
		"null", "true", "false", "0", "-0", "1", "2", "3", "-1", "1.0", "1e0", "01", "NaN", "9007199254740993", "{}",
		"[]", "[1,1]", "[0]", "[3]", "[9]", "[true]", "[1.0]", "[null]", "[[1]]", strings.Repeat("[", 2000) + strings.Repeat("]", 2000),
		`""`, `"1"`, `"write"`, `"release"`, `"decision"`, `"\ud800"`, `"\ud83d\ude00\u0000\u007f\u2028\/"`, "\"\xed\xa0\x80\"", "\"\t\"",
		`"` + salt + `"`, `"` + salt + `B"`, `"` + salt + `A=="`, `"` + salt + `A\n"`, `"+` + salt + `"`, `"` + salt + `AAA"`,
		`"` + strings.Repeat("A", 64) + `"`, `"` + strings.Repeat("a", 64) + `\n"`,
	}
	names := []string{
		"seq", "salt", "domain", "kind", "source_class", "content_digest", "quarantined", "write", "action_id", "influenced_by",
		"Seq", `s\u0065q`,
	}
	for i := range soundChain() {
		for _, name := range names {
			lines := soundChain()
			delete(lines[i], name)
			chains = append(chains, spellChain(lines))
			for _, value := range values {
				lines[i][name] = value
				chains = append(chains, spellChain(lines))
			}
		}
	}
	return chains
}

// chainsWithOddBytes cuts, overwrites and pads a chain at random places.
func chainsWithOddBytes(random *rand.Rand, count int) (chains []string) {
	pieces := []string{
		"", "\n", "\r\n", "\r", " ", "\t", "\v", "\f", "\x00", "\x1c", "\u0085", "\u00a0", "\u200b", "\u2028", "\u3000", "\uFEFF", "\xff",
		`"`, `\`, ",", "{}", "[]", "0", "a", "é",
	}
	for range count {
		text := spellChain(soundChain())
		for range 1 + random.IntN(2) {
			piece := pieces[random.IntN(len(pieces))]
			at := random.IntN(len(text) + 1)
			lineStart := strings.LastIndex(text[:at], "\n") + 1
			switch random.IntN(6) {
			case 0:
				text = text[:at]
			case 1:
				text = text[:at] + piece + text[min(at+1, len(text)):]
			case 2:
				text = text[:lineStart] + piece + text[lineStart:]
			case 3:
				text = text[:lineStart] + piece + "\n" + text[lineStart:]
			case 4:
				text = strings.ReplaceAll(text, "\n", piece+"\n")
			case 5:
				text = "\uFEFF" + strings.TrimSuffix(text, "\n")
			}
		}
		chains = append(chains, text)
	}
	return chains
}

// chainsWithLongLines pads the last line to sizes around the limit.
func chainsWithLongLines() (chains []string) {
	lines := soundChain()
	head := spellChain(lines[:5])
	last := strings.TrimSpace(spellChain(lines[5:]))
	for size := memory.MaxEntrySize - 2; size <= memory.MaxEntrySize; size++ {
		for _, end := range []string{"", "\n", "\r\n"} {
			chains = append(chains, head+last+strings.Repeat(" ", size-len(last))+end)
		}
	}
	return chains
}

func TestPythonRefusesTheChainsThatGoRefuses(t *testing.T) {
	t.Parallel()
	s := withPythonPackage(newShell(t))
	random := rand.New(rand.NewPCG(7, 7))
	chains := slices.Concat(chainsWithOddMembers(), chainsWithOddBytes(random, 1000), chainsWithLongLines())
	names := make([]string, len(chains))
	for i, text := range chains {
		names[i] = s.write(fmt.Sprint(i), []byte(text))
	}
	decisions := jsonLines[pythonDecision](producerScript(s, "memory_decide.py", names...))
	if len(decisions) != len(chains) {
		t.Fatalf("%d answers about %d chains", len(decisions), len(chains))
	}

	lineNumber := regexp.MustCompile(`line \d+:`)
	accepted := 0
	for i, text := range chains {
		decision := decisions[i]
		after := s.read(names[i])
		// All chains are replayed by logctl's code, and a sample by logctl itself.
		sampled := random.IntN(20) == 0
		before, err := memory.Replay(files.Text(strings.NewReader(text)))
		if err != nil || before.Seq() == 0 {
			place := lineNumber.FindString(fmt.Sprint(err))
			if decision.Refusal == "" || !strings.Contains(decision.Refusal, place) || string(after) != text {
				t.Errorf("Go says %v, and Python %+v, of %.2000q", err, decision, text)
			} else if sampled {
				s.logctl(2, "memory", "root", names[i]).says(place)
			}
			continue
		}
		accepted++
		chain, err := memory.Replay(files.Text(bytes.NewReader(after)))
		if err != nil || chain.Seq() != before.Seq()+1 || chain.Root() != decision.Root {
			t.Errorf("Go accepts %.2000q; after Python's %+v, it says %v, %v", text, decision, chain.Root(), err)
		} else if sampled {
			wantMemoryRoot(s, names[i], decision.Root)
		}
	}
	t.Logf("%d of %d chains are valid", accepted, len(chains))
	if accepted < len(chains)/20 || accepted > len(chains)/2 {
		t.Error("the damage does not test both sides")
	}
}
