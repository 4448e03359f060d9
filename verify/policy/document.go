package policy

import (
	"bytes"
	"encoding/json/v2"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Document is the payload of a policy statement: always the whole policy.
type Document struct {
	Rules    int           `json:"rules"`
	Origin   string        `json:"origin"`
	Previous receipts.Hash `json:"previous,omitzero"` // entry id of the policy it replaces

	Admins          []*keys.Public `json:"admins"`
	Issuers         []Issuer       `json:"issuers,omitempty"`
	Auditors        []Scoped       `json:"auditors,omitempty"`
	DelegationRoots []Scoped       `json:"delegation_roots,omitempty"`
	Delegates       []*keys.Public `json:"delegates,omitempty"`
	// OpaqueDomains are memory domains whose roots another system computes.
	OpaqueDomains []string      `json:"opaque_domains,omitempty"`
	Revoked       []keys.Digest `json:"revoked,omitempty"`

	RestartedLedgers []LedgerRestart `json:"restarted_ledgers,omitempty"`
}

// Issuer grants rights to one key, or to the certificates under one root.
// Exactly one of Key, X509Root and SPIFFERoot is set.
type Issuer struct {
	Key        *keys.Public `json:"key,omitzero"`
	X509Root   []byte       `json:"x509_root,omitempty"`   // DER
	SPIFFERoot []byte       `json:"spiffe_root,omitempty"` // DER

	// Patterns are the iss values that it may use; * matches any text.
	Patterns  []string `json:"iss,omitempty"`
	Operators []string `json:"operators,omitempty"`
	// Developers are patterns of the agents whose capsules it may sign. With
	// none it may sign any, and the name is then its own word.
	Developers    []string `json:"developers,omitempty"`
	Cite          []string `json:"cite,omitempty"`
	MemoryDomains []string `json:"memory_domains,omitempty"`
	ContentTypes  []string `json:"content_types,omitempty"`
	Ledgers       []string `json:"ledgers,omitempty"`
	// Replaces names the keys whose ledgers and memory domains this one continues.
	Replaces []keys.Digest `json:"replaces,omitempty"`
	// RateLimit is in statements a second, for each server. It is no part of admission.
	RateLimit int `json:"rate_limit,omitzero"`
}

// Scoped is a key that counts for some operators only.
type Scoped struct {
	Key       *keys.Public `json:"key"`
	Operators []string     `json:"operators"`
}

// Encode returns d as a policy statement's payload.
func (d Document) Encode() ([]byte, error) { return json.Marshal(d) }

// Sign returns the policy statement for d.
func (d Document) Sign(admin *keys.Signer) (*statement.Statement, error) {
	if _, err := New(d); err != nil {
		return nil, err
	}
	payload, err := d.Encode()
	if err != nil {
		return nil, err
	}
	return statement.Sign(admin, statement.Header{ContentType: statement.TypePolicy, Issuer: d.Origin, Subject: "policy"}, payload)
}

// These edits are idempotent: enrolling the same thing twice changes nothing.

// AddAdmin lets a key change the policy and read everything.
func (d *Document) AddAdmin(key *keys.Public) { d.Admins = addKey(d.Admins, key) }

// AddDelegate lets a key hold a hop of a delegation chain.
func (d *Document) AddDelegate(key *keys.Public) { d.Delegates = addKey(d.Delegates, key) }

// AddAuditor lets a key read some operators' statements.
func (d *Document) AddAuditor(key *keys.Public, operators ...string) {
	d.Auditors = addScoped(d.Auditors, key, operators)
}

// AddDelegationRoot lets a key grant authority for some operators' actions.
func (d *Document) AddDelegationRoot(key *keys.Public, operators ...string) {
	d.DelegationRoots = addScoped(d.DelegationRoots, key, operators)
}

// AddOpaqueDomains marks memory domains whose roots another system computes.
func (d *Document) AddOpaqueDomains(domains ...string) {
	d.OpaqueDomains = union(d.OpaqueDomains, domains)
}

// AddIssuer adds a grant, or widens one with the same signer and patterns.
func (d *Document) AddIssuer(grant Issuer) {
	d.Issuers = slices.Clone(d.Issuers)
	i := slices.IndexFunc(d.Issuers, grant.widens)
	if i < 0 {
		d.Issuers = append(d.Issuers, grant)
		return
	}
	old := &d.Issuers[i]
	old.Operators = union(old.Operators, grant.Operators)
	old.Developers = union(old.Developers, grant.Developers)
	old.Cite = union(old.Cite, grant.Cite)
	old.MemoryDomains = union(old.MemoryDomains, grant.MemoryDomains)
	old.ContentTypes = union(old.ContentTypes, grant.ContentTypes)
	old.Ledgers = union(old.Ledgers, grant.Ledgers)
	old.Replaces = union(old.Replaces, grant.Replaces)
	if grant.RateLimit != 0 {
		old.RateLimit = grant.RateLimit
	}
}

// Enroll is AddIssuer with the safe default: a key's new grant is for the agents
// that its iss patterns name, unless it names others. A grant that exists keeps
// its own, or adding an operator to it could stop an honest producer.
func (d *Document) Enroll(grant Issuer) {
	if grant.Key != nil && len(grant.Developers) == 0 && !slices.ContainsFunc(d.Issuers, grant.widens) {
		grant.Developers = grant.Patterns
	}
	d.AddIssuer(grant)
}

// widens reports whether a grant can be merged into an old one. Two that differ
// in both agents and operators cannot: each one's agents would gain the other's operators.
func (grant Issuer) widens(old Issuer) bool {
	sameSigner := sameKey(old.Key, grant.Key) && bytes.Equal(old.X509Root, grant.X509Root) && bytes.Equal(old.SPIFFERoot, grant.SPIFFERoot)
	if !sameSigner || !slices.Equal(old.Patterns, grant.Patterns) {
		return false
	}
	return agree(old.Developers, grant.Developers) || agree(old.Operators, grant.Operators)
}

// agree reports whether two lists hold the same names, or one is not given.
func agree(a, b []string) bool {
	return len(a) == 0 || len(b) == 0 || len(union(a, b)) == len(a) && len(union(b, a)) == len(b)
}

// RulesNeeded returns the first version of the rules that has every member that d uses.
func (d Document) RulesNeeded() int {
	if len(d.RestartedLedgers) > 0 || slices.ContainsFunc(d.Issuers, func(grant Issuer) bool { return len(grant.Developers)+len(grant.Replaces) > 0 }) {
		return Rules2
	}
	return Rules1
}

// Revoke bars a key from the policy's place in the log on. The key stays
// listed, so that verifiers can still judge its earlier statements.
func (d *Document) Revoke(thumbprint keys.Digest) {
	d.Revoked = union(d.Revoked, []keys.Digest{thumbprint})
}

func sameKey(a, b *keys.Public) bool {
	return a == b || a != nil && b != nil && a.Thumbprint == b.Thumbprint && a.ID == b.ID
}

func addKey(list []*keys.Public, key *keys.Public) []*keys.Public {
	if slices.ContainsFunc(list, func(other *keys.Public) bool { return sameKey(other, key) }) {
		return list
	}
	return append(slices.Clip(list), key)
}

func addScoped(list []Scoped, key *keys.Public, operators []string) []Scoped {
	list = slices.Clone(list)
	if i := slices.IndexFunc(list, func(other Scoped) bool { return sameKey(other.Key, key) }); i >= 0 {
		list[i].Operators = union(list[i].Operators, operators)
		return list
	}
	return append(list, Scoped{key, operators})
}

func union[T comparable](list, more []T) []T {
	list = slices.Clip(list)
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
