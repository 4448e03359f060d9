package register_test

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func wantCode(t *testing.T, name, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

// signedAs signs a capsule by its id, with any header.
func signedAs(issuer *client.Issuer, doc fixture.Doc, edit func(*statement.Header)) *statement.Statement {
	usual := testlog.Sign(issuer, doc)
	header := usual.Header
	edit(&header)
	s := fixture.Must(statement.Sign(issuer.Signer, header, usual.Payload))
	s.Capsule = usual.Capsule
	return s
}

func TestAgentsAreBoundToKeys(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	enroll := func(key *keys.Signer, grant policy.Issuer) *client.Issuer {
		grant.Key, grant.Patterns = key.Public, []string{"intern*"}
		l.Edit(func(d *policy.Document) { d.Enroll(grant) })
		return &client.Issuer{Signer: key, Name: "intern-7"}
	}
	intern := enroll(fixture.Key(), policy.Issuer{Operators: []string{"acme"}})
	relay := enroll(fixture.Key(), policy.Issuer{Operators: []string{"acme"}, Developers: []string{"po-*"}})
	enroll(relay.Signer, policy.Issuer{Operators: []string{"globex"}, Developers: []string{"hr-*"}})
	unbound := l.Enroll(policy.Issuer{Patterns: []string{"intern*"}, Operators: []string{"acme"}})
	unbound = enroll(unbound.Signer, policy.Issuer{Operators: []string{"globex"}}) // which must not bind it
	for i, test := range []struct {
		issuer                    *client.Issuer
		operator, developer, code string
	}{
		{intern, "acme", "intern-8", ""}, {intern, "acme", "", ""}, {intern, "acme", "po-agent@1", "developer_not_allowed"},
		{relay, "acme", "po-agent@1", ""}, {relay, "globex", "hr-agent", ""}, {relay, "acme", "intern-7", "developer_not_allowed"},
		{relay, "globex", "po-agent@1", "developer_not_allowed"}, {relay, "acme", "hr-agent", "developer_not_allowed"},
		{unbound, "acme", "po-agent@1", ""}, {unbound, "globex", "anyone", ""},
	} {
		doc := fixture.Capsule(fmt.Sprint(i)).With("operator", test.operator).With("developer", test.developer)
		wantCode(t, fmt.Sprint("case ", i), l.Refusal(testlog.Sign(test.issuer, doc)), test.code)
	}
	enroll(unbound.Signer, policy.Issuer{Developers: []string{"intern*"}})
	wantCode(t, "once it is bound", l.Refusal(testlog.Sign(unbound, fixture.Capsule("bound"))), "developer_not_allowed")
}

// escapingName returns a root, and a signer under it whose common name breaks an intermediate's constraints.
func escapingName() (*x509.Certificate, *client.Issuer) {
	root := testca.NewRoot("root")
	template := *root.Chain[0]
	template.RawSubject, template.SerialNumber, template.PublicKey, template.SubjectKeyId = nil, nil, nil, nil
	template.Subject.CommonName, template.PermittedDNSDomains = "limited", []string{"a.example"}
	leaf := testca.Template("urn:x")
	leaf.URIs, leaf.Subject.CommonName = nil, "agent.b.example"
	holder := root.Issue(testca.NewKey(), template).Issue(testca.NewKey(), leaf)
	return root.Chain[0], fixture.Must(client.NewIssuer(holder.Key, holder.Chain...))
}

func TestWhatOnlyRules1Admit(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		const misspelt = "application/vnd.agent-action-capsule+json"
		l := testlog.StartUnderRules1(t, database)
		agent := l.Enroll(policy.Issuer{Operators: []string{"acme"}, ContentTypes: []string{misspelt}, MemoryDomains: []string{"memory"}})
		l.Enroll(policy.Issuer{Operators: []string{"globex"}, MemoryDomains: []string{"memory"}})
		root, escaping := escapingName()
		l.Edit(func(d *policy.Document) {
			d.AddIssuer(policy.Issuer{X509Root: root.Raw, Patterns: []string{"*"}, Operators: []string{"acme"}})
		})
		statements := func(action string) map[string]*statement.Statement {
			doc := fixture.Capsule(action)
			return map[string]*statement.Statement{
				"header_subject_mismatch":        signedAs(agent, doc, func(h *statement.Header) { h.Subject = "another action" }),
				"content_type_misspelt":          fixture.Must(agent.Sign(misspelt, action, doc.Sealed())),
				"certificate_name_not_permitted": testlog.Sign(escaping, doc),
			}
		}
		before := statements("before")
		for code, s := range before {
			wantCode(t, code+" under rules 1", l.Refusal(s), "")
		}
		size := l.Size()
		for range 2 { // only the first start says anything
			l.Stop()
			l = testlog.Open(t, l.Folder)
		}
		if l.Size() != size+1 {
			t.Errorf("the upgrade took the log from %d entries to %d", size, l.Size())
		}
		for code, s := range statements("after") {
			wantCode(t, "under rules 2", l.Refusal(s), code)
			wantCode(t, "a repeat of "+code, l.Refusal(before[code]), "")
		}
		fingerprint, byDID := sha256.Sum256(root.Raw), *escaping
		byDID.Name = "did:x509:0:sha256:" + keys.EncodeBase64(fingerprint[:]) + "::subject:CN:agent.b.example"
		wantCode(t, "the same name in a DID", l.Refusal(testlog.Sign(&byDID, fixture.Capsule("did"))), "certificate_name_not_permitted")
		// Neither the old collision nor a policy that still says "rules": 1 changes anything.
		l.Issuer("initech")
		wantCode(t, "after a policy of rules 1", l.Refusal(statements("later")["header_subject_mismatch"]), "header_subject_mismatch")
		wantCode(t, "a third tenant", l.EditRefusal(func(d *policy.Document) {
			d.AddIssuer(policy.Issuer{Key: fixture.Key().Public, Patterns: []string{"*"}, Operators: []string{"initech"}, MemoryDomains: []string{"memory"}})
		}), "memory_domain_shared")

		l.Stop()
		if rebuilt := fixture.Must(register.Reindex(t.Context(), fixture.Must(l.Folder.Writer()))); rebuilt != size+2 {
			t.Errorf("reindexed %d entries, want %d", rebuilt, size+2)
		}
	})
}

func TestLogStatementsArePublicAndOnlyTheLogs(t *testing.T) {
	t.Parallel()
	l := testlog.StartUnderRules1(t, "")
	outsider := l.Enroll(policy.Issuer{ContentTypes: []string{statement.TypeLog}})
	l.Stop()
	l = testlog.Open(t, l.Folder)
	said := l.Do(http.MethodGet, "/v1/log-statements", nil, nil).Body
	v := &verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}
	r := v.Statement(t.Context(), said)
	if !r.OK || !r.Passed(finding.Issuer, finding.Receipt, finding.LogStatement) || r.Content.Log.Rules != 2 || r.Signer.Issuer != l.Key.Origin {
		t.Fatalf("the rules statement: %+v", r)
	}
	if rest := l.Do(http.MethodGet, fmt.Sprint("/v1/log-statements?start=", r.Log.Index+1), nil, nil); rest.Status != http.StatusOK || len(rest.Body) != 0 {
		t.Errorf("after the only one: %+v", rest)
	}
	fixture.Must(l.Client(outsider.Signer).Statement(t.Context(), r.EntryID))

	outsider.Name = l.Key.Origin
	forged := fixture.Must(outsider.Sign(statement.TypeLog, "rules", r.Statement.Payload))
	wantCode(t, "by another key", l.Refusal(forged), "not_the_log")
	wantCode(t, "sent in from outside", l.Refusal(r.Statement), "not_the_log")
	if r := v.Parsed(t.Context(), forged); !r.Findings.Has("not_the_log") {
		t.Errorf("a verifier takes another key for the log: %v", r.Findings)
	}
}

func TestAServerOfSchema1CanWriteNoHead(t *testing.T) {
	t.Parallel()
	database := fixture.PostgresURL(t)
	testlog.Start(t, database)
	for _, insert := range []string{
		"INSERT INTO heads (size, root, signed_at, protected, signature, checkpoint, checksum) VALUES (9, '', 0, '', '', '', 0)",
		"INSERT INTO probe (id, padding) VALUES (0, '') ON CONFLICT (id) DO UPDATE SET padding = excluded.padding",
	} {
		if err := fixture.SQL(database, insert); err == nil || !strings.Contains(err.Error(), "writer_schema") {
			t.Errorf("%.20s: %v", insert, err)
		}
	}
}
