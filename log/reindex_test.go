package log

import (
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// reindex rebuilds the index of a test log, and returns where it resumed. It calls meanwhile for each run of entries.
func reindex(ctx context.Context, config Config, meanwhile func()) (from uint64, err error) {
	_, err = Reindex(ctx, config, func(_ *Snapshot, done index.View) (Preparer, error) {
		from = done.Size()
		return func(entries []Replayed) {
			meanwhile()
			for i, e := range entries {
				entries[i].Entry = &Entry{ID: e.ID, Content: sha256.Sum256(e.Statement), Admit: admitAll}
			}
		}, nil
	})
	return from, err
}

func wantWorking(t *testing.T, config Config) {
	t.Helper()
	l, closeLog := openLog(t, config)
	defer closeLog()
	for _, n := range []int{0, int(l.Snapshot().Size) - 1} {
		if added, err := l.Add(t.Context(), entry("entry", n))(); err != nil || !added.Repeat {
			t.Errorf("entry %d again gave %+v, %v", n, added, err)
		}
	}
}

func TestAFailedReindexKeepsTheOldIndexAndResumes(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		config := newConfig(t, database)
		config.SegmentSize = 2000
		edit := func(change func(*Log)) {
			l, closeLog := openLog(t, config)
			change(l)
			closeLog()
		}
		flip := func(l *Log) { flipBit(t, l, "entries", "statement", "position = 4100") }
		edit(func(l *Log) { grow(t, l, "entry", maxBatch+10) })

		ctx, interrupt := context.WithCancel(t.Context())
		if _, err := reindex(ctx, config, interrupt); !errors.Is(err, context.Canceled) {
			t.Errorf("an interrupted run gave %v", err)
		}
		wantWorking(t, config)

		edit(flip)
		if _, err := reindex(t.Context(), config, func() {}); !errors.Is(err, sqldb.ErrCorrupt) {
			t.Errorf("with a damaged statement: %v", err)
		}
		wantWorking(t, config)
		edit(flip)

		// The swap fails after it has cleared two tables.
		edit(func(l *Log) { tamper(t, l, "ALTER TABLE index_buckets RENAME TO away") })
		if from, err := reindex(t.Context(), config, func() {}); err == nil || from != maxBatch {
			t.Errorf("with a table missing, it resumed at %d and gave %v", from, err)
		}
		edit(func(l *Log) { tamper(t, l, "ALTER TABLE away RENAME TO index_buckets") })
		wantWorking(t, config)

		edit(func(l *Log) { tamper(t, l, "DELETE FROM index_records", "DELETE FROM index_buckets") })
		fixture.Must(reindex(t.Context(), config, func() {}))
		fixture.Must(Check(t.Context(), database, config.Key))
		wantWorking(t, config)
	})
}

func TestReindexDiscardsADraftThatItCannotUse(t *testing.T) {
	t.Parallel()
	config, _ := logOfSize(t, newConfig(t, ""), "entry", 10)
	rival, _ := logOfSize(t, config, "rival", 5)
	for name, content := range map[string][]byte{"damaged": []byte("no database"), "another log's": fixture.Must(os.ReadFile(rival.Database))} {
		fixture.Check(t, os.WriteFile(filepath.Join(filepath.Dir(config.GuardFile), draftName), content, 0o600))
		if from, err := reindex(t.Context(), config, func() {}); err != nil || from != 0 {
			t.Errorf("%s: it resumed at %d and gave %v", name, from, err)
		}
		wantWorking(t, config)
	}
}

func TestReindexBesideAServerThatWasLeftRunning(t *testing.T) {
	t.Parallel()
	config := newConfig(t, fixture.PostgresURL(t))
	running, _ := openLog(t, config)
	grow(t, running, "entry", 127)
	config = withOwnGuard(t, config)
	_, err := reindex(t.Context(), config, func() { fixture.Must(running.Add(t.Context(), entry("entry", 127))()) })
	if err == nil || !strings.Contains(err.Error(), "grew meanwhile") {
		t.Errorf("Reindex gave %v", err)
	}
	// The rebuild seals a segment before the server has, and then after.
	for _, size := range []int{129, 130} {
		fixture.Must(reindex(t.Context(), config, func() {}))
		fixture.Must(running.Snapshot().Find(t.Context(), entry("entry", 0).ID))
		grow(t, running, "entry", size)
	}
	fixture.Must(Check(t.Context(), config.Database, config.Key))
}
