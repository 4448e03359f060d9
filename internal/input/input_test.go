package input

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestReadTellsKindsAndLines(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, text string
		kind       Kind
		lines      []int
	}{
		{"a.json", "\n{\n}", Capsule, []int{2}},
		{"a.jsonl", "@", Ledger, []int{1}},
		{"a.json", "[\r\n @,\r\n\r\n @\r\n]", Ledger, []int{2, 4}},
		{"a.json", "{\"ledger\": [@,\n@]}", Ledger, []int{1, 2}},
		{"a.json", `{"ledger": [@], "format_version": "4"}`, Capsule, []int{1}},
		{"a.json", "[1, 2]", Capsule, []int{1}},
		{"a.json", "[\n @,\n oops\n]", Capsule, []int{3}},
		{"a.jsonl", "{\"torn\":\n@\n@", Ledger, []int{1, 2, 3}},
		{"a.jsonl", "{\"kind\":\"checkpoint_stamp\"}\n{\"record_type\":\"padding\"}\n@", Ledger, []int{3}},
		{"a.jsonl", `{"kind":"checkpoint_stamp","format_version":"4"}`, Ledger, []int{1}},
		{"a.json", `[{"granted_scopes":[]},{}]`, Delegation, []int{1}},
		{"a.jsonl", "{\"eat_profile\":\"\"}\n{}", Trace, []int{1, 2}},
		{"a.json", "\xd2\x84", Statement, []int{0}},
	} {
		path := filepath.Join(t.TempDir(), c.name)
		fixture.Check(t, os.WriteFile(path, []byte(strings.ReplaceAll(c.text, "@", `{"format_version":"4"}`)), 0o600))
		source, err := Group{path}.Read()
		fixture.Check(t, err)
		var lines []int
		for _, item := range source.Items {
			lines = append(lines, item.Line)
		}
		if source.Kind != c.kind || !slices.Equal(lines, c.lines) {
			t.Errorf("%q: kind %d at lines %v, want %d at %v", c.text, source.Kind, lines, c.kind, c.lines)
		}
	}
}
