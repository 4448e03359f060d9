package view

import "github.com/capsulelog/capsulelog/verify"

// outcome is how a report counts. A capsule that has several reports counts
// once, with the highest: a failure is never hidden, and one receipt anchors it.
type outcome byte

const (
	unanchored outcome = iota
	anchored
	failed
)

func outcomeOf(r *verify.Report) outcome {
	switch {
	case !r.OK:
		return failed
	case r.Anchored():
		return anchored
	}
	return unanchored
}

// Tally counts reports, and each capsule once however many keys signed it.
type Tally struct {
	// Repeats is the number of reports about a capsule that was counted already.
	Repeats int

	counts   [failed + 1]int
	capsules map[verify.Action]outcome
}

// Add counts a report.
func (t *Tally) Add(r *verify.Report) {
	counted := outcomeOf(r)
	if action, ok := r.Action(); ok {
		if before, known := t.capsules[action]; known {
			t.Repeats++
			t.counts[before]--
			counted = max(counted, before)
		}
		if t.capsules == nil {
			t.capsules = map[verify.Action]outcome{}
		}
		t.capsules[action] = counted
	}
	t.counts[counted]++
}

// Total returns the number of distinct things that were checked.
func (t *Tally) Total() int { return t.counts[unanchored] + t.Anchored() + t.Failed() }

// Anchored returns how many of them are anchored capsules with no failure.
func (t *Tally) Anchored() int { return t.counts[anchored] }

// Failed returns how many of them failed a check.
func (t *Tally) Failed() int { return t.counts[failed] }

// oncePerCapsule keeps the report that each capsule counts by, and returns all
// the reports of those that have several.
func oncePerCapsule(reports []Named) (kept []Named, several map[verify.Action][]Named) {
	at, several := map[verify.Action]int{}, map[verify.Action][]Named{}
	for _, named := range reports {
		action, isCapsule := named.Report.Action()
		i, known := at[action]
		if !isCapsule || !known {
			at[action] = len(kept)
			kept = append(kept, named)
			continue
		}
		if several[action] == nil {
			several[action] = []Named{kept[i]}
		}
		several[action] = append(several[action], named)
		if outcomeOf(named.Report) > outcomeOf(kept[i].Report) {
			kept[i] = named
		}
	}
	return kept, several
}
