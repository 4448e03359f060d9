package jcs_test

import (
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

func allocatedBy(parse func([]byte) (*jcs.Value, error), data []byte) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, _ = parse(data)
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestALongArrayIsHeldOnce(t *testing.T) {
	const count = 100_000
	start := `{"a\"[,":"\\","blob":[` + strings.Repeat("0,", count)
	for _, text := range []string{start + "0]}", start, "[" + strings.Repeat(",", 2*count)} {
		data := []byte(text)
		agreesWithJSONText(t, data)
		if got := allocatedBy(jcs.Parse, data); got > count*int(unsafe.Sizeof(jcs.Value{}))*5/4 {
			t.Errorf("Parse of %.30s took %d bytes", text, got)
		}
		if got := allocatedBy(jcs.Outline, data); got > 2*len(data) {
			t.Errorf("Outline of %.30s took %d bytes", text, got)
		}
	}
}

func TestOutlineKeepsTwoLevelsOfMembers(t *testing.T) {
	v, err := jcs.Outline([]byte(`{"a":[1],"b":{"c":"text","d":{"e":1},"f":[2]},"g":3}`))
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := v.Canonical(); string(got) != `{"a":[],"b":{"c":"text","d":{},"f":[]},"g":3}` {
		t.Errorf("got %s", got)
	}
	if _, err := jcs.Outline([]byte(`{"a":[1,]}`)); err == nil {
		t.Error("what it skips may be malformed")
	}
}
