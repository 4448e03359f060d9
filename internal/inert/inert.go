// Package inert makes other people's text safe to show: it cannot move a
// terminal's cursor, reverse the words around it, or run in a spreadsheet.
package inert

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// active reports whether a character does something, rather than show something.
func active(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return r == utf8.RuneError || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

func escape(s string, keep rune) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r != keep && active(r) }) {
		return s
	}
	var b strings.Builder
	for _, r := range s {
		if r == keep || !active(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}

// Text spells out control and formatting characters, as JSON escapes.
func Text(s string) string { return escape(s, -1) }

// Lines is Text that keeps line feeds. Valid JSON without tabs keeps its meaning.
func Lines(s string) string { return escape(s, '\n') }

// converted matches what a spreadsheet takes for a number, a date, a time, a
// truth value or an error, in its English spellings.
var converted = regexp.MustCompile(`(?i)^\s*(?:true\s*|false\s*|#.*|` + numberParts + `\p{Nd}(?:\p{Nd}|` + numberParts + `)*)$`)

const numberParts = `(?:[\p{Zs}.,:/()%e+\-\p{Sc}]|[ap]m|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|` +
	`aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)*`

// Cell is Text for CSV. An apostrophe keeps a spreadsheet from running the cell
// as a formula, or converting it. Where lists are separated by semicolons, each
// of those starts a cell too.
func Cell(s string) string {
	parts := strings.Split(Text(s), ";")
	for i, part := range parts {
		first, _ := utf8.DecodeRuneInString(strings.TrimLeftFunc(part, func(r rune) bool { return unicode.IsSpace(r) || r == '"' }))
		if strings.ContainsRune("=+-@'＝＋－＠", first) || len(parts) == 1 && converted.MatchString(part) {
			parts[i] = "'" + part
		}
	}
	return strings.Join(parts, ";")
}
