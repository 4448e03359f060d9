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

	stall *stall // set by push
}

// wait returns the request's error, or that of a stall that comes first. Then
// the sequencer still has the request, and may yet commit it.
func (r *request) wait() error {
	select {
	case <-r.done:
		return r.err
	case <-r.stall.begun:
	}
	select {
	case <-r.done: // an answer is better than none
		return r.err
	default:
		return r.stall.err
	}
}

// stall is a time in which the database completes no commit.
type stall struct {
	begun chan struct{} // closed once err is set
	err   error
}

type queue struct {
	wake chan struct{} // has a value whenever waiting may not be empty

	// gathering is held for reading while several entries are pushed together.
	gathering sync.RWMutex

	mu      sync.Mutex
	waiting []*request
	closed  bool
	stall   *stall // the present one, or else the next; nil until needed
}

// setStall sends every caller away if current returns an error, and takes
// requests again if not. It asks under the lock, so the latest answer wins.
func (q *queue) setStall(current func() error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	s, err := q.nextStall(), current()
	switch {
	case err != nil && s.err == nil:
		s.err = err
		close(s.begun)
	case err == nil && s.err != nil:
		q.stall = nil
	}
}

func (q *queue) nextStall() *stall {
	if q.stall == nil {
		q.stall = &stall{begun: make(chan struct{})}
	}
	return q.stall
}

func (q *queue) push(r *request) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	r.stall = q.nextStall()
	switch {
	case q.closed:
		return errClosed
	case r.stall.err != nil:
		return r.stall.err
	case len(q.waiting) >= maxQueue:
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
