package index

import (
	"context"
	"iter"
	"math"
	"slices"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// View answers queries about one state of the index.
type View struct {
	index *Index
	db    sqldb.Reader
	added *tail // a batch's own records; nil otherwise
}

// View returns a view that reads segments from db.
func (ix *Index) View(db sqldb.Reader) View { return View{index: ix, db: db} }

// Committed returns the view without a batch's own records.
func (v View) Committed() View { return View{index: v.index, db: v.db} }

// Size returns the number of records in view.
func (v View) Size() uint64 {
	if v.added == nil {
		return v.index.size
	}
	return v.index.size + uint64(len(v.added.records))
}

// Record returns the record at a position, or nil past the end.
func (v View) Record(ctx context.Context, position uint64) (*Record, error) {
	switch {
	case position >= v.Size():
		return nil, nil
	case position >= v.index.size:
		return v.added.record(position), nil
	case position >= v.index.tail.first:
		return v.index.tail.record(position), nil
	}
	data, err := readRow(ctx, v.db, &Records, position)
	if err != nil {
		return nil, err
	}
	return decodeRecord(position, data), nil
}

// IsClosed reports whether a committed record closes the one at position.
func (v View) IsClosed(position uint64) bool { return v.index.closed.has(position) }

// Query selects records. The zero value selects all of them, oldest first.
type Query struct {
	// All lists conditions that must all hold; each holds if the record has
	// any of its keys. Put the rarest first.
	All [][]Key
	// From and To bound the position. To is exclusive, and 0 means no bound.
	From, To uint64
	// Since and Until bound the time. Until is exclusive.
	Since, Until *int64
	// UntilFrom exempts the records before this position from Until.
	UntilFrom uint64
	Unclosed  bool
	Newest    bool // newest first
}

// timeRange returns the bounds on the time of the record at a position.
func (q *Query) timeRange(position uint64) (since, until int64) {
	since, until = math.MinInt64, math.MaxInt64
	if q.Since != nil {
		since = *q.Since
	}
	if q.Until != nil && position >= q.UntilFrom {
		until = *q.Until
	}
	return since, until
}

func (q *Query) inTime(position uint64, time int64) bool {
	since, until := q.timeRange(position)
	return since <= time && time < until
}

// Matches reports whether a query selects a record.
func (v View) Matches(q *Query, r *Record) bool {
	if r.Position < q.From || q.To != 0 && r.Position >= q.To {
		return false
	}
	for _, anyOf := range q.All {
		if !slices.ContainsFunc(anyOf, r.Has) {
			return false
		}
	}
	return q.inTime(r.Position, r.Time) && (!q.Unclosed || !v.IsClosed(r.Position))
}

// Latest returns the newest record with a key, or nil.
func (v View) Latest(ctx context.Context, key Key) (*Record, error) {
	return v.First(ctx, Query{All: [][]Key{{key}}, Newest: true})
}

// First returns a query's first result, or nil.
func (v View) First(ctx context.Context, q Query) (*Record, error) {
	for r, err := range v.Scan(ctx, q) {
		return r, err
	}
	return nil, nil
}

// part is a run of records: a segment or a tail. Offsets count from its start.
type part interface {
	start() uint64
	mayHave(hash uint64) bool
	overlaps(since, until int64) bool
	// offsets returns candidates in rising order. The caller must not change them.
	offsets(ctx context.Context, db sqldb.Reader, hash uint64) ([]uint32, error)
	timestamps(ctx context.Context, db sqldb.Reader) ([]int64, error)
}

// part returns the i-th part and the position at which it ends.
func (v View) part(i int) (part, uint64) {
	if segments := v.index.segments; i < len(segments) {
		return segments[i], segments[i].first + segments[i].count
	} else if i == len(segments) {
		return v.index.tail, v.index.size
	}
	return v.added, v.Size()
}

// Scan yields a query's results in order. An error ends it.
func (v View) Scan(ctx context.Context, q Query) iter.Seq2[*Record, error] {
	return func(yield func(*Record, error) bool) {
		for position, err := range v.Candidates(ctx, q) {
			var r *Record
			if err == nil {
				r, err = v.Record(ctx, position)
			}
			if err != nil {
				yield(nil, err)
				return
			} else if v.Matches(&q, r) && !yield(r, nil) {
				return
			}
		}
	}
}

// Candidates yields the positions of a query's results, and now and then
// another, so the caller must confirm each.
func (v View) Candidates(ctx context.Context, q Query) iter.Seq2[uint64, error] {
	return func(yield func(uint64, error) bool) {
		hashes := make([][]uint64, len(q.All))
		for i, anyOf := range q.All {
			for _, key := range anyOf {
				hashes[i] = append(hashes[i], key.hash())
			}
		}
		parts := len(v.index.segments) + 1
		if v.added != nil {
			parts++
		}
		for i := range parts {
			if q.Newest {
				i = parts - 1 - i
			}
			p, end := v.part(i)
			if q.To != 0 {
				end = min(end, q.To)
			}
			if from := max(q.From, p.start()); from < end && !v.scanPart(ctx, &q, hashes, p, from, end, yield) {
				return
			}
		}
	}
}

func (v View) scanPart(ctx context.Context, q *Query, hashes [][]uint64, p part, from, end uint64, yield func(uint64, error) bool) bool {
	for _, anyOf := range hashes {
		if !slices.ContainsFunc(anyOf, p.mayHave) {
			return true
		}
	}
	if !p.overlaps(q.timeRange(from)) {
		return true
	}
	start := p.start()
	offsets, err := v.intersect(ctx, hashes, p, uint32(from-start), uint32(end-start))
	var times []int64
	if err == nil && len(offsets) > 0 && (q.Since != nil || q.Until != nil) {
		times, err = p.timestamps(ctx, v.db)
	}
	if err != nil {
		yield(0, err)
		return false
	}
	for i := range offsets {
		if q.Newest {
			i = len(offsets) - 1 - i
		}
		offset := offsets[i]
		if times != nil && !q.inTime(start+uint64(offset), times[offset]) || q.Unclosed && v.IsClosed(start+uint64(offset)) {
			continue
		} else if !yield(start+uint64(offset), nil) {
			return false
		}
	}
	return true
}

// fewCandidates is the number below which reading the records is cheaper than
// reading more postings.
const fewCandidates = 4

// intersect returns, in rising order, the offsets in [from, end) that may
// meet every condition.
func (v View) intersect(ctx context.Context, hashes [][]uint64, p part, from, end uint32) (result []uint32, err error) {
	postings := func(hash uint64) ([]uint32, error) {
		if !p.mayHave(hash) {
			return nil, nil
		}
		list, err := p.offsets(ctx, v.db, hash)
		low, _ := slices.BinarySearch(list, from)
		high, _ := slices.BinarySearch(list, end)
		return list[low:high], err
	}
	if len(hashes) > 0 && len(hashes[0]) == 1 {
		if result, err = postings(hashes[0][0]); err != nil {
			return nil, err
		}
		hashes = hashes[1:]
	} else {
		result = make([]uint32, end-from)
		for i := range result {
			result[i] = from + uint32(i)
		}
	}
	for _, anyOf := range hashes {
		if len(result) <= fewCandidates {
			break
		}
		present := make([]bool, end)
		for _, hash := range anyOf {
			list, err := postings(hash)
			if err != nil {
				return nil, err
			}
			for _, offset := range list {
				present[offset] = true
			}
		}
		result = slices.DeleteFunc(slices.Clone(result), func(offset uint32) bool { return !present[offset] })
	}
	return result, nil
}
