package jcs

import (
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"sync"
)

// Canonical returns the RFC 8785 form of v. It fails rather than change a
// number: one that overflows, or an integer beyond ±MaxSafeInteger.
func (v *Value) Canonical() ([]byte, error) { return v.appendTo(make([]byte, 0, 1536)) }

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Digest returns the SHA-256 of the canonical form.
func (v *Value) Digest() ([32]byte, error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	canonical, err := v.appendTo((*buffer)[:0])
	if err != nil {
		return [32]byte{}, err
	}
	*buffer = canonical
	return sha256.Sum256(canonical), nil
}

// stringKeysOnly refuses the maps whose keys json would turn into strings.
var stringKeysOnly = json.WithMarshalers(json.MarshalToFunc(func(_ *jsontext.Encoder, pointer any) error {
	if t := reflect.TypeOf(pointer).Elem(); t.Kind() == reflect.Map && t.Key().Kind() != reflect.String {
		return errors.New("a map's keys must be strings")
	}
	return errors.ErrUnsupported // leaves the value to json
}))

// Marshal returns the canonical JSON of a Go value.
func Marshal[T any](v T) ([]byte, error) {
	data, err := json.Marshal(v, stringKeysOnly)
	if err != nil {
		return nil, err
	}
	parsed, err := Parse(data)
	if err != nil {
		return nil, err
	}
	return parsed.Canonical()
}

func (v *Value) appendTo(b []byte) (_ []byte, err error) {
	switch v.Kind {
	case Null, Bool:
		return append(b, v.Text...), nil
	case String:
		return jsontext.AppendQuote(b, v.Text)
	case Number:
		return v.appendNumber(b)
	}
	brackets := "[]"
	if v.Kind == Object {
		brackets = "{}"
	}
	b = append(b, brackets[0])
	for i := range v.Items {
		if i > 0 {
			b = append(b, ',')
		}
		if v.Kind == Object {
			if b, err = jsontext.AppendQuote(b, v.Items[i].Name); err != nil {
				return nil, err
			}
			b = append(b, ':')
		}
		if b, err = v.Items[i].appendTo(b); err != nil {
			return nil, err
		}
	}
	return append(b, brackets[1]), nil
}

func (v *Value) appendNumber(b []byte) ([]byte, error) {
	if n, exact := v.Int(); exact {
		return strconv.AppendInt(b, n, 10), nil
	}
	f, err := strconv.ParseFloat(v.Text, 64)
	if err != nil || !v.IsFloat() {
		return nil, fmt.Errorf("number %.40s is out of range", v.Text)
	}
	if f == 0 { // also minus zero
		return append(b, '0'), nil
	}
	return jsontext.AppendFloat(b, f, 64), nil
}
