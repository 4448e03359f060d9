// Package strictcbor decodes CBOR with one spelling per meaning: no repeated
// keys, no indefinite lengths, and no conversions between types.
package strictcbor

import (
	"encoding/binary"

	"github.com/fxamacker/cbor/v2"
)

// Raw is one encoded item.
type Raw = cbor.RawMessage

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

// AppendHead appends the shortest head of an item: an unsigned integer itself,
// or the length of a string, array or map whose content the caller appends.
func AppendHead(b []byte, major byte, n uint64) []byte {
	switch major <<= 5; {
	case n < 24:
		return append(b, major|byte(n))
	case n < 1<<8:
		return append(b, major|24, byte(n))
	case n < 1<<16:
		return binary.BigEndian.AppendUint16(append(b, major|25), uint16(n))
	case n < 1<<32:
		return binary.BigEndian.AppendUint32(append(b, major|26), uint32(n))
	}
	return binary.BigEndian.AppendUint64(append(b, major|27), n)
}

// AppendBytes appends a byte string.
func AppendBytes(b, content []byte) []byte {
	return append(AppendHead(b, Bytes, uint64(len(content))), content...)
}

// Unmarshal decodes into a struct. It converts between types as the cbor
// package does, so signed data goes through Decode instead.
func Unmarshal[T any](data []byte, into *T) error { return decoder.Unmarshal(data, into) }

// Is reports whether data starts with an item of the given major type.
func Is(data []byte, major byte) bool { return len(data) > 0 && data[0]>>5 == major }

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
