//go:build unix

package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestFindReadsOrCountsEverything(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range strings.Fields(`in/a.cose in/b.CBOR in/notes.txt in/.hidden.cose in/.git/c.json in/.follow-0123456789abcdef
		in/sub/d.jsonl archive/e.cose outside.cose in/ledger/manifest.json in/ledger/index.sqlite3 in/ledger/stray.cose
		in/ledger/segments/1.jsonl in/ledger/segments/2.jsonl in/ledger/segments/log-3.manifest.json in/ledger/segments/.archived/0.jsonl in/ledger/segments/.archived/notes`) {
		fixture.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		fixture.Check(t, os.WriteFile(path, nil, 0o600))
	}
	for link, target := range map[string]string{
		"in/feb": "../archive", "in/twice": "../archive", "in/sub/loop": "..", "in/up": "..", "in/self": "self",
		"in/gone": "absent", "in/gone.cose": "absent", "in/null.json": os.DevNull, "in/linked.cose": "../outside.cose",
	} {
		fixture.Check(t, os.Symlink(target, link))
	}
	fixture.Check(t, syscall.Mkfifo("in/pipe.cose", 0o600))
	fixture.Check(t, syscall.Mkfifo("in/ledger/segments/3.jsonl", 0o600))

	found := fixture.Must(Find([]string{"in", fixture.Must(filepath.Abs("archive"))}))
	var read, skipped []string
	for _, group := range found.Groups {
		read = append(read, strings.Join(group, "+"))
	}
	for _, s := range found.Skipped {
		skipped = append(skipped, s.Path)
	}
	want := strings.Fields("in/a.cose in/b.CBOR in/feb/e.cose in/gone.cose in/ledger/segments/.archived/0.jsonl+in/ledger/segments/1.jsonl+in/ledger/segments/2.jsonl in/linked.cose in/sub/d.jsonl")
	if !slices.Equal(read, want) {
		t.Errorf("read %q, want %q", read, want)
	}
	want = strings.Fields(`in/.git in/.hidden.cose in/gone in/ledger/stray.cose in/ledger/segments/3.jsonl in/ledger/segments/.archived/notes
		in/notes.txt in/null.json in/pipe.cose in/self in/up`)
	if !slices.Equal(skipped, want) {
		t.Errorf("skipped %q, want %q", skipped, want)
	}
}

func TestAClosedSubfolderIsAnInputThatCannotBeRead(t *testing.T) {
	t.Parallel()
	if os.Geteuid() == 0 {
		t.Skip("no folder is closed to root")
	}
	folder := t.TempDir()
	fixture.Check(t, os.Mkdir(filepath.Join(folder, "closed"), 0))
	groups := fixture.Must(Find([]string{folder})).Groups
	if len(groups) != 1 {
		t.Fatalf("found %q", groups)
	}
	if _, err := groups[0].Read(); !os.IsPermission(err) {
		t.Errorf("reading it: %v", err)
	}
}
