package input

import (
	"bytes"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// damageLength returns how much of data, which starts with a value that does
// not parse, belongs to that value. Reading picks up again at the next line that
// starts an object, or at a whole record that was appended to a torn line.
func damageLength(data []byte) (length int) {
	for line := range bytes.Lines(data) {
		if length > 0 && line[0] == '{' {
			break
		}
		if fragment, found := cutRecords(line); found {
			return length + len(fragment)
		}
		length += len(line)
	}
	return length
}

// cutRecords returns what comes before the whole records that end a line, if
// the line has both.
func cutRecords(line []byte) (fragment []byte, found bool) {
	fragment = bytes.TrimRight(line, whitespace)
	for {
		start := lastObject(fragment)
		if start < 0 || !isRecord(fragment[start:]) {
			return fragment, found
		}
		before := bytes.TrimRight(fragment[:start], whitespace)
		if len(before) == 0 {
			return fragment, found
		}
		fragment, found = before, true
	}
}

// lastObject returns the index of the brace that the last byte closes, or -1.
// It reads backwards, since a tear inside a string turns the meaning of every
// later quote around for a reader that comes from the front.
func lastObject(text []byte) int {
	if !bytes.HasSuffix(text, []byte("}")) {
		return -1
	}
	depth, inString := 0, false
	for i := len(text) - 1; i >= 0; i-- {
		switch {
		case text[i] == '"':
			backslashes := i - len(bytes.TrimRight(text[:i], `\`))
			if backslashes%2 == 0 {
				inString = !inString
			}
		case inString:
		case text[i] == '}':
			depth++
		case text[i] == '{':
			depth--
			if depth == 0 {
				return i
			}
		}
	}
	return -1
}

// isRecord tells a line of a ledger from an object that is only part of one.
func isRecord(object []byte) bool {
	if len(object) > maxItem {
		return false
	}
	v, _ := jcs.Parse(object)
	return v.Get("format_version") != nil && v.Get("capsule_id") != nil || isBookkeeping(object)
}
