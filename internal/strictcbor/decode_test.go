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
	f.Add([]byte("\xa3\x60\x01\x00\x02\x20\x03"))
	f.Fuzz(func(t *testing.T, data []byte) {
		agrees[int64](t, data)
		agrees[uint64](t, data)
		agrees[string](t, data)
		agrees[[]byte](t, data)
		agrees[[][]byte](t, data)
		agrees[[]Raw](t, data)
		mapAgrees(t, data)
	})
}

func mapAgrees(t *testing.T, data []byte) {
	var ours Map
	var theirs map[any]Raw
	if Decode(data, &ours) != nil || slices.ContainsFunc(data, func(b byte) bool { return b>>5 == Tag }) {
		return
	} else if err := decoder.Unmarshal(data, &theirs); err != nil || !bytes.Equal(Encode(ours), Encode(theirs)) {
		t.Errorf("%x: got %v, want %v (%v)", data, ours, theirs, err)
	}
	for key, want := range theirs {
		number, _ := key.(int64)
		got := Get(ours, number)
		if text, ok := key.(string); ok {
			got = Get(ours, text)
		}
		if !bytes.Equal(got, want) {
			t.Errorf("%x: label %v finds %x, want %x", data, key, got, want)
		}
	}
}

func TestHeadsAreTheCBORPackages(t *testing.T) {
	for shift := range 64 {
		for _, n := range []uint64{1<<shift - 1, 1 << shift, 23 + uint64(shift)} {
			if got, want := AppendHead(nil, Unsigned, n), Encode(n); !bytes.Equal(got, want) {
				t.Errorf("%d: got %x, want %x", n, got, want)
			}
		}
	}
}
