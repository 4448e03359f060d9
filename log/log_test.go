package log

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

func newConfig(t *testing.T, database string) Config {
	signer := fixture.Must(receipts.ParseSigner(fixture.Must(receipts.GenerateKey("example.com/log"))))
	return withOwnGuard(t, Config{Database: database, Key: signer.Key, Signer: signer, SegmentSize: 128, Logger: slog.New(slog.DiscardHandler)})
}

func withOwnGuard(t *testing.T, config Config) Config {
	config.GuardFile = filepath.Join(t.TempDir(), "guard")
	return config
}

// openLog returns a log, and a function that closes it before the test ends.
func openLog(t *testing.T, config Config) (*Log, func()) {
	t.Helper()
	l, err := Open(t.Context(), config)
	fixture.Check(t, err)
	closeLog := sync.OnceFunc(func() { fixture.Check(t, l.Close()) })
	t.Cleanup(closeLog)
	return l, closeLog
}

func admitAll(context.Context, index.View, time.Time) (*index.Record, error) {
	return new(index.Record), nil
}

func entry(name string, n int) *Entry {
	statement := fmt.Appendf(nil, "%s %d", name, n)
	id := sha256.Sum256(statement)
	return &Entry{ID: id, Content: id, Statement: statement, Admit: admitAll}
}

// grow adds entry(name, position) at every position up to size.
func grow(t *testing.T, l *Log, name string, size int) *Snapshot {
	t.Helper()
	for from := int(fixture.Must(l.Refresh(t.Context())).Size); from < size; from += maxBatch {
		var waits []func() (Added, error)
		for i := from; i < min(size, from+maxBatch); i++ {
			waits = append(waits, l.Add(t.Context(), entry(name, i)))
		}
		for i, wait := range waits {
			if added, err := wait(); err != nil || added.Position != uint64(from+i) {
				t.Fatalf("entry %d got position %d, error %v", from+i, added.Position, err)
			}
		}
	}
	return l.Snapshot()
}

// tamper changes the database behind the log's back.
func tamper(t *testing.T, l *Log, statements ...string) {
	t.Helper()
	fixture.Check(t, l.db.Write(t.Context(), func(tx *sqldb.Tx) error {
		for _, statement := range statements {
			if err := tx.Exec(t.Context(), statement); err != nil {
				return err
			}
		}
		return nil
	}))
}

func TestProofsAgreeWithTheReferenceTreeAcrossTileBoundaries(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx, config := t.Context(), newConfig(t, database)
		config.SegmentSize = 0
		sizes := []uint64{1, 2, 255, 256, 257, 65_535, 65_536, 65_537}
		if testing.Short() {
			sizes = sizes[:5]
		}
		reference := testonly.New(rfc6962.DefaultHasher)
		for n, size := range sizes {
			l, closeLog := openLog(t, config) // each size also tests reopening at the last
			s := grow(t, l, "entry", int(size))
			for i := reference.Size(); i < size; i++ {
				reference.AppendData(entry("entry", int(i)).ID[:])
			}
			if tree, err := config.Key.OpenCheckpoint(s.Checkpoint); err != nil || tree != s.Tree || !bytes.Equal(s.Root[:], reference.Hash()) {
				t.Fatalf("size %d: the head is %v, the checkpoint %v (%v)", size, s.Tree, tree, err)
			}
			for m, headSize := range sizes[:n+1] {
				head := fixture.Must(s.HeadAt(ctx, headSize))
				for _, from := range sizes[:m+1] {
					id := entry("entry", int(from-1)).ID
					inclusion, err := config.Key.VerifyInclusion(fixture.Must(s.Receipt(ctx, id, from-1, head)), id[:])
					if err != nil || !slices.EqualFunc(inclusion.Path, fixture.Must(reference.InclusionProof(from-1, headSize)), bytes.Equal) {
						t.Errorf("inclusion of %d in %d, asked at %d: %v", from-1, headSize, size, err)
					}
					receipt := fixture.Must(s.ConsistencyReceipt(ctx, from, head))
					tree, err := config.Key.VerifyConsistency(receipt, receipts.Tree{Size: from, Root: Hash(reference.HashAt(from))})
					path := fixture.Must(receipts.Parse(receipt)).Consistency[0].Path
					if err != nil || tree != head.Tree || !slices.EqualFunc(path, fixture.Must(reference.ConsistencyProof(from, headSize)), bytes.Equal) {
						t.Errorf("consistency of %d with %d, asked at %d: %v", from, headSize, size, err)
					}
				}
			}
			closeLog()
		}
		if tree, err := Check(ctx, database, config.Key); err != nil || tree.Size != reference.Size() {
			t.Errorf("Check: %v, %v", tree, err)
		}
	})
}

func TestCopiesGetOnePositionAndOneReceipt(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx, config, e := t.Context(), newConfig(t, database), entry("copied", 0)
		l, closeLog := openLog(t, config)
		var fresh atomic.Int32
		var copies sync.WaitGroup
		for range 50 {
			copies.Go(func() {
				if added, err := l.Add(ctx, e)(); err != nil || added.Position != 0 {
					t.Errorf("a copy got %+v, %v", added, err)
				} else if !added.Repeat {
					fresh.Add(1)
				}
			})
		}
		copies.Wait()
		first := fixture.Must(l.Snapshot().FirstReceipt(ctx, e.ID, 0))
		grow(t, l, "later", 300)
		grow(t, l, "later", 301)
		closeLog()

		l, _ = openLog(t, config)
		added, err := l.Add(ctx, e)()
		if fresh.Load() != 1 || err != nil || !added.Repeat || !bytes.Equal(fixture.Must(added.Snapshot.FirstReceipt(ctx, e.ID, added.Position)), first) {
			t.Errorf("%d fresh copies; after a restart: %+v, %v", fresh.Load(), added, err)
		}
		resigned := entry("other signature", 0)
		resigned.Content = e.Content
		_, err = l.Add(ctx, resigned)()
		if conflict, ok := errors.AsType[*ResignedError](err); !ok || conflict.First != 0 || l.Snapshot().Size != 301 {
			t.Errorf("the same content under another id: %v, size %d", err, l.Snapshot().Size)
		}
	})
}

func TestARefusalLeavesItsBatchAlone(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l, _ := openLog(t, newConfig(t, database))
		refusal, refused, last := errors.New("no"), entry("refused", 0), entry("last", 0)
		refused.Admit = func(context.Context, index.View, time.Time) (*index.Record, error) { return nil, refusal }
		var seen uint64
		last.Admit = func(_ context.Context, history index.View, _ time.Time) (*index.Record, error) {
			seen = history.Size()
			return new(index.Record), nil
		}
		l.advancing.Lock() // keeps the three in as few batches as possible
		a, b, c := l.Add(t.Context(), entry("first", 0)), l.Add(t.Context(), refused), l.Add(t.Context(), last)
		l.advancing.Unlock()
		_, errA := a()
		_, errB := b()
		added, errC := c()
		if errA != nil || !errors.Is(errB, refusal) || errC != nil || added.Position != 1 || seen != 1 {
			t.Errorf("got %v, %v, %v; the last saw %d entries and is at %d", errA, errB, errC, seen, added.Position)
		}
	})
}

func TestHeadTimeNeverGoesBack(t *testing.T) {
	config := newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	var clock atomic.Int64
	config.Now = func() time.Time { return time.Unix(clock.Load(), 0) }
	l, _ := openLog(t, config)
	for i, step := range [][2]int64{{2000, 2000}, {1700, 2000}, {3000, 3000}} {
		clock.Store(step[0])
		if got := grow(t, l, "entry", i+1).Time.Unix(); got != step[1] {
			t.Errorf("at clock %d the head's time is %d, want %d", step[0], got, step[1])
		}
	}
}

func TestAFullQueuePushesBackAndCloseDrainsIt(t *testing.T) {
	config := newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	config.SegmentSize = 0
	l, closeLog := openLog(t, config)
	l.advancing.Lock()
	var waits []func() (Added, error)
	for i := range maxQueue + maxBatch + 1 {
		waits = append(waits, l.Add(t.Context(), entry("entry", i)))
	}
	l.advancing.Unlock()
	closeLog()
	added, busy := 0, 0
	for _, wait := range waits {
		if _, err := wait(); err == nil {
			added++
		} else if errors.Is(err, ErrBusy) {
			busy++
		}
	}
	if tree := fixture.Must(Check(t.Context(), config.Database, config.Key)); busy == 0 || added+busy != len(waits) || tree.Size != uint64(added) {
		t.Errorf("of %d: %d added, %d pushed back, %d stored", len(waits), added, busy, tree.Size)
	}
}

func TestServersShareOneHistory(t *testing.T) {
	config := newConfig(t, fixture.PostgresURL(t))
	logs := make([]*Log, 3)
	var servers sync.WaitGroup
	for i := range logs {
		servers.Go(func() { logs[i] = fixture.Must(Open(t.Context(), withOwnGuard(t, config))) }) // migrating together
	}
	servers.Wait()
	const entries = 200
	positions := make([][entries]uint64, len(logs))
	for i, l := range logs {
		defer func() { fixture.Check(t, l.Close()) }()
		servers.Go(func() {
			for n := range entries {
				n = (n + 50*i) % entries
				positions[i][n] = fixture.Must(l.Add(t.Context(), entry("shared", n))()).Position
			}
		})
	}
	servers.Wait()
	tree := fixture.Must(Check(t.Context(), config.Database, config.Key))
	for i, l := range logs {
		if got := fixture.Must(l.Refresh(t.Context())).Tree; got != tree || tree.Size != entries || positions[i] != positions[0] {
			t.Errorf("server %d has %v, the database %v; same positions: %v", i, got, tree, positions[i] == positions[0])
		}
	}
}

func TestReadOnlyFollowsWithoutTheKey(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		config := newConfig(t, database)
		writer, _ := openLog(t, config)
		grow(t, writer, "entry", 3)
		config.Signer = nil
		reader, _ := openLog(t, withOwnGuard(t, config))
		grow(t, writer, "entry", 300)
		want, id := grow(t, writer, "entry", 301), entry("entry", 7).ID
		got := fixture.Must(reader.Refresh(t.Context()))
		if fixture.Must(got.Find(t.Context(), id)).Position != 7 || !bytes.Equal(fixture.Must(got.FirstReceipt(t.Context(), id, 7)), fixture.Must(want.FirstReceipt(t.Context(), id, 7))) {
			t.Error("the reader serves another receipt than the writer")
		}
		if _, err := reader.Add(t.Context(), entry("new", 0))(); !errors.Is(err, ErrReadOnly) {
			t.Errorf("Add: %v", err)
		}
	})
}

func TestOpenRefuses(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		config := newConfig(t, database)
		l, closeLog := openLog(t, config)
		grow(t, l, "entry", 2)
		refused := func(config Config, want string) {
			t.Helper()
			if _, err := Open(t.Context(), config); err == nil || !bytes.Contains([]byte(err.Error()), []byte(want)) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		refused(config, "another server is using")
		if !sqldb.IsPostgres(database) {
			refused(withOwnGuard(t, config), "in use by another process")
		}
		closeLog()
		refused(newConfig(t, database), ErrWrongKey.Error())

		l, closeLog = openLog(t, config)
		tamper(t, l, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, true)")
		closeLog()
		refused(config, "from a newer capsulelog")
		fixture.Check(t, os.WriteFile(config.GuardFile, []byte("damaged"), 0o600))
		refused(config, "fork guard")
	})
}

func TestFirstHeadsInAnyOrder(t *testing.T) {
	l, _ := openLog(t, newConfig(t, filepath.Join(t.TempDir(), "log.db")))
	random := rand.New(rand.NewPCG(1, 2))
	for size := 1; size < 200; size += 1 + random.IntN(9) {
		grow(t, l, "entry", size)
	}
	s := l.Snapshot()
	want := fixture.Must(s.FirstHeads(t.Context(), 0, s.Size)) // which no cache serves
	for range 1000 {
		position := random.Uint64N(s.Size)
		if got := fixture.Must(s.FirstHead(t.Context(), position)); got.Size != want[position].Size {
			t.Fatalf("entry %d has the head of size %d, want %d", position, got.Size, want[position].Size)
		}
	}
}

func TestLargeEntriesAreReadAFewAtATime(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l, _ := openLog(t, newConfig(t, database))
		s := grow(t, l, strings.Repeat("x", 996), 200) // from entry 100 on, 1,000 bytes each
		for maxBytes, want := range map[int]int{0: 1, 999: 1, 1000: 2, 10_500: 11, 1 << 20: 100} {
			if entries := fixture.Must(s.Entries(t.Context(), 100, 200, maxBytes)); len(entries) != want || entries[want-1].Position != uint64(99+want) {
				t.Errorf("got %d entries for %d bytes, want %d", len(entries), maxBytes, want)
			}
		}
	})
}
