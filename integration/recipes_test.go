package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
)

// TestRecipes runs every shell and Python block of two pages, in order.
func TestRecipes(t *testing.T) {
	t.Parallel()
	interpreters := map[string][]string{"python": {fixture.Python(t), "-c"}, "sh": {fixture.Program(t, "bash"), "-euc"}}
	fixture.Program(t, "curl")
	s := newShell(t).serve("data")
	fixture.Check(t, os.CopyFS(s.path("examples"), os.DirFS(filepath.Join(fixture.Root(), "examples"))))
	domain := testca.NewRoot("trust domain")
	writeHolder(s, "bundle", domain)
	writeHolder(s, "svid", domain.Leaf("spiffe://example.org/agent"))

	all := outcome{t: t}
	for _, page := range []string{"producers.md", "api.md"} {
		text := strings.ReplaceAll(string(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "docs", page)))), "http://127.0.0.1:8080", s.url)
		for _, block := range regexp.MustCompile("(?s)```(sh|python)\n(.*?)```").FindAllStringSubmatch(text, -1) {
			interpreter := interpreters[block[1]]
			all.stdout += s.with("CAPSULE_WITNESS=on").run(0, interpreter[0], interpreter[1], block[2]).stdout
		}
	}
	all.says("witness_receipt_obtained", "sbom.json is entry", `"operator":"acme"`)
	wantAnchoredFolder(s, "fetched.cose", "policy.cose", 1)
	if !strings.Contains(string(s.read("openapi.json")), `"openapi": "3.1.0"`) {
		t.Error("the log does not serve its description")
	}
	wantReplayPasses(s)
}
