package input

import (
	"bytes"
	"testing"
)

// FuzzSplit holds that splitting loses nothing but white space and the SDK's
// bookkeeping, and that every item's line is in the file.
func FuzzSplit(f *testing.F) {
	for _, seed := range []string{
		"{\"a\":1}\r\n\r\n{\"b\":[2]}", "{\"a\":\n{\"b\":1}\n{\"c\"", "[\n {\"a\":1},\n {\"b\":2}\n]", `{"ledger":[{},{}]}`,
		"{\"kind\":\"checkpoint_stamp\"}\n{}", "{},\n{}", "\xff{", "1 2 \"x\"", `[{"granted_scopes":[]}]`,
		`{"a":"to{"capsule_id":"\"}","format_version":"4"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		rest, line, lines := data, 1, 1+bytes.Count(data, []byte("\n"))
		mayDrop := bytes.Contains(data, []byte("kind")) || bytes.Contains(data, []byte("record_type")) || bytes.Contains(data, []byte(`\u`))
		items := Split("f", data, 1)
		for _, item := range items {
			skipped, after, found := bytes.Cut(rest, item.Data)
			if !found || len(item.Data) == 0 || !mayDrop && len(bytes.Trim(skipped, whitespace)) > 0 || item.Line < line || item.Line > lines {
				t.Fatalf("item %q at line %d, after line %d and %q", item.Data, item.Line, line, skipped)
			}
			rest, line = after, item.Line
		}
		if !mayDrop && len(bytes.Trim(rest, whitespace)) > 0 {
			t.Fatalf("lost %q", rest)
		}
		if len(items) > 0 {
			source := &Source{Kind: Capsule, Items: items}
			_ = source.classify() // a package that it refuses keeps its items too
			if len(source.Items) == 0 {
				t.Fatal("no item is left")
			}
		}
	})
}
