package index

import (
	"context"
	"sync"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// tail holds the newest records in memory. It only grows, so a reader that
// ignores the positions past its own Index sees a fixed state.
type tail struct {
	first       uint64
	segmentSize int

	mu      sync.RWMutex
	records [][]byte
	times   []int64
	closes  []uint64
	// Most keys occur once, and a map without pointers is free to the collector.
	once     map[uint64]uint32
	repeated map[uint64][]uint32
	postings int
	// full is the number of records that make up the next segment, or 0 while
	// there are too few. It does not depend on how they were batched, so every
	// server and every rebuild cuts the same segments.
	full int
}

func newTail(first uint64, segmentSize int) *tail {
	return &tail{first: first, segmentSize: segmentSize, once: map[uint64]uint32{}, repeated: map[uint64][]uint32{}}
}

// pending is a record that is ready to be added to a tail.
type pending struct {
	encoded []byte
	hashes  []uint64
	time    int64
	closes  uint64
}

func prepare(r *Record, encoded []byte) pending {
	p := pending{encoded, make([]uint64, len(r.Keys)), r.Time, r.Closes}
	for i, key := range r.Keys {
		p.hashes[i] = key.hash()
	}
	return p
}

func (t *tail) add(records ...pending) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range records {
		offset := uint32(len(t.records))
		t.records, t.times, t.closes = append(t.records, r.encoded), append(t.times, r.time), append(t.closes, r.closes)
		t.postings += len(r.hashes)
		if t.full == 0 && (len(t.records) >= t.segmentSize || t.postings >= t.segmentSize*keysPerRecord) {
			t.full = len(t.records)
		}
		for _, hash := range r.hashes {
			if earlier, seen := t.once[hash]; !seen {
				t.once[hash] = offset
			} else if list := t.repeated[hash]; list == nil && earlier != offset {
				t.repeated[hash] = []uint32{earlier, offset}
			} else if list != nil && list[len(list)-1] != offset {
				t.repeated[hash] = append(list, offset)
			}
		}
	}
}

func (t *tail) start() uint64 { return t.first }

func (t *tail) mayHave(uint64) bool { return true }

func (t *tail) overlaps(int64, int64) bool { return true }

func (t *tail) offsets(_ context.Context, _ sqldb.Reader, hash uint64) ([]uint32, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	offset, seen := t.once[hash]
	if !seen {
		return nil, nil
	} else if list := t.repeated[hash]; list != nil {
		return list, nil
	}
	return []uint32{offset}, nil
}

func (t *tail) timestamps(context.Context, sqldb.Reader) ([]int64, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.times, nil
}

func (t *tail) record(position uint64) *Record {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return decodeRecord(position, t.records[position-t.first])
}
