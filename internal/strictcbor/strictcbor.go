// Package strictcbor decodes CBOR with one spelling per meaning: no repeated
// keys, no indefinite lengths, and no conversions between types.
package strictcbor

import (
	"fmt"

	"github.com/fxamacker/cbor/v2"
)

// Raw is one encoded item.
type Raw = cbor.RawMessage

// Map is a map whose values are still encoded. Its keys are int64 or string,
// as COSE labels are.
type Map map[any]Raw

// Label is the type of a key in a Map.
type Label interface{ int64 | string }

// Item lists the types that Decode produces.
type Item interface {
	int64 | uint64 | string | []byte | [][]byte | []Raw | Map
}

// The major types of RFC 8949.
const (
	Unsigned = iota
	Negative
	Bytes
	Text
	Array
	Mapping
	Tag
)

var (
	decoder = must(cbor.DecOptions{
		DupMapKey:         cbor.DupMapKeyEnforcedAPF,
		IndefLength:       cbor.IndefLengthForbidden,
		IntDec:            cbor.IntDecConvertSignedOrFail,
		FieldNameMatching: cbor.FieldNameMatchingCaseSensitive,
		MaxNestedLevels:   16,
		MaxArrayElements:  4096,
		MaxMapPairs:       256,
	}.DecMode())
	untagged = must(cbor.DecOptions{
		DupMapKey:   cbor.DupMapKeyEnforcedAPF,
		IndefLength: cbor.IndefLengthForbidden,
		TagsMd:      cbor.TagsForbidden,
	}.DecMode())
	encoder = must(cbor.EncOptions{
		Sort:          cbor.SortCoreDeterministic,
		ShortestFloat: cbor.ShortestFloat16,
		NilContainers: cbor.NilContainerAsEmpty,
	}.EncMode())
)

// must is for calls whose arguments are fixed when the program is compiled.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Encode returns the deterministic encoding of v, whose type must be one that
// CBOR can represent.
func Encode[T any](v T) []byte { return must(encoder.Marshal(v)) }

// Unmarshal decodes into a struct. It converts between types as the cbor
// package does, so signed data goes through Decode instead.
func Unmarshal[T any](data []byte, into *T) error { return decoder.Unmarshal(data, into) }

// Is reports whether data starts with an item of the given major type.
func Is(data []byte, major byte) bool { return len(data) > 0 && data[0]>>5 == major }

// Has reports whether m has the label.
func Has[L Label](m Map, label L) bool { return m[label] != nil }

// Optional decodes the value under label, if there is one.
func Optional[L Label, T Item](m Map, label L, into *T) error {
	raw := m[label]
	if raw == nil {
		return nil
	} else if err := Decode(raw, into); err != nil {
		return fmt.Errorf("label %v: %w", label, err)
	}
	return nil
}

// Required decodes the value under label, which must exist.
func Required[L Label, T Item](m Map, label L, into *T) error {
	if !Has(m, label) {
		return fmt.Errorf("label %v is missing", label)
	}
	return Optional(m, label, into)
}

// Next splits the first item off a CBOR sequence.
func Next(sequence []byte) (item, rest []byte, err error) {
	rest, err = decoder.UnmarshalFirst(sequence, new(skip))
	return sequence[:len(sequence)-len(rest)], rest, err
}

type skip struct{}

func (*skip) UnmarshalCBOR([]byte) error { return nil }

// IsShortest reports whether data has no tags and would get no shorter if it
// were encoded again.
func IsShortest(data []byte) bool {
	var item any
	return untagged.Unmarshal(data, &item) == nil && len(Encode(item)) == len(data)
}
