package log

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// commitUpTo adds entries under one head. Their records have the head's time.
func commitUpTo(t *testing.T, l *Log, size int) {
	var waits []func() (Added, error)
	done := l.Gather()
	for i := int(l.Snapshot().Size); i < size; i++ {
		e := entry("entry", i)
		e.Admit = func(_ context.Context, _ index.View, at time.Time) (*index.Record, error) {
			return &index.Record{Time: at.UnixMicro()}, nil
		}
		waits = append(waits, l.Add(t.Context(), e))
	}
	done()
	for _, wait := range waits {
		fixture.Must(wait())
	}
}

func TestCheckFindsMissingRows(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx, config := t.Context(), newConfig(t, database)
		l, _ := openLog(t, config)
		for _, size := range []int{3, 130, 260, 300} {
			commitUpTo(t, l, size)
		}
		fixture.Must(Check(ctx, database, config.Key))
		for rows, want := range map[string]string{
			"heads":                                 "head of size 300 is missing",
			"heads WHERE size = 3":                  "head of size 3 is missing",
			"heads WHERE size = 130":                "head of size 130 is missing",
			"heads WHERE size = 300":                "head of size 300 is missing",
			"index_records":                         "row 0 of index_records is missing",
			"index_records WHERE position = 7":      "row 7 of index_records is missing",
			"index_records WHERE position > 290":    "row 291 of index_records is missing",
			"index_segments":                        "row 0 of index_segments is missing",
			"index_segments WHERE position = 0":     "row 0 of index_segments is missing",
			"index_segments WHERE position = 128":   "row 128 of index_segments is missing",
			"index_buckets":                         "row 0 of index_buckets is missing",
			"index_buckets WHERE position = 17":     "row 17 of index_buckets is missing",
			"index_buckets WHERE position > 263167": "row 263168 of index_buckets is missing",
		} {
			err := l.db.Write(ctx, func(tx *sqldb.Tx) error {
				fixture.Check(t, tx.Exec(ctx, "DELETE FROM "+rows))
				_, err := check(ctx, tx, config.Key)
				return err // which rolls back
			})
			if !errors.Is(err, sqldb.ErrCorrupt) || !strings.Contains(err.Error(), want) {
				t.Fatalf("without %s: %v", rows, err)
			}
		}
	})
}

func TestNoLaterHeadStandsInForALostOne(t *testing.T) {
	t.Parallel()
	config := newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	l, stop := openLog(t, config)
	for _, size := range []int{1, 5, 9, 10} {
		commitUpTo(t, l, size)
	}
	tamper(t, l, "DELETE FROM heads WHERE size = 5")
	stop()
	l, _ = openLog(t, config)
	fixture.Must(l.Snapshot().FirstHead(t.Context(), 5))
	_, one := l.Snapshot().FirstHead(t.Context(), 4)
	_, several := l.Snapshot().FirstHeads(t.Context(), 0, 10)
	for _, err := range []error{one, several} {
		if !errors.Is(err, sqldb.ErrCorrupt) || !strings.Contains(err.Error(), "size 5") {
			t.Errorf("got %v", err)
		}
	}
}

func TestCheckFindsADamagedCosignedCheckpoint(t *testing.T) {
	t.Parallel()
	config := newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	l, _ := openLog(t, config)
	commitUpTo(t, l, 1)
	tamper(t, l, "INSERT INTO witnessed VALUES (1, zeroblob(200))")
	if _, err := Check(t.Context(), config.Database, config.Key); !errors.Is(err, errWitnessedRow) {
		t.Errorf("got %v", err)
	}
}

func TestCheckPassesWhileTheLogGrows(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		config := newConfig(t, database)
		l, _ := openLog(t, config)
		grow(t, l, "entry", 1)
		var grown atomic.Bool
		go func() {
			defer grown.Store(true)
			for i := 1; i < 400; i++ {
				fixture.Must(l.Add(t.Context(), entry("entry", i))())
			}
		}()
		for !grown.Load() {
			if _, err := Check(t.Context(), database, config.Key); err != nil {
				t.Error(err)
			}
		}
	})
}

// unchain gives every head the header of schema 1, which has no previous size.
func unchain(t *testing.T, l *Log) {
	heads := fixture.Must(readHeads(t.Context(), l.db, ""))
	tamper(t, l, "DELETE FROM heads")
	fixture.Check(t, l.db.Write(t.Context(), func(tx *sqldb.Tx) (err error) {
		for _, head := range heads {
			head.Protected = strictcbor.Encode(map[int]int{1: -8, 395: 1})
			err = errors.Join(err, tx.Insert(t.Context(), &headsTable, head.row()))
		}
		return err
	}))
}

func TestWhatCheckKnowsOfHeadsThatWereLostBeforeTheUpgrade(t *testing.T) {
	t.Parallel()
	ctx, config := t.Context(), newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	config.SegmentSize = 0
	var ahead atomic.Int64
	config.Now = func() time.Time { return time.Now().Add(time.Duration(ahead.Load()) * time.Second) }
	l, _ := openLog(t, config)
	for _, size := range []int{1, 2, 5, 6, 6 + maxBatch} {
		ahead.Add(2)
		commitUpTo(t, l, size)
	}
	unchain(t, l)
	unproven := func(hasLogTime bool) (uint64, error) {
		return CheckUnchainedHeads(ctx, config.Database, func(*index.Record) bool { return hasLogTime })
	}
	fixture.Must(Check(ctx, config.Database, config.Key))
	if n, err := unproven(true); n != 2 || err != nil {
		t.Errorf("with all heads: %d, %v", n, err)
	}

	tamper(t, l, "DELETE FROM heads WHERE size = 2")
	if _, err := unproven(true); !errors.Is(err, sqldb.ErrCorrupt) || !strings.Contains(err.Error(), "first head of entry 1 is missing") {
		t.Errorf("with an entry that is older than its head: %v", err)
	}
	if n, err := unproven(false); n != 2 || err != nil {
		t.Errorf("with no trace: %d, %v", n, err)
	}

	tamper(t, l, "DELETE FROM heads WHERE size = 6")
	if _, err := Check(ctx, config.Database, config.Key); !errors.Is(err, sqldb.ErrCorrupt) || !strings.Contains(err.Error(), "between sizes 5 and") {
		t.Errorf("with a gap of more than one commit: %v", err)
	}
}
