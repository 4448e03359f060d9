package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

const maxPageFindings = 50

// Entry is a report as a page shows it.
type Entry struct {
	Kind, Title string
	// Source says where the statement was found: an entry or a file.
	Source           string
	Verdict, Meaning string
	Tone             Tone
	Axes             []Axis
	Details          []Fact
	Checks           []Check
	Tally            string
	Findings         finding.List
	MoreFindings     int
	Hops             []Hop
	Path             *Path
	// Chain is for the caller to fill in: ancestors, this capsule, its children.
	Chain []Relative
	// Signers is also the caller's: every statement of the capsule, if it has several.
	Signers []Signer
}

// Signer is one statement of a capsule. Source says where it was found.
type Signer struct{ Issuer, Key, Source, Logged, Link string }

// SignerOf returns the line for a statement's report.
func SignerOf(source, link string, r *verify.Report) Signer {
	s := Signer{Issuer: "no signature was checked", Source: source, Link: link}
	if r.Signer != nil {
		s.Issuer, s.Key = r.Signer.Issuer, r.Signer.Key.String()
	}
	if r.Log != nil {
		s.Logged = Time(r.Log.Time)
	}
	return s
}

// Hop is one step of a delegation chain.
type Hop struct{ From, To, Scopes, Until string }

// Relative is a line of a capsule's chain. Without a Verdict it stands for
// capsules that are not shown.
type Relative struct {
	Role, Title, Link string
	Relation, Time    string
	Verdict           string
	Tone              Tone
	Marks             []string
}

// The roles in a chain.
const (
	Ancestor = "ancestor"
	Self     = "self"
	Child    = "child"
)

// EntryOf lays out a report.
func EntryOf(source string, r *verify.Report) *Entry {
	e := &Entry{Source: source, Meaning: meaning(r), Axes: Axes(r), Details: Details(r), Checks: Checks(r), Path: pathOf(r)}
	e.Kind, e.Title = heading(r)
	e.Verdict, e.Tone = Verdict(r)
	e.Findings, e.MoreFindings = Findings(r, maxPageFindings)
	counts := map[verify.Status]int{}
	for _, check := range e.Checks {
		counts[check.Status]++
	}
	e.Tally = Count(counts[verify.Passed]) + " passed, " + Count(counts[verify.Failed]) + " failed, " + Count(counts[verify.NotRun]) + " not run"
	if chain := r.Content.Chain; chain != nil {
		for _, hop := range chain.Hops {
			e.Hops = append(e.Hops, Hop{hop.Issuer, hop.Subject, strings.Join(hop.Scopes, ", "), Time(time.Unix(hop.ExpiresAt, 0))})
		}
	}
	return e
}

func heading(r *verify.Report) (kind, title string) {
	switch c := r.Content; {
	case c.Capsule != nil:
		return "Capsule", cmp.Or(c.Capsule.ActionID, "No action id")
	case c.MemoryRoot != nil:
		return "Memory root", c.MemoryRoot.Domain
	case c.Chain != nil:
		return "Delegation", "Authority for " + c.Chain.Last().Subject
	case c.Ledger != nil:
		return "Ledger checkpoint", c.Ledger.ID
	case c.Log != nil && c.Log.After != nil:
		return "Log statement", "A correction of the clock"
	case c.Log != nil:
		return "Log statement", fmt.Sprintf("Admission rules %d", c.Log.Rules)
	case c.Policy != nil:
		return "Policy", c.Policy.Origin
	case r.Statement != nil && verify.KindOf(r.ContentType) == verify.KindOutcome:
		return "Outcome", r.Statement.Subject
	case r.Statement != nil:
		return "Statement", cmp.Or(r.Statement.Subject, "No subject")
	case r.Checks[finding.Fork] != "":
		return "Evidence", "Evidence against a log"
	case r.Checks[finding.Trace] != "":
		return "TRACE", "TRACE records"
	}
	return "Input", "Malformed input"
}

// meaning spells out Verdict for someone who has not read the drafts.
func meaning(r *verify.Report) string {
	switch {
	case r.Altered:
		return alteredMeaning
	case !r.OK:
		return "At least one check failed. Do not rely on it; the findings say why."
	case r.Derived.Misbehaviour != "":
		return "This is evidence that the log misbehaved."
	case r.Anchored():
		return "Signed, unaltered and in the log. That fixes what the agent reported, not that the report is true."
	case r.Statement != nil && !r.Passed(finding.Signature):
		return "There was no key to check the signature with, so nothing says who made it."
	case r.Passed(finding.Receipt):
		return "Signed, unaltered and in the log."
	}
	return "No check failed, but nothing shows that it is in a log."
}
