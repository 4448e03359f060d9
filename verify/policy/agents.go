package policy

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/keys"
)

// Unbound returns those of a key's grants under which it may sign any agent's capsules.
func (d *Document) Unbound(key keys.Digest) (grants []*Issuer) {
	for i := range d.Issuers {
		grant := &d.Issuers[i]
		if grant.Key != nil && grant.Key.Thumbprint == key && len(grant.Operators) > 0 && len(grant.Developers) == 0 {
			grants = append(grants, grant)
		}
	}
	return grants
}

// Bind limits each of a key's unbound grants to some agents.
func (d *Document) Bind(key keys.Digest, developers []string) {
	d.Issuers = slices.Clone(d.Issuers)
	for _, grant := range d.Unbound(key) {
		grant.Developers = developers
	}
}

func (grant *Issuer) listsAgent(developer string) bool {
	return slices.ContainsFunc(grant.Developers, func(pattern string) bool { return matches(pattern, developer) })
}

// admitsAgent looks for one grant that has both names, so that a key's agent at
// one tenant is not thereby its agent at another.
func admitsAgent(grants []*Issuer, operator, developer string) bool {
	return slices.ContainsFunc(grants, func(grant *Issuer) bool {
		return Covers(grant.Operators, operator) && (developer == "" || len(grant.Developers) == 0 || grant.listsAgent(developer))
	})
}

// SpeaksFor reports whether the policy ties an agent's name to the identity,
// which signed as issuer. If not, the name is only the signer's own word.
func (id *Identity) SpeaksFor(operator, developer, issuer string) bool {
	return slices.ContainsFunc(id.grants, func(grant *Issuer) bool {
		// A root's patterns span all its leaves, and each leaf has only its own name.
		couldSignAs := developer == issuer || id.Method == ByPinnedKey && grant.allowsIssuer(developer)
		return Covers(grant.Operators, operator) && (couldSignAs || grant.listsAgent(developer))
	})
}

// MayProduce reports whether a key could itself register an agent's capsules.
func (p *Policy) MayProduce(key keys.Digest, operator, developer string) bool {
	m := p.members[key]
	return m != nil && admitsAgent(m.grants, operator, developer)
}
