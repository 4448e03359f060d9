package integration

import (
	"archive/zip"
	"bytes"
	"crypto/x509"
	"database/sql"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/tessera/api"
	tessera "github.com/transparency-dev/tessera/client"
	"github.com/transparency-dev/tessera/fsck"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

func TestTesserasClientAndFsck(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		ctx, srv := t.Context(), newShell(t).serve("data", "--database", database)
		srv.agent()
		verifier := fixture.Must(note.NewVerifier(strings.TrimSpace(string(srv.read("data/log.vkey")))))
		fetcher := fixture.Must(tessera.NewHTTPFetcher(fixture.Must(url.Parse(srv.url+"/")), nil))
		tracker := fixture.Must(tessera.NewLogStateTracker(ctx, fetcher.ReadTile, nil, verifier, verifier.Name(), tessera.UnilateralConsensus(fetcher.ReadCheckpoint)))
		hashBundle := func(data []byte) (hashes [][]byte, err error) {
			var bundle api.EntryBundle
			err = bundle.UnmarshalText(data)
			for _, entry := range bundle.Entries {
				hashes = append(hashes, rfc6962.DefaultHasher.HashLeaf(entry))
			}
			return hashes, err
		}
		for _, size := range []int{255, 256, 257, 700} {
			srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("ledger.jsonl", capsules("a", size-2)...))
			if _, _, _, err := tracker.Update(ctx); err != nil || tracker.Latest().Size != uint64(size) {
				t.Fatalf("size %d: the tracker has %d: %v", size, tracker.Latest().Size, err)
			}
			fixture.Check(t, fsck.New(verifier.Name(), verifier, fetcher, hashBundle, fsck.Opts{N: 2}).Check(ctx))
		}
	})
}

func TestFirstStartAndMismatchedFolders(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	srv := sh.serve("data", "--origin", "example.com/log")
	eventually(t, "the welcome's last line", func() bool { return strings.Contains(srv.String(), "logctl verify") })
	outcome{t, srv.String(), "", 0}.says("Created a new log, example.com/log", "data/log.vkey", "logctl keygen", "logctl policy enroll")
	for name, want := range map[string]os.FileMode{"log.key": 0o600, "admin.jwk": 0o600, "log.db": 0o600, "log.db-wal": 0o600} {
		if got := fixture.Must(os.Stat(sh.path("data/" + name))).Mode().Perm(); got != want {
			t.Errorf("%s has mode %v", name, got)
		}
	}
	if status := srv.stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit %d after SIGTERM:\n%s", status, srv.process)
	}
	sh.run(2, "logserver", "init", "--origin", "other").says("cannot change")
	sh.run(2, "logserver", "init", "--data", "spaced", "--origin", "a b").says("no space")

	sh.write("key-only/log.key", sh.read("data/log.key"))
	sh.run(2, "logserver", "init", "--data", "key-only").says("database is missing or empty")
	sh.write("db-only/log.db", sh.read("data/log.db"))
	sh.run(2, "logserver", "init", "--data", "db-only").says("log.key is missing")
	sh.run(0, "logserver", "init", "--data", "other")
	sh.write("db-only/log.key", sh.read("other/log.key"))
	sh.run(2, "logserver", "init", "--data", "db-only").says("this key did not sign")

	// A first start that was cut short after entry 0 is finished, not refused.
	for _, name := range []string{"log.key", "admin.jwk"} {
		fixture.Check(t, os.Rename(sh.path("data/"+name), sh.path("data/"+name+".new")))
	}
	srv.restart()
	if srv.agent(); srv.size() != 2 {
		t.Errorf("size %d", srv.size())
	}
}

func TestShutdownFinishesARequestInProgress(t *testing.T) {
	t.Parallel()
	srv := newShell(t).serve("data")
	body := testlog.Sign(srv.agent(), fixture.Capsule("a")).Encode()
	conn := fixture.Must(net.Dial("tcp", strings.TrimPrefix(srv.url, "http://")))
	defer conn.Close()
	fmt.Fprintf(conn, "POST /entries HTTP/1.1\r\nHost: log\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", len(body))
	fixture.Must(io.ReadFull(conn, make([]byte, len("HTTP/1.1 100 Continue\r\n\r\n"))))
	fixture.Check(t, srv.process.command.Process.Signal(syscall.SIGTERM))
	eventually(t, "the listener to close", func() bool { return srv.status("/healthz") == 0 })
	fixture.Must(conn.Write(body))
	if answer := fixture.Must(io.ReadAll(conn)); !bytes.HasPrefix(answer, []byte("HTTP/1.1 201")) {
		t.Errorf("got %q", answer)
	}
}

func TestTLS(t *testing.T) {
	t.Parallel()
	donor := httptest.NewTLSServer(nil) // for its loopback certificate
	donor.Close()
	sh, pair := newShell(t), donor.TLS.Certificates[0]
	sh.write("cert.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: pair.Certificate[0]}))
	sh.write("key.pem", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: fixture.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))}))
	address := fixture.FreeAddress()
	p := sh.start("logserver", "--listen", address, "--tls-cert", "cert.pem", "--tls-key", "key.pem")
	eventually(t, "the server", func() bool { return strings.Contains(p.String(), "serving") })
	audit := []string{"audit", "--url", "https://" + address, "--log-key", "data/log.vkey", "--state", "audit.json"}
	sh.logctl(2, audit...).says("certificate")
	if runtime.GOOS == "linux" { // elsewhere Go ignores the variable
		sh.with("SSL_CERT_FILE=cert.pem").logctl(0, audit...)
	}
}

func TestMoveToPostgresAndServeReadOnly(t *testing.T) {
	t.Parallel()
	database, srv := fixture.PostgresURL(t), newShell(t).serve("data")
	srv.agent()
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("a.jsonl", capsules("a", 300)...))
	srv.logctl(0, "audit", "--state", "audit.json")
	srv.run(2, "logserver", "move", database).says("another server")
	srv.kill() // so the newest entries are still in SQLite's write-ahead log
	srv.run(0, "logserver", "move", database).says("Copied and checked 302 entries")
	srv.run(2, "logserver", "init").says("database is missing")
	srv.run(0, "logserver", "move", "--database", "data/log.db.moved", database) // as after a crash before the rename
	srv.run(0, "logserver", "init", "--data", "other")
	srv.run(2, "logserver", "move", "--data", "other", database).says("already holds a log")

	srv.args = append(srv.args, "--database", database)
	srv.restart()
	srv.write("replica/log.vkey", srv.read("data/log.vkey"))
	replica := srv.serve("replica", "--database", database, "--read-only")
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("b.jsonl", capsules("b", 1)...))
	replica.logctl(0, "audit", "--state", "audit.json", "--replay", "--key", "data/admin.jwk", "out").says("saved head of size 302", "all 303 statements")
	replica.logctl(0, "search", "--key", "agent.jwk", "--action-id", "b-0").says("b-0")
	replica.logctl(2, "register", "--key", "agent.jwk", "--out", "out", "b.jsonl").says("read-only")
}

func TestSearchAndReceiptCommands(t *testing.T) {
	t.Parallel()
	srv := newShell(t).serve("data")
	srv.agent()
	hostile := fixture.Capsule("=HYPERLINK(\"x\")\x1b[2J\u202e").Stopped("blocked")
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("a.jsonl", append(capsules("a", 3), hostile, fixture.Capsule("0012"))...))
	search := func(args ...string) outcome {
		return srv.logctl(0, append([]string{"search", "--key", "agent.jwk"}, args...)...)
	}
	for _, format := range []string{"table", "csv", "json"} {
		if o := search("--open", "--format", format).says(`\u001b[2J\u202e`, hostile.ID()); strings.ContainsAny(o.stdout, "\x1b\u202e") {
			t.Errorf("%s output holds live control characters", format)
		}
	}
	search("--format", "csv").says(`"'=HYPERLINK`, ",'0012,")
	search("--limit", "2").says("a-1", "--cursor=")
	search("--operator", "globex").says("Nothing")
	srv.logctl(2, "search", "--key", "agent.jwk", "--since", "soon").says("RFC 3339")

	type hit struct {
		EntryID string `json:"entry_id"`
	}
	id := jsonLines[hit](search("--json", "--action-id", "a-1", "--out", "hits"))[0].EntryID
	srv.logctl(0, "receipt", id).says("Entry 3")
	srv.logctl(0, "inspect", id+".cose").says("index 3 in a tree of size 7")
	srv.logctl(0, "receipt", "--key", "agent.jwk", "--out", "fetched.cose", id)
	srv.logctl(2, "receipt", "--out", "fetched.cose", id).says("exists already")
	srv.with("CAPSULELOG_OUT=agent.jwk").logctl(2, "policy", "show").says("holds something else")
	srv.with("CAPSULELOG_ISSUER=other").logctl(0, "search", "--key", "agent.jwk").says("from CAPSULELOG_ISSUER")
	srv.enroll("auditor", "--role", "auditor", "--operator", "globex")
	srv.logctl(1, "receipt", "--key", "auditor.jwk", "--out", "denied.cose", id).says("not found")
	srv.logctl(0, "receipt", "--size", "latest", "fetched.cose").says("size 8")
	srv.kill()
	srv.logctl(0, "verify", "--require", "anchored", "--trust", "agent.pub.jwk", "hits", "fetched.cose").says("1 of the inputs, which repeat a capsule", "1 checked: 1 anchored")
}

// The fixture was made by the first release. It must never be regenerated.
func TestTheFirstReleasesLogStillOpens(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		sh := firstReleasesLog(t)
		var args []string
		if sqldb.IsPostgres(database) {
			sh.run(0, "logserver", "move", database)
			args = []string{"--database", database}
		}
		srv := sh.serve("data", args...)
		srv.logctl(0, "verify", "--require", "anchored", "--trust", "agent.pub.jwk", "out")
		srv.logctl(0, "search", "--key", "agent.jwk", "--open").says("pay-1042")
		srv.logctl(0, "search", "--key", "agent.jwk", "--action-id", "filler-17").says("filler-17")
		srv.logctl(0, "memory", "append", "memory.jsonl", "--quarantine", "1")
		srv.logctl(0, "memory", "register", "--key", "agent.jwk", "--issuer", fixture.Developer, "--out", "roots", "memory.jsonl").says("seq 2")
		child := fixture.Capsule("later").After(fixture.Capsule("filler-17").ID(), "follows")
		srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", "ledger.jsonl", srv.ledger("later.jsonl", child))
		srv.logctl(0, "audit", "--state", "audit.json", "--replay", "--key", "data/admin.jwk", "out").says("saved head of size 300", "all 303 statements", "3 new")
		srv.logctl(0, "audit", "--state", "fresh.json", "--replay", "--key", "data/admin.jwk").says("303 new")
		srv.kill()
		sh.run(0, "logserver", append(args, "check")...)
		sh.run(0, "logserver", append(args, "reindex")...).says("303 entries")
	})
}

// firstReleasesLog unpacks the log of the first release.
func firstReleasesLog(t *testing.T) *shell {
	sh, archive := newShell(t), fixture.Must(zip.OpenReader(filepath.Join("testdata", "stored-v1.zip")))
	defer archive.Close()
	fixture.Check(t, os.CopyFS(sh.dir, archive))
	return sh
}

// editDatabase runs SQL as an outside tool would, without migrating.
func editDatabase(t *testing.T, database, statement string) {
	t.Helper()
	if sqldb.IsPostgres(database) {
		fixture.Check(t, fixture.SQL(database, statement))
		return
	}
	db := fixture.Must(sql.Open("sqlite", database))
	fixture.Must(db.ExecContext(t.Context(), statement))
	fixture.Check(t, db.Close())
}

func TestInitSignsNothingForAnExistingLog(t *testing.T) {
	t.Parallel()
	sh := firstReleasesLog(t)
	sh.run(0, "logserver", "init").says("exists already")
	sh.run(0, "logserver", "check").says("All 300 entries")
}

func TestCheckFindsEachHeadOfTheFirstReleaseThatIsLostAfterTheUpgrade(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		sh := firstReleasesLog(t)
		sh.run(0, "logserver", "check").says("No head is known to be missing", "cannot be known")
		if sqldb.IsPostgres(database) {
			sh.run(0, "logserver", "move", database)
		} else {
			database = sh.path("data/log.db")
		}
		sh.serve("data", "--database", database).kill()
		editDatabase(t, database, "CREATE TABLE kept AS SELECT * FROM heads")
		db := fixture.Must(sqldb.Open(t.Context(), database, true))
		var sizes []string
		fixture.Check(t, db.Each(t.Context(), func(rows *sql.Rows) error {
			sizes = append(sizes, "")
			return rows.Scan(&sizes[len(sizes)-1])
		}, "SELECT size FROM heads"))
		fixture.Check(t, db.Close())
		for _, size := range sizes {
			editDatabase(t, database, "DELETE FROM heads WHERE size = "+size)
			sh.run(2, "logserver", "check", "--database", database).says("the head of size " + size + " is missing")
			editDatabase(t, database, "INSERT INTO heads SELECT * FROM kept WHERE size = "+size)
		}
		sh.run(0, "logserver", "check", "--database", database).says("All 301 entries")
	})
}

func TestCheckOfALogThatIsNotUpgraded(t *testing.T) {
	t.Parallel()
	for statement, want := range map[string]string{
		"DELETE FROM heads WHERE size = 1":               "the head of size 1 is missing",
		"DELETE FROM heads WHERE size = 300":             "the head of size 300 is missing",
		"DELETE FROM index_records":                      "logserver reindex",
		"DELETE FROM index_records WHERE position = 299": "row 299 of index_records is missing",
	} {
		sh := firstReleasesLog(t)
		editDatabase(t, sh.path("data/log.db"), statement)
		sh.run(2, "logserver", "check").says(want)
	}
}

func TestAReindexThatFailsOrIsKilledLeavesAWorkingLog(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		sh := newShell(t).with("CAPSULELOG_DATABASE=" + database)
		srv := sh.serve("data")
		srv.agent()
		srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("a.jsonl", capsules("a", 300)...))
		srv.kill()
		wantWorking := func() {
			t.Helper()
			srv.restart()
			srv.logctl(0, "search", "--key", "agent.jwk", "--action-id", "a-299").says("a-299")
			srv.kill()
		}

		editDatabase(t, database, "UPDATE entries SET checksum = checksum + 1 WHERE position = 200")
		sh.run(2, "logserver", "reindex").says("at entry 200", "the old index is unchanged")
		wantWorking()
		editDatabase(t, database, "UPDATE entries SET checksum = checksum - 1 WHERE position = 200")

		// Each run is killed later than the last, until one finishes.
		for delay, finished := 10*time.Millisecond, false; !finished; delay += delay / 2 {
			reindex := sh.start("logserver", "reindex")
			time.Sleep(delay)
			status := reindex.stop(os.Kill)
			if status > 0 {
				t.Fatalf("reindex failed:\n%s", reindex)
			}
			finished = status == 0
			sh.run(0, "logserver", "check").says("No head is missing")
		}
		wantWorking()
		if left := fixture.Must(filepath.Glob(sh.path("data/index.*"))); len(left) > 0 {
			t.Errorf("reindex left %v", left)
		}
	})
}
