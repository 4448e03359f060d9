// Package capsule checks Agent Action Capsules, formats 2 and 4, from their
// own bytes: Class 1, the rules of the drafts that Class 1 leaves out (the
// profile), Producer Envelopes, and the provenance extension.
package capsule

import (
	"errors"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The values of the derived modes.
const (
	NotApplicable         = "not_applicable"
	DispatchedUnconfirmed = "dispatched_unconfirmed"
	Confirmed             = "confirmed"
	SelfAttested          = "self_attested"
	Standalone            = "standalone"
	Chained               = "chained"
	Anchored              = "anchored"
)

// Modes are derived from a capsule's content, never from its claims. This
// package derives nothing above Chained.
type Modes struct {
	Effect         string `json:"effect_mode,omitempty"`
	Attestation    string `json:"attestation_mode,omitempty"`
	Ledger         string `json:"ledger_mode,omitempty"`
	CrossPartyRung string `json:"cross_party_rung,omitempty"`
	Provenance     string `json:"provenance_mode,omitempty"`
	TimeRung       string `json:"provenance_time_rung,omitempty"`
}

// Fields are the members of a capsule that people search by. One that is
// absent, or not a string, is empty.
type Fields struct {
	ID           string `json:"capsule_id,omitempty"`
	ActionID     string `json:"action_id,omitempty"`
	ActionType   string `json:"action_type,omitempty"`
	Operator     string `json:"operator,omitempty"`
	Developer    string `json:"developer,omitempty"`
	Timestamp    string `json:"timestamp,omitempty"`
	VerdictClass string `json:"verdict_class,omitempty"`
	Decision     string `json:"decision,omitempty"`
	Approver     string `json:"approver,omitempty"`
	EffectType   string `json:"effect_type,omitempty"`
	EffectStatus string `json:"effect_status,omitempty"`
	Parent       string `json:"parent_capsule_id,omitempty"`
	Relation     string `json:"relation,omitempty"`
}

// Capsule is the outcome of checking one capsule.
type Capsule struct {
	Fields
	Format4    bool
	NamesJCSN  bool // it is format 2, and says so again in canonicalization_id
	IsObject   bool
	Recomputed string // the id of the content; "" if it could not be computed
	// Document tells apart the documents that share a format 2 id. It is zero
	// for format 4, whose id covers everything but the local signature.
	Document [32]byte
	Modes    Modes
	// RequestDigest and ResponseDigest are the effect's, or "".
	RequestDigest, ResponseDigest string
	Extension                     Extension

	// Class1 holds the findings of Class 1. CheckStore adds the store-level ones.
	Class1 finding.List
	// Profile holds the findings of the profile and of the extension.
	Profile finding.List

	local     localSignature
	link      link
	storeSlot int // where in Class1 the store-level findings go
}

// Check parses a capsule and runs every check that needs nothing else.
func Check(data []byte) *Capsule {
	doc, err := jcs.Parse(data)
	if err == nil {
		return CheckValue(doc)
	}
	c := new(Capsule)
	if errors.Is(err, jcs.ErrTooDeep) {
		c.Class1.Fail("", "verifier_internal_error", "%v", err) // the code that the vectors give it
	} else {
		c.Class1.Fail("1", "invalid_json", "%v", err)
	}
	return c
}

// CheckValue is Check for JSON that is already parsed.
func CheckValue(doc *jcs.Value) *Capsule {
	k := newChecker(doc)
	if !k.IsObject {
		k.Class1.Fail("1", "not_an_object", "a capsule must be a JSON object")
		return k.Capsule
	}
	k.RequestDigest, k.ResponseDigest = k.effect.Get("request_digest").Str(), k.effect.Get("response_digest").Str()
	k.deriveModes()
	k.class1()
	k.profile()
	k.extension()
	k.readLink()
	k.readLocalSignature()
	return k.Capsule
}

// Read returns what a capsule says of itself, and checks nothing.
func Read(data []byte) (Fields, Extension) {
	doc, _ := jcs.Outline(data) // nil has no members
	k := newChecker(doc)
	k.extension()
	return k.Fields, k.Extension
}

func newChecker(doc *jcs.Value) checker {
	k := checker{Capsule: &Capsule{IsObject: doc.Is(jcs.Object)}, doc: doc,
		effect: block(doc, "effect"), disposition: block(doc, "disposition"), chain: block(doc, "chain"),
		crossParty: block(doc, "cross_party"), assurance: block(doc, "assurance"),
	}
	version, scheme := doc.Get("format_version").Str(), doc.Get("canonicalization_id")
	k.NamesJCSN = version == "2" && scheme.Str() == "jcs-n"
	k.Format4 = version == "4" || scheme != nil && !k.NamesJCSN
	k.Fields = Fields{
		ID: doc.Get("capsule_id").Str(), ActionID: doc.Get("action_id").Str(), ActionType: doc.Get("action_type").Str(),
		Operator: doc.Get("operator").Str(), Developer: doc.Get("developer").Str(), Timestamp: doc.Get("timestamp").Str(),
		VerdictClass: k.disposition.Get("verdict_class").Str(), Decision: k.disposition.Get("decision").Str(),
		Approver: k.disposition.Get("approver").Str(), EffectType: k.effect.Get("type").Str(), EffectStatus: k.effect.Get("status").Str(),
		Parent: k.chain.Get("parent_capsule_id").Str(), Relation: k.chain.Get("relation").Str(),
	}
	return k
}

// checker holds the parsed document while the checks run. A block is nil
// unless it is an object.
type checker struct {
	*Capsule
	doc, effect, disposition, chain, crossParty, assurance *jcs.Value
}

func block(doc *jcs.Value, name string) *jcs.Value {
	if v := doc.Get(name); v.Is(jcs.Object) {
		return v
	}
	return nil
}

func isHex64(v *jcs.Value) bool {
	_, ok := keys.ParseHex64(v.Str())
	return ok
}

func (k *checker) deriveModes() {
	k.Modes = Modes{Effect: DispatchedUnconfirmed, Attestation: SelfAttested, Ledger: Standalone}
	if k.effect == nil || k.EffectStatus == "planned" {
		k.Modes.Effect = NotApplicable
	} else if k.EffectStatus == "confirmed" && isHex64(k.effect.Get("response_digest")) {
		k.Modes.Effect = Confirmed
	}
	if k.chain != nil {
		k.Modes.Ledger = Chained
	}
	if k.crossParty != nil {
		rung := 0
		if isHex64(k.crossParty.Get("counterparty_ref")) && k.crossParty.Get("correlator").Str() != "" {
			if rung = 1; k.crossParty.Get("substantive").IsTrue() {
				rung = 2
			}
		}
		k.Modes.CrossPartyRung = crossPartyRungs[rung]
	}
}

// Time returns the capsule's timestamp, if it is RFC 3339 in UTC.
func (f *Fields) Time() (time.Time, bool) {
	// Go's parser is laxer than RFC 3339 about widths and commas, and stricter
	// about leap seconds.
	text := f.Timestamp
	if len(text) < 20 || text[13] != ':' || (text[19] != '.' && text[19] != 'Z') || text[len(text)-1] != 'Z' {
		return time.Time{}, false
	} else if text[11:19] == "23:59:60" {
		text = text[:17] + "59" + text[19:]
	}
	t, err := time.Parse(time.RFC3339Nano, text)
	return t, err == nil
}

// Dispatches reports whether the action went ahead, by its effect or its verdict.
func (c *Capsule) Dispatches() bool {
	return c.Modes.Effect != NotApplicable || c.VerdictClass == "executed"
}

// IsOpen reports whether the verdict leaves the action waiting for a closure.
func (f *Fields) IsOpen() bool { return slices.Contains(openVerdicts, f.VerdictClass) }

// ClosesParent reports whether the capsule closes its parent. Earlier releases
// of the SDK wrote "resolves" for that.
func (f *Fields) ClosesParent() bool { return f.Relation == "supersedes" || f.Relation == "resolves" }

// SubjectPrefix starts the sub of a capsule's statement.
const SubjectPrefix = "urn:agent-action-capsule:"

// Subject returns the sub that names the capsule's action.
func (f *Fields) Subject() string { return SubjectPrefix + f.Operator + ":" + f.ActionID }
