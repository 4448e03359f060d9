package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// receiptBook remembers every receipt that any server handed out.
type receiptBook struct {
	t  *testing.T
	mu sync.Mutex

	byEntry map[receipts.Hash][]byte
	bySize  map[uint64]receipts.Tree
}

func newReceiptBook(t *testing.T) *receiptBook {
	return &receiptBook{t: t, byEntry: map[receipts.Hash][]byte{}, bySize: map[uint64]receipts.Tree{}}
}

// register makes one attempt, and returns its error.
func (b *receiptBook) register(ctx context.Context, c *client.Client, s *statement.Statement) error {
	results, err := c.RegisterAll(ctx, []*statement.Statement{s})
	if err != nil {
		return err
	} else if err := results[0].Err; err != nil {
		if errors.Is(err, client.ErrUnverified) {
			b.t.Error(err)
		}
		return err
	}
	receipt, tree := results[0].Statement.Receipts[0], results[0].Inclusion.Tree
	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier, ok := b.byEntry[s.ID()]; ok && !bytes.Equal(earlier, receipt) {
		b.t.Errorf("entry %v got two different receipts", s.ID())
	} else if earlier, ok := b.bySize[tree.Size]; ok && earlier != tree {
		b.t.Errorf("two heads share size %d", tree.Size)
	}
	b.byEntry[s.ID()], b.bySize[tree.Size] = receipt, tree
	return nil
}

func (b *receiptBook) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.byEntry)
}

func (b *receiptBook) awaitMore(n int) {
	b.t.Helper()
	target := b.count() + n
	eventually(b.t, "more receipts", func() bool { return b.count() >= target })
}

// load registers from many goroutines until the returned function is called,
// or for 20 minutes. One statement in four is a repeat, and errors are retried.
func (b *receiptBook) load(issuer *client.Issuer, servers ...*server) (stop func()) {
	ctx, cancel := context.WithTimeout(b.t.Context(), 20*time.Minute)
	var next atomic.Int64
	var workers sync.WaitGroup
	for worker := range 12 {
		c := servers[worker%len(servers)].client()
		c.Patience = 0
		workers.Go(func() {
			for ctx.Err() == nil && next.Load() < 5_000_000 {
				n := next.Add(1)
				if n%4 == 0 {
					n -= 1 + int64(worker)
				}
				s := testlog.Sign(issuer, fixture.Capsule(fmt.Sprint(issuer.Signer.Public.Thumbprint, n)))
				for client.IsTransient(b.register(b.t.Context(), c, s)) && ctx.Err() == nil {
					time.Sleep(5 * time.Millisecond)
				}
			}
		})
	}
	return func() {
		cancel()
		workers.Wait()
	}
}

// settle checks every receipt against the final log, and replays that log,
// which refuses a doubled entry or one that its policy did not allow.
func (b *receiptBook) settle(srv *server) {
	b.t.Helper()
	c := srv.client()
	_, final, err := c.Checkpoint(b.t.Context())
	fixture.Check(b.t, err)
	ids, trees := slices.Collect(maps.Keys(b.byEntry)), slices.Collect(maps.Values(b.bySize))
	parallel.For(len(ids), func(i int) {
		if again, _, err := c.Receipt(b.t.Context(), ids[i]); err != nil || !bytes.Equal(again, b.byEntry[ids[i]]) {
			b.t.Errorf("the receipt of %v is not served again: %v", ids[i], err)
		}
	})
	parallel.For(len(trees), func(i int) {
		if tree, err := c.Extension(b.t.Context(), trees[i], final.Size); err != nil || tree != final {
			b.t.Errorf("the head of size %d is not in the final history: %v", trees[i].Size, err)
		}
	})
	srv.logctl(0, "audit", "--state", "final.json", "--replay", "--key", "data/admin.jwk").says("complete")
	b.t.Logf("%d receipts under %d heads all hold in a log of %d entries", len(ids), len(trees), final.Size)
}

func rounds(quick, full int) int {
	if fixture.Full() {
		return full
	}
	return quick
}

func TestKillsUnderLoad(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		srv, book, random := newShell(t).serve("data", "--database", database), newReceiptBook(t), rand.New(rand.NewPCG(7, 8))
		stop := book.load(srv.agent(), srv)
		defer stop()
		kills := rounds(6, 200)
		for range kills {
			book.awaitMore(1 + random.IntN(150))
			time.Sleep(time.Duration(random.IntN(2000)) * time.Microsecond)
			srv.kill()
			srv.restart()
		}
		stop()
		t.Logf("%d kills", kills)
		book.settle(srv)
		srv.run(0, "logserver", "check", "--database", database)
	})
}

// join starts another server of the first one's PostgreSQL log.
func (s *server) join(data, database string) *server {
	s.write(data+"/log.key", s.read(s.data+"/log.key"))
	return s.serve(data, "--database", database)
}

func TestThreeServersKeepOneHistory(t *testing.T) {
	t.Parallel()
	database := fixture.OwnPostgres(t)
	first := newShell(t).serve("data", "--database", database.URL)
	servers := []*server{first, first.join("second", database.URL), first.join("third", database.URL)}
	book, random := newReceiptBook(t), rand.New(rand.NewPCG(9, 10))
	owner := first.agent("--memory-domain", "notes")
	owner.Name = fixture.Developer
	stop := book.load(owner, servers...)
	defer stop()

	history, n := []byte(nil), rounds(3, 30)
	for round := range n {
		name := fmt.Sprint("passing", round)
		stopPassing := book.load(&client.Issuer{Signer: first.enroll(name, "--issuer", "*", "--operator", fixture.Operator)}, servers...)
		book.awaitMore(50)

		// Each server gets its own continuation of the same memory chain, while one of them dies.
		lines, errs := make([][]byte, len(servers)), make([]error, len(servers))
		var rivals sync.WaitGroup
		for i, srv := range servers {
			chain := fixture.Must(memory.Replay(bytes.NewReader(history)))
			chain.Domain = "notes"
			lines[i] = fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))
			s, c := fixture.Must(owner.SignMemoryRoot(chain.NextRoot(chain.Seq()-1))), srv.client()
			c.Patience = 2 * time.Minute
			rivals.Go(func() { errs[i] = book.register(t.Context(), c, s) })
		}
		rivals.Go(func() {
			first.try(first.shell.command("logctl", "policy", "revoke", "--retry-for", "2m", "--admin-key", "data/admin.jwk", "--key", name+".pub.jwk")).says("polic")
		})
		time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		victim := servers[round%len(servers)]
		victim.kill()
		if round%3 != 1 {
			fixture.Check(t, errors.Join(database.Crash(), database.Start()))
		}
		victim.restart()
		rivals.Wait()
		winners := 0
		for i, err := range errs {
			if err == nil {
				winners, history = winners+1, append(history, lines[i]...)
			} else if !client.IsRefusal(err) {
				t.Fatal(err)
			}
		}
		if book.awaitMore(50); winners != 1 {
			t.Fatalf("round %d: %d rival roots won", round, winners)
		}
		stopPassing()
	}
	stop()
	revoked := fixture.Must(first.client().Policy(t.Context())).Content.Policy.Revoked
	if len(revoked) != n || servers[1].size() != first.size() || servers[2].size() != first.size() {
		t.Errorf("%d of %d revocations, or the servers differ", len(revoked), n)
	}
	t.Logf("%d server kills, %d database crashes, %d policy changes", n, n-(n+1)/3, 2*n)
	book.settle(servers[2])
}

func TestRestoredSQLiteGetsNoSignature(t *testing.T) {
	t.Parallel()
	srv := newShell(t).serve("data")
	srv.agent()
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("a.jsonl", capsules("a", 5)...))
	srv.run(0, "logserver", "backup", "stale.db").says("7 entries")
	srv.run(2, "logserver", "backup", "stale.db").says("exists")
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("b.jsonl", capsules("b", 5)...))
	srv.run(0, "logserver", "backup", "fresh.db")
	srv.run(2, "logserver", "--listen", fixture.FreeAddress()).says("another server")

	restore := func(backup string) {
		for _, suffix := range []string{"", "-wal", "-shm"} {
			_ = os.Remove(srv.path("data/log.db" + suffix))
		}
		srv.write("data/log.db", srv.read(backup))
	}
	restore("stale.db")
	srv.logctl(2, "register", "--retry-for", "0s", "--key", "agent.jwk", "--out", "out", srv.ledger("c.jsonl", capsules("c", 1)...)).says("fork guard")
	if srv.status("/readyz") != http.StatusServiceUnavailable || srv.status("/healthz") != http.StatusOK {
		t.Error("the server still calls itself ready")
	}
	srv.kill()
	srv.run(2, "logserver", srv.args...).says("fork guard", "size 12", "size 7")

	restore("fresh.db")
	srv.restart()
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", "c.jsonl")
	srv.logctl(0, "audit", "--state", "audit.json", "out").says("all 11 belong")
}

func TestRestoredPostgresGetsNoSignature(t *testing.T) {
	t.Parallel()
	database := fixture.OwnPostgres(t)
	first := newShell(t).serve("data", "--database", database.URL)
	second := first.join("second", database.URL)
	first.agent()
	backup, live := filepath.Join(database.Dir, "backup"), filepath.Join(database.Dir, "data")
	fixture.Check(t, database.Command("pg_basebackup", "--no-sync", "--checkpoint=fast", "-D", backup, "-d", database.URL))
	first.logctl(0, "register", "--key", "agent.jwk", "--out", "out", first.ledger("a.jsonl", capsules("a", 5)...))
	if second.size() != 7 { // so it has seen the head, though it did not sign it
		t.Fatal("the second server is behind")
	}
	fixture.Check(t, errors.Join(database.Crash(), os.RemoveAll(live), os.Rename(backup, live), database.Start()))
	for _, srv := range []*server{first, second} {
		srv.logctl(2, "register", "--retry-for", "3s", "--key", "agent.jwk", "--out", "out", srv.ledger("b.jsonl", capsules("b", 1)...)).says("fork guard")
		srv.kill()
		srv.run(2, "logserver", srv.args...).says("fork guard")
	}
	first.run(0, "logserver", "check", "--database", database.URL).says("All 2 entries")
}

func TestFailingWritesGiveNoReceiptAndRecover(t *testing.T) {
	t.Parallel()
	prlimit := fixture.Program(t, "prlimit")
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		srv, book := newShell(t).serve("data", "--database", database), newReceiptBook(t)
		agent, c := srv.agent(), srv.client()
		c.Patience = 0
		// Past a limit on file size, writes fail as they do on a full disk.
		setFull := func(full bool) {
			if !sqldb.IsPostgres(database) {
				srv.run(0, prlimit, fmt.Sprint("--pid=", srv.process.command.Process.Pid), map[bool]string{true: "--fsize=2000000:", false: "--fsize=unlimited:"}[full])
				return
			}
			name := fixture.Must(url.Parse(database)).Path[1:]
			fixture.Check(t, fixture.SQL(database, fmt.Sprintf(`SET TRANSACTION READ WRITE; ALTER DATABASE %s SET default_transaction_read_only = %v; COMMIT;
				SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '%[1]s' AND pid <> pg_backend_pid()`, name, full)))
		}
		setFull(true)
		var refused *statement.Statement
		var err error
		for i := 0; err == nil && i < 5000; i++ {
			refused = testlog.Sign(agent, fixture.Capsule(fmt.Sprint(i)))
			err = book.register(t.Context(), c, refused)
		}
		if !client.IsTransient(err) || !strings.Contains(err.Error(), "503") {
			t.Fatalf("a failing write gave %v", err)
		}
		eventually(t, "/readyz to fail", func() bool { return srv.status("/readyz") == http.StatusServiceUnavailable })
		if status := srv.status("/entries/" + refused.ID().String()); status == http.StatusOK {
			t.Error("the entry that failed has a receipt")
		}
		setFull(false)
		eventually(t, "/readyz to pass", func() bool { return srv.status("/readyz") == http.StatusOK })
		eventually(t, "the retry to pass", func() bool { return book.register(t.Context(), c, refused) == nil })
		book.settle(srv)
	})
}
