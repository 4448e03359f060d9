// Package view puts a verifier's report into words, for terminals and pages alike.
package view

import (
	"cmp"
	"fmt"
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

// Details returns what a report is about.
func Details(r *verify.Report) (list []Fact) {
	switch content := r.Content; {
	case content.Capsule != nil && content.Capsule.IsObject:
		c := content.Capsule
		list = Facts("capsule", c.ID, "action", c.ActionID, "agent", c.Developer, "operator", cmp.Or(c.Operator, "(empty)"), "time", c.Timestamp,
			"parent", c.Parent, "relation", c.Relation)
	case content.MemoryRoot != nil:
		m := content.MemoryRoot
		list = Facts("domain", m.Domain, "seq", fmt.Sprint(m.Seq), "root", m.ChainRoot.String())
	case content.Chain != nil:
		last := content.Chain.Last()
		list = append(Facts("authz_ref", content.Chain.Ref(), "holder", last.Subject, "action", last.ActionID), authorityFacts(r.Authority)...)
	case content.Ledger != nil:
		list = Facts("ledger", content.Ledger.ID, "nodes", fmt.Sprint(content.Ledger.Tree.Size), "root", content.Ledger.Tree.Root.String())
	case r.Statement != nil:
		list = Facts("type", r.ContentType, "subject", r.Statement.Subject)
	default:
		list = Facts("verdict", r.Derived.TraceVerdict)
	}
	if s := r.Signer; s != nil && r.Passed(finding.Issuer) {
		list = append(list, Fact{"signer", s.Issuer + " (" + strings.ReplaceAll(s.Method, "_", " ") + ")"})
	} else if s != nil {
		list = append(list, Fact{"signer", s.Issuer + " (the key's own word)"})
	}
	if l := r.Log; l != nil {
		list = append(list, Fact{"logged", strings.TrimSuffix(fmt.Sprintf("entry %d of %s, %s", l.Index, cmp.Or(l.Origin, "a trusted log"), Time(l.Time)), ", ")})
	}
	return list
}
