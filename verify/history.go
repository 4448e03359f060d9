package verify

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sort"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// LoggedPolicy is a policy at its proven place in a log.
type LoggedPolicy struct {
	Index        uint64
	Time         time.Time
	ID, Previous receipts.Hash // its own entry id, and that of the one it replaces
	// Load is called only when the policy is needed, since a log may have many large ones.
	Load func() (*policy.Policy, error)
}

// history is the trusted policies of one log. It may have gaps.
type history struct {
	logged []LoggedPolicy // by index
	// newest is the last of them, or the only one if its place is not known.
	newest *policy.Policy
}

var errUnordered = errors.New("several policies of one log can only be told apart by their receipts, which takes the log's verifier key")

// AddPolicy trusts a policy whose place in its log is not known. It judges every statement.
func (t *Trust) AddPolicy(p *policy.Policy) error {
	if t.logs[p.Origin] != nil {
		return errUnordered
	}
	t.setHistory(p.Origin, &history{newest: p})
	return nil
}

func (t *Trust) setHistory(origin string, h *history) {
	if t.logs == nil {
		t.logs = map[string]*history{}
	}
	t.logs[origin] = h
}

// AddLoggedPolicies trusts policies of the log with an origin. Each judges the
// entries from its own place to the next one's.
func (t *Trust) AddLoggedPolicies(origin string, policies ...LoggedPolicy) error {
	if old := t.logs[origin]; old != nil && old.logged == nil {
		return errUnordered
	} else if old != nil {
		policies = slices.Concat(old.logged, policies)
	}
	policies = slices.SortedStableFunc(slices.Values(policies), func(a, b LoggedPolicy) int { return cmp.Compare(a.Index, b.Index) })
	policies = slices.CompactFunc(policies, func(a, b LoggedPolicy) bool { return a.ID == b.ID })
	if len(policies) == 0 {
		return nil
	}
	for i, p := range policies[1:] {
		if p.Index == policies[i].Index {
			return fmt.Errorf("the log signed two different policies as entry %d; give both files to logctl audit", p.Index)
		}
	}
	newest, err := policies[len(policies)-1].Load()
	if err == nil {
		t.setHistory(origin, &history{policies, newest})
	}
	return err
}

// trustAt is the trust that applies at one place in a log.
type trustAt struct {
	*Trust
	// policies are those of which one must allow what a statement does: the one
	// in force there or, where that is missing, its nearest neighbours.
	policies []*policy.Policy
	// earlier are the policies whose revocations are known to have come first.
	earlier []*policy.Policy
	// undated is a later policy whose revocations may have come first or not.
	undated *policy.Policy
	// newest has each log's latest policy.
	newest []*policy.Policy
}

// now returns the trust for what no receipt dates: the newest policies, with all their revocations.
func (t *Trust) now() trustAt {
	at := trustAt{Trust: t}
	if len(t.logs) == 0 {
		return at
	}
	for _, origin := range slices.Sorted(maps.Keys(t.logs)) {
		at.newest = append(at.newest, t.logs[origin].newest)
	}
	at.policies, at.earlier = at.newest, at.newest
	return at
}

// at returns the trust at the first of some places that is in a log with trusted policies.
func (t *Trust) at(ps places) (trustAt, error) {
	at := t.now()
	var where *place
	for i, p := range ps {
		if h := t.logs[p.origin]; h != nil && h.logged != nil && (where == nil || p.before(*where)) {
			where = &ps[i]
		}
	}
	if where == nil {
		return at, nil
	}
	at.policies, at.earlier = nil, nil
	for origin, h := range t.logs {
		if origin != where.origin {
			// Only clocks order two logs. Another's policy grants nothing here, but what it had revoked by then counts.
			before, after, err := h.around(func(p LoggedPolicy) bool {
				_, disputed := t.disputes[origin].TimeOf(p.Index+1, p.Time)
				return !disputed && !where.time.IsZero() && p.Time.After(where.time)
			})
			if err != nil {
				return at, err
			}
			at.earlier = append(at.earlier, present(before, after)...)
			continue
		}
		// Entry 0 is judged by itself, and any other policy by the one before it.
		before, after, err := h.around(func(p LoggedPolicy) bool { return p.Index >= max(where.index, 1) })
		if err != nil {
			return at, err
		}
		at.policies, at.undated = present(before, after), after
		at.earlier = append(at.earlier, present(before)...)
	}
	return at, nil
}

// around returns the last policy that is not later than some point, if there is
// one. If others may be missing there, it also returns the first that is later.
func (h *history) around(isLater func(LoggedPolicy) bool) (before, after *policy.Policy, err error) {
	if h.logged == nil {
		return h.newest, nil, nil
	}
	next := sort.Search(len(h.logged), func(i int) bool { return isLater(h.logged[i]) })
	if next > 0 {
		before, err = h.logged[next-1].Load()
		if err != nil || next == len(h.logged) || h.logged[next].Previous == h.logged[next-1].ID {
			return before, nil, err
		}
	}
	after, err = h.logged[next].Load()
	return before, after, err
}

func present(policies ...*policy.Policy) []*policy.Policy {
	return slices.DeleteFunc(policies, func(p *policy.Policy) bool { return p == nil })
}

func revokedIn(policies []*policy.Policy, thumbprint keys.Digest) bool {
	return slices.ContainsFunc(policies, func(p *policy.Policy) bool { return p.IsRevoked(thumbprint) })
}

// IsRevoked implements delegation.Pins. It reports what was revoked by then.
func (t trustAt) IsRevoked(thumbprint keys.Digest) bool {
	return t.isListed(thumbprint) || revokedIn(t.earlier, thumbprint)
}

// isRevokedByNow also counts the revocations that came later.
func (t trustAt) isRevokedByNow(thumbprint keys.Digest) bool {
	return t.IsRevoked(thumbprint) || revokedIn(t.newest, thumbprint)
}

// IsDelegate implements delegation.Pins.
func (t trustAt) IsDelegate(thumbprint keys.Digest) bool {
	return t.key(thumbprint) != nil || t.delegationRoots[thumbprint].Key != nil ||
		slices.ContainsFunc(t.policies, func(p *policy.Policy) bool { return p.IsDelegate(thumbprint) })
}

// DelegationRoot implements delegation.Pins.
func (t trustAt) DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string) {
	root := t.delegationRoots[thumbprint]
	for _, p := range t.policies {
		key, operators := p.DelegationRoot(thumbprint)
		root = policy.Scoped{Key: cmp.Or(root.Key, key), Operators: slices.Concat(root.Operators, operators)}
	}
	return root.Key, root.Operators
}
