package integration

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// stored-v1-lax.zip is a log of the first release. Its capsules are pay-1, under
// the delegation in chain.json, and backdated, postdated, relayed and wrong-sub.
// It also has a capsule under a near media type, and a memory domain of two tenants.
func TestALogWithWhatRules2RefuseUpgradesByStarting(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		sh, archive := newShell(t), fixture.Must(zip.OpenReader(filepath.Join("testdata", "stored-v1-lax.zip")))
		defer archive.Close()
		fixture.Check(t, os.CopyFS(sh.dir, archive))
		sh.run(0, "logserver", "backup", "before.db").says("12 entries")
		var args []string
		if sqldb.IsPostgres(database) {
			sh.run(0, "logserver", "move", database)
			args = []string{"--database", database}
		}
		srv := sh.serve("data", args...)
		for _, path := range fixture.Must(filepath.Glob(sh.path("out/*.cose"))) {
			s := fixture.Must(files.Parse(path, statement.Parse))
			if receipt, _, err := srv.client().Receipt(t.Context(), s.ID()); err != nil || !bytes.Equal(receipt, s.Receipts[0]) {
				t.Errorf("the receipt of %s has changed: %v", s.Subject, err)
			}
		}
		srv.typed(0, "audit --state audit.json --replay --key data/admin.jwk").says("saved head of size 12", "all 13 statements", "1 new")

		srv.typed(0, "register --key po.jwk --out new "+srv.ledger("po.jsonl", fixture.Capsule("honest")))
		srv.typed(0, "register --key relay.jwk --issuer relay-1 --out new "+srv.ledger("relay.jsonl", fixture.Capsule("honestly relayed")))
		srv.write("m.json", fixture.Capsule("again").Sealed())
		srv.typed(1, "register --key po.jwk --issuer po-agent@1 --content-type application/vnd.agent-action-capsule+json --subject x --out new m.json").says("content_type_misspelt")
		srv.typed(0, "policy enroll --admin-key data/admin.jwk --key relay.pub.jwk --issuer relay* --developer relay*")
		srv.typed(1, "register --key relay.jwk --issuer relay-1 --out new "+srv.ledger("relay.jsonl", fixture.Capsule("no more"))).says("developer_not_allowed")
		srv.typed(0, "policy revoke --admin-key data/admin.jwk --key po.pub.jwk")

		search := func(filters string) outcome { return srv.typed(0, "search --key data/admin.jwk "+filters) }
		search("--action-id postdated --until 2100-01-01").says("postdated)")
		search("--since 2100-01-01").says("Nothing")
		search("--until 2026-01-01").says("backdated", "logged late")
		search("--action-id relayed").says("po-agent@1 (signed by relay-1)")
		search("--kind other").says("misspelt")
		srv.typed(0, "policy show --out policy.cose")
		srv.typed(1, "verify --trust policy.cose --chain chain.json out").says(
			"may           permitted (", "(the word of its signer, relay-1)", "timestamp_after_logging", "header_subject_mismatch", "5 checked: 4 anchored")
		srv.typed(1, "verify --trust policy.cose misspelt").says("content_type_misspelt")
		wantReplayPasses(srv)
	})
}
