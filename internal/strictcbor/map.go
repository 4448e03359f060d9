package strictcbor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Map is a map whose values are still encoded, sorted by label. Headers have a
// handful of members, and a Go map would cost more than the rest of their parsing.
type Map []Member

// Member is one label of a Map, with its value.
type Member struct {
	Label Label
	Value Raw
}

// Label is an integer or a text, as in COSE.
type Label struct {
	IsText bool
	Number int64
	Text   string
}

// Key lists the types that stand for a Label.
type Key interface{ int64 | string }

func labelOf[K Key](key K) Label {
	if text, ok := any(key).(string); ok {
		return Label{IsText: true, Text: text}
	}
	return Label{Number: any(key).(int64)}
}

func (l Label) String() string {
	if l.IsText {
		return l.Text
	}
	return strconv.FormatInt(l.Number, 10)
}

func (l Label) compare(other Label) int {
	switch {
	case l.IsText && other.IsText:
		return strings.Compare(l.Text, other.Text)
	case l.IsText:
		return 1
	case other.IsText:
		return -1
	}
	return cmp.Compare(l.Number, other.Number)
}

func (m Map) search(label Label) (int, bool) {
	return slices.BinarySearchFunc(m, label, func(member Member, label Label) int { return member.Label.compare(label) })
}

// At returns the value under a label, or nil.
func (m Map) At(label Label) Raw {
	if i, found := m.search(label); found {
		return m[i].Value
	}
	return nil
}

// Get returns the value under a key, or nil.
func Get[K Key](m Map, key K) Raw { return m.At(labelOf(key)) }

// Has reports whether m has the key.
func Has[K Key](m Map, key K) bool { return Get(m, key) != nil }

// Set encodes a value under a key.
func Set[K Key, T any](m *Map, key K, value T) {
	member := Member{labelOf(key), Encode(value)}
	if i, found := m.search(member.Label); found {
		(*m)[i] = member
	} else {
		*m = slices.Insert(*m, i, member)
	}
}

// Optional decodes the value under a key, if there is one.
func Optional[K Key, T Item](m Map, key K, into *T) error {
	raw := Get(m, key)
	if raw == nil {
		return nil
	} else if err := decodeWellFormed(raw, into); err != nil {
		return fmt.Errorf("label %v: %w", key, err)
	}
	return nil
}

// Required decodes the value under a key, which must exist.
func Required[K Key, T Item](m Map, key K, into *T) error {
	if !Has(m, key) {
		return fmt.Errorf("label %v is missing", key)
	}
	return Optional(m, key, into)
}

// MarshalCBOR implements cbor.Marshaler.
func (m Map) MarshalCBOR() ([]byte, error) {
	plain := make(map[any]Raw, len(m))
	for _, member := range m {
		if member.Label.IsText {
			plain[member.Label.Text] = member.Value
		} else {
			plain[member.Label.Number] = member.Value
		}
	}
	return encoder.Marshal(plain)
}

func decodeMap(count uint64, data []byte) (Map, error) {
	m := make(Map, count)
	for i := range m {
		switch major, n, rest := head(data); {
		case major <= Negative && n <= math.MaxInt64:
			m[i].Label, data = labelOf(integer(major, n)), rest
		case major == Text && utf8.Valid(rest[:n]):
			m[i].Label, data = labelOf(string(rest[:n])), rest[n:]
		default:
			return nil, errors.New("a label is neither an integer nor text")
		}
		m[i].Value, data = cut(data)
	}
	slices.SortFunc(m, func(a, b Member) int { return a.Label.compare(b.Label) })
	for i := 1; i < len(m); i++ {
		if m[i].Label == m[i-1].Label {
			return nil, fmt.Errorf("duplicate map key %.40q", m[i].Label.String())
		}
	}
	return m, nil
}
