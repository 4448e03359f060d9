package register

import (
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/finding"
)

func (c *Candidate) admitPolicy() error {
	p := c.content.Policy
	var inForce log.Hash
	if c.policy != nil {
		inForce = c.policy.ID
	}
	if p.Origin != c.rules.origin {
		return finding.Errorf(finding.Policy, "origin_mismatch", "the policy is for %.200q, and this log is %q", p.Origin, c.rules.origin)
	} else if p.Previous != inForce {
		return finding.Errorf(CheckHistory, "policy_stale", "the policy must name the one in force, %v, as previous", inForce)
	}
	c.rules.parsed.Add(c.ID, p)
	return nil
}
