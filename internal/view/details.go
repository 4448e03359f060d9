package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
)

const alteredMeaning = "This file was altered after it was sealed or signed, so no answer is drawn from it."

// Details returns what a report is about.
func Details(r *verify.Report) []Fact {
	if r.Altered {
		return alteredDetails(r)
	}
	list := contentDetails(r)
	if s := r.Signer; s != nil && r.Passed(finding.Issuer) {
		list = append(list, Fact{"signer", s.Issuer + " (" + strings.ReplaceAll(s.Method, "_", " ") + ")"})
	} else if s != nil {
		list = append(list, Fact{"signer", s.Issuer + " (the key's own word)"})
	}
	if l := r.Log; l != nil {
		at := Time(l.Time)
		if !l.DisputedTime.IsZero() {
			at = fmt.Sprintf("by %s (the log has said that its receipt's time, %s, is wrong)", at, Time(l.DisputedTime))
		} else if at != "" && !l.Inclusion.IsFirst() {
			at = "by " + at
		}
		list = append(list, Fact{"logged", strings.TrimSuffix(fmt.Sprintf("entry %d of %s, %s", l.Index, cmp.Or(l.Origin, "a trusted log"), at), ", ")})
	}
	if !r.WitnessedBy.IsZero() {
		list = append(list, Fact{"witnessed", "by " + Time(r.WitnessedBy)})
	}
	return list
}

// alteredDetails gives only what it takes to find the original.
func alteredDetails(r *verify.Report) []Fact {
	list := Facts("altered", alteredMeaning)
	if c := r.Content.Capsule; c != nil {
		list = append(list, Facts("claims to be", c.ID)...)
	}
	return list
}

func contentDetails(r *verify.Report) []Fact {
	switch content := r.Content; {
	case content.Capsule != nil && content.Capsule.IsObject:
		c := content.Capsule
		return Facts("capsule", c.ID, "action", c.ActionID, "agent", agent(r, c), "operator", cmp.Or(c.Operator, "(empty)"), "time", when(r, c),
			"parent", c.Parent, "relation", c.Relation)
	case content.MemoryRoot != nil:
		m := content.MemoryRoot
		return Facts("domain", m.Domain, "seq", fmt.Sprint(m.Seq), "root", m.ChainRoot.String())
	case content.Chain != nil:
		last := content.Chain.Last()
		return append(Facts("authz_ref", content.Chain.Ref(), "holder", last.Subject, "action", last.ActionID), authorityFacts(r.Authority)...)
	case content.Ledger != nil:
		return Facts("ledger", content.Ledger.ID, "nodes", fmt.Sprint(content.Ledger.Tree.Size), "root", content.Ledger.Tree.Root.String())
	case content.Log != nil && content.Log.After != nil:
		return Facts("says", fmt.Sprintf("the heads after that of size %d, up to this entry, have a wrong time", *content.Log.After))
	case content.Log != nil:
		return Facts("says", fmt.Sprintf("every later entry is admitted by rules %d", content.Log.Rules))
	case r.Statement != nil:
		return Facts("type", r.ContentType, "subject", r.Statement.Subject)
	}
	return Facts("verdict", r.Derived.TraceVerdict)
}

// agent clips the names that it joins, so that a long one cannot push the caveat out of sight.
func agent(r *verify.Report, c *capsule.Capsule) string {
	switch {
	case c.Developer == "" || r.Agent == verify.AgentBound:
		return c.Developer
	case r.Signer == nil:
		return Clip(c.Developer, 200) + " (the capsule's own word)"
	}
	return fmt.Sprintf("%s (the word of its signer, %s)", Clip(c.Developer, 200), Clip(r.Signer.Issuer, 150))
}

func when(r *verify.Report, c *capsule.Capsule) string {
	claimed := Clip(c.Timestamp, 60)
	switch t := r.Times; {
	case claimed == "":
		return ""
	case t != nil && t.Postdated:
		return fmt.Sprintf("by %s, when it was logged (POSTDATED: it claims %s)", Time(t.Effective), claimed)
	case t != nil && t.Late:
		return claimed + " (the agent's word: logged late)"
	case !r.Passed(finding.Time):
		return claimed + " (the agent's word)"
	}
	return claimed
}
