package integration

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// TestClass1MatchesTheReference compares the verdict, id, modes and findings of
// each mutant with those of the agent-action-capsule release.
func TestClass1MatchesTheReference(t *testing.T) {
	t.Parallel()
	python, sh := fixture.Python(t), newShell(t)
	type judged struct {
		class1Result
		File    string `json:"file"`
		Format4 bool   `json:"format4"`
	}
	script, original := filepath.Join(fixture.Root(), "integration", "testdata", "reference_mutants.py"), sh.write("capsule.json", fixture.Capsule("a").Sealed())
	expected := jsonLines[judged](sh.run(0, python, script, "1", original, "3000", "400"))
	reports := jsonLines[report](sh.logctl(1, "verify", "--json", "mutants"))
	if len(reports) != len(expected) {
		t.Fatalf("%d reports on %d capsules", len(reports), len(expected))
	}

	var compared, passed, differences int
	seen, bound := map[string]bool{}, map[string]bool{}
	for i, want := range expected {
		// The release refuses format 2, and predates the deferral binding and two notes.
		if !want.Format4 {
			continue
		}
		got := class1Of(reports[i])
		got.Findings = slices.DeleteFunc(got.Findings, func(f class1Finding) bool {
			if strings.HasPrefix(f.Code, "supersedes_") {
				bound[want.File] = true
			}
			return f.Code == "reference_type_unresolved" || f.Code == "deferral_binding_not_evaluated"
		})
		if bound[want.File] { // from here on, the race to supersede differs too
			continue
		}
		if compared++; want.OK {
			passed++
		}
		for _, f := range want.Findings {
			seen[f.Code] = true
		}
		if !got.equal(want.class1Result) {
			t.Errorf("%s:\n got %v\nwant %v\n%s", want.File, got, want.class1Result, sh.read("mutants/"+want.File))
			if differences++; differences == 5 {
				t.FailNow()
			}
		}
	}
	t.Logf("compared %d of %d capsules: %d pass, with %d distinct codes; %d ledgers met the deferral binding", compared, len(expected), passed, len(seen), len(bound))
	if compared < len(expected)*95/100 || passed < compared/5 || passed > compared*4/5 || len(seen) < 40 {
		t.Error("the mutants are too alike to show much")
	}
}
