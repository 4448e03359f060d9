package register

import (
	"context"
	"maps"
	"slices"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func (c *Candidate) admitPolicy(ctx context.Context, history index.View, r *index.Record) error {
	if err := c.checkOrigin(); err != nil {
		return err
	}
	p := c.content.Policy
	var inForce log.Hash
	if c.policy != nil {
		inForce = c.policy.ID
	}
	version := max(c.policy.version(), p.Rules)
	switch {
	case p.Previous != inForce:
		return finding.Errorf(CheckHistory, "policy_stale", "the policy must name the one in force, %v, as previous", inForce)
	case p.RulesNeeded() > version:
		return finding.Errorf(finding.Policy, "policy_invalid", "developers, replaces and restarted_ledgers take admission rules %d", p.RulesNeeded())
	}
	if version >= policy.Rules2 {
		if err := c.checkDomains(ctx, history); err != nil {
			return err
		}
	}
	if version > c.policy.version() {
		r.Keys = append(r.Keys, keyRules.Number(uint64(version)))
	}
	r.Keys = append(r.Keys, c.newRestarts()...)
	c.rules.parsed.Add(c.ID, p)
	return nil
}

// checkDomains keeps each memory domain with one tenant. A domain that has roots
// stays with the tenant that logged them, even after its grants are gone.
func (c *Candidate) checkDomains(ctx context.Context, history index.View) error {
	p := c.content.Policy
	var before map[string]policy.Owners
	if c.policy != nil {
		before = c.policy.DomainOwners()
	}
	after := p.DomainOwners()
	if err := policy.CheckDomains(before, after); err != nil {
		return err
	}
	for _, domain := range slices.Sorted(maps.Keys(after)) {
		if maps.EqualFunc(before[domain], after[domain], slices.Equal) {
			continue
		}
		latest, err := history.Latest(ctx, KeyMemoryDomain.Key(domain))
		if err != nil {
			return err
		}
		if latest == nil {
			continue
		}
		var signer keys.Digest
		value, _ := latest.Value(KeySigner)
		copy(signer[:], value)
		tenants := latest.Values(keyTenant)
		if after[domain].With(p, signer, tenants).AreOneTenant() {
			continue
		}
		// A collision from under rules 1 may stay, but may not grow.
		if after[domain].AddsTo(before[domain]) || before[domain].With(c.policy.Policy, signer, tenants).AreOneTenant() {
			return policy.DomainShared(domain)
		}
	}
	return nil
}
