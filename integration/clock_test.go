package integration

import (
	"archive/zip"
	"context"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func TestOneCommitWithTheClockTenYearsAhead(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		sh, archive := newShell(t), fixture.Must(zip.OpenReader(filepath.Join("testdata", "stored-v1-lax.zip")))
		defer archive.Close()
		fixture.Check(t, os.CopyFS(sh.dir, archive))
		folder, args := datadir.Folder{Dir: sh.path("data")}, []string(nil)
		if sqldb.IsPostgres(database) {
			sh.run(0, "logserver", "move", database)
			folder.Database, args = database, []string{"--database", database}
		}
		commitAhead := func(action string) {
			config := fixture.Must(folder.Writer())
			config.Now = func() time.Time { return time.Now().AddDate(10, 0, 0) }
			l := fixture.Must(log.Open(context.Background(), config))
			agent := &client.Issuer{Signer: fixture.Must(files.Parse(sh.path("po.jwk"), keys.ParseSigner))}
			fixture.Check(t, register.New(l).Register(t.Context(), testlog.Sign(agent, fixture.Capsule(action)).Encode())[0].Err)
			fixture.Check(t, l.Close())
		}
		correct := slices.Concat([]string{"correct-clock"}, args)
		sh.run(2, "logserver", correct...).says("no head has a time to dispute")

		// Under rules 1 a server cannot even log its upgrade.
		commitAhead("under rules 1")
		sh.run(2, "logserver", append([]string{"--listen", fixture.FreeAddress()}, args...)...).says("correct-clock")
		sh.run(0, "logserver", correct...).says("Entry 14 says that entries 12 to 13")

		commitAhead("under rules 2")
		srv := sh.prepare("data", args...)
		stuck := sh.start("logserver", srv.args...)
		eventually(t, "the server answers", func() bool { return srv.status("/healthz") == http.StatusOK })
		honest := "register --retry-for 1ms --key po.jwk --out new " + srv.ledger("po.jsonl", fixture.Capsule("honest").With("timestamp", time.Now().UTC().Format(time.RFC3339)))
		if srv.typed(2, honest); srv.status("/readyz") == http.StatusOK || !strings.Contains(stuck.String(), "correct-clock") {
			t.Errorf("the server is ready, or does not say why not: %s", stuck)
		}
		stuck.stop(os.Interrupt)
		sh.run(0, "logserver", correct...).says("Entry 16 says that entries 15 to 15")

		srv.restart()
		srv.typed(0, honest)
		srv.typed(0, "policy show --out policy.cose")
		srv.typed(0, "verify --trust policy.cose --require anchored,time new")
		found := srv.logctl(0, "search", "--key", "data/admin.jwk", "--action-id", "under rules 1", "--out", "hits").says("log's time disputed")
		srv.typed(1, "verify --trust policy.cose --require time hits").says("time_disputed")
		srv.typed(0, "search --key data/admin.jwk --kind log_statement --out hits")
		srv.typed(0, "verify hits").says("time_disputed", "have a wrong time")
		if year := time.Now().AddDate(10, 0, 0).Format("2006-"); strings.Contains(found.stdout, year) {
			t.Errorf("a search shows the wrong year: %s", found.stdout)
		}
		hits, _, err := srv.reader().Search(t.Context(), url.Values{"action_id": {"under rules 2"}}, "")
		fixture.Check(t, err)
		outcome{t: t, stdout: srv.page("/ui/entries/" + hits[0].EntryID.String())}.says("time_disputed", "--trust log-statement-16.cose")
		for _, state := range []string{"audit.json", "fresh.json"} { // the first is the released version's
			srv.typed(0, "audit --replay --key data/admin.jwk --state "+state).says("passed, complete", "entries 12 to 13", "entries 15 to 15")
		}
		srv.stop(os.Interrupt)
		sh.run(0, "logserver", slices.Concat([]string{"reindex"}, args)...)
	})
}

func (s *server) reader() *client.Client {
	c := s.client()
	c.Reader = fixture.Must(files.Parse(s.path("data/admin.jwk"), keys.ParseSigner))
	return c
}

func TestAServerFarFromPostgreSQLsClockSignsNothing(t *testing.T) {
	t.Parallel()
	// With pg_catalog last in the path, the test can put a clock of its own before PostgreSQL's.
	database := fixture.PostgresURL(t)
	setClock := func(offset string) {
		fixture.Check(t, fixture.SQL(database, "CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql "+
			"AS $$ SELECT pg_catalog.clock_timestamp() + interval '"+offset+"' $$"))
	}
	setClock("4 minutes")
	s := newShell(t).serve("data", "--database", database+"&search_path=public,pg_catalog")
	s.agent()
	for _, offset := range []string{"6 minutes", "-10 years"} {
		command, size := "register --retry-for 1ms --key agent.jwk --out out "+s.ledger("l.jsonl", fixture.Capsule(offset)), s.size()
		setClock(offset)
		if s.typed(2, command); s.status("/readyz") == http.StatusOK || s.size() != size {
			t.Errorf("%s from PostgreSQL's clock, the server is ready or has signed", offset)
		}
		setClock("0")
		eventually(t, "the server recovers", func() bool { return s.status("/readyz") == http.StatusOK })
		s.typed(0, command)
	}
	outcome{t: t, stdout: s.String()}.says("a clock is wrong", "PostgreSQL's")
}
