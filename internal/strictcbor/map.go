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

// Map is a map whose values are still encoded, in deterministic order. Headers
// have a handful of members, and a Go map would cost more than the rest of their parsing.
type Map []Member

// Member is one label of a Map, with its value.
type Member struct {
	Label Label
	Value Raw
}

// Label is an integer or a text, as in COSE. Its fields are those of its
// encoding, so labels sort as RFC 8949 asks.
type Label struct {
	major    byte
	argument uint64
	text     string
}

// Key lists the types that stand for a Label.
type Key interface{ int64 | string }

func labelOf[K Key](key K) Label {
	if text, ok := any(key).(string); ok {
		return Label{Text, uint64(len(text)), text}
	} else if n := any(key).(int64); n < 0 {
		return Label{major: Negative, argument: uint64(-1 - n)}
	}
	return Label{argument: uint64(any(key).(int64))}
}

// IsText reports whether the label is a text.
func (l Label) IsText() bool { return l.major == Text }

func (l Label) String() string {
	if l.IsText() {
		return l.text
	}
	return strconv.FormatInt(integer(l.major, l.argument), 10)
}

func (l *Label) compare(other *Label) int {
	if l.major != other.major {
		return int(l.major) - int(other.major)
	} else if l.argument != other.argument {
		return cmp.Compare(l.argument, other.argument)
	}
	return strings.Compare(l.text, other.text)
}

func (m Map) search(label Label) (i int, found bool) {
	for i < len(m) && m[i].Label.compare(&label) < 0 {
		i++
	}
	return i, i < len(m) && m[i].Label == label
}

// Get returns the value under a key, or nil.
func Get[K Key](m Map, key K) Raw {
	if i, found := m.search(labelOf(key)); found {
		return m[i].Value
	}
	return nil
}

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
	b := AppendHead(nil, Mapping, uint64(len(m)))
	for _, member := range m {
		b = append(AppendHead(b, member.Label.major, member.Label.argument), member.Label.text...)
		b = append(b, member.Value...)
	}
	return b, nil
}

func decodeMap(count uint64, data []byte) (Map, error) {
	m := make(Map, count)
	for i := range m {
		switch major, n, rest := head(data); {
		case major <= Negative && n <= math.MaxInt64:
			m[i].Label, data = Label{major: major, argument: n}, rest
		case major == Text && utf8.Valid(rest[:n]):
			m[i].Label, data = Label{Text, n, string(rest[:n])}, rest[n:]
		default:
			return nil, errors.New("a label is neither an integer nor text")
		}
		m[i].Value, data = cut(data)
	}
	slices.SortFunc(m, func(a, b Member) int { return a.Label.compare(&b.Label) })
	for i := 1; i < len(m); i++ {
		if m[i].Label == m[i-1].Label {
			return nil, fmt.Errorf("duplicate map key %.40q", m[i].Label.String())
		}
	}
	return m, nil
}

// Shared returns a label that both maps have, if there is one.
func Shared(a, b Map) (_ Label, found bool) {
	for len(a) > 0 && len(b) > 0 {
		if order := a[0].Label.compare(&b[0].Label); order == 0 {
			return a[0].Label, true
		} else if order < 0 {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return Label{}, false
}
