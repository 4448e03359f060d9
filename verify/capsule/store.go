package capsule

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"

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

// CheckStore runs the store-level checks on one producer's ledger, in order,
// and adds their findings to each capsule's Class1. Call it once.
func CheckStore(ledger []*Capsule) {
	s := store{byID: make(map[string]*Capsule, len(ledger)), deferrals: map[*Capsule]Deferral{}}
	for _, c := range ledger {
		if first := s.byID[c.ID]; c.ID != "" && (first == nil || !first.resolves() && c.resolves()) {
			s.byID[c.ID] = c
		}
	}
	superseded := map[string]bool{}
	for _, c := range ledger {
		if !c.link.hasChain {
			continue
		}
		var f finding.List
		parent := s.byID[c.Parent]
		if parent == nil && c.link.namesParent {
			f.Fail("6", "chain_parent_missing", "parent %.64q is not in the ledger", c.Parent)
		} else if parent != nil {
			f = c.CheckClosure(s.deferral(parent))
		}
		c.Class1 = slices.Replace(c.Class1, c.storeSlot, c.storeSlot+1, f...)

		if c.link.namesParent && c.Relation == "supersedes" && (parent == nil || f.Err() == nil) {
			if superseded[c.Parent] {
				c.Class1 = append(c.Class1, ConcurrentSupersedes())
			}
			superseded[c.Parent] = true
		}
		if c.link.namesParent && c.Relation == "duplicates" && c.Format4 {
			c.Class1.Note("9", "duplicate_collapsed", "this capsule and its parent count as one, and the parent governs")
			if parent != nil && parent.Modes.Provenance == "backfilled" {
				c.Class1.Note("9", "duplicate_parent_not_contemporaneous", "the duplicated parent is itself backfilled")
			}
		}
	}
}

// ConcurrentSupersedes is the finding of a capsule that lost the race to close its parent.
func ConcurrentSupersedes() finding.Finding {
	return finding.Finding{Check: "6", Severity: finding.Info, Code: "concurrent_supersedes", Detail: "an earlier capsule already supersedes this parent, and governs"}
}

type store struct {
	byID      map[string]*Capsule
	deferrals map[*Capsule]Deferral
}

// deferral follows only capsules whose ids are correct, and ids cover their
// parents, so it cannot loop.
func (s *store) deferral(c *Capsule) Deferral {
	if c == nil {
		return Deferral{Unresolved: true}
	} else if !c.resolves() || !c.binds() || c.Relation != "supersedes" {
		return c.Deferral(Deferral{})
	}
	d, known := s.deferrals[c]
	if !known {
		d = c.Deferral(s.deferral(s.byID[c.Parent]))
		s.deferrals[c] = d
	}
	return d
}
