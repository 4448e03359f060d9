package log

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// rollBack makes the database what a backup at an earlier size would be.
func rollBack(t *testing.T, l *Log, size int) {
	tamper(t, l, fmt.Sprint("DELETE FROM heads WHERE size > ", size), fmt.Sprint("DELETE FROM entries WHERE position >= ", size),
		fmt.Sprint("DELETE FROM index_records WHERE position >= ", size))
}

func TestForkGuard(t *testing.T) {
	// The rival history is shorter than the lost one, as long, or longer.
	for _, rivalSize := range []int{0, 5, 10, 20} {
		t.Run(fmt.Sprint(rivalSize), func(t *testing.T) {
			fixture.EachDatabase(t, func(t *testing.T, database string) {
				config := newConfig(t, database)
				l, closeLog := openLog(t, config)
				grow(t, l, "entry", 5)
				grow(t, l, "entry", 10)
				rollBack(t, l, min(5, rivalSize))
				if _, err := l.Add(t.Context(), entry("new", 0))(); !errors.Is(err, ErrFork) || !errors.Is(l.Ready(), ErrFork) {
					t.Fatalf("while running: Add gave %v, Ready %v", err, l.Ready())
				}
				closeLog()

				rival, closeRival := openLog(t, withOwnGuard(t, config)) // it never saw the lost head
				grow(t, rival, "rival", rivalSize)
				closeRival()
				if _, err := Open(t.Context(), config); !errors.Is(err, ErrFork) {
					t.Errorf("after a restart: %v", err)
				}
			})
		})
	}
}

func TestForkGuardSeesALongerRivalHistoryWhileRunning(t *testing.T) {
	config := newConfig(t, fixture.PostgresURL(t))
	l, _ := openLog(t, config)
	grow(t, l, "entry", 5)
	grow(t, l, "entry", 10)
	l.advancing.Lock() // it does not look until the rival has overtaken it
	rollBack(t, l, 5)
	rival, _ := openLog(t, withOwnGuard(t, config))
	grow(t, rival, "rival", 20)
	l.advancing.Unlock()
	if _, err := l.Add(t.Context(), entry("new", 0))(); !errors.Is(err, ErrFork) {
		t.Errorf("Add gave %v", err)
	}
}

func TestSQLiteFileChangedUnderTheServer(t *testing.T) {
	for name, c := range map[string]struct {
		swap func(stale, live string) error
		want error
	}{
		"renamed over": {os.Rename, sqldb.ErrReplaced},
		"copied over":  {func(stale, live string) error { return os.WriteFile(live, fixture.Must(os.ReadFile(stale)), 0o600) }, sqldb.ErrReplaced},
		"deleted":      {func(_, live string) error { return os.Remove(live) }, os.ErrNotExist},
		"log deleted":  {func(_, live string) error { return os.Remove(live + "-wal") }, os.ErrNotExist},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, stale := newConfig(t, filepath.Join(t.TempDir(), "log.db")), filepath.Join(t.TempDir(), "stale.db")
			l := fixture.Must(Open(t.Context(), config))
			defer l.Close() //nolint:errcheck // its files are gone
			grow(t, l, "entry", 5)
			fixture.Must(Backup(t.Context(), config.Database, stale, config.Key))
			grow(t, l, "entry", 10)
			fixture.Check(t, c.swap(stale, config.Database))
			if _, err := l.Add(t.Context(), entry("new", 0))(); !errors.Is(err, c.want) || l.Ready() == nil || l.Snapshot().Size != 10 {
				t.Errorf("Add gave %v, Ready %v, size %d", err, l.Ready(), l.Snapshot().Size)
			}
		})
	}
}

func TestAPassingStatErrorOnlyPausesSigning(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "data")
	fixture.Check(t, os.Mkdir(folder, 0o700))
	config := newConfig(t, filepath.Join(folder, "log.db"))
	l := fixture.Must(Open(t.Context(), config))
	defer l.Close() //nolint:errcheck // its file is replaced
	add := func(e *Entry) error { _, err := l.Add(t.Context(), e)(); return err }
	grow(t, l, "entry", 5)

	for i, path := range []string{folder, config.Database, config.Database + "-wal"} {
		fixture.Check(t, os.Rename(path, path+".away"))
		if err := add(entry("paused", i)); err == nil || l.Ready() == nil {
			t.Errorf("without %s, Add gave %v and Ready %v", path, err, l.Ready())
		}
		fixture.Check(t, os.Rename(path+".away", path))
		eventually(t, "the log to recover by itself", func() bool { return l.Ready() == nil })
		fixture.Check(t, add(entry("paused", i)))
	}

	// The error may also come just after a commit.
	doubtful := entry("doubtful", 0)
	doubtful.Admit = func(context.Context, index.View, time.Time) (*index.Record, error) {
		return new(index.Record), os.Rename(folder, folder+".away")
	}
	if add(doubtful) == nil {
		t.Error("a commit to files that could not be seen was reported as durable")
	}
	fixture.Check(t, os.Rename(folder+".away", folder))
	if again, err := l.Add(t.Context(), doubtful)(); err != nil || !again.Repeat {
		t.Errorf("the retry gave %+v, %v", again, err)
	}

	// What comes back must be the same file.
	fixture.Check(t, os.Rename(config.Database, config.Database+".away"))
	paused := add(entry("late", 0))
	fixture.Check(t, os.WriteFile(config.Database, fixture.Must(os.ReadFile(config.Database+".away")), 0o600))
	replaced := add(entry("late", 0))
	fixture.Check(t, os.Rename(config.Database+".away", config.Database))
	if final := add(entry("late", 0)); paused == nil || !errors.Is(replaced, sqldb.ErrReplaced) || !errors.Is(final, sqldb.ErrReplaced) {
		t.Errorf("Add gave %v, then %v, then %v", paused, replaced, final)
	}
}

func flipBit(t *testing.T, l *Log, table, column, where string) {
	t.Helper()
	var data []byte
	fixture.Check(t, l.db.Each(t.Context(), func(rows *sql.Rows) error { return rows.Scan(&data) }, "SELECT "+column+" FROM "+table+" WHERE "+where))
	data[len(data)/2] ^= 4
	fixture.Check(t, l.db.Write(t.Context(), func(tx *sqldb.Tx) error {
		return tx.Exec(t.Context(), "UPDATE "+table+" SET "+column+" = ? WHERE "+where, data)
	}))
}

func TestAFlippedBitIsReportedAndNeverUsed(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx, config := t.Context(), newConfig(t, database)
		l, closeLog := openLog(t, config)
		grow(t, l, "entry", 1)
		grow(t, l, "entry", 300)
		s := grow(t, l, "entry", 600)
		receipt := func(position uint64) func() error {
			return func() error {
				l.tiles.Purge()
				l.heads.runs = nil
				_, err := s.FirstReceipt(ctx, entry("entry", int(position)).ID, position)
				return err
			}
		}
		read := func() error { _, err := s.Entries(ctx, 7, 8, 0); return err }
		add := func() error { _, err := l.Add(ctx, entry("new", 0))(); return err }
		for _, c := range []struct {
			table, column, where string
			use                  func() error
		}{
			{"tiles", "hashes", "id = 0", receipt(200)},
			{"tiles", "root", "id = 0", receipt(200)},
			{"heads", "root", "size = 1", receipt(0)},
			{"heads", "signature", "size = 1", receipt(0)},
			{"heads", "protected", "size = 1", receipt(0)},
			{"heads", "root", "size = 600", add},
			{"heads", "checkpoint", "size = 600", add},
			{"entries", "statement", "position = 7", read},
			{"entries", "id", "position = 7", read},
			{"index_records", "data", "position = 7", func() error { _, err := s.Index().Record(ctx, 7); return err }},
		} {
			flipBit(t, l, c.table, c.column, c.where)
			_, checkErr := Check(ctx, database, config.Key)
			if err := c.use(); !errors.Is(err, sqldb.ErrCorrupt) || !errors.Is(checkErr, sqldb.ErrCorrupt) {
				t.Errorf("%s.%s: using it gave %v, and Check %v", c.table, c.column, err, checkErr)
			}
			flipBit(t, l, c.table, c.column, c.where)
		}
		fixture.Check(t, add())

		// What the next head would be built on is checked at start-up.
		flipBit(t, l, "entries", "id", "position = 599")
		closeLog()
		if _, err := Open(ctx, config); !errors.Is(err, sqldb.ErrCorrupt) {
			t.Errorf("Open: %v", err)
		}
	})
}

func TestAFailedWriteGivesNothingAndRecovers(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		config := newConfig(t, database)
		l, _ := openLog(t, config)
		grow(t, l, "entry", 255)
		// The entry and its head are written before this stops the transaction.
		tamper(t, l, "ALTER TABLE tiles RENAME TO away", "ALTER TABLE probe RENAME TO gone")
		if _, err := l.Add(t.Context(), entry("lost", 0))(); err == nil || l.Ready() == nil || l.Snapshot().Size != 255 {
			t.Fatalf("Add gave %v, Ready %v, size %d", err, l.Ready(), l.Snapshot().Size)
		}
		tamper(t, l, "ALTER TABLE away RENAME TO tiles", "ALTER TABLE gone RENAME TO probe")
		for l.Ready() != nil { // with no request to prompt it
			time.Sleep(10 * time.Millisecond)
		}
		want := grow(t, l, "entry", 300).Tree
		if got, err := Check(t.Context(), database, config.Key); err != nil || got != want {
			t.Errorf("Check gave %v, %v", got, err)
		}
	})
}

// cuttingProxy passes a PostgreSQL connection through. Once armed, it lets the
// next COMMIT reach the server and drops the connection before the answer.
func cuttingProxy(t *testing.T, database string, armed *atomic.Bool) string {
	u, listener := fixture.Must(url.Parse(database)), fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	target := u.Host
	relay := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target)
		if err != nil {
			return
		}
		go func() {
			_, _ = io.Copy(client, server)
			server.Close()
		}()
		for buffer := make([]byte, 1<<16); ; {
			n, err := client.Read(buffer)
			if strings.Contains(string(buffer[:n]), "COMMIT\x00") && armed.CompareAndSwap(true, false) {
				client.Close()
			}
			if _, _ = server.Write(buffer[:n]); err != nil {
				_ = server.(*net.TCPConn).CloseWrite()
				return
			}
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	u.Host, u.RawQuery = listener.Addr().String(), "sslmode=disable"
	return u.String()
}

func TestACommitOfUnknownOutcomeIsResolvedBeforeTheNext(t *testing.T) {
	var armed atomic.Bool
	l, _ := openLog(t, newConfig(t, cuttingProxy(t, fixture.PostgresURL(t), &armed)))
	grow(t, l, "entry", 3)
	doubtful := entry("doubtful", 0)
	doubtful.Admit = func(context.Context, index.View, time.Time) (*index.Record, error) {
		armed.Store(true)
		return new(index.Record), nil
	}
	if _, err := l.Add(t.Context(), doubtful)(); err == nil {
		t.Fatal("the commit's answer was cut off, yet Add succeeded")
	}
	next, again := fixture.Must(l.Add(t.Context(), entry("next", 0))()), fixture.Must(l.Add(t.Context(), doubtful)())
	if next.Position != 4 || again.Position != 3 || !again.Repeat {
		t.Errorf("the next entry is at %d, and the retry gave %+v", next.Position, again)
	}
}

func TestCommitsAreSynchronousWhateverTheDefault(t *testing.T) {
	server := fixture.OwnPostgres(t, "synchronous_commit = off", "wal_writer_delay = 10s", "default_transaction_isolation = serializable")
	config := newConfig(t, server.URL)
	l, _ := openLog(t, config)
	want := grow(t, l, "entry", 3).Tree
	fixture.Check(t, errors.Join(server.Crash(), server.Start()))
	if got, err := Check(t.Context(), server.URL, config.Key); err != nil || got != want {
		t.Errorf("after a crash the database has %v (%v), want %v", got, err, want)
	}
	fixture.Check(t, errors.Join(fixture.SQL(server.URL, "ALTER SYSTEM SET fsync = off"), server.Crash(), server.Start()))
	if _, err := Open(t.Context(), withOwnGuard(t, config)); err == nil || !strings.Contains(err.Error(), "fsync off") {
		t.Errorf("with fsync off, Open gave %v", err)
	}
}

func TestAHeadThatWasSeenButNotAdoptedStillCounts(t *testing.T) {
	config := newConfig(t, fixture.PostgresURL(t))
	a, _ := openLog(t, config)
	grow(t, a, "entry", 5)
	b, _ := openLog(t, withOwnGuard(t, config))
	b.advancing.Lock()
	grow(t, a, "entry", 10)
	tamper(t, a, "DELETE FROM index_records WHERE position = 7")
	_, err := b.catchUp(t.Context(), b.db) // it verifies the head, and then cannot load its index
	rollBack(t, a, 5)
	b.advancing.Unlock()
	if _, addErr := b.Add(t.Context(), entry("rival", 0))(); !errors.Is(err, sqldb.ErrCorrupt) || !errors.Is(addErr, ErrFork) {
		t.Errorf("catching up gave %v, and Add %v", err, addErr)
	}
}

// An entry's Admit may meet a database error and refuse only that entry.
// SQLite may have rolled back by then, so nothing after it may be written.
func TestADatabaseErrorEndsItsTransaction(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx := t.Context()
		l, _ := openLog(t, newConfig(t, database))
		err := l.db.Write(ctx, func(tx *sqldb.Tx) error {
			_ = tx.Exec(ctx, "SELECT 1 FROM absent")
			_ = tx.Exec(ctx, "INSERT INTO witnessed (size, checkpoint) VALUES (1, ?)", []byte("x"))
			return nil
		})
		var rows int
		fixture.Check(t, l.db.Each(ctx, func(r *sql.Rows) error { return r.Scan(&rows) }, "SELECT count(*) FROM witnessed"))
		if err == nil || rows != 0 {
			t.Errorf("Write gave %v, and left %d rows", err, rows)
		}
	})
}

func TestNoHeadLeavesWhileTheGuardCannotBeSynced(t *testing.T) {
	l := fixture.Must(open(t.Context(), newConfig(t, filepath.Join(t.TempDir(), "log.db"))))
	fixture.Check(t, l.loadIndex(t.Context()))
	fixture.Check(t, l.guard.file.Close())
	l.guard.file = fixture.Must(os.OpenFile(os.DevNull, os.O_WRONLY, 0)) // it takes writes, but cannot sync them
	if l.guard.unsynced.Store(true); l.guard.sync() == nil {
		t.Skip("this system syncs the null device")
	}
	fixture.Check(t, l.start(t.Context()))
	defer l.Close() //nolint:errcheck // the guard fails once more
	if _, err := l.Add(t.Context(), entry("entry", 0))(); err == nil || l.Ready() == nil || l.Snapshot().Size != 0 {
		t.Errorf("Add gave %v, Ready %v, size %d", err, l.Ready(), l.Snapshot().Size)
	}
}

func TestADamagedSQLitePageNamesItsFirstEntry(t *testing.T) {
	config := newConfig(t, filepath.Join(t.TempDir(), "log.db"))
	l, closeLog := openLog(t, config)
	name := strings.Repeat("x", 1000)
	grow(t, l, name, 600)
	closeLog()
	const pageSize = 16 << 10
	file := fixture.Must(os.ReadFile(config.Database))
	page := file[bytes.Index(file, entry(name, 300).Statement)/pageSize*pageSize:][:pageSize]
	first := 300
	for bytes.Contains(page, entry(name, first-1).Statement) {
		first--
	}
	page[0] = 0xff // no kind of page
	fixture.Check(t, os.WriteFile(config.Database, file, 0o600))

	l, _ = openLog(t, config)
	entries, err := l.Snapshot().Entries(t.Context(), 0, 600, 1<<20)
	if !errors.Is(err, sqldb.ErrCorrupt) || len(entries) != first || !strings.HasSuffix(err.Error(), fmt.Sprint("entry ", first)) {
		t.Errorf("got %d entries and %v, want %d", len(entries), err, first)
	}
	fixture.Must(l.Snapshot().Entry(t.Context(), uint64(first-1)))
}

func TestABackupThatFailsItsCheckIsSetAside(t *testing.T) {
	config, backup := newConfig(t, filepath.Join(t.TempDir(), "log.db")), filepath.Join(t.TempDir(), "backup.db")
	l, _ := openLog(t, config)
	grow(t, l, "entry", 10)
	tamper(t, l, "DELETE FROM index_records WHERE position = 7")
	_, err := Backup(t.Context(), config.Database, backup, config.Key)
	if !errors.Is(err, sqldb.ErrCorrupt) || files.Exists(backup) || !files.Exists(backup+".failed") {
		t.Errorf("Backup gave %v", err)
	}
}
