package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// NoTenant is the empty operator. It is the SDK's default, so strangers share it.
const NoTenant = ""

// linesOfSuccession groups the keys that "replaces" links, in either direction.
// Each line is sorted.
func linesOfSuccession(grants []Issuer) map[keys.Digest][]keys.Digest {
	links := map[keys.Digest][]keys.Digest{}
	for _, grant := range grants {
		for _, old := range grant.Replaces {
			links[old] = append(links[old], grant.Key.Thumbprint)
			links[grant.Key.Thumbprint] = append(links[grant.Key.Thumbprint], old)
		}
	}
	lines := map[keys.Digest][]keys.Digest{}
	for start := range links {
		if lines[start] != nil {
			continue
		}
		line, found := []keys.Digest{start}, map[keys.Digest]bool{start: true}
		for i := 0; i < len(line); i++ {
			for _, next := range links[line[i]] {
				if !found[next] {
					found[next] = true
					line = append(line, next)
				}
			}
		}
		slices.SortFunc(line, func(a, b keys.Digest) int { return slices.Compare(a[:], b[:]) })
		for _, key := range line {
			lines[key] = line
		}
	}
	return lines
}

// Line returns a key together with those that it replaces or that replace it.
// They count as one producer. The caller must not change the list.
func (p *Policy) Line(key keys.Digest) []keys.Digest {
	if line := p.lines[key]; line != nil {
		return line
	}
	return []keys.Digest{key}
}

// Owners are the producers that hold one memory domain, each with the operators that it writes for.
type Owners map[string][]string

// producer names a key's line. It is the same for all the keys in it.
func (p *Policy) producer(key keys.Digest) string { return p.Line(key)[0].String() }

// DomainOwners returns the owners of each memory domain. Revoked keys count,
// since the domain's roots are still theirs.
func (p *Policy) DomainOwners() map[string]Owners {
	domains := map[string]Owners{}
	for _, grant := range p.Issuers {
		if len(grant.MemoryDomains) == 0 {
			continue
		}
		var producer string
		operators := grant.Operators
		if grant.Key != nil {
			producer, operators = p.producer(grant.Key.Thumbprint), p.members[grant.Key.Thumbprint].writes
		} else { // roots come and go, and one may serve several tenants
			producer = fmt.Sprintf("%q for %q", grant.Patterns, grant.Operators)
		}
		for _, domain := range grant.MemoryDomains {
			if domains[domain] == nil {
				domains[domain] = Owners{}
			}
			domains[domain][producer] = union(domains[domain][producer], operators)
		}
	}
	return domains
}

// AreOneTenant reports whether there is one owner, or an operator that all write for.
func (o Owners) AreOneTenant() bool {
	if len(o) < 2 {
		return true
	}
	common := []string{Everyone}
	for _, operators := range o {
		common = slices.DeleteFunc(SharedOperators(common, operators), func(operator string) bool { return operator == NoTenant })
	}
	return len(common) > 0
}

// With returns the owners and one more: a key that wrote for some operators.
func (o Owners) With(p *Policy, key keys.Digest, operators []string) Owners {
	more := maps.Clone(o)
	more[p.producer(key)] = union(more[p.producer(key)], operators)
	return more
}

// CheckDomains refuses a policy that newly gives a memory domain to two tenants.
// A collision that the previous policy had may stay, but may not grow.
func CheckDomains(previous, next map[string]Owners) error {
	for _, domain := range slices.Sorted(maps.Keys(next)) {
		before, after := previous[domain], next[domain]
		if !after.AreOneTenant() && (before.AreOneTenant() || after.AddsTo(before)) {
			return DomainShared(domain)
		}
	}
	return nil
}

// AddsTo reports whether one of the owners is not among those before.
func (o Owners) AddsTo(before Owners) bool {
	for producer := range o {
		if _, known := before[producer]; !known {
			return true
		}
	}
	return false
}

// DomainShared is the refusal of a policy that gives a tenant's memory domain to another.
func DomainShared(domain string) error {
	return finding.Errorf(finding.Policy, "memory_domain_shared",
		"memory domain %.200q would belong to keys with no operator in common; give each tenant's domain a name of its own, such as OPERATOR/AGENT, or say with --replaces that one key continues the other", domain)
}

// SharedOperators returns, sorted, the operators that both lists cover.
func SharedOperators(a, b []string) []string {
	aCovers, bCovers := coverage(a), coverage(b)
	shared := slices.DeleteFunc(slices.Concat(a, b), func(operator string) bool { return !aCovers(operator) || !bCovers(operator) })
	slices.Sort(shared)
	return slices.Compact(shared)
}

// coverage is Covers for many questions about one list.
func coverage(operators []string) func(operator string) bool {
	listed := make(map[string]bool, len(operators))
	for _, operator := range operators {
		listed[operator] = true
	}
	return func(operator string) bool { return listed[operator] || listed[Everyone] }
}
