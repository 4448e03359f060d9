package verify

import (
	"encoding/hex"
	"errors"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/ledger"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Content is what a statement says, checked against itself: no key, policy or
// log is involved. A log's admission and a relying party's verification both
// start from it. At most one of the typed fields is set.
type Content struct {
	Capsule    *capsule.Capsule
	MemoryRoot *memory.Root
	Chain      *delegation.Chain
	Policy     *policy.Policy
	Ledger     *ledger.Checkpoint
	Log        *logstatement.Statement

	// Producers are the keys of the capsule's valid envelopes.
	Producers []*keys.Public
	Findings  finding.List

	// altered is set when the capsule no longer matches its id, the id that was
	// signed, or one of its envelopes.
	altered bool
}

// ReadContent reads a statement's payload as its content type demands.
func ReadContent(s *statement.Statement) *Content {
	c := new(Content)
	var err error
	switch s.ContentType {
	case statement.TypeCapsule:
		if c.setCapsule(capsule.Check(s.Payload), s.Envelopes); c.Capsule.IsObject {
			c.Findings = append(c.Findings, c.Capsule.CheckHeader(&s.Header)...)
		}
	case statement.TypeCapsuleID:
		if len(s.Capsule) == 0 {
			c.Findings.Fail(finding.Class1, "capsule_missing", `an id alone cannot be verified; attach the capsule under the unprotected label "capsule"`)
			break
		}
		c.setCapsule(capsule.Check(s.Capsule), s.Envelopes)
		// A format 2 id leaves out the chain, so it does not pin one document.
		if c.Capsule.IsObject && !c.Capsule.Format4 {
			c.Findings.Fail(finding.Signature, "capsule_not_signed", "only a format 4 capsule can be signed by its id")
		} else if c.Capsule.Recomputed == "" || c.Capsule.Recomputed != hex.EncodeToString(s.Payload) {
			c.altered = true
			c.Findings.Fail(finding.Signature, "capsule_not_signed", "the attached capsule does not hash to the id that was signed")
		}
	case statement.TypeOutcome:
		c.Findings = capsule.CheckClaims(&s.Header, "outcome")
		if err = checkStrictJSON(s.Payload); err != nil {
			err = finding.Errorf(finding.Outcome, "invalid_json", "%v", err)
		}
	case statement.TypeMemoryRoot:
		c.MemoryRoot, err = memory.ParseRoot(s.Payload)
	case statement.TypeDelegation:
		c.Chain, err = delegation.Parse(s.Payload)
	case statement.TypeLedger:
		c.Ledger, err = ledger.Parse(s)
	case statement.TypeLog:
		c.Log, err = logstatement.Parse(s)
	case statement.TypePolicy:
		if c.Policy, err = policy.Parse(s.Payload); err != nil {
			err = finding.Errorf(finding.Policy, "policy_invalid", "%v", err)
		}
	}
	c.Findings = append(c.Findings, asFindings(finding.Format, err)...)
	return c
}

func (c *Content) setCapsule(checked *capsule.Capsule, envelopes [][]byte) {
	producers, findings := checked.Producers(envelopes)
	c.Capsule, c.Producers = checked, producers
	c.altered = checked.Class1.Has("capsule_id_mismatch") || findings.Err() != nil
	c.Findings = append(append(append(c.Findings, checked.Class1...), checked.Profile...), findings...)
}

func checkStrictJSON(data []byte) error {
	v, err := jcs.Parse(data)
	if err == nil {
		_, err = v.Canonical()
	}
	return err
}

// CheckSubject checks the sub of a capsule that is signed by its id. The drafts
// leave that open, so it is a rule of admission and only a warning in a report.
func (c *Content) CheckSubject(s *statement.Statement) error {
	if s.ContentType == statement.TypeCapsuleID && c.Capsule != nil && s.Subject != c.Capsule.Subject() {
		return finding.Errorf(finding.Profile, "header_subject_mismatch", "sub must be %.200q", c.Capsule.Subject())
	}
	return nil
}

// Scope returns what the policy must allow the statement's issuer.
func (c *Content) Scope() (scope policy.Scope) {
	if c.Capsule != nil {
		scope.Operator, scope.Developer = &c.Capsule.Operator, c.Capsule.Developer
	} else if c.MemoryRoot != nil {
		scope.MemoryDomain = &c.MemoryRoot.Domain
	}
	return scope
}

// asFindings lists an error, under fallback unless it names its own check.
func asFindings(fallback finding.Check, err error) finding.List {
	if err == nil {
		return nil
	} else if f, ok := errors.AsType[*finding.Finding](err); ok {
		return finding.List{*f}
	}
	return finding.List{*finding.Errorf(fallback, string(fallback)+"_invalid", "%v", err)}
}
