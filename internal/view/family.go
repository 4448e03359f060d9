package view

import (
	"cmp"
	"slices"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
)

// family links the capsules of a report to each other.
type family struct {
	reports  []Named
	byID     map[string]int
	children map[string][]int
}

func familyOf(reports []Named) family {
	f := family{reports, map[string]int{}, map[string][]int{}}
	for i, named := range reports {
		// What failed may only claim its id or its parent, so it is nobody's relative.
		if c := named.Report.Content.Capsule; c != nil && named.Report.OK {
			if f.byID[c.ID] = i; c.Parent != "" {
				f.children[c.Parent] = append(f.children[c.Parent], i)
			}
		}
	}
	return f
}

func (f family) capsule(i int) *capsule.Capsule { return f.reports[i].Report.Content.Capsule }

func (f family) relative(role string, i int) Relative {
	return relativeIn(role, anchor(i), f.reports[i].Report)
}

// chain returns nil for what has neither a parent nor children.
func (f family) chain(i int) (chain []Relative) {
	self := f.capsule(i)
	if self == nil || !f.reports[i].Report.OK || self.Parent == "" && f.children[self.ID] == nil {
		return nil
	}
	for id := self.Parent; id != ""; {
		parent, ok := f.byID[id]
		if !ok {
			chain = append(chain, Relative{Role: Ancestor, Title: "A parent that is not among the valid inputs"})
			break
		} else if len(chain) == maxRelatives {
			chain = append(chain, Relative{Role: Ancestor, Title: "Earlier ancestors"})
			break
		}
		chain, id = append(chain, f.relative(Ancestor, parent)), f.capsule(parent).Parent
	}
	slices.Reverse(chain)
	chain = append(chain, relativeIn(Self, "", f.reports[i].Report))
	for n, child := range f.children[self.ID] {
		if n == maxRelatives {
			return append(chain, Relative{Role: Child, Title: "More children"})
		}
		chain = append(chain, f.relative(Child, child))
	}
	return chain
}

func relativeIn(role, link string, r *verify.Report) Relative {
	c := r.Content.Capsule
	var times verify.Times
	if r.Times != nil {
		times = *r.Times
	} else {
		times.Effective, _ = c.Time()
	}
	return RelativeOf(role, link, c.Fields, times)
}

// RelativeOf returns a capsule's line in a chain.
func RelativeOf(role, link string, c capsule.Fields, times verify.Times) Relative {
	return Relative{role, c.ActionID, link, c.Relation, Time(times.Effective), cmp.Or(c.VerdictClass, "no verdict"), VerdictTone(c.VerdictClass), timeMarks(times)}
}
