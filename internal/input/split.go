package input

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"slices"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// The splitter only finds where values end. Whoever parses them is strict.
var lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}

const whitespace = " \t\r\n"

// cursor turns rising offsets into items with line numbers.
type cursor struct {
	file   string
	data   []byte
	offset int
	line   int
}

func (c *cursor) item(start, end, reportAt int) Item {
	c.line += bytes.Count(c.data[c.offset:reportAt], []byte("\n"))
	c.offset = reportAt
	return Item{c.file, c.line, c.data[start:end]}
}

// Split returns the JSON values in data, which starts on the given line. They
// may be one a line or spread over many. It leaves out the SDK's bookkeeping.
func Split(file string, data []byte, line int) (items []Item) {
	c := cursor{file: file, data: data, line: line}
	var decoder jsontext.Decoder
	for start := 0; ; {
		if start = len(data) - len(bytes.TrimLeft(data[start:], whitespace)); start == len(data) {
			return items
		}
		decoder.Reset(bytes.NewBuffer(data[start:]), lenient...)
		value, err := decoder.ReadValue()
		end, reportAt := start+len(value), start
		if err != nil {
			end = start + len(bytes.TrimRight(data[start:start+damageLength(data[start:])], whitespace))
			if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
				reportAt = min(start+int(syntax.ByteOffset), end-1)
			}
		}
		if !isBookkeeping(value) {
			items = append(items, c.item(start, end, reportAt))
		}
		start = end
	}
}

// isBookkeeping recognises the lines of a capsule-emit ledger that are not capsules.
func isBookkeeping(line []byte) bool {
	if len(line) > maxItem || bytes.Contains(line, []byte(`"format_version"`)) && !bytes.Contains(line, []byte(`"kind"`)) {
		return false
	}
	v, _ := jcs.Parse(line)
	kinds := []string{"checkpoint_stamp", "checkpoint_witness_backfill", "disclosure_record", "archived_segment"}
	return v.Get("format_version") == nil && (slices.Contains(kinds, v.Get("kind").Str()) || v.Get("record_type").Str() == "padding")
}

// splitList returns the elements of an array, or of {"ledger": [...]}.
func splitList(list Item) (elements []Item, isList bool) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(list.Data), lenient...)
	next := func() jsontext.Token {
		token, _ := decoder.ReadToken() // an error gives a token of no kind
		return token
	}
	opening := next().Kind()
	wrapped := opening == '{' && next().String() == "ledger" && next().Kind() == '['
	if opening != '[' && !wrapped {
		return nil, false
	}
	c := cursor{file: list.File, data: list.Data, line: list.Line}
	for decoder.PeekKind() != ']' {
		value, err := decoder.ReadValue()
		if err != nil {
			return nil, true
		}
		end := int(decoder.InputOffset())
		if !isBookkeeping(value) {
			elements = append(elements, c.item(end-len(value), end, end-len(value)))
		}
	}
	if next(); wrapped && next().Kind() != '}' {
		return nil, false
	}
	return elements, true
}
