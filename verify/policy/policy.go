// Package policy reads a log's registration policy and answers who may do what.
package policy

import (
	"bytes"
	"crypto/x509"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/verify/keys"
)

// The versions of the admission rules. An entry replays for good under the one that admitted it.
const (
	Rules1 = 1
	Rules2 = 2
	// Rules is the version that a log admits by today.
	Rules = Rules2
)

const (
	// Everyone stands for all operators, in a list of them.
	Everyone = "*"
	// MaxName is the longest operator, memory domain or ledger id, in bytes.
	MaxName = 200
)

// Policy is a Document that has been checked and indexed. It never changes.
type Policy struct {
	Document

	members map[keys.Digest]*member
	byKeyID map[string]*member
	roots   map[string][]certificateRoot // by subject
	ledgers map[string]bool
	revoked map[keys.Digest]bool
	// lines has, for each key that replaces another or is replaced, all the keys that are so linked.
	lines map[keys.Digest][]keys.Digest
}

// member gathers everything that the policy says about one key.
type member struct {
	key             *keys.Public
	keyIDs          []string
	admin, delegate bool
	grants          []*Issuer
	// The operators that it writes for, audits, and is a delegation root for.
	writes, audits, rootFor []string
}

// Parse reads and checks a policy statement's payload.
func Parse(payload []byte) (*Policy, error) {
	var d Document
	if err := json.Unmarshal(payload, &d, json.RejectUnknownMembers(true)); err != nil {
		var offset int64
		if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
			// It can quote its input, which may be a private key.
			offset, semantic.JSONValue = semantic.ByteOffset, nil
		} else if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
			offset = syntax.ByteOffset
		}
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(payload[:min(int(offset), len(payload))], []byte("\n")), err)
	}
	return New(d)
}

// New checks a document.
func New(d Document) (*Policy, error) {
	if d.Rules < Rules1 || d.Rules > Rules {
		return nil, fmt.Errorf("the policy asks for admission rules version %d; this program knows 1 to %d", d.Rules, Rules)
	}
	p := &Policy{
		Document: d, members: map[keys.Digest]*member{}, byKeyID: map[string]*member{},
		roots: map[string][]certificateRoot{}, ledgers: map[string]bool{}, revoked: map[keys.Digest]bool{},
	}
	for _, thumbprint := range d.Revoked {
		p.revoked[thumbprint] = true
	}
	var problems []error
	enrol := func(key *keys.Public) *member {
		m, err := p.member(key)
		problems = append(problems, err)
		return m
	}
	for _, key := range d.Admins {
		enrol(key).admin = true
	}
	for _, key := range d.Delegates {
		enrol(key).delegate = true
	}
	for _, auditor := range d.Auditors {
		m := enrol(auditor.Key)
		m.audits = append(m.audits, auditor.Operators...)
		problems = append(problems, auditor.check("an auditor"))
	}
	for _, root := range d.DelegationRoots {
		m := enrol(root.Key)
		m.rootFor = append(m.rootFor, root.Operators...)
		problems = append(problems, root.check("a delegation root"))
	}
	for _, restart := range d.RestartedLedgers {
		problems = append(problems, checkNames([]string{restart.Ledger}))
	}
	for i := range d.Issuers {
		if err := p.addIssuer(&d.Issuers[i]); err != nil {
			return nil, fmt.Errorf("issuer %d: %w", i+1, err)
		}
	}
	p.lines = linesOfSuccession(d.Issuers)
	if err := errors.Join(problems...); err != nil {
		return nil, err
	} else if !slices.ContainsFunc(d.Admins, func(key *keys.Public) bool { return !p.revoked[key.Thumbprint] }) {
		return nil, errors.New("the policy would leave no admin")
	}
	return p, nil
}

// member returns the key's entry. It returns a spare one with an error.
func (p *Policy) member(key *keys.Public) (*member, error) {
	if key == nil {
		return new(member), errors.New("a key is missing")
	}
	m := p.members[key.Thumbprint]
	if m == nil {
		m = &member{key: key}
		p.members[key.Thumbprint] = m
	}
	for _, id := range key.KeyIDs() {
		if other := p.byKeyID[id]; other != nil && other != m {
			return m, fmt.Errorf("keys %v and %v answer to the same kid", other.key.Thumbprint, key.Thumbprint)
		}
		p.byKeyID[id], m.keyIDs = m, append(m.keyIDs, id)
	}
	return m, nil
}

func (s Scoped) check(role string) error {
	if len(s.Operators) == 0 {
		return fmt.Errorf("%s needs at least one operator", role)
	}
	return checkNames(s.Operators)
}

func checkNames(lists ...[]string) error {
	if slices.ContainsFunc(slices.Concat(lists...), func(name string) bool { return len(name) > MaxName }) {
		return fmt.Errorf("a name is longer than the limit of %d bytes", MaxName)
	}
	return nil
}

func (p *Policy) addIssuer(issuer *Issuer) error {
	if err := checkNames(issuer.Operators, issuer.Developers, issuer.Cite, issuer.MemoryDomains, issuer.Ledgers); err != nil {
		return err
	}
	switch {
	case issuer.RateLimit < 0:
		return errors.New("rate_limit is negative")
	case len(issuer.Patterns)+len(issuer.Ledgers) == 0:
		return errors.New("it has neither an iss pattern nor a ledger, so it could register nothing")
	case len(issuer.Ledgers) > 0 && (issuer.Key == nil || issuer.Key.Algorithm != keys.EdDSA):
		return errors.New("a ledger can only be bound to an Ed25519 key")
	case len(issuer.Replaces) > 0 && issuer.Key == nil:
		return errors.New("only a key can replace another")
	}
	for _, id := range issuer.Ledgers {
		p.ledgers[id] = true
	}
	switch x509Root, spiffeRoot := len(issuer.X509Root) > 0, len(issuer.SPIFFERoot) > 0; {
	case issuer.Key != nil && !x509Root && !spiffeRoot:
		m, err := p.member(issuer.Key)
		m.grants, m.writes = append(m.grants, issuer), append(m.writes, issuer.Operators...)
		return err
	case issuer.Key == nil && x509Root != spiffeRoot:
		root, err := x509.ParseCertificate(slices.Concat(issuer.X509Root, issuer.SPIFFERoot))
		if err != nil {
			return err
		}
		return p.addRoot(root, issuer)
	}
	return errors.New("want exactly one of key, x509_root and spiffe_root")
}

// Key returns the key that a kid names, or nil.
func (p *Policy) Key(keyID []byte) *keys.Public {
	if m := p.byKeyID[string(keyID)]; m != nil {
		return m.key
	}
	return nil
}

// KeyIDs returns every kid that names a key. The caller must not change them.
func (p *Policy) KeyIDs(thumbprint keys.Digest) []string {
	if m := p.members[thumbprint]; m != nil {
		return m.keyIDs
	}
	return nil
}

// IsRevoked reports whether the policy revokes a key.
func (p *Policy) IsRevoked(thumbprint keys.Digest) bool { return p.revoked[thumbprint] }

// DelegationRoot returns a pinned root key and the operators that it is a root for.
func (p *Policy) DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string) {
	if m := p.members[thumbprint]; m != nil && len(m.rootFor) > 0 {
		return m.key, m.rootFor
	}
	return nil, nil
}

// IsDelegate reports whether a key may hold a hop of a delegation chain.
func (p *Policy) IsDelegate(thumbprint keys.Digest) bool {
	m := p.members[thumbprint]
	return m != nil && (m.delegate || len(m.rootFor) > 0)
}

// Covers reports whether a list of operators includes one.
func Covers(operators []string, operator string) bool {
	return slices.Contains(operators, operator) || slices.Contains(operators, Everyone)
}
