package verify

import (
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// singleUse is a claim on something that serves one action: a grant or a decision.
type singleUse struct {
	id    receipts.Hash // zero for no claim
	title title
	// madeAt is where the claimant's signature was logged.
	madeAt places
}

// title is how much right a claimant is known to have. The better come first,
// so that nobody can use up what is another's.
type title int

const (
	asAnyone title = iota
	asColleague
	asHolder
)

// uses are the capsules that lay claim to one grant or decision.
type uses struct {
	claims []claim
	// first is the claim that counts. Of it and its confirmations, success is the first
	// that succeeded, and named the first confirmation to name a request. They are worked out on demand.
	first, success, named *claim
}

type claim struct {
	*sighting
	use singleUse
}

// before puts what is logged first, in the log's order. The agent's clock orders only the rest.
func (c claim) before(other claim) bool {
	mine, logged := c.use.madeAt.earliest()
	theirs, otherLogged := other.use.madeAt.earliest()
	switch {
	case c.use.title != other.use.title:
		return c.use.title > other.use.title
	case logged != otherLogged:
		return logged
	case logged && mine.before(theirs) != theirs.before(mine):
		return mine.before(theirs)
	case !c.claimed.Equal(other.claimed):
		return c.claimed.Before(other.claimed)
	}
	return slices.Compare(c.id[:], other.id[:]) < 0
}

func (seen *Seen) addUse(use singleUse, s *sighting) {
	if use.id == (receipts.Hash{}) {
		return
	}
	u := seen.uses[use.id]
	if u == nil {
		u = new(uses)
		seen.uses[use.id] = u
	}
	*u = uses{claims: append(u.claims, claim{s, use})}
}

// earlierUse returns the capsule that had used something up before s did, or nil.
func (seen *Seen) earlierUse(use singleUse, s *sighting) *sighting {
	if seen == nil {
		return nil
	}
	seen.mu.Lock()
	defer seen.mu.Unlock()
	u, own := seen.uses[use.id], claim{s, use}
	if u == nil {
		return nil
	}
	if u.first == nil {
		u.first = earliest(u.claims, func(claim) bool { return true })
		u.success = earliest(u.claims, func(c claim) bool {
			return c.succeeded && (c.id == u.first.id || seen.confirms(c.sighting, u.first.sighting))
		})
		u.named = earliest(u.claims, func(c claim) bool { return c.request != receipts.Hash{} && seen.confirms(c.sighting, u.first.sighting) })
	}
	switch {
	case u.first.id == s.id || own.before(*u.first):
		return nil
	case !seen.confirms(s, u.first.sighting):
		return u.first.sighting
	case u.named != nil && differ(u.named.request, s.request) && u.named.before(own):
		return u.named.sighting // one dispatch sends one request
	case s.succeeded && u.success != nil && u.success.response != s.response && u.success.before(own):
		return u.success.sighting // and cannot succeed twice
	}
	return nil
}

// differ reports whether two digests are both given, and are not the same.
func differ(a, b receipts.Hash) bool {
	return a != b && a != (receipts.Hash{}) && b != (receipts.Hash{})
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
// Its holders are the keys that it was passed to.
func (seen *Seen) checkGrant(r *Report, s *sighting, holders []keys.Digest) (settled bool) {
	if seen == nil {
		return true
	}
	if earlier := seen.earlierUse(r.grant, s); earlier != nil {
		r.fail(finding.PB1, "authority_reused", "the chain covers one dispatch, and capsule %v used it", earlier.id)
		return false
	}
	if earlier := seen.earlierUnresolved(r, s, holders); earlier != nil {
		r.notRun(finding.PB1, "authority_reuse_unchecked", "its holder dispatched this action earlier, in capsule %v, under a chain that was not given", earlier.id)
		return false
	}
	if seen.Partial {
		r.notRun(finding.PB1, "authority_reuse_unchecked", "too many earlier capsules share this action id to tell whether one of them used the chain")
	}
	return !seen.Partial
}

// earlierUnresolved returns a dispatch that may have used the grant through hops that were not shown, or nil.
func (seen *Seen) earlierUnresolved(r *Report, s *sighting, holders []keys.Digest) *sighting {
	seen.mu.Lock()
	defer seen.mu.Unlock()
	for _, other := range seen.unresolved[digestOf(r.Content.Capsule.ActionID)] {
		byHolder := slices.ContainsFunc(other.signatures, func(s signature) bool { return slices.Contains(holders, s.key) })
		theirs := claim{other, singleUse{title: r.grant.title, madeAt: other.places}}
		if byHolder && theirs.before(claim{s, r.grant}) && !seen.confirms(s, other) {
			return other
		}
	}
	return nil
}

// checkDecision checks that a decision with no action id served no other action first.
func (seen *Seen) checkDecision(r *Report) {
	s := seen.with(r)
	if earlier := seen.earlierUse(r.decision, s); earlier != nil && earlier.action != s.action {
		r.fail(finding.PB3, "memory_decision_reused", "the decision belongs to one action, and capsule %v named it first", earlier.id)
	}
}
