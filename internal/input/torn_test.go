package input

import (
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func texts(items []Item) (texts []string, lines []int) {
	for _, item := range items {
		texts, lines = append(texts, string(item.Data)), append(lines, item.Line)
	}
	return texts, lines
}

func TestATearAtAnyByteSwallowsNothing(t *testing.T) {
	t.Parallel()
	torn := string(fixture.Capsule("torn").With("note", `ü"}{\`).With("list", []int{1, 2}).Sealed())
	whole := string(fixture.Capsule("whole").With("note", `{"}\\"{\`).Sealed())
	next := string(fixture.Capsule("next").Sealed())
	for size := 1; size < len(torn); size++ {
		for _, ending := range []string{"\n", "\r\n"} {
			fragment := torn[:size]
			got, lines := texts(Split("f", []byte(next+ending+fragment+whole+ending+next), 1))
			if !slices.Equal(got, []string{next, fragment, whole, next}) || !slices.Equal(lines, []int{1, 2, 2, 3}) {
				t.Fatalf("torn after %d bytes: lines %v hold %q", size, lines, got)
			}
		}
	}
}

func TestWhatFollowsATear(t *testing.T) {
	t.Parallel()
	const whole = `{"capsule_id":"1","format_version":"4"}`
	for text, want := range map[string][]string{
		`{"a":"x{"b":[` + whole:                      {`{"a":"x{"b":[`, whole},
		`{"a":` + whole + whole:                      {`{"a":`, whole, whole},
		"\x00\x00\x00" + whole:                       {"\x00\x00\x00", whole},
		"{\"a\n\x00" + whole:                         {"{\"a\n\x00", whole},
		`{"a":"x{"kind":"checkpoint_stamp"}`:         {`{"a":"x`},
		`{"a":{"format_version":"4"}` + "\n" + whole: {`{"a":{"format_version":"4"}`, whole},
	} {
		if got, _ := texts(Split("f", []byte(text), 1)); !slices.Equal(got, want) {
			t.Errorf("%q gave %q, want %q", text, got, want)
		}
	}
}
