// Package jcs parses JSON strictly and writes it in the canonical form of
// RFC 8785.
//
// Nothing is repaired on the way in: repeated member names, invalid UTF-8 and
// lone surrogates are errors, and numbers keep their spelling so that callers
// can tell 1 from 1.0.
package jcs

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

// MaxDepth is the deepest nesting of arrays and objects that Parse accepts.
const MaxDepth = 128

// ErrTooDeep reports input nested deeper than MaxDepth.
var ErrTooDeep = fmt.Errorf("JSON is nested deeper than the limit of %d levels", MaxDepth)

type parser struct {
	decoder jsontext.Decoder
	input   bytes.Buffer
	source  string  // values are substrings of this, which saves a copy each
	open    []Value // items of the containers being read, innermost last
	// long has the lengths of a large input's long containers, by where they start.
	long    map[int]int
	outline bool
}

// maxPooled keeps the buffers of one huge input from staying in the pool.
const maxPooled = 64 << 10

var parsers = sync.Pool{New: func() any { return new(parser) }}

// Parse reads exactly one JSON value.
func Parse(data []byte) (*Value, error) { return parse(data, false) }

// Outline is Parse for a caller that reads only an object's members, and theirs.
// Arrays, and objects below those two levels, come back empty: they cost no
// memory, and only their syntax is checked.
func Outline(data []byte) (*Value, error) { return parse(data, true) }

func parse(data []byte, outline bool) (*Value, error) {
	p := parsers.Get().(*parser)
	p.outline = outline
	if len(data) <= maxPooled {
		defer parsers.Put(p)
	} else {
		p.long = longContainers(data)
	}
	p.input, p.source, p.open = *bytes.NewBuffer(data), string(data), p.open[:0]
	// Repeated names are found by sortMembers, where they cost nothing.
	p.decoder.Reset(&p.input, jsontext.AllowDuplicateNames(true))

	v, err := p.value()
	if errors.Is(err, io.EOF) {
		return nil, errors.New("no JSON value")
	} else if err != nil {
		return nil, err
	}
	if _, err := p.decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return nil, errors.New("data after the JSON value")
	}
	return &v, nil
}

func (p *parser) value() (Value, error) {
	kind := p.decoder.PeekKind()
	if kind == '{' || kind == '[' {
		return p.container(kind == '{')
	}
	raw, err := p.decoder.ReadValue()
	if err != nil {
		return Value{}, err
	}
	end := int(p.decoder.InputOffset())
	token := p.source[end-len(raw) : end]
	switch kind {
	case 'n':
		return Value{Kind: Null, Text: token}, nil
	case 't', 'f':
		return Value{Kind: Bool, Text: token}, nil
	case '0':
		return Value{Kind: Number, Text: token}, nil
	}
	if strings.IndexByte(token, '\\') < 0 {
		return Value{Kind: String, Text: token[1 : len(token)-1]}, nil
	}
	text, err := jsontext.AppendUnquote(nil, token)
	return Value{Kind: String, Text: string(text)}, err
}

func (p *parser) container(object bool) (Value, error) {
	v := Value{Kind: Array}
	if object {
		v.Kind = Object
	}
	depth := p.decoder.StackDepth()
	if depth == MaxDepth {
		return Value{}, ErrTooDeep
	}
	if p.outline && (!object || depth == 2) {
		_, err := p.decoder.ReadValue()
		return v, err
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return Value{}, err
	}
	// A long container is read straight into a slice of its own. Growing or
	// copying that would take several times its size.
	if length := p.long[int(p.decoder.InputOffset())-1]; length > 0 {
		v.Items = make([]Value, 0, length)
	}
	first := len(p.open)
	for next := p.decoder.PeekKind(); next != '}' && next != ']'; next = p.decoder.PeekKind() {
		item, err := p.value()
		if object && err == nil {
			name := item.Text
			item, err = p.value()
			item.Name = name
		}
		if err != nil {
			return Value{}, err
		}
		if v.Items != nil {
			v.Items = append(v.Items, item)
		} else {
			p.open = append(p.open, item)
		}
	}
	if _, err := p.decoder.ReadToken(); err != nil {
		return Value{}, err
	}
	if v.Items == nil {
		v.Items = p.take(first)
	}
	if !object {
		return v, nil
	}
	return v, sortMembers(v.Items)
}

// take removes the open items from first on.
func (p *parser) take(first int) []Value {
	items := slices.Clone(p.open[first:])
	clear(p.open[first:])
	p.open = p.open[:first]
	return items
}

func sortMembers(members []Value) error {
	slices.SortFunc(members, func(a, b Value) int { return compareUTF16(a.Name, b.Name) })
	for i := 1; i < len(members); i++ {
		if members[i].Name == members[i-1].Name {
			return fmt.Errorf("member name %.80q is repeated", members[i].Name)
		}
	}
	return nil
}

// compareUTF16 orders strings by their UTF-16 code units. That is code point
// order, except that U+E000 to U+FFFF come after the surrogate pairs.
func compareUTF16(a, b string) int {
	rank := func(r rune) rune {
		if 0xE000 <= r && r <= 0xFFFF {
			return r + utf8.MaxRune
		}
		return r
	}
	for a != "" && b != "" {
		if a[0] != b[0] && min(a[0], b[0]) < utf8.RuneSelf {
			return int(a[0]) - int(b[0])
		}
		ra, n := utf8.DecodeRuneInString(a)
		rb, _ := utf8.DecodeRuneInString(b)
		if ra != rb {
			return cmp.Compare(rank(ra), rank(rb))
		}
		a, b = a[n:], b[n:]
	}
	return cmp.Compare(len(a), len(b))
}
