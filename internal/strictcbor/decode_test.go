package strictcbor

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

// agrees checks that whatever Decode accepts, the cbor package reads the same way.
func agrees[T Item](t *testing.T, data []byte) {
	var ours, theirs T
	if Decode(data, &ours) != nil {
		return
	} else if err := decoder.Unmarshal(data, &theirs); err == nil && !reflect.DeepEqual(ours, theirs) && !bytes.Contains(data, []byte("\xd9\xf7")) {
		t.Errorf("%x: got %#v, want %#v", data, ours, theirs) // the package drops the self-description tag
	} else if err != nil && !slices.ContainsFunc(data, func(b byte) bool { return b>>5 == Tag }) {
		t.Errorf("%x: accepted, though the cbor package says %v", data, err) // it also judges what is inside tags
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(Encode(map[any]any{1: -8, "name": []any{"x", 1.5, nil, []byte{1}}, -300: map[int]int{70000: 1 << 40}}))
	f.Add(Encode([][]byte{{}, make([]byte, 300)}))
	f.Add([]byte("\x82\xc1\x01\x61a"))
	f.Add([]byte("\xa2\x01\x01\x18\x01\x02"))
	f.Add([]byte("\x3b\x80\x00\x00\x00\x00\x00\x00\x00"))
	f.Add([]byte("\x61\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		agrees[int64](t, data)
		agrees[uint64](t, data)
		agrees[string](t, data)
		agrees[[]byte](t, data)
		agrees[[][]byte](t, data)
		agrees[[]Raw](t, data)
		agrees[Map](t, data)
	})
}
