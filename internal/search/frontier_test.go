package search

import (
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func TestAWideFrontierIsKeptForItsReader(t *testing.T) {
	reader, other := &policy.Reader{Key: fixture.Key().Public}, &policy.Reader{Key: fixture.Key().Public}
	for _, width := range []int{2, maxCursor - 3, maxCursor - 2, 5000} {
		f := &frontier{end: 9000}
		for i := range width {
			f.positions = append(f.positions, uint64(10+i))
		}
		cursor := fixture.Must(decodeCursor(encodeCursor(f.cursor(reader, 7))))
		for done := range uint64(100) {
			wide := &frontier{end: 9000, positions: append(slices.Clone(f.positions), 8000+done)}
			wide.cursor(other, done)
		}
		if got := resume(other, cursor); width > maxCursor && len(got.positions) > 0 {
			t.Errorf("width %d: another reader got the frontier", width)
		}
		if got := resume(reader, cursor); got.done != 7 || got.end != f.end || !slices.Equal(got.positions, f.positions) {
			t.Errorf("width %d: got %d positions between %d and %d", width, len(got.positions), got.done, got.end)
		}
	}
}
