package register_test

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestAMemoryDomainBelongsToOneTenant(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	grant := func(key *keys.Signer, domain string, operators ...string) policy.Issuer {
		return policy.Issuer{Key: key.Public, Patterns: []string{"*"}, Operators: operators, MemoryDomains: []string{domain}}
	}
	add := func(grants ...policy.Issuer) string {
		return l.EditRefusal(func(d *policy.Document) {
			for _, grant := range grants {
				d.AddIssuer(grant)
			}
		})
	}
	const shared = "memory_domain_shared"
	acme, nobody := fixture.Key(), fixture.Key()
	wantCode(t, "the first owners", add(grant(acme, "m", "acme"), grant(nobody, "default", "")), "")
	wantCode(t, "a colleague", add(grant(fixture.Key(), "m", "acme", "initech")), "")
	wantCode(t, "a key of all operators", add(grant(fixture.Key(), "m", "*")), "")
	wantCode(t, "another tenant", add(grant(fixture.Key(), "m", "globex")), shared)
	wantCode(t, "the colleague's other tenant", add(grant(fixture.Key(), "m", "initech")), shared)
	wantCode(t, "a key of no operator", add(grant(fixture.Key(), "m")), shared)
	wantCode(t, "two at once", add(grant(fixture.Key(), "new", "acme"), grant(fixture.Key(), "new", "globex")), shared)
	wantCode(t, "the empty operator in common", add(grant(fixture.Key(), "default", "")), shared)
	successor := grant(fixture.Key(), "default", "")
	successor.Replaces = []keys.Digest{nobody.Public.Thumbprint}
	wantCode(t, "a successor", add(successor), "")
	wantCode(t, "an owner that changes tenant", l.EditRefusal(func(d *policy.Document) {
		d.Issuers = slices.Clone(d.Issuers)
		d.Issuers[0].Operators = []string{"globex"}
	}), shared)

	chain := memory.NewChain("m")
	fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "erp", ContentDigest: fixture.Digest("")}))
	fixture.Must(l.Client(nil).RegisterMemory(t.Context(), &client.Issuer{Signer: acme}, chain))
	l.Edit(func(d *policy.Document) { d.Issuers = nil })
	wantCode(t, "after its tenant has left", add(grant(fixture.Key(), "m", "globex")), shared)
	wantCode(t, "a domain that never had a root", add(grant(fixture.Key(), "default", "globex")), "")
	wantCode(t, "its tenant, back again", add(grant(fixture.Key(), "m", "acme")), "")
	wantCode(t, "that key, moved to another tenant", l.EditRefusal(func(d *policy.Document) {
		d.Issuers = slices.Clone(d.Issuers)
		d.Issuers[len(d.Issuers)-1].Operators = []string{"globex"}
	}), shared)
}

func TestKeysWithOneLedgerIDHaveSeparateLedgers(t *testing.T) {
	t.Parallel()
	const id = "one container image"
	l := testlog.Start(t, "")
	enroll := func(replaces ...keys.Digest) *keys.Signer {
		return l.Enroll(policy.Issuer{Ledgers: []string{id}, Replaces: replaces}).Signer
	}
	// start offers a first checkpoint, and returns the size of the one in its way.
	start := func(key *keys.Signer, size uint64) uint64 {
		payload := strictcbor.Encode(fixture.Object{
			"kind": "cll-checkpoint", "issued_at": "2026-12-01T09:30:00Z", "log_size": size, "prev_size": 0,
			"commitment": strictcbor.Encode([][]byte{key.Public.Thumbprint[:]}),
		})
		header := statement.Header{ContentType: statement.TypeLedger, KeyID: key.Public.Key.(ed25519.PublicKey), Issuer: id, Subject: id}
		err := l.Stamp(t.Context(), fixture.Must(statement.Sign(key, header, payload)).Encode())[0].Err
		if conflict, ok := errors.AsType[*register.ConflictError](err); ok {
			return conflict.Latest.Size
		}
		fixture.Check(t, err)
		return 0
	}
	acme, globex := enroll(), enroll()
	second := enroll(acme.Public.Thumbprint)
	third := enroll(second.Public.Thumbprint)
	got := []uint64{start(third, 1023), start(globex, 1), start(globex, 3), start(acme, 7), start(second, 7)}
	if want := []uint64{0, 0, 1, 1023, 1023}; !slices.Equal(got, want) {
		t.Errorf("the checkpoints met ledgers of sizes %v, want %v", got, want)
	}
}

func TestTheEmptyOperatorIsNobodysTenant(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	owner, stranger, everyone, auditor := l.Issuer(""), l.Issuer(""), l.Issuer("*"), l.Auditor("")
	heir := l.Enroll(policy.Issuer{Operators: []string{""}, Replaces: []keys.Digest{owner.Signer.Public.Thumbprint}})
	held := fixture.Capsule("pay").Stopped("deferred").With("operator", "")
	logged := l.Add(owner, held)[0]
	for reader, may := range map[*keys.Signer]bool{owner.Signer: true, auditor: true, stranger.Signer: false, everyone.Signer: false} {
		_, err := l.Client(reader).Statement(t.Context(), logged.ID())
		hits, _, _ := l.Client(reader).Search(t.Context(), url.Values{"operator": {""}}, "")
		if (err == nil) != may || (len(hits) == 1) != may {
			t.Errorf("a reader who may read: %t; got %v and %d hits", may, err, len(hits))
		}
	}
	outcome := func(issuer *client.Issuer) string {
		return l.Refusal(fixture.Must(issuer.Sign(statement.TypeOutcome, logged.Subject, []byte("{}"))))
	}
	wantCode(t, "a stranger's outcome", outcome(stranger), "action_unknown")
	wantCode(t, "its own outcome", outcome(owner), "")
	l.Add(stranger, held) // a copy does not make it the stranger's
	for i, closer := range []*client.Issuer{stranger, heir} {
		l.Add(closer, fixture.Capsule("pay").Stopped("denied").With("operator", "").With("epoch_id", fmt.Sprint(i)).After(held.ID(), "supersedes"))
		open, _, err := l.Client(auditor).Search(t.Context(), url.Values{"open": {"true"}}, "")
		if err != nil || (len(open) == 0) != (closer == heir) {
			t.Errorf("after closure %d, %d items are open: %v", i, len(open), err)
		}
	}
}
