package verify

import (
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// maxConfirmationDepth bounds the walk from a confirmation up to its dispatch.
const maxConfirmationDepth = 64

// Seen is a set of capsules that bear on each other's checks. Verify each of
// them once and Add its report; then set Verifier.Seen and verify them again.
// The zero value is empty. It is safe for concurrent use.
type Seen struct {
	// Partial says that earlier capsules of the same action were left out.
	Partial bool

	mu       sync.Mutex
	capsules map[Action]*sighting
	links    map[receipts.Hash]link // by capsule id
	uses     map[receipts.Hash]*uses
	// unresolved has, by action id, the dispatches whose chain is not at hand.
	unresolved map[receipts.Hash][]*sighting
}

// Action tells capsules apart. All the statements of one capsule share it.
type Action receipts.Hash

// Action returns which capsule a report is about. It returns false for any
// other statement, and for a file that may only claim to be that capsule.
func (r *Report) Action() (Action, bool) {
	if r.Content.Capsule == nil || r.Void() {
		return Action{}, false
	}
	if c := r.Content.Capsule; !c.Format4 { // its id leaves some of it out
		return c.Document, true
	}
	id, _ := keys.ParseHex64(*r.CapsuleID)
	return id, true
}

// sighting is what all the statements of one capsule show. It has digests in
// place of names, so its size is fixed and it keeps no input in memory.
type sighting struct {
	link
	id         receipts.Hash
	claimed    time.Time
	places     places
	signatures []signature

	// reportsResult is set if it says what became of its parent's effect, and
	// succeeded if that is a success.
	reportsResult, succeeded      bool
	effectType, request, response receipts.Hash // zero if absent
}

// signature is a key's on a capsule, with the places of the statement that has it.
type signature struct {
	key      keys.Digest
	envelope bool
	places   places
}

// link is a capsule's parent, and the action that the capsule itself is about.
type link struct{ parent, action receipts.Hash }

func digestOf(text string) (digest receipts.Hash) {
	if text == "" {
		return digest
	}
	return sha256.Sum256([]byte(text))
}

func sightingOf(r *Report) *sighting {
	c := r.Content.Capsule
	s := &sighting{
		places: slices.Clip(r.places), succeeded: c.EffectStatus == "confirmed",
		reportsResult: c.Relation == "confirms" && slices.Contains([]string{"", "confirmed", "failed", "reverted"}, c.EffectStatus),
		effectType:    digestOf(c.EffectType), request: digestOf(c.RequestDigest), response: digestOf(c.ResponseDigest),
	}
	s.id, _ = keys.ParseHex64(c.ID)
	s.parent, _ = keys.ParseHex64(c.Parent)
	operator := digestOf(c.Operator)
	s.action = digestOf(string(operator[:]) + c.ActionID)
	s.claimed, _ = c.Time()
	if r.Signer != nil {
		s.signatures = []signature{{r.Signer.Key, false, s.places}}
	}
	for _, key := range r.Content.Producers {
		s.signatures = append(s.signatures, signature{key.Thumbprint, true, s.places})
	}
	return s
}

func (s *sighting) absorb(other *sighting) {
	s.places = append(s.places, other.places...)
	s.signatures = append(s.signatures, other.signatures...)
}

// Add records capsules. It ignores those that are altered or in doubt, since
// anyone could have made them up.
func (seen *Seen) Add(reports ...*Report) {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	if seen.capsules == nil {
		seen.capsules, seen.links, seen.uses = map[Action]*sighting{}, map[receipts.Hash]link{}, map[receipts.Hash]*uses{}
		seen.unresolved = map[receipts.Hash][]*sighting{}
	}
	for _, r := range reports {
		action, ok := r.Action()
		if !ok || r.Doubtful() {
			continue
		}
		s := sightingOf(r)
		if r.Content.Capsule.Parent != "" {
			seen.links[s.id] = s.link
		}
		if known := seen.capsules[action]; known != nil {
			known.absorb(s)
			s = known
		}
		seen.capsules[action] = s
		seen.addUse(r.grant, s)
		seen.addUse(r.decision, s)
		if r.unresolved {
			id := digestOf(r.Content.Capsule.ActionID)
			seen.unresolved[id] = append(seen.unresolved[id], s)
		}
	}
}

// with returns what is known of a report's capsule, from it and from its other statements.
func (seen *Seen) with(r *Report) *sighting {
	s := sightingOf(r)
	if seen == nil {
		return s
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	action, _ := r.Action()
	if known := seen.capsules[action]; known != nil {
		s.absorb(known)
	}
	return s
}
