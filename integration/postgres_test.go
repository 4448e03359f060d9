package integration

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/statement"
)

const (
	healLimit  = 30 * time.Second
	waitingSQL = " FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
)

// together runs subtests at once. They mostly wait out time-outs, so unlike
// parallel tests they do not each take one of the cores' turns.
func together(t *testing.T, tests map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, test) })
	}
	running.Wait()
}

// within is eventually, for a limit that the docs promise.
func within(t *testing.T, limit time.Duration, what string, holds func() bool) {
	t.Helper()
	start := time.Now()
	if eventually(t, what, holds); time.Since(start) > limit {
		t.Errorf("waited %v for %s, past the limit of %v", time.Since(start), what, limit)
	}
}

func (s *server) ready() bool { return s.status("/readyz") == http.StatusOK }

func (s *server) unready() bool { return s.status("/readyz") == http.StatusServiceUnavailable }

// impatient returns a client that makes one attempt.
func (s *server) impatient() *client.Client {
	c := s.client()
	c.Patience = 0
	return c
}

func (s *server) metrics() string {
	response, err := http.DefaultClient.Do(fixture.Must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+"/metrics", http.NoBody)))
	fixture.Check(s.t, err)
	defer response.Body.Close()
	return string(fixture.Must(io.ReadAll(response.Body)))
}

// follower starts a read-only server of the first one's PostgreSQL log.
func (s *server) follower(data, database string) *server {
	s.write(data+"/log.vkey", s.read(s.data+"/log.vkey"))
	return s.serve(data, "--read-only", "--database", database)
}

// replicated returns a primary and its synchronous standby.
func replicated(t *testing.T) (primary, standby *fixture.Postgres) {
	primary = fixture.OwnPostgres(t)
	standby = primary.Standby(t)
	fixture.Check(t, fixture.SQL(primary.URL, "ALTER SYSTEM SET synchronous_standby_names = 'standby'"))
	fixture.Check(t, fixture.SQL(primary.URL, "SELECT pg_reload_conf()"))
	eventually(t, "the standby to be synchronous", func() bool {
		return fixture.Count(t, primary.URL, "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
	return primary, standby
}

func direct(_ testing.TB, database string) string { return database }

func TestPostgresInBadWeather(t *testing.T) {
	t.Parallel()
	cancelWait := func(p *fixture.Postgres) error { return fixture.SQL(p.URL, "SELECT pg_cancel_backend(pid)"+waitingSQL) }
	restart := func(p *fixture.Postgres) error { return errors.Join(p.Crash(), p.Start()) }
	copyStarts, rowsOf := []byte(`copy "entries"`), []byte("cut-0")
	together(t, map[string]func(*testing.T){
		"missing standby":           func(t *testing.T) { missingStandby(t, direct) },
		"missing standby, pooled":   func(t *testing.T) { missingStandby(t, fixture.PgBouncer) },
		"missing standby, no write": missingStandbyOfAQuietLog,
		"wait cancelled, pooled":    func(t *testing.T) { commitOnThePrimaryAlone(t, fixture.PgBouncer, cancelWait) },
		"primary restarted":         func(t *testing.T) { commitOnThePrimaryAlone(t, direct, restart) },
		"failover":                  failoverLosesNoReceipt,
	})
	together(t, map[string]func(*testing.T){
		"cut as COPY starts":      func(t *testing.T) { cutOff(t, direct, 5, copyStarts, nil) },
		"cut inside COPY":         func(t *testing.T) { cutOff(t, direct, 5, nil, rowsOf) },
		"cut inside COPY, pooled": func(t *testing.T) { cutOff(t, fixture.PgBouncer, 5, nil, rowsOf) },
		"cut inside INSERT":       func(t *testing.T) { cutOff(t, direct, 1, nil, rowsOf) },
		"cut before COMMIT":       func(t *testing.T) { cutOff(t, direct, 1, nil, []byte("COMMIT\x00")) },
		"back to the primary":     backToThePrimary,
	})
}

func missingStandby(t *testing.T, through func(testing.TB, string) string) {
	primary, standby := replicated(t)
	database := through(t, primary.URL)
	first := newShell(t).serve("data", "--database", database)
	second, book := first.join("second", database), newReceiptBook(t)
	agent := first.agent()
	logged, stuck := testlog.Sign(agent, fixture.Capsule("logged")), testlog.Sign(agent, fixture.Capsule("stuck"))
	fixture.Check(t, book.register(t.Context(), second.client(), logged))
	size := first.size()
	watch := first.start("logctl", "audit", "--state", "watch.json", "--watch", "--interval", "200ms", "--stall-after", "3s")

	fixture.Check(t, standby.Crash())
	within(t, 20*time.Second, "an answer", func() bool {
		err := book.register(t.Context(), first.impatient(), stuck)
		if !client.IsTransient(err) || !strings.Contains(err.Error(), "not completing commits") {
			t.Fatalf("registering gave %v", err)
		}
		return true
	})
	for _, srv := range []*server{first, second} {
		within(t, 15*time.Second, "/readyz to fail", srv.unready)
		eventually(t, "the log to name the cause", func() bool { return strings.Contains(srv.String(), "synchronous standby") })
		if !strings.Contains(srv.metrics(), "capsulelog_ready 0") {
			t.Error("the metric says ready")
		}
		if srv.status("/entries/"+stuck.ID().String()) == http.StatusOK {
			t.Error("a commit that is still waiting has a receipt")
		}
		if srv.status("/entries/"+logged.ID().String()) != http.StatusOK || srv.size() != size {
			t.Error("the stall stops reads")
		}
	}
	eventually(t, "the watch to end", watch.exited)
	if watch.command.ProcessState.ExitCode() != 1 || !strings.Contains(watch.String(), "has stalled") {
		t.Errorf("the watch ended with %v:\n%s", watch.command.ProcessState, watch)
	}
	within(t, 20*time.Second, "the server to stop", func() bool { return second.stop(syscall.SIGTERM) == 0 })

	fixture.Check(t, standby.Start())
	within(t, healLimit, "/readyz to pass", first.ready)
	fixture.Check(t, book.register(t.Context(), first.impatient(), stuck))
	book.settle(first)
}

func missingStandbyOfAQuietLog(t *testing.T) {
	primary, standby := replicated(t)
	srv := newShell(t).serve("data", "--database", primary.URL)
	fixture.Check(t, standby.Crash())
	within(t, healLimit, "/readyz to fail", srv.unready)
	fixture.Check(t, standby.Start())
	within(t, healLimit, "/readyz to pass", srv.ready)
}

// strand registers a statement as the standby goes, and then has interrupt end
// the commit's wait, so that every session of the primary sees it.
func strand(t *testing.T, srv *server, primary, standby *fixture.Postgres, s *statement.Statement, interrupt func(*fixture.Postgres) error) {
	const entries = "SELECT count(*) FROM entries"
	before := fixture.Count(t, primary.URL, entries)

	// Hold the commit back until the standby has gone, so that it is the one to wait.
	brake := fixture.Must(pgx.Connect(t.Context(), primary.URL))
	fixture.Must(brake.Exec(t.Context(), "BEGIN; LOCK heads IN SHARE MODE"))
	answer := make(chan error, 1)
	go func() { answer <- newReceiptBook(t).register(t.Context(), srv.impatient(), s) }()
	eventually(t, "the commit to begin", func() bool {
		return fixture.Count(t, primary.URL, "SELECT count(*) FROM pg_locks WHERE locktype = 'relation' AND NOT granted") == 1
	})
	fixture.Check(t, errors.Join(standby.Crash(), brake.Close(t.Context())))
	eventually(t, "the commit to wait", func() bool { return fixture.Count(t, primary.URL, "SELECT count(*)"+waitingSQL) == 1 })
	fixture.Check(t, interrupt(primary))
	eventually(t, "the commit to show", func() bool { return fixture.Count(t, primary.URL, entries) == before+1 })
	if err := <-answer; !client.IsTransient(err) {
		t.Fatalf("registering gave %v", err)
	}
}

func commitOnThePrimaryAlone(t *testing.T, through func(testing.TB, string) string, interrupt func(*fixture.Postgres) error) {
	primary, standby := replicated(t)
	database := through(t, primary.URL)
	first := newShell(t).serve("data", "--database", database)
	s := testlog.Sign(first.agent(), fixture.Capsule("stranded"))
	fixture.Check(t, fixture.SQL(primary.URL, "CREATE ROLE reader LOGIN IN ROLE pg_read_all_data; ALTER ROLE reader SET default_transaction_read_only = on"))
	servers := []*server{first, first.join("second", database), first.follower("reader", strings.Replace(primary.URL, "capsulelog@", "reader@", 1))}
	size := first.size()
	strand(t, first, primary, standby, s, interrupt)

	noReceipt := func(srv *server) {
		if _, _, err := srv.impatient().Receipt(t.Context(), s.ID()); err == nil {
			t.Errorf("%s serves the receipt", srv.data)
		}
		if _, tree, err := srv.impatient().Checkpoint(t.Context()); err == nil && tree.Size > size {
			t.Errorf("%s serves the head", srv.data)
		}
		if err := newReceiptBook(t).register(t.Context(), srv.impatient(), s); err == nil {
			t.Errorf("%s answers the repeat with a receipt", srv.data)
		}
	}
	for _, srv := range servers {
		eventually(t, "/readyz to fail", srv.unready)
		noReceipt(srv)
	}
	first.kill()
	first.process = first.start("logserver", first.args...)
	eventually(t, "the restarted server to answer", first.unready)
	noReceipt(first)
	eventually(t, "abandoned sessions to be freed", func() bool {
		return fixture.Count(t, primary.URL, "SELECT count(*)"+waitingSQL+" AND xact_start < now() - interval '15 seconds'") == 0
	})

	fixture.Check(t, standby.Start())
	for _, srv := range servers {
		within(t, healLimit, "/readyz to pass", srv.ready)
		_, _, err := srv.client().Receipt(t.Context(), s.ID())
		fixture.Check(t, err)
	}
}

// The stranded commit is lost with the primary. No fork guard may have its head.
func failoverLosesNoReceipt(t *testing.T) {
	primary, standby := replicated(t)
	both := strings.Replace(primary.URL, primary.Address, primary.Address+","+standby.Address, 1)
	first := newShell(t).serve("data", "--database", both)
	second, book := first.join("second", both), newReceiptBook(t)
	agent := first.agent()
	fixture.Check(t, book.register(t.Context(), first.client(), testlog.Sign(agent, fixture.Capsule("before"))))
	stranded := testlog.Sign(agent, fixture.Capsule("stranded"))
	strand(t, first, primary, standby, stranded, func(p *fixture.Postgres) error {
		return fixture.SQL(p.URL, "SELECT pg_terminate_backend(pid)"+waitingSQL)
	})
	eventually(t, "/readyz to fail", second.unready)

	fixture.Check(t, errors.Join(primary.Crash(), standby.Start(), standby.Promote()))
	for _, srv := range []*server{first, second} {
		within(t, healLimit, "/readyz to pass", srv.ready)
		fixture.Check(t, book.register(t.Context(), srv.client(), testlog.Sign(agent, fixture.Capsule(srv.data))))
	}
	fixture.Check(t, book.register(t.Context(), second.client(), stranded))
	book.settle(first)
}

// cutOff silences a server's network while it holds the write lock for n statements.
func cutOff(t *testing.T, through func(testing.TB, string) string, n int, after, inside []byte) {
	database := through(t, fixture.OwnPostgres(t).URL)
	network := newRelay(t, database)
	healthy := newShell(t).serve("data", "--database", database)
	agent, victim, book := healthy.agent(), healthy.join("victim", network.url), newReceiptBook(t)
	var batch []*statement.Statement
	for _, doc := range capsules("cut", n) {
		batch = append(batch, testlog.Sign(agent, doc))
	}
	network.arm(after, inside)
	go func() { _, _ = victim.impatient().RegisterAll(t.Context(), batch) }()
	eventually(t, "the cut", network.isDown)
	cut := time.Now()

	other := testlog.Sign(agent, fixture.Capsule("other"))
	within(t, healLimit, "the other server to write", func() bool { return book.register(t.Context(), healthy.impatient(), other) == nil })
	eventually(t, "/readyz to fail", victim.unready)
	network.mend()
	within(t, healLimit-time.Since(cut), "the server that was cut off to write", func() bool {
		return book.register(t.Context(), victim.impatient(), batch[0]) == nil
	})
	book.settle(healthy)
}

// Each server reaches the database in its own way, and each finds a standby
// that lags while the primary is down.
func backToThePrimary(t *testing.T) {
	primary := fixture.OwnPostgres(t)
	first := newShell(t).serve("data", "--database", primary.URL)
	agent, standby, book := first.agent(), primary.Standby(t), newReceiptBook(t)
	fixture.Check(t, fixture.SQL(standby.URL, "SELECT pg_wal_replay_pause()"))
	fixture.Check(t, book.register(t.Context(), first.client(), testlog.Sign(agent, fixture.Capsule("ahead"))))
	both := strings.Replace(primary.URL, primary.Address, primary.Address+","+standby.Address, 1)
	movingName := newRelay(t, primary.URL)
	pooled := fixture.PgBouncer(t, movingName.url)
	writers := []*server{first.join("listed", both), first.join("named", movingName.url), first.join("pooled", pooled)}
	servers := append([]*server{first.follower("reader", both)}, writers...)

	movingName.point(standby.Address)
	fixture.Check(t, primary.Crash())
	for _, srv := range servers {
		eventually(t, "/readyz to fail", srv.unready)
	}
	eventually(t, "the pooler to reach the standby", func() bool {
		return fixture.SQL(pooled, "SELECT 1 / pg_is_in_recovery()::int") == nil
	})
	for _, srv := range servers {
		if srv.status("/checkpoint") == http.StatusOK {
			t.Errorf("%s answers from the standby", srv.data)
		}
	}
	fixture.Check(t, primary.Start())
	movingName.divert(primary.Address)
	for _, srv := range writers {
		s := testlog.Sign(agent, fixture.Capsule(srv.data))
		within(t, healLimit, srv.data+" to write", func() bool { return book.register(t.Context(), srv.impatient(), s) == nil })
	}
	within(t, healLimit, "the reader to follow", servers[0].ready)
	if servers[0].size() != first.size() {
		t.Error("the reader is behind")
	}
	book.settle(first)
	first.run(0, "logserver", "check", "--database", standby.URL) // that needs no primary
}

func TestEverythingWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	postgres := fixture.OwnPostgres(t)
	database := fixture.PgBouncer(t, postgres.URL)
	first, book := newShell(t).serve("data"), newReceiptBook(t)
	agent := first.agent()
	first.logctl(0, "register", "--key", "agent.jwk", "--out", "out", first.ledger("a.jsonl", capsules("a", 10)...))
	first.stop(syscall.SIGTERM)
	first.run(0, "logserver", "move", database)

	// Back to schema 1, so that servers which start together have to migrate.
	fixture.Check(t, fixture.SQL(postgres.URL, `ALTER TABLE heads DROP writer_schema; ALTER TABLE probe DROP writer_schema;
		DROP TABLE unchained_heads; DELETE FROM goose_db_version WHERE version_id = 2`))
	var servers []*server
	for i := range 3 {
		data := fmt.Sprint("server", i)
		first.write(data+"/log.key", first.read("data/log.key"))
		srv := first.prepare(data, "--database", database)
		srv.process = srv.start("logserver", srv.args...)
		servers = append(servers, srv)
	}
	for _, srv := range servers {
		eventually(t, "the server to start", func() bool { return srv.ready() || srv.exited() })
	}
	reader := first.follower("reader", database)
	stop := book.load(agent, servers...)
	book.awaitMore(300)
	stop()
	book.settle(reader)
	reader.logctl(0, "search", "--key", "data/admin.jwk", "--operator", fixture.Operator).says("po-agent")
	for _, srv := range append(servers, reader) {
		if srv.stop(syscall.SIGTERM) != 0 || strings.Contains(srv.String(), "ERROR") {
			t.Errorf("%s:\n%s", srv.data, srv.process)
		}
	}
	first.run(0, "logserver", "reindex", "--database", database)
	first.run(0, "logserver", "check", "--database", database)
	if locks := fixture.Count(t, postgres.URL, "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"); locks > 0 {
		t.Errorf("%d locks are left in the pool's sessions", locks)
	}
}
