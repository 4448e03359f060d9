package index

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// A segment is a sealed tail. Its postings are stored in buckets, by the top
// bits of their keys' hashes, and each is:
//
//	the low 32 bits of the hash | length of the rest | offsets, as deltas
//
// One more bucket holds the records' times. In memory there is only a Bloom
// filter, which answers most lookups with "not here".
type segment struct {
	first, count     uint64
	earliest, latest int64
	filter           filter
}

const (
	bucketBits  = 10
	timesBucket = 1 << bucketBits
)

func bucketOf(hash uint64) uint64 { return hash >> (64 - bucketBits) }

func (s *segment) bucketRow(bucket uint64) uint64 { return s.first<<(bucketBits+1) | bucket }

// seal writes the full part of a tail as a segment. Nothing may be added to
// the tail meanwhile.
func seal(ctx context.Context, tx *sqldb.Tx, t *tail) error {
	times, end := t.times[:t.full], uint32(t.full)
	s := segment{t.first, uint64(end), slices.Min(times), slices.Max(times), newFilter(len(t.once))}
	buckets := make([][]byte, timesBucket+1)
	var deltas []byte
	for hash, offset := range t.once {
		if offset >= end {
			continue
		}
		s.filter.add(hash)
		deltas = binary.AppendUvarint(deltas[:0], uint64(offset))
		for _, next := range t.repeated[hash] {
			if next != offset && next < end {
				deltas, offset = binary.AppendUvarint(deltas, uint64(next-offset)), next
			}
		}
		b := &buckets[bucketOf(hash)]
		*b = append(binary.AppendUvarint(binary.LittleEndian.AppendUint32(*b, uint32(hash)), uint64(len(deltas))), deltas...)
	}
	var closes []uint64
	for i, time := range times {
		if closed := t.closes[i]; closed != 0 {
			closes = append(closes, closed)
		}
		buckets[timesBucket] = binary.LittleEndian.AppendUint64(buckets[timesBucket], uint64(time))
	}
	var rows [][]any
	for bucket, data := range buckets {
		rows = append(rows, row(s.bucketRow(uint64(bucket)), data))
	}
	// A rebuild may have sealed this segment under a running server.
	if err := s.remove(ctx, tx); err != nil {
		return err
	}
	if err := tx.Insert(ctx, &Buckets, rows...); err != nil {
		return err
	}

	var summary []byte
	for _, n := range slices.Concat([]uint64{s.count, uint64(s.earliest), uint64(s.latest), uint64(len(closes))}, closes) {
		summary = binary.AppendUvarint(summary, n)
	}
	return tx.Insert(ctx, &Segments, row(s.first, append(summary, s.filter...)))
}

func (s *segment) remove(ctx context.Context, tx *sqldb.Tx) error {
	if err := tx.Exec(ctx, "DELETE FROM index_segments WHERE position = ?", int64(s.first)); err != nil {
		return err
	}
	return tx.Exec(ctx, "DELETE FROM index_buckets WHERE position >= ? AND position <= ?", int64(s.bucketRow(0)), int64(s.bucketRow(timesBucket)))
}

// decodeSegment returns a segment and the positions that its records close.
func decodeSegment(first uint64, summary []byte) (*segment, []uint64) {
	in := reader(summary)
	s := &segment{first: first, count: in.uvarint(), earliest: int64(in.uvarint()), latest: int64(in.uvarint())}
	closes := make([]uint64, in.count())
	for i := range closes {
		closes[i] = in.uvarint()
	}
	s.filter = filter(in)
	return s, closes
}

func (s *segment) start() uint64 { return s.first }

func (s *segment) mayHave(hash uint64) bool { return s.filter.mayHave(hash) }

func (s *segment) overlaps(since, until int64) bool { return s.latest >= since && s.earliest < until }

func (s *segment) offsets(ctx context.Context, db sqldb.Reader, hash uint64) (offsets []uint32, err error) {
	data, err := readRow(ctx, db, &Buckets, s.bucketRow(bucketOf(hash)))
	matches := 0
	for in := reader(data); len(in) > 4; {
		fingerprint := binary.LittleEndian.Uint32(in.bytes(4))
		deltas := reader(in.bytes(in.count()))
		if fingerprint != uint32(hash) {
			continue
		}
		matches, offsets = matches+1, slices.Grow(offsets, len(deltas))
		var offset uint32
		var shift uint
		for _, b := range deltas { // binary.Uvarint, without a call for each of many offsets
			if offset += uint32(b&0x7f) << shift; b < 0x80 {
				offsets, shift = append(offsets, offset), 0
			} else {
				shift += 7
			}
		}
	}
	if matches > 1 { // two keys share a fingerprint
		slices.Sort(offsets)
		offsets = slices.Compact(offsets)
	}
	return offsets, err
}

func (s *segment) timestamps(ctx context.Context, db sqldb.Reader) ([]int64, error) {
	data, err := readRow(ctx, db, &Buckets, s.bucketRow(timesBucket))
	times := make([]int64, len(data)/8)
	for i := range times {
		times[i] = int64(binary.LittleEndian.Uint64(data[8*i:]))
	}
	return times, err
}
