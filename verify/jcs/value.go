package jcs

import (
	"slices"
	"strconv"
	"strings"
)

// Kind is the JSON type of a Value.
type Kind byte

// The JSON types.
const (
	Null Kind = iota + 1
	Bool
	Number
	String
	Array
	Object
)

// MaxSafeInteger is the largest integer that every JSON reader holds exactly.
const MaxSafeInteger = 1<<53 - 1

// Value is a parsed JSON value. A nil *Value is an absent one, and the methods
// that only ask about a value accept it, so lookups can be chained.
type Value struct {
	Kind  Kind
	Name  string  // the member name, inside an object
	Text  string  // a string's content, or any other scalar as it was spelled
	Items []Value // an array's elements, or an object's members in canonical order
}

// Get returns an object's member, or nil.
func (v *Value) Get(name string) *Value {
	if v.Is(Object) {
		for i := range v.Items {
			if v.Items[i].Name == name {
				return &v.Items[i]
			}
		}
	}
	return nil
}

// Is reports whether v exists and has the given kind.
func (v *Value) Is(kind Kind) bool { return v != nil && v.Kind == kind }

// IsSet reports whether v exists and is not null.
func (v *Value) IsSet() bool { return v != nil && v.Kind != Null }

// IsTrue reports whether v is the literal true.
func (v *Value) IsTrue() bool { return v.Is(Bool) && v.Text == "true" }

// IsFloat reports whether v is a number spelled with a fraction or an exponent.
func (v *Value) IsFloat() bool { return v.Is(Number) && strings.ContainsAny(v.Text, ".eE") }

// Str returns a string's content, or "" for anything else.
func (v *Value) Str() string {
	if v.Is(String) {
		return v.Text
	}
	return ""
}

// Int returns v if it is spelled as an integer within ±MaxSafeInteger.
func (v *Value) Int() (int64, bool) {
	if !v.Is(Number) {
		return 0, false
	}
	n, err := strconv.ParseInt(v.Text, 10, 64)
	return n, err == nil && -MaxSafeInteger <= n && n <= MaxSafeInteger
}

// Elements returns an array's elements, or nil for anything else.
func (v *Value) Elements() []Value {
	if v.Is(Array) {
		return v.Items
	}
	return nil
}

// Without returns a copy of an object that lacks the named members.
func (v *Value) Without(names ...string) *Value {
	kept := slices.DeleteFunc(slices.Clone(v.Items), func(m Value) bool { return slices.Contains(names, m.Name) })
	return &Value{Kind: Object, Items: kept}
}

// InexactNumbers returns the numbers in v for which Int fails, at any depth.
func (v *Value) InexactNumbers() []*Value { return v.appendInexact(nil) }

func (v *Value) appendInexact(found []*Value) []*Value {
	if v.Kind == Number {
		if _, exact := v.Int(); !exact {
			return append(found, v)
		}
	}
	for i := range v.Items {
		if v.Items[i].Kind != String {
			found = v.Items[i].appendInexact(found)
		}
	}
	return found
}
