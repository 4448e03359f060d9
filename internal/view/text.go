package view

import (
	"fmt"
	"io"
	"strings"

	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/verify"
)

const (
	maxTextFindings = 20
	maxTextValue    = 400
)

// Terminal writes for a person. Everything that it is given is made inert.
type Terminal struct {
	Out    io.Writer
	Colour bool
}

// Paint colours text by its tone.
func (t Terminal) Paint(tone Tone, text string) string {
	code := map[Tone]string{Good: "32", Bad: "1;31", Notice: "33"}[tone]
	if text = inert.Text(text); !t.Colour || code == "" {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Clip shortens text to about n characters.
func Clip(text string, n int) string {
	if len(text) <= n {
		return text
	} else if runes := []rune(text); len(runes) > n {
		return string(runes[:n-1]) + "…"
	}
	return text
}

// Line writes one labelled line, indented.
func (t Terminal) Line(label string, tone Tone, value string) {
	fmt.Fprintf(t.Out, "  %-13s %s\n", inert.Text(label), t.Paint(tone, Clip(value, maxTextValue)))
}

// Facts writes a line for each fact.
func (t Terminal) Facts(list []Fact) {
	for _, fact := range list {
		t.Line(fact.Label, Unknown, fact.Value)
	}
}

// Report writes a report about the named input.
func (t Terminal) Report(name string, r *verify.Report) {
	verdict, tone := Verdict(r)
	fmt.Fprintf(t.Out, "%s  %s\n", t.Paint(tone, strings.ToUpper(verdict)), inert.Text(name))
	t.Facts(Details(r))
	for _, axis := range Axes(r) {
		var parts []string
		for _, fact := range axis.Facts {
			parts = append(parts, fact.Label+" "+fact.Value)
		}
		if parts != nil {
			axis.Answer += " (" + strings.Join(parts, "; ") + ")"
		}
		t.Line(axis.Name, axis.Tone, axis.Answer)
	}
	for _, row := range []struct {
		status verify.Status
		tone   Tone
	}{{verify.Passed, Unknown}, {verify.Failed, Bad}, {verify.NotRun, Unknown}} {
		var names []string
		for _, check := range Checks(r) {
			if check.Status == row.status {
				names = append(names, string(check.Name))
			}
		}
		if names != nil {
			t.Line(StatusText(row.status), row.tone, strings.Join(names, " "))
		}
	}
	findings, more := Findings(r, maxTextFindings)
	for _, f := range findings {
		t.Line(string(f.Severity), SeverityTone(f.Severity), f.Code+": "+f.Detail)
	}
	if more > 0 {
		t.Line("", Unknown, fmt.Sprintf("and %d more findings; --json lists them all", more))
	}
	fmt.Fprintln(t.Out)
}
