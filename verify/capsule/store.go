package capsule

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
)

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
