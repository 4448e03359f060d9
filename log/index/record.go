package index

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Key is something that entries are looked up by: a kind and a value.
type Key string

// Kind says what a key's value means.
type Kind byte

// maxValue is the longest value that a key holds as it is. A longer one is
// still found, but cannot be read back.
const maxValue = 200

// Key returns the key with the given value.
func (k Kind) Key(value string) Key {
	if len(value) > maxValue {
		digest := sha256.Sum256([]byte(value))
		value = "\xff" + string(digest[:]) // neither text nor the length of a hash
	}
	return Key(string(rune(k)) + value)
}

// Number returns the key whose value is n.
func (k Kind) Number(n uint64) Key { return k.Key(string(binary.AppendUvarint(nil, n))) }

// hash is part of the stored format.
func (k Key) hash() uint64 {
	digest := sha256.Sum256([]byte(k))
	return binary.BigEndian.Uint64(digest[:])
}

// Record is what the index knows about one entry.
type Record struct {
	Position uint64
	Time     int64 // Unix microseconds, for range queries
	Keys     []Key
	// Closes is the position of an earlier entry that this one closes, or 0.
	Closes uint64
	// Note is kept for the caller, and is not searched.
	Note []byte
}

// Has reports whether the record has a key.
func (r *Record) Has(key Key) bool { return slices.Contains(r.Keys, key) }

// Value returns the value of the first key of a kind.
func (r *Record) Value(kind Kind) (string, bool) {
	for _, key := range r.Keys {
		if Kind(key[0]) == kind {
			return string(key[1:]), true
		}
	}
	return "", false
}

// Values returns the values of all keys of a kind.
func (r *Record) Values(kind Kind) (values []string) {
	for _, key := range r.Keys {
		if Kind(key[0]) == kind {
			values = append(values, string(key[1:]))
		}
	}
	return values
}

// Number returns the value of a key made by Kind.Number.
func (r *Record) Number(kind Kind) (uint64, bool) {
	value, ok := r.Value(kind)
	n, _ := binary.Uvarint([]byte(value))
	return n, ok
}

func (r *Record) encode() []byte {
	size := 32 + len(r.Note)
	for _, key := range r.Keys {
		size += 1 + len(key)
	}
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, size), uint64(r.Time))
	b = binary.AppendUvarint(binary.AppendUvarint(b, r.Closes), uint64(len(r.Keys)))
	for _, key := range r.Keys {
		b = append(append(b, byte(len(key))), key...)
	}
	return append(b, r.Note...)
}

// decodeRecord reads what encode wrote; a checksum has vouched for that.
func decodeRecord(position uint64, b []byte) *Record {
	in := reader(b)
	r := &Record{Position: position, Time: int64(in.uint64()), Closes: in.uvarint()}
	r.Keys = make([]Key, in.count())
	text := string(in) // one copy for all the keys
	for i := range r.Keys {
		key := in.bytes(int(in.byte()))
		end := len(text) - len(in)
		r.Keys[i] = Key(text[end-len(key) : end])
	}
	r.Note = in
	return r
}

// reader takes values off the front of a byte slice. Past its end it yields zeros.
type reader []byte

func (r *reader) bytes(n int) []byte {
	n = min(max(n, 0), len(*r))
	b := (*r)[:n]
	*r = (*r)[n:]
	return b
}

func (r *reader) byte() byte { return byte(r.fixed(1)) }

func (r *reader) uint64() uint64 { return r.fixed(8) }

func (r *reader) fixed(size int) uint64 {
	var b [8]byte
	copy(b[:], r.bytes(size))
	return binary.LittleEndian.Uint64(b[:])
}

func (r *reader) uvarint() uint64 {
	n, size := binary.Uvarint(*r)
	r.bytes(max(size, 1))
	return n
}

// count reads the length of a list whose items take a byte or more each.
func (r *reader) count() int { return int(min(r.uvarint(), uint64(len(*r)))) }
