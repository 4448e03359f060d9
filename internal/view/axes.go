package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// Axis answers one of the three questions about an action.
type Axis struct {
	Name, Question string
	Answer         string
	Tone           Tone
	Facts          []Fact
}

// Axes returns may, did and why-believed, or nil if the report is not a capsule's.
func Axes(r *verify.Report) []Axis {
	c := r.Content.Capsule
	if c == nil || !c.IsObject {
		return nil
	}
	axes := []Axis{may(r, c), did(r, c), believed(r, c)}
	if !r.Void() {
		return axes
	}
	answer := "NO ANSWER: the content cannot be matched to its id or its signature"
	if r.Altered {
		answer = "NO ANSWER: the file was altered"
	}
	for i, a := range axes {
		axes[i] = Axis{Name: a.Name, Question: a.Question, Answer: answer, Tone: Bad}
	}
	return axes
}

func may(r *verify.Report, c *capsule.Capsule) Axis {
	a := Axis{Name: "may", Question: "Was it permitted?", Answer: "no authority named", Tone: Unknown}
	switch {
	case r.Checks[finding.PB1] == verify.Failed || r.Checks[finding.PB2] == verify.Failed:
		a.Answer, a.Tone = "NOT PERMITTED by the authority that it names", Bad
	case r.Passed(finding.PB1) && r.Authority != nil && !r.Authority.TimeProven:
		a.Answer, a.Tone, a.Facts = "permitted, if its time is true: that is the agent's word", Notice, authorityFacts(r.Authority)
	case r.Passed(finding.PB1):
		a.Answer, a.Tone, a.Facts = "permitted", Good, authorityFacts(r.Authority)
	case r.Findings.Has("authority_time_unproven"):
		a.Answer, a.Tone = "not proven: it was logged after its authority expired", Notice
	case r.Findings.Has("authority_holder_unproven"):
		a.Answer, a.Tone = "not proven: nothing shows that the authority's holder made it", Notice
	case c.Extension.AuthzRef != "":
		a.Answer, a.Facts = "authority claimed, not checked", Facts("reference", c.Extension.AuthzRef)
	}
	return a
}

func authorityFacts(a *verify.Authority) []Fact {
	if a == nil {
		return nil
	}
	bound, reach := "", "for one action, unless a capsule that is not in view used it first"
	if a.Standing {
		reach = "standing, for any number of actions"
	}
	if a.ActionHop != nil && *a.ActionHop == 0 {
		bound = "hop 0, the root"
	} else if a.ActionHop != nil {
		bound = fmt.Sprintf("hop %d, below the root", *a.ActionHop)
	}
	return Facts("authority", reach, "scopes", strings.Join(a.Scopes, ", "), "granted by", a.Root, "action set at", bound, "until", Time(a.ExpiresAt))
}

func did(r *verify.Report, c *capsule.Capsule) Axis {
	a := Axis{Name: "did", Question: "What was done?", Answer: cmp.Or(c.VerdictClass, "no verdict recorded"), Tone: VerdictTone(c.VerdictClass)}
	if c.Extension.DivergenceClass != "" {
		a.Answer += " for " + c.Extension.DivergenceClass
	}
	if r.Checks[finding.Class1] == verify.Failed || r.Checks[finding.PB4] == verify.Failed || r.Doubtful() {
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
	case r.Derived.Belief == verify.BeliefClean && r.Findings.Has("quarantine_underclaim"):
		a.Answer, a.Tone = "clean by its memory chain, though it claims otherwise", Notice
	case r.Derived.Belief == verify.BeliefClean && r.Findings.Has("memory_of_another_agent"):
		a.Answer, a.Tone = "clean by a memory chain that may be another agent's", Notice
	case r.Derived.Belief == verify.BeliefClean && r.Signer == nil && len(r.Content.Producers) == 0:
		a.Answer, a.Tone = "clean by the memory chain that it names, but no signature stands behind it", Notice
	case r.Derived.Belief == verify.BeliefClean:
		a.Answer, a.Tone = "clean", Good
	case claimsClean:
		a.Answer = "claimed clean, not checked"
	case c.Extension.QuarantineAttested != nil:
		a.Answer, a.Tone = "admits quarantined input, not checked", Notice
	case c.Extension.MemoryRoot != nil:
		a.Answer = "not checked"
	}
	a.Facts = Facts("memory", r.Derived.MemoryMode, "domain", r.Derived.MemoryDomain)
	return a
}
