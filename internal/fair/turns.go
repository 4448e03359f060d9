package fair

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"
)

// ErrBusy reports a request that the server had no turn or no room for.
var ErrBusy = errors.New("the server is at its limit; try again shortly")

// Turns bounds work that ends by itself. Nobody may wait for a client during a turn.
//
// Each party has a queue of its own, and at most a share of the capacity. When
// the rest is taken too, the party that holds least goes next. So a party waits
// for turns in progress, and never for another party's queue.
type Turns struct {
	share   int
	maxWait time.Duration

	mu      sync.Mutex
	free    int
	lanes   map[Party]*lane // the parties that hold or await a turn
	waiting map[*lane]bool  // those with a queue
	granted uint64          // turns so far
}

type lane struct {
	party    Party
	held     int
	lastTurn uint64
	queue    list.List // of *waiter
}

type waiter struct {
	weight int
	ready  chan struct{} // closed when the turn is granted
}

// NewTurns returns turns whose weights may add up to capacity, and one party's to share.
func NewTurns(capacity, share int, maxWait time.Duration) *Turns {
	return &Turns{share: share, maxWait: maxWait, free: capacity, lanes: map[Party]*lane{}, waiting: map[*lane]bool{}}
}

// Take waits for a turn, which the caller must end. A weight above the share
// counts as the share. Take fails with ErrBusy if the wait is too long or ctx ends.
func (t *Turns) Take(ctx context.Context, party Party, weight int) (end func(), err error) {
	weight = min(weight, t.share)
	t.mu.Lock()
	l := t.lanes[party]
	if l == nil {
		l = &lane{party: party}
		t.lanes[party] = l
	}
	end = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		l.held -= weight
		t.free += weight
		t.settle(l)
	}
	if len(t.waiting) == 0 && weight <= t.free && l.held+weight <= t.share {
		t.grant(l, weight)
		t.mu.Unlock()
		return end, nil
	}
	w := &waiter{weight, make(chan struct{})}
	place := l.queue.PushBack(w)
	t.waiting[l] = true
	t.dispatch()
	t.mu.Unlock()

	if t.await(ctx, l, w) {
		return end, nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	select {
	case <-w.ready: // granted just now
		return end, nil
	default:
		l.queue.Remove(place)
		t.settle(l)
		return nil, ErrBusy
	}
}

// patience is how many times longer a party waits while it has no turn at all,
// since then the delay is none of its own doing.
const patience = 5

// await reports whether the turn came in time.
func (t *Turns) await(ctx context.Context, l *lane, w *waiter) bool {
	for range patience {
		select {
		case <-w.ready:
			return true
		case <-ctx.Done():
			return false
		case <-time.After(t.maxWait):
		}
		t.mu.Lock()
		served := l.held > 0
		t.mu.Unlock()
		if served {
			break
		}
	}
	return false
}

func (t *Turns) grant(l *lane, weight int) {
	t.granted++
	t.free -= weight
	l.held += weight
	l.lastTurn = t.granted
}

// settle follows the end of a turn or of a wait.
func (t *Turns) settle(l *lane) {
	if l.queue.Len() == 0 {
		delete(t.waiting, l)
		if l.held == 0 {
			delete(t.lanes, l.party)
		}
	}
	t.dispatch()
}

// dispatch grants turns while the next one fits. Lighter ones may not pass it,
// or it could wait for ever.
func (t *Turns) dispatch() {
	for {
		l := t.next()
		if l == nil || l.first().weight > t.free {
			return
		}
		w := l.queue.Remove(l.queue.Front()).(*waiter)
		if l.queue.Len() == 0 {
			delete(t.waiting, l)
		}
		t.grant(l, w.weight)
		close(w.ready)
	}
}

// next returns the lane that holds least and, of equals, had its turn longest ago.
func (t *Turns) next() (best *lane) {
	for l := range t.waiting {
		if l.held+l.first().weight > t.share {
			continue
		}
		if best == nil || cmp.Or(cmp.Compare(l.held, best.held), cmp.Compare(l.lastTurn, best.lastTurn)) < 0 {
			best = l
		}
	}
	return best
}

func (l *lane) first() *waiter { return l.queue.Front().Value.(*waiter) }
