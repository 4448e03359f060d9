// Package inert makes other people's text safe to show: it cannot move a
// terminal's cursor, reverse the words around it, or run in a spreadsheet.
package inert

import (
	"fmt"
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

// Cell is Text for CSV. A leading apostrophe keeps a spreadsheet from reading
// the cell as a formula, or as a number that it would round.
func Cell(s string) string {
	s = Text(s)
	trimmed := strings.TrimLeftFunc(s, unicode.IsSpace)
	first, _ := utf8.DecodeRuneInString(trimmed)
	numeric := unicode.IsDigit(first) && strings.Trim(trimmed, "0123456789.,eE+-/: ") == ""
	if numeric || strings.ContainsRune("=+-@'＝＋－＠", first) {
		return "'" + s
	}
	return s
}
