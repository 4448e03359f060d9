package verify

import (
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// The kinds of statement, as searches and reports name them.
const (
	KindCapsule    = "capsule"
	KindOutcome    = "outcome"
	KindMemoryRoot = "memory_root"
	KindDelegation = "delegation"
	KindPolicy     = "policy"
	KindLedger     = "ledger_checkpoint"
	KindLog        = "log_statement"
	KindOther      = "other"
)

var kinds = map[string]string{
	statement.TypeCapsule: KindCapsule, statement.TypeCapsuleID: KindCapsule, statement.TypeOutcome: KindOutcome,
	statement.TypeMemoryRoot: KindMemoryRoot, statement.TypeDelegation: KindDelegation,
	statement.TypePolicy: KindPolicy, statement.TypeLedger: KindLedger, statement.TypeLog: KindLog,
}

// KindOf returns the kind of statement that a content type makes.
func KindOf(contentType string) string {
	if kind, ok := kinds[contentType]; ok {
		return kind
	}
	return KindOther
}

// Summary is a statement in one row.
type Summary struct {
	Kind    string `json:"kind"`
	Issuer  string `json:"issuer"`
	Subject string `json:"subject"`
	capsule.Fields
	MemoryDomain string      `json:"memory_domain,omitempty"`
	MemorySeq    uint64      `json:"memory_seq,omitzero"`
	MemoryRoot   keys.Digest `json:"memory_root,omitzero"`
	AuthzRef     string      `json:"authz_ref,omitempty"`
}

// Summarize returns a statement's fields without checking any signature.
func Summarize(s *statement.Statement) Summary {
	var c Content
	switch s.ContentType {
	case statement.TypeCapsule, statement.TypeCapsuleID:
		c.Capsule = new(capsule.Capsule)
		c.Capsule.Fields, c.Capsule.Extension = capsule.Read(s.Body())
	case statement.TypeMemoryRoot, statement.TypeDelegation:
		c = *ReadContent(s)
	}
	return c.Summary(s)
}

// Summary returns the fields of s, whose content c is.
func (c *Content) Summary(s *statement.Statement) Summary {
	summary := Summary{Kind: KindOf(s.ContentType), Issuer: s.Issuer, Subject: s.Subject}
	switch {
	case c.Capsule != nil:
		summary.Fields, summary.AuthzRef = c.Capsule.Fields, c.Capsule.Extension.AuthzRef
		if root := c.Capsule.Extension.MemoryRoot; root != nil {
			summary.MemoryRoot = *root
		}
	case c.MemoryRoot != nil:
		summary.MemoryDomain, summary.MemorySeq, summary.MemoryRoot = c.MemoryRoot.Domain, c.MemoryRoot.Seq, c.MemoryRoot.ChainRoot
	case c.Chain != nil:
		summary.AuthzRef, summary.ActionID = c.Chain.Ref(), c.Chain.Last().ActionID
	}
	return summary
}
