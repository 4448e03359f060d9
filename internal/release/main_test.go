package main

import (
	"path/filepath"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestArchiveHasWhatItsDocsUse(t *testing.T) {
	folder := t.TempDir()
	fixture.Check(t, copyShipped(fixture.Root(), folder))
	for _, name := range []string{"examples/ledger.jsonl", "docs/producers.md", "docs/images/entry.png", "python/pyproject.toml", "python/src/capsulelog/__init__.py"} {
		if !files.Exists(filepath.Join(folder, name)) {
			t.Errorf("the archive lacks %s", name)
		}
	}
	if copyShipped(t.TempDir(), folder) == nil {
		t.Error("a release with no docs was accepted")
	}
}
