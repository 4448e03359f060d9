// Package index finds a log's entries by key.
//
// Most keys are hashes. In a B-tree, each of them would dirty a random page at
// every commit, which costs more than verifying the statement did. So a commit
// only appends one record for each entry. The newest records, the tail, are
// indexed in memory; once there are enough, they are sealed into an immutable
// segment of postings with one sequential write.
//
// Postings only suggest candidates. Every result is confirmed against its
// record, so a hash collision never changes an answer.
package index

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// DefaultSegmentSize keeps both the tail and the number of segments small.
const DefaultSegmentSize = 1 << 16

const (
	// keysPerRecord bounds a tail whose records have unusually many keys.
	keysPerRecord = 16
	// uniqueKeysPerRecord is a guess, which spares a batch the growing of its map.
	uniqueKeysPerRecord = 5
)

// Index is the state of the index at one size. It never changes: Sync and
// Batch.Committed return a new one. Only the newest may be advanced, by one
// goroutine at a time.
type Index struct {
	size     uint64
	segments []*segment
	tail     *tail
	closed   *bitset // shared by all states, so it may run ahead of this one
}

// New returns an empty index.
func New(segmentSize int) *Index { return &Index{tail: newTail(0, segmentSize), closed: new(bitset)} }

// Size returns the number of records.
func (ix *Index) Size() uint64 { return ix.size }

// SealDue reports whether the next batch, even an empty one, will seal a segment.
func (ix *Index) SealDue() bool { return ix.tail.full > 0 }

// Sync reads what the database has gained, up to size records. After an error
// the receiver is unchanged and still the newest.
func (ix *Index) Sync(ctx context.Context, db sqldb.Reader, size uint64) (*Index, error) {
	next := &Index{size, slices.Clip(ix.segments), ix.tail, ix.closed}
	var closes []uint64
	err := readRows(ctx, db, &Segments, ix.tail.first, size, func(first uint64, summary []byte) error {
		s, closed := decodeSegment(first, summary)
		if first != next.tail.first {
			return fmt.Errorf("%w: the index lacks its segment at %d", sqldb.ErrCorrupt, next.tail.first)
		} else if first+s.count <= size {
			next.segments, next.tail, closes = append(next.segments, s), newTail(first+s.count, ix.tail.segmentSize), append(closes, closed...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	from := next.tail.first + uint64(len(next.tail.records))
	var records []pending
	if err := readRows(ctx, db, &Records, from, size, func(_ uint64, data []byte) error {
		records = append(records, pending{encoded: data})
		return nil
	}); err != nil {
		return nil, err
	} else if from+uint64(len(records)) != size {
		return nil, fmt.Errorf("%w: the index lacks records between %d and %d", sqldb.ErrCorrupt, from, size)
	}
	parallel.For(len(records), func(i int) { records[i] = prepare(decodeRecord(0, records[i].encoded), records[i].encoded) })
	next.closed.set(closes...)
	next.extend(records)
	return next, nil
}

func (ix *Index) extend(records []pending) {
	ix.tail.add(records...)
	for _, r := range records {
		if r.closes != 0 {
			ix.closed.set(r.closes)
		}
	}
}

// Batch adds records within a transaction. Its View includes them.
type Batch struct {
	View

	tx      *sqldb.Tx
	records []pending
	sealed  bool
}

// Begin starts a batch of about size records. The index must hold everything
// that tx can see.
func (ix *Index) Begin(tx *sqldb.Tx, size int) *Batch {
	added := newTail(ix.size, math.MaxInt32/keysPerRecord)
	added.once = make(map[uint64]uint32, size*uniqueKeysPerRecord)
	return &Batch{View: View{index: ix, db: tx, added: added}, tx: tx, records: make([]pending, 0, size)}
}

// Add appends a record and sets its position.
func (b *Batch) Add(r *Record) {
	r.Position = b.Size()
	p := prepare(r, r.encode())
	b.records = append(b.records, p)
	b.added.add(p)
}

// Write stores the batch, and seals the earlier tail if it is full.
func (b *Batch) Write(ctx context.Context) error {
	rows := make([][]any, len(b.records))
	for i, r := range b.records {
		rows[i] = row(b.index.size+uint64(i), r.encoded)
	}
	if err := b.tx.Insert(ctx, &Records, rows...); err != nil {
		return err
	}
	if b.sealed = b.index.SealDue(); b.sealed {
		return seal(ctx, b.tx, b.index.tail)
	}
	return nil
}

// Committed returns the index with the batch in it. A new segment is read
// back, as it would be after a restart or by another server.
func (b *Batch) Committed(ctx context.Context, db sqldb.Reader) (*Index, error) {
	if b.sealed {
		return b.index.Sync(ctx, db, b.Size())
	}
	next := *b.index
	next.size = b.Size()
	next.extend(b.records)
	return &next, nil
}
