package verify

import (
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// uses are the capsules that lay claim to one grant or decision.
type uses struct {
	claims []claim
	// first is the claim that counts, and success the first confirmation that it
	// succeeded. They are worked out on demand.
	first, success *claim
}

type claim struct {
	*sighting
	entitled bool
}

func (c claim) before(other claim) bool {
	if c.entitled != other.entitled {
		return c.entitled
	}
	return c.sighting.before(other.sighting)
}

func (seen *Seen) addUse(use singleUse, s *sighting) {
	if use == (singleUse{}) {
		return
	}
	u := seen.uses[use.id]
	if u == nil {
		u = new(uses)
		seen.uses[use.id] = u
	}
	*u = uses{claims: append(u.claims, claim{s, use.entitled})}
}

// earlierUse returns the capsule that had used something up before s did, or nil.
func (seen *Seen) earlierUse(use singleUse, s *sighting) *sighting {
	if seen == nil {
		return nil
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	u, own := seen.uses[use.id], claim{s, use.entitled}
	if u == nil {
		return nil
	}
	if u.first == nil {
		u.first = earliest(u.claims, func(claim) bool { return true })
		u.success = earliest(u.claims, func(c claim) bool { return c.succeeded && seen.confirms(c.sighting, u.first.sighting) })
	}
	switch {
	case u.first.id == s.id || own.before(*u.first):
		return nil
	case !seen.confirms(s, u.first.sighting):
		return u.first.sighting
	case s.succeeded && u.success != nil && u.success.response != s.response && u.success.before(own):
		return u.success.sighting // one dispatch cannot succeed twice
	}
	return nil
}

func earliest(claims []claim, counts func(claim) bool) (first *claim) {
	for i, c := range claims {
		if counts(c) && (first == nil || c.before(*first)) {
			first = &claims[i]
		}
	}
	return first
}

// confirms reports whether s only says what became of the dispatch's effect: it
// descends from it, through capsules of the same action, and sends no other request.
func (seen *Seen) confirms(s, dispatch *sighting) bool {
	differ := func(a, b receipts.Hash) bool { return a != b && a != (receipts.Hash{}) && b != (receipts.Hash{}) }
	if !s.reportsResult || differ(s.effectType, dispatch.effectType) || differ(s.request, dispatch.request) {
		return false
	}
	ancestor := s.parent
	for range maxConfirmationDepth {
		if ancestor == dispatch.id {
			return true
		}
		between, known := seen.links[ancestor]
		if !known || between.action != dispatch.action {
			break
		}
		ancestor = between.parent
	}
	return false
}

// checkGrant checks that no other capsule dispatched under the same grant first.
func (seen *Seen) checkGrant(r *Report, s *sighting) (settled bool) {
	if earlier := seen.earlierUse(r.grant, s); earlier != nil {
		r.fail(finding.PB1, "authority_reused", "the chain covers one dispatch, and capsule %v used it", earlier.id)
	} else if seen != nil && seen.Partial {
		r.notRun(finding.PB1, "authority_reuse_unchecked", "too many earlier capsules share this action id to tell whether one of them used the chain")
		return false
	}
	return true
}

// checkDecision checks that a decision with no action id served no other action first.
func (seen *Seen) checkDecision(r *Report) {
	s := seen.with(r)
	if earlier := seen.earlierUse(r.decision, s); earlier != nil && earlier.action != s.action {
		r.fail(finding.PB3, "memory_decision_reused", "the decision belongs to one action, and capsule %v named it first", earlier.id)
	}
}
