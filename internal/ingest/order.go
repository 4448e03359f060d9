package ingest

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/statement"
)

// ordering puts parents before their children, and otherwise keeps the order
// of the input, which decides between rival closures.
type ordering struct {
	released map[string]bool
	waiting  map[string][]*Job // by parent
	held     []*Job            // all that ever waited, in order
	last     []*Job
}

// add returns the jobs that can go now. A job whose parent has not been seen
// waits, since the parent may be further on.
func (o *ordering) add(jobs []*Job) (ready []*Job) {
	if o.released == nil {
		o.released, o.waiting = map[string]bool{}, map[string][]*Job{}
	}
	for _, job := range jobs {
		switch {
		case job.Err != nil:
			ready = append(ready, job)
		case job.Statement.ContentType == statement.TypeOutcome: // it follows an action
			o.last = append(o.last, job)
		case job.parent != "" && !o.released[job.parent]:
			o.waiting[job.parent], o.held = append(o.waiting[job.parent], job), append(o.held, job)
		default:
			ready = o.release(ready, job)
		}
	}
	return ready
}

// release appends jobs to ready, and after them all that were waiting for them.
func (o *ordering) release(ready []*Job, jobs ...*Job) []*Job {
	next := len(ready)
	for ready = append(ready, jobs...); next < len(ready); next++ {
		id := ready[next].CapsuleID
		o.released[id], ready = true, append(ready, o.waiting[id]...)
		delete(o.waiting, id)
	}
	return ready
}

// rest returns what is still waiting at the end of the input: its parents may
// be in the log already.
func (o *ordering) rest() (ready []*Job) {
	inInput := map[string]bool{}
	for _, job := range o.held {
		inInput[job.CapsuleID] = true
	}
	// The second pass finds only cycles, which format 2 ids allow.
	for _, cycles := range []bool{false, true} {
		for _, job := range o.held {
			if children := o.waiting[job.parent]; children != nil && (cycles || !inInput[job.parent]) {
				delete(o.waiting, job.parent)
				ready = o.release(ready, children...)
			}
		}
	}
	return slices.Concat(ready, o.last)
}
