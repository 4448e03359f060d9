package view

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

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
	{Name: finding.Time, Meaning: "Its first receipt does not contradict its timestamp"},
	{Name: finding.Witnesses, Meaning: "Witnesses cosigned that tree"},
	{Name: finding.Provenance, Meaning: "The provenance extension is well formed"},
	{Name: finding.PB1, Meaning: "A delegation covers this action and its signer"},
	{Name: finding.PB2, Meaning: "Its two authority references agree"},
	{Name: finding.PB3, Meaning: "The memory chain backs its claim"},
	{Name: finding.PB4, Meaning: "No divergence on an executed action"},
	{Name: finding.MemoryReceipt, Meaning: "The memory root is in the log"},
	{Name: finding.Memory, Meaning: "The digests lead to the root"},
	{Name: finding.Delegation, Meaning: "Every hop is signed, pinned and no wider"},
	{Name: finding.Policy, Meaning: "The policy is well formed"},
	{Name: finding.LogStatement, Meaning: "The log's own statement is well formed"},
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
		for _, name := range []finding.Check{finding.Class1, finding.Profile, finding.Time, finding.PB1, finding.PB2, finding.PB3, finding.PB4, finding.MemoryReceipt} {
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

// StatusTone returns the tone of a check's outcome.
func (c Check) StatusTone() Tone {
	return cmp.Or(map[verify.Status]Tone{verify.Passed: Good, verify.Failed: Bad}[c.Status], Unknown)
}
