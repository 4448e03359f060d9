package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestArchiveHasWhatItsDocsUse(t *testing.T) {
	t.Parallel()
	if fixture.Program(t, "git"); !files.Exists(filepath.Join(fixture.Root(), ".git")) {
		fixture.Missing(t, "a git checkout")
	}
	folder := t.TempDir()
	fixture.Check(t, copySource(fixture.Root(), folder))
	used := []string{"examples/ledger.jsonl", "python/pyproject.toml", "verify/testdata/payment.cose", "docker-compose.yml", "Dockerfile", "go.mod"}
	link := regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	for _, pattern := range []string{"*.md", "docs/*.md", "examples/*/*.md"} {
		for _, page := range fixture.Must(filepath.Glob(filepath.Join(folder, pattern))) {
			for _, match := range link.FindAllStringSubmatch(string(fixture.Must(os.ReadFile(page))), -1) {
				used = append(used, filepath.Join(strings.TrimPrefix(filepath.Dir(page), folder), match[1]))
			}
		}
	}
	for _, name := range used {
		if !files.Exists(filepath.Join(folder, name)) {
			t.Errorf("the archive lacks %s", name)
		}
	}
	if _, err := exec.LookPath(filepath.Join(folder, "examples/payment/run.sh")); err != nil {
		t.Error(err)
	}
}

func TestArchiveHasNoUntrackedFile(t *testing.T) {
	t.Parallel()
	root, folder := t.TempDir(), t.TempDir()
	git := func(args ...string) {
		fixture.Check(t, exec.CommandContext(t.Context(), fixture.Program(t, "git"), append([]string{"-C", root}, args...)...).Run())
	}
	for _, name := range []string{"README.md", "admin.jwk"} {
		fixture.Check(t, os.WriteFile(filepath.Join(root, name), nil, 0o600))
	}
	git("init")
	if copySource(root, folder) == nil {
		t.Error("a release with no docs was accepted")
	}
	git("add", "README.md")
	fixture.Check(t, copySource(root, folder))
	if copied := fixture.Must(os.ReadDir(folder)); len(copied) != 1 || copied[0].Name() != "README.md" {
		t.Errorf("copied %v", copied)
	}
}
