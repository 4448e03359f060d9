package client

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

// question checks that the hits of one search, in order, answer that very search.
type question struct {
	parameters url.Values
	last       *Hit
	actions    map[verify.Action]struct{} // those listed so far

	// An unbroken walk starts at its first page and filters nothing out, so each
	// hit links to the capsule that was asked about or to an earlier hit.
	unbroken bool
	reached  map[string]bool // capsule ids
}

func newQuestion(parameters url.Values, cursor string) *question {
	q := &question{parameters: parameters, actions: map[verify.Action]struct{}{}, reached: map[string]bool{}}
	filters := len(parameters)
	if parameters.Has("limit") {
		filters--
	}
	q.unbroken = filters == 1 && cursor == ""
	return q
}

func (q *question) check(hit *Hit) error {
	for name, values := range q.parameters {
		for _, value := range values {
			if !q.fits(hit, name, value) {
				return fmt.Errorf("%w: entry %d does not match %s=%.80q", ErrUnverified, hit.Index, name, value)
			}
		}
	}
	backwards := q.parameters.Get("order") == "newest" || q.parameters.Has("ancestors_of")
	if q.last != nil && (hit.Index == q.last.Index || hit.Index < q.last.Index != backwards) {
		return fmt.Errorf("%w: entry %d is repeated or out of order", ErrUnverified, hit.Index)
	}
	if q.unbroken && q.parameters.Has("descendants_of") {
		q.reached[strings.Clone(hit.ID)] = true
	}
	q.last = new(*hit)
	return nil
}

// repeats reports whether a hit is another statement of a capsule that was listed already.
func (q *question) repeats(hit Hit) bool {
	action, isCapsule := hit.Report.Action()
	if !isCapsule || q.parameters.Has("signers_of") {
		return false
	}
	_, listed := q.actions[action]
	q.actions[action] = struct{}{}
	return listed
}

// fits applies one parameter to what a hit's own statement and receipt show.
func (q *question) fits(hit *Hit, name, value string) bool {
	isCapsule, content := hit.Kind == verify.KindCapsule, hit.Report.Content
	switch name {
	case "order", "limit", "cursor":
		return true
	case "kind":
		return hit.Kind == value
	case "issuer":
		return hit.Issuer == value
	case "operator":
		// A delegation names no operator. The policy of its root does.
		return isCapsule && hit.Operator == value || hit.Kind == verify.KindDelegation ||
			hit.Kind == verify.KindOutcome && strings.HasPrefix(hit.Subject, capsule.SubjectPrefix+value+":")
	case "action_id":
		return (isCapsule || content.Chain != nil) && hit.ActionID == value || hit.Kind == verify.KindOutcome && strings.HasSuffix(hit.Subject, ":"+value)
	case "developer":
		return isCapsule && hit.Developer == value
	case "capsule_id", "signers_of":
		return isCapsule && hit.ID == value
	case "verdict_class":
		return isCapsule && hit.VerdictClass == value
	case "effect_status":
		return isCapsule && hit.EffectStatus == value
	case "open":
		return hit.Open
	case "memory_domain":
		return content.MemoryRoot != nil && hit.MemoryDomain == value
	case "memory_root":
		root, err := keys.ParseDigest(value)
		return err == nil && content.MemoryRoot != nil && slices.Contains(content.MemoryRoot.Covered(), root)
	case "authz_ref":
		return content.Chain != nil && hit.AuthzRef == value
	case "since", "until":
		return withinBound(hit.Effective, name == "since", value)
	case "logged_since", "logged_until":
		return withinBound(hit.LoggedAt, name == "logged_since", value)
	case "children_of":
		return isCapsule && hit.Parent == value
	case "descendants_of":
		return isCapsule && hit.Parent != "" && hit.ID != value && (!q.unbroken || hit.Parent == value || q.reached[hit.Parent])
	case "ancestors_of":
		return isCapsule && hit.ID != value && (!q.unbroken || hit.ID == q.last.Parent)
	}
	return false // an honest log refuses what it does not know
}

func withinBound(at time.Time, lower bool, bound string) bool {
	t, err := wire.ParseTime(bound)
	return err == nil && at.Before(t) != lower
}
