// Package view puts a verifier's report into words, for terminals and pages alike.
package view

import (
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// Tone is how a statement should strike its reader. Words always say the same.
type Tone string

// The tones.
const (
	Good    Tone = "good"
	Bad     Tone = "bad"
	Notice  Tone = "notice"
	Unknown Tone = "unknown"
)

// Verdict returns a report's outcome in a word or two.
func Verdict(r *verify.Report) (string, Tone) {
	switch {
	case r.Altered:
		return "failed, altered", Bad
	case !r.OK:
		return "failed", Bad
	case r.Derived.Misbehaviour == verify.Fork:
		return "fork proven", Bad
	case r.Derived.Misbehaviour == verify.Rollback:
		return "rollback reported", Bad
	case r.Anchored():
		return "anchored", Good
	case r.Statement != nil && !r.Passed(finding.Signature):
		return "signature not checked", Unknown
	case r.Passed(finding.Receipt):
		return "logged", Good
	case r.Content.Capsule != nil:
		return "valid, " + r.Derived.Ledger, Notice
	}
	return "valid", Good
}

// Fact is a labelled value.
type Fact struct{ Label, Value string }

// IsCode reports whether the value is a digest or the like, rather than words.
func (f Fact) IsCode() bool { return len(f.Value) >= 43 && !strings.Contains(f.Value, " ") }

// Facts pairs labels with values, and leaves out the empty ones.
func Facts(pairs ...string) (list []Fact) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			list = append(list, Fact{pair[0], pair[1]})
		}
	}
	return list
}

// VerdictTone returns the tone of a verdict class.
func VerdictTone(class string) Tone {
	switch class {
	case "executed", "resolved":
		return Good
	case "blocked", "denied", "errored", "timeout", "engine_failure":
		return Bad
	case "deferred", "needs_decision", "hitl_dispatched", "escalated", "expired":
		return Notice
	}
	return Unknown
}

// Time formats a time for people, or gives "" for the zero time.
func Time(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format("2006-01-02 15:04:05 UTC")
}
