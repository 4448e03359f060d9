package strictcbor

import (
	"errors"
	"fmt"
	"math"
	"unicode/utf8"
)

// The cbor package checks that the input is well formed and within the limits.
// This file then only cuts it up, which spares a statement several copies.

// Decode reads exactly one item, which must already have the type of into.
// Byte strings and Raw items share their memory with data.
func Decode[T Item](data []byte, into *T) error {
	if err := decoder.Wellformed(data); err != nil {
		return err
	}
	return decodeWellFormed(data, into)
}

func decodeWellFormed[T Item](data []byte, into *T) (err error) {
	major, n, rest := head(data)
	want := ""
	switch into := any(into).(type) {
	case *int64:
		if want = "an integer"; major <= Negative && n <= math.MaxInt64 {
			*into = integer(major, n)
			return nil
		}
	case *uint64:
		if want = "an unsigned integer"; major == Unsigned {
			*into = n
			return nil
		}
	case *string:
		if want = "text"; major == Text && utf8.Valid(rest) {
			*into = string(rest)
			return nil
		}
	case *[]byte:
		if want = "a byte string"; major == Bytes {
			*into = rest[:n:n]
			return nil
		}
	case *[]Raw:
		if want = "an array"; major == Array {
			*into = make([]Raw, n)
			for i := range *into {
				(*into)[i], rest = cut(rest)
			}
			return nil
		}
	case *[][]byte:
		if want = "an array"; major == Array {
			return byteStrings(n, rest, into)
		}
	case *Map:
		if want = "a map"; major == Mapping {
			*into, err = decodeMap(n, rest)
			return err
		}
	}
	return errors.New("not " + want)
}

func integer(major byte, n uint64) int64 {
	if major == Negative {
		return -1 - int64(n)
	}
	return int64(n)
}

func byteStrings(count uint64, data []byte, into *[][]byte) error {
	*into = make([][]byte, count)
	for i := range *into {
		major, n, rest := head(data)
		if major != Bytes {
			return fmt.Errorf("element %d: not a byte string", i)
		}
		(*into)[i], data = rest[:n:n], rest[n:]
	}
	return nil
}

// head returns the major type and the argument of a well-formed item, and what follows them.
func head(data []byte) (major byte, argument uint64, rest []byte) {
	major, argument, rest = data[0]>>5, uint64(data[0]&31), data[1:]
	if argument < 24 {
		return major, argument, rest
	}
	size := 1 << (argument - 24)
	argument = 0
	for _, b := range rest[:size] {
		argument = argument<<8 | uint64(b)
	}
	return major, argument, rest[size:]
}

// cut splits the first item off well-formed data.
func cut(data []byte) (item, rest []byte) {
	rest = data
	for pending := uint64(1); pending > 0; pending-- {
		var major byte
		var n uint64
		switch major, n, rest = head(rest); major {
		case Bytes, Text:
			rest = rest[n:]
		case Array:
			pending += n
		case Mapping:
			pending += 2 * n
		case Tag:
			pending++
		}
	}
	size := len(data) - len(rest)
	return data[:size:size], rest
}
