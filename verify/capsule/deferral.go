package capsule

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

// link is what the store-level checks need of a capsule, beyond its Fields.
type link struct {
	hasChain, namesParent, hasEffect bool
	action                           string  // see pin
	effect                           *Effect // nil without an effect block
}

func (k *checker) readLink() {
	k.link = link{hasChain: k.chain != nil, namesParent: k.chain.Get("parent_capsule_id").Is(jcs.String), hasEffect: k.effect != nil}
	if k.Relation != "supersedes" && !k.binds() {
		return
	}
	k.link.action = pin(k.doc.Get("action_id"))
	if k.effect != nil {
		k.link.effect = &Effect{pin(k.effect.Get("type")), pin(k.effect.Get("request_digest"))}
	}
}

// pin returns a digest of a string, or "" for anything else, so that what a
// store keeps about a capsule has a fixed size.
func pin(v *jcs.Value) string {
	if !v.Is(jcs.String) {
		return ""
	}
	digest := sha256.Sum256([]byte(v.Text))
	return hex.EncodeToString(digest[:])
}

// Deferral is what a capsule demands of one that supersedes it. The zero value
// demands nothing.
type Deferral struct {
	// Unresolved marks a capsule that is not format 4 with a correct id.
	Unresolved bool    `cbor:"1,keyasint,omitempty"`
	Binds      bool    `cbor:"2,keyasint,omitempty"`
	Action     string  `cbor:"3,keyasint,omitempty"`
	Effect     *Effect `cbor:"4,keyasint,omitempty"` // of the earliest deferral in the run that has one
	// RunBroken marks a run of deferrals that leads to an unresolved capsule.
	RunBroken bool `cbor:"5,keyasint,omitempty"`
}

// Effect holds digests of the effect members that a closure must repeat.
type Effect struct {
	Type    string `cbor:"1,keyasint,omitempty"`
	Request string `cbor:"2,keyasint,omitempty"`
}

func (c *Capsule) binds() bool { return c.IsOpen() || c.VerdictClass == "expired" }

func (c *Capsule) resolves() bool { return c.Format4 && c.Recomputed != "" && c.Recomputed == c.ID }

// Deferral returns what c demands, given what its parent does.
func (c *Capsule) Deferral(parent Deferral) Deferral {
	if !c.resolves() {
		return Deferral{Unresolved: true}
	} else if !c.binds() {
		return Deferral{}
	}
	d := Deferral{Binds: true, Action: c.link.action, Effect: c.link.effect}
	if c.Relation == "supersedes" {
		d.RunBroken = parent.Unresolved || parent.RunBroken
		if parent.Effect != nil {
			d.Effect = parent.Effect
		}
	}
	return d
}

// mintedActionID matches the action ids that the SDK draws anew for every
// capsule, closures included.
var mintedActionID = regexp.MustCompile(`/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// CheckClosure applies format 4's deferral binding: a capsule that supersedes
// an open one must be about the same action and the same effect.
func (c *Capsule) CheckClosure(parent Deferral) (f finding.List) {
	if !c.Format4 || c.Relation != "supersedes" {
		return nil
	}
	check, severity := finding.Check("6"), finding.Error
	if parent.Action != "" && parent.Action != c.link.action {
		// The released SDK and its verifier predate this rule, and an approval
		// from that SDK cannot reuse the id of the action that it approves.
		if mintedActionID.MatchString(c.ActionID) {
			check, severity = finding.Profile, finding.Warning
		}
		f.Add(check, severity, "supersedes_action_mismatch", "the capsule closes one with another action_id")
	}
	acts := c.VerdictClass == "executed" || c.link.hasEffect
	if parent.Unresolved || acts && parent.RunBroken {
		f.Note(check, "deferral_binding_not_evaluated", "a superseded capsule is not format 4 with a correct id")
	} else if acts && parent.Effect != nil {
		var own Effect
		if c.link.effect != nil {
			own = *c.link.effect
		}
		if parent.Effect.Type != "" && own.Type != parent.Effect.Type {
			f.Add(check, severity, "supersedes_effect_type_mismatch", "the effect's type is not the one that was deferred")
		}
		if parent.Effect.Request != "" && own.Request != parent.Effect.Request {
			f.Add(check, severity, "supersedes_request_digest_mismatch", "the effect's request_digest is not the one that was deferred")
		}
	}
	return f
}
