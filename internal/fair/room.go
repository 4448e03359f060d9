package fair

import (
	"container/list"
	"sync"
	"time"
)

// Room bounds the memory that is held while the server waits for clients.
//
// A client decides how long that takes, so refusing newcomers would let it keep
// them out. Instead a full room evicts what makes no progress, or else from
// the party that holds most.
type Room struct {
	// mu guards the room, its occupants and its holds.
	mu        sync.Mutex
	free      int
	occupants map[Party]*occupant
}

type occupant struct {
	held  int
	holds list.List // of *Hold, the stalest first
}

// Hold is one transfer's part of a room.
type Hold struct {
	room      *Room
	interrupt func()
	left      chan struct{}

	party   Party
	size    int
	place   *list.Element // nil while size is 0
	moved   int           // bytes since the last progress
	since   time.Time     // the last progress
	evicted bool
}

// A transfer makes progress each time that it moves this fraction of what it
// holds. A trickle of bytes must not keep megabytes.
const progressStep = 16

// slowLink is added to every stall. Among transfers that all move, it leaves the
// choice to what their parties hold, so a fast client cannot push out a slow one.
const slowLink = time.Second

// NewRoom returns a room for capacity bytes.
func NewRoom(capacity int) *Room { return &Room{free: capacity, occupants: map[Party]*occupant{}} }

// Enter returns an empty hold, whose owner must call Leave once. On eviction,
// interrupt must make the owner drop its memory and leave. It is called with the
// room locked, so it must not block, and it is never called after Leave.
func (r *Room) Enter(party Party, interrupt func()) *Hold {
	return &Hold{room: r, party: party, interrupt: interrupt, left: make(chan struct{})}
}

// Resize sets the size of a hold, and returns once those that it evicted have
// left. It reports false if the hold has been evicted itself.
func (h *Hold) Resize(size int) bool {
	evicted, ok := h.resize(size, 0)
	for _, other := range evicted {
		<-other.left // an evicted hold evicts nobody, so these waits form no cycle
	}
	return ok
}

// TryResize is Resize for a caller that can come back later. It evicts only holds
// that have been stalled for some time, and does not wait for them.
func (h *Hold) TryResize(size int, stalledFor time.Duration) bool {
	_, ok := h.resize(size, stalledFor)
	return ok
}

func (h *Hold) resize(size int, stalledFor time.Duration) (evicted []*Hold, ok bool) {
	r := h.room
	r.mu.Lock()
	defer r.mu.Unlock()
	if h.evicted {
		return nil, false
	}
	for size-h.size > r.free {
		victim := r.victim(stalledFor)
		if victim == nil {
			return evicted, false
		}
		victim.set(victim.party, 0)
		victim.evicted = true
		victim.interrupt()
		if victim == h {
			return evicted, false
		}
		evicted = append(evicted, victim)
	}
	if h.place == nil || size == 0 {
		h.set(h.party, size)
		return evicted, true
	}
	// Growing is no progress in itself, so the hold keeps its place.
	r.occupants[h.party].held += size - h.size
	r.free -= size - h.size
	h.size = size
	return evicted, true
}

// victim returns the stalest hold of one party, if it has stalled for some time.
// What the party holds and how long that hold has stalled both count, so neither
// a small transfer nor a moving one goes while a large, stalled one stays.
func (r *Room) victim(stalledFor time.Duration) (victim *Hold) {
	now, worst := time.Now(), -1.0
	for _, o := range r.occupants {
		stalest := o.holds.Front().Value.(*Hold)
		stalled := now.Sub(stalest.since)
		if waste := float64(o.held) * float64(stalled+slowLink); stalled >= stalledFor && waste > worst {
			victim, worst = stalest, waste
		}
	}
	return victim
}

// set books the hold anew, as its party's freshest.
func (h *Hold) set(party Party, size int) {
	r := h.room
	if h.place != nil {
		o := r.occupants[h.party]
		o.holds.Remove(h.place)
		o.held -= h.size
		if o.held == 0 {
			delete(r.occupants, h.party)
		}
	}
	r.free += h.size - size
	h.party, h.size, h.place = party, size, nil
	if size == 0 {
		return
	}
	o := r.occupants[party]
	if o == nil {
		o = new(occupant)
		r.occupants[party] = o
	}
	o.held += size
	h.place, h.moved, h.since = o.holds.PushBack(h), 0, time.Now()
}

// Moved records that the client sent or took some bytes.
func (h *Hold) Moved(bytes int) {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	h.moved += bytes
	if h.place != nil && h.moved >= h.size/progressStep {
		h.room.occupants[h.party].holds.MoveToBack(h.place)
		h.moved, h.since = 0, time.Now()
	}
}

// BelongsTo moves the hold to the party that its client has proved to be. That counts as progress.
func (h *Hold) BelongsTo(party Party) {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	h.set(party, h.size)
}

// Leave gives the memory back, and reports whether the hold had been evicted.
func (h *Hold) Leave() (evicted bool) {
	h.room.mu.Lock()
	defer h.room.mu.Unlock()
	h.set(h.party, 0)
	close(h.left)
	evicted, h.evicted = h.evicted, true
	return evicted
}
