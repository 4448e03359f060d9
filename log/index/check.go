package index

import (
	"context"
	"database/sql"
	"fmt"
	"math"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// recordsAtOnce keeps each query well within its time limit.
const recordsAtOnce = 1000

// EachRecord visits the stored records in [from, to), and fails if one is missing.
func EachRecord(ctx context.Context, db sqldb.Reader, from, to uint64, visit func(*Record) error) error {
	for next := from; next < to; {
		end := min(to, next+recordsAtOnce)
		err := readRows(ctx, db, &Records, next, end, func(position uint64, data []byte) error {
			if position != next {
				return missing(&Records, next)
			}
			next++
			return visit(decodeRecord(position, data))
		})
		if err != nil {
			return err
		}
		if next < end {
			return missing(&Records, next)
		}
	}
	return nil
}

// Check fails unless a database has the whole index of size entries, with every
// checksum right. maxBatch is the most that one commit adds; servers may be running.
func Check(ctx context.Context, db sqldb.Reader, size, maxBatch uint64) error {
	sealed, err := checkSegments(ctx, db)
	if err != nil {
		return err
	}
	if err := EachRecord(ctx, db, 0, sealed, func(*Record) error { return nil }); err != nil {
		return err
	}
	// The commit after the one that fills a tail seals it.
	unsealed := newTail(sealed, DefaultSegmentSize)
	return EachRecord(ctx, db, sealed, size, func(r *Record) error {
		unsealed.add(prepare(r, nil))
		if unsealed.full > 0 && uint64(len(unsealed.records)-unsealed.full) >= maxBatch {
			return missing(&Segments, sealed)
		}
		return nil
	})
}

// checkSegments returns the number of records that are in segments.
func checkSegments(ctx context.Context, db sqldb.Reader) (sealed uint64, err error) {
	// These are read first, so that a segment which is sealed meanwhile looks like no stray.
	segmentsEnd, err := endOf(ctx, db, &Segments)
	if err != nil {
		return 0, err
	}
	bucketsEnd, err := endOf(ctx, db, &Buckets)
	if err != nil {
		return 0, err
	}
	for sealed < segmentsEnd || (&segment{first: sealed}).bucketRow(0) < bucketsEnd {
		summary, err := readRow(ctx, db, &Segments, sealed)
		if err != nil {
			return 0, err
		}
		s, _ := decodeSegment(sealed, summary)
		if s.count == 0 || s.count > math.MaxUint32 {
			return 0, fmt.Errorf("%w: row %d of %s", sqldb.ErrCorrupt, sealed, Segments.Name)
		}
		if err := s.checkBuckets(ctx, db); err != nil {
			return 0, err
		}
		sealed += s.count
	}
	return sealed, nil
}

func (s *segment) checkBuckets(ctx context.Context, db sqldb.Reader) error {
	next, end := s.bucketRow(0), s.bucketRow(timesBucket)+1
	err := readRows(ctx, db, &Buckets, next, end, func(position uint64, _ []byte) error {
		if position == next {
			next++
		}
		return nil
	})
	if err == nil && next < end {
		return missing(&Buckets, next)
	}
	return err
}

// endOf returns the position after a table's last row.
func endOf(ctx context.Context, db sqldb.Reader, table *sqldb.Table) (end uint64, err error) {
	err = db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&end) }, "SELECT coalesce(max(position) + 1, 0) FROM "+table.Name)
	return end, err
}
