package policy

import (
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// The ways in which a key is tied to an iss.
const (
	ByPinnedKey   = "pinned_key"
	ByCertificate = "x509"
	BySPIFFE      = "spiffe"
	ByLogKey      = "log_key"
)

// Identity is who a statement claims to come from, and what the policy lets
// them do under the statement's iss.
type Identity struct {
	Key     *keys.Public
	Method  string
	Admin   bool
	Revoked bool
	// Rights is the union of the grants that match the iss. Its lists must not be changed.
	Rights Issuer
	// Tenants are all the operators that the key writes for, under any iss.
	Tenants []string
	// Authorities are the keys of the CAs that its certificate leads through.
	Authorities []keys.Digest

	grants []*Issuer // those that match the iss
	// The period in which the certificates are valid; zero for a pinned key.
	notBefore, notAfter time.Time
}

// ValidAt reports whether Identify would give the same answer at another time.
func (id *Identity) ValidAt(t time.Time) bool {
	return id.notAfter.IsZero() || !t.Before(id.notBefore) && !t.After(id.notAfter)
}

// Identify finds the key that should have signed s. The caller must verify the
// signature before it says anything about the identity's rights.
//
// A statement that names a certificate is judged by that alone, whatever its
// kid: one way of tying a key to an iss never stands in for another.
func (p *Policy) Identify(s *statement.Statement, at time.Time, rules int) (*Identity, error) {
	if s.NamesCertificate() {
		return p.identifyCertificate(s, at, rules)
	}
	m := p.byKeyID[string(s.KeyID)]
	if m == nil && s.ContentType == statement.TypeLedger {
		return nil, p.refuseLedger(s.Issuer)
	} else if m == nil {
		return nil, finding.Errorf(finding.Issuer, "key_unknown", "the policy has no key with kid %.64s", keys.EncodeBase64(s.KeyID))
	}
	id := &Identity{Key: m.key, Method: ByPinnedKey, Admin: m.admin, Tenants: m.writes, Revoked: p.revoked[m.key.Thumbprint]}
	for _, grant := range m.grants {
		id.add(grant, s)
	}
	return id, nil
}

func (id *Identity) add(grant *Issuer, s *statement.Statement) {
	r := &id.Rights
	if s.ContentType == statement.TypeLedger { // its iss is the ledger's id
		if !slices.Contains(grant.Ledgers, s.Issuer) {
			return
		}
	} else if !grant.allowsIssuer(s.Issuer) {
		return
	}
	id.grants = append(id.grants, grant)
	r.Patterns = joined(r.Patterns, grant.Patterns)
	r.Operators = joined(r.Operators, grant.Operators)
	r.Cite = joined(r.Cite, grant.Cite)
	r.MemoryDomains = joined(r.MemoryDomains, grant.MemoryDomains)
	r.ContentTypes = joined(r.ContentTypes, grant.ContentTypes)
	r.Ledgers = joined(r.Ledgers, grant.Ledgers)
	if grant.RateLimit > 0 && (r.RateLimit == 0 || grant.RateLimit < r.RateLimit) {
		r.RateLimit = grant.RateLimit
	}
}

func (grant *Issuer) allowsIssuer(issuer string) bool {
	return slices.ContainsFunc(grant.Patterns, func(pattern string) bool {
		// A SPIFFE id is granted by name, never by a bare wildcard.
		return isSPIFFE(pattern) == isSPIFFE(issuer) && matches(pattern, issuer)
	})
}

// joined shares the policy's own list in the usual case of one matching grant.
func joined(rights, more []string) []string {
	if len(rights) == 0 {
		return slices.Clip(more)
	}
	return append(rights, more...)
}

func isSPIFFE(issuer string) bool {
	return strings.EqualFold(issuer[:min(len(issuer), len("spiffe:"))], "spiffe:")
}

// Scope says what a statement is about, as far as the policy cares.
type Scope struct {
	Operator     *string // a capsule's
	Developer    string  // the same capsule's
	MemoryDomain *string // a memory root's
}

// Authorize checks that the identity may register s. Revocation is apart from
// this, since it depends on the statement's place in the log.
func (p *Policy) Authorize(id *Identity, s *statement.Statement, scope Scope) error {
	refuse := func(code, format string, args ...any) error {
		return finding.Errorf(finding.Issuer, code, format, args...)
	}
	r := &id.Rights
	switch {
	case s.ContentType == statement.TypePolicy:
		if !id.Admin {
			return refuse("not_admin", "key %v is not an admin", id.Key.Thumbprint)
		}
	case s.ContentType == statement.TypeLedger:
		if len(r.Ledgers) == 0 {
			return p.refuseLedger(s.Issuer)
		}
	case len(r.Patterns) == 0:
		return refuse("issuer_not_allowed", "key %v may not sign as iss %.200q", id.Key.Thumbprint, s.Issuer)
	case scope.Operator != nil:
		if !Covers(r.Operators, *scope.Operator) {
			return refuse("operator_not_allowed", "iss %.200q may not write for operator %.200q", s.Issuer, *scope.Operator)
		}
		if !admitsAgent(id.grants, *scope.Operator, scope.Developer) {
			return refuse("developer_not_allowed", "iss %.200q may not sign the capsules of agent %.200q; see logctl policy enroll --developer", s.Issuer, scope.Developer)
		}
	case scope.MemoryDomain != nil:
		if !slices.Contains(r.MemoryDomains, *scope.MemoryDomain) {
			return refuse("domain_not_allowed", "iss %.200q does not own memory domain %.200q", s.Issuer, *scope.MemoryDomain)
		}
	case s.ContentType == statement.TypeOutcome, s.ContentType == statement.TypeDelegation:
		// Their operators come from the action and from the chain's root.
	case !slices.Contains(r.ContentTypes, s.ContentType):
		return refuse("content_type_not_allowed", "iss %.200q may not register content type %.200q", s.Issuer, s.ContentType)
	}
	return nil
}

func (p *Policy) refuseLedger(id string) error {
	if p.ledgers[id] {
		return finding.Errorf(finding.Issuer, "log_key_mismatch", "ledger %.200q is bound to another key", id)
	}
	return finding.Errorf(finding.Issuer, "ledger_not_enrolled", "ledger %.200q is not enrolled; see logctl policy enroll --ledger-id", id)
}

// Reader is a key's right to read statements.
type Reader struct {
	Key *keys.Public
	// Everything is set for admins and for auditors of every operator.
	Everything bool
	Writes     []string // its operators as an issuer
	Audits     []string // its operators as an auditor
}

// Reader returns what a key may read, or nil if it may read nothing.
func (p *Policy) Reader(thumbprint keys.Digest) *Reader {
	m := p.members[thumbprint]
	if m == nil || p.revoked[thumbprint] || !m.admin && len(m.grants)+len(m.audits) == 0 {
		return nil
	}
	return &Reader{Key: m.key, Everything: m.admin || slices.Contains(m.audits, Everyone), Writes: m.writes, Audits: m.audits}
}

// ReadsAllOf reports whether the reader may read every entry of an operator.
// Writing for the empty one gives no such right.
func (r *Reader) ReadsAllOf(operator string) bool {
	return r.Everything || Covers(r.Audits, operator) || operator != NoTenant && Covers(r.Writes, operator)
}

// matches reports whether text fits a pattern in which * stands for any text.
func matches(pattern, text string) bool {
	prefix, pattern, wild := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, prefix)
	if !wild || !ok {
		return ok && text == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(text, part)
		} else if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
		pattern = rest
	}
}
