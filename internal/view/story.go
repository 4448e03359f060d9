// Package view puts a verifier's report into words, for terminals and pages alike.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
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

// Axis answers one of the three questions about an action.
type Axis struct {
	Name, Question string
	Answer         string
	Tone           Tone
	Facts          []Fact
}

// Facts pairs labels with values, and leaves out the empty ones.
func Facts(pairs ...string) (list []Fact) {
	for pair := range slices.Chunk(pairs, 2) {
		if pair[1] != "" {
			list = append(list, Fact{pair[0], pair[1]})
		}
	}
	return list
}

// Axes returns may, did and why-believed, or nil if the report is not a capsule's.
func Axes(r *verify.Report) []Axis {
	c := r.Content.Capsule
	if c == nil || !c.IsObject {
		return nil
	}
	return []Axis{may(r, c), did(r, c), believed(r, c)}
}

func may(r *verify.Report, c *capsule.Capsule) Axis {
	a := Axis{Name: "may", Question: "Was it permitted?", Answer: "no authority named", Tone: Unknown}
	switch {
	case r.Checks[finding.PB1] == verify.Failed || r.Checks[finding.PB2] == verify.Failed:
		a.Answer, a.Tone = "NOT PERMITTED by the authority that it names", Bad
	case r.Passed(finding.PB1):
		a.Answer, a.Tone, a.Facts = "permitted", Good, authorityFacts(r.Authority)
	case c.Extension.AuthzRef != "":
		a.Answer, a.Facts = "authority claimed, not checked", Facts("reference", c.Extension.AuthzRef)
	}
	return a
}

func authorityFacts(a *verify.Authority) []Fact {
	if a == nil {
		return nil
	}
	bound := ""
	if a.ActionHop != nil && *a.ActionHop == 0 {
		bound = "hop 0, the root"
	} else if a.ActionHop != nil {
		bound = fmt.Sprintf("hop %d, below the root", *a.ActionHop)
	}
	return Facts("scopes", strings.Join(a.Scopes, ", "), "granted by", a.Root, "action set at", bound, "until", Time(a.ExpiresAt))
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

func did(r *verify.Report, c *capsule.Capsule) Axis {
	a := Axis{Name: "did", Question: "What was done?", Answer: cmp.Or(c.VerdictClass, "no verdict recorded"), Tone: VerdictTone(c.VerdictClass)}
	if c.Extension.DivergenceClass != "" {
		a.Answer += " for " + c.Extension.DivergenceClass
	}
	failed := func(check finding.Check) bool { return r.Checks[check] == verify.Failed }
	if slices.ContainsFunc([]finding.Check{finding.Class1, finding.Signature, finding.Issuer, finding.PB4}, failed) {
		a.Answer, a.Tone = "NOT CREDIBLE: claims "+a.Answer, Bad
	}
	decision := c.Decision
	if c.Approver != "" {
		decision += " by " + c.Approver
	}
	a.Facts = Facts("effect", c.EffectType, "status", c.EffectStatus, "decision", decision)
	return a
}

func believed(r *verify.Report, c *capsule.Capsule) Axis {
	a := Axis{Name: "why-believed", Question: "Was the belief clean?", Answer: "no memory named", Tone: Unknown}
	claimsClean := c.Extension.QuarantineAttested != nil && *c.Extension.QuarantineAttested
	switch {
	case r.Derived.Belief == verify.BeliefQuarantined && claimsClean:
		a.Answer, a.Tone = "QUARANTINED input drove it, though it claims otherwise", Bad
	case r.Derived.Belief == verify.BeliefQuarantined:
		a.Answer, a.Tone = "quarantined input, which it does not deny", Notice
	case r.Checks[finding.PB3] == verify.Failed:
		a.Answer, a.Tone = "CONTRADICTED by the memory chain", Bad
	case r.Derived.Belief == verify.BeliefClean:
		a.Answer, a.Tone = "clean", Good
	case claimsClean:
		a.Answer = "claimed clean, not checked"
	case c.Extension.MemoryRoot != nil:
		a.Answer = "not checked"
	}
	a.Facts = Facts("memory", r.Derived.MemoryMode, "domain", r.Derived.MemoryDomain)
	return a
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

// Check is one check, explained.
type Check struct {
	Name    finding.Check
	Meaning string
	Status  verify.Status
}

var explained = []Check{
	{Name: finding.Format, Meaning: "The statement is well formed"},
	{Name: finding.Signature, Meaning: "The signature holds"},
	{Name: finding.Issuer, Meaning: "The signer is trusted for this"},
	{Name: finding.Class1, Meaning: "The capsule is consistent and matches its id"},
	{Name: finding.Profile, Meaning: "It keeps the drafts' other rules"},
	{Name: finding.Producer, Meaning: "Its envelope comes from a trusted producer"},
	{Name: finding.Receipt, Meaning: "The receipt proves it is in the log"},
	{Name: finding.Witnesses, Meaning: "Witnesses cosigned that tree"},
	{Name: finding.Provenance, Meaning: "The provenance extension is well formed"},
	{Name: finding.PB1, Meaning: "A delegation covers this action"},
	{Name: finding.PB2, Meaning: "Its two authority references agree"},
	{Name: finding.PB3, Meaning: "The memory chain backs its claim"},
	{Name: finding.PB4, Meaning: "No divergence on an executed action"},
	{Name: finding.MemoryReceipt, Meaning: "The memory root is in the log"},
	{Name: finding.Memory, Meaning: "The digests lead to the root"},
	{Name: finding.Delegation, Meaning: "Every hop is signed, pinned and no wider"},
	{Name: finding.Policy, Meaning: "The policy is well formed"},
	{Name: finding.Outcome, Meaning: "The outcome is strict JSON"},
	{Name: finding.Ledger, Meaning: "The checkpoint is consistent"},
	{Name: finding.Trace, Meaning: "The TRACE records hold"},
	{Name: finding.Revocation, Meaning: "No key is revoked"},
	{Name: finding.Fork, Meaning: "The two trees provably disagree"},
	{Name: finding.Require, Meaning: "Everything demanded was shown"},
}

// CheckNames returns every check that a report can have.
func CheckNames() (names []string) {
	for _, check := range explained {
		names = append(names, string(check.Name))
	}
	return names
}

// Checks returns a report's checks in reading order. Those about capsules are
// left out for a statement that holds none.
func Checks(r *verify.Report) (checks []Check) {
	statuses := maps.Clone(r.Checks)
	if r.Content.Capsule == nil {
		for _, name := range []finding.Check{finding.Class1, finding.Profile, finding.PB1, finding.PB2, finding.PB3, finding.PB4, finding.MemoryReceipt} {
			if statuses[name] == verify.NotRun {
				delete(statuses, name)
			}
		}
	}
	for _, check := range explained {
		if check.Status = statuses[check.Name]; check.Status != "" {
			checks = append(checks, check)
		}
	}
	return checks
}

// StatusText returns a status in words.
func StatusText(s verify.Status) string { return strings.ReplaceAll(string(s), "_", " ") }

// SeverityTone returns the tone of a severity.
func SeverityTone(s finding.Severity) Tone {
	return cmp.Or(map[finding.Severity]Tone{finding.Error: Bad, finding.Warning: Notice}[s], Unknown)
}

// Findings returns a report's gravest findings, up to a limit, and how many more it has.
func Findings(r *verify.Report, limit int) (shown finding.List, more int) {
	order := []finding.Severity{finding.Error, finding.Warning, finding.Info}
	shown = slices.SortedStableFunc(slices.Values(r.Findings), func(a, b finding.Finding) int {
		return slices.Index(order, a.Severity) - slices.Index(order, b.Severity)
	})
	return shown[:min(len(shown), limit)], max(len(shown)-limit, 0)
}
