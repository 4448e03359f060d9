package log

import "sync"

const (
	maxBatch      = 4096
	maxBatchBytes = 16 << 20
	maxQueue      = 4 * maxBatch // the HTTP API pushes back well before this
	// A fairBatch spreads a commit's fixed cost thinly enough.
	fairBatch = 128
)

// Added says where an entry is. Snapshot includes it.
type Added struct {
	Snapshot *Snapshot
	Position uint64
	Repeat   bool // it was there already
}

// request belongs to the sequencer from push until done is closed.
type request struct {
	entry *Entry
	done  chan struct{}
	Added
	err error
}

type queue struct {
	wake chan struct{} // has a value whenever waiting may not be empty

	// gathering is held for reading while several entries are pushed together.
	gathering sync.RWMutex

	mu      sync.Mutex
	waiting []*request
	closed  bool
}

func (q *queue) push(r *request) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return errClosed
	} else if len(q.waiting) >= maxQueue {
		return ErrBusy
	}
	q.waiting = append(q.waiting, r)
	select {
	case q.wake <- struct{}{}:
	default:
	}
	return nil
}

func (q *queue) length() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.waiting)
}

func (q *queue) take() []*request {
	q.gathering.Lock()
	defer q.gathering.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	n, size := 0, 0
	for ; n < min(len(q.waiting), maxBatch) && size < maxBatchBytes; n++ {
		size += len(q.waiting[n].entry.Statement)
	}
	batch := q.waiting[:n]
	q.waiting = append([]*request(nil), q.waiting[n:]...)
	return batch
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.closed = true
		close(q.wake)
	}
}
