package register_test

import (
	"bytes"
	"crypto/elliptic"
	"errors"
	"math/big"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

// asJSON signs any document as the payload, without the client's own checks.
func asJSON(signer *keys.Signer, doc fixture.Doc, edit ...func(*statement.Header)) *statement.Statement {
	payload := doc.JSON()
	c := capsule.Check(payload)
	h := statement.Header{
		ContentType: statement.TypeCapsule, Issuer: fixture.Developer, Subject: c.Subject(),
		CapsuleClaims: map[string]string{capsule.ClaimStatementType: "agent_action"},
	}
	for _, change := range edit {
		change(&h)
	}
	return fixture.Must(statement.Sign(signer, h, payload))
}

func sealed(doc fixture.Doc) fixture.Doc {
	doc.Seal()
	return doc
}

func edited(s *statement.Statement, edit func(*statement.Statement)) []byte {
	copied := *s
	edit(&copied)
	return copied.Encode()
}

func TestNeverLogged(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		agent := l.Enroll(policy.Issuer{Patterns: []string{"po-agent*"}, Operators: []string{"acme"}})
		revoked, rival := l.Issuer("acme"), l.Issuer("globex")
		l.Edit(func(d *policy.Document) { d.Revoke(revoked.Signer.Public.Thumbprint) })
		theirs, old := fixture.Capsule("theirs").With("operator", "globex"), fixture.Capsule("old").Format2()
		deferred := fixture.Capsule("pay").Stopped("deferred").With("effect", fixture.Object{"status": "planned", "type": "send_payment"})
		l.Add(rival, theirs)
		l.Add(agent, old, deferred)

		key, good := agent.Signer, testlog.Sign(agent, fixture.Capsule("good"))
		envelope := fixture.Must(sign1.Sign(key, strictcbor.Encode(map[int]any{1: -8, 3: statement.TypeCapsuleID, 4: key.Public.Key}), good.Payload))
		json := func(doc fixture.Doc, edit ...func(*statement.Header)) []byte {
			return asJSON(key, sealed(doc), edit...).Encode()
		}
		signed := func(issuer *client.Issuer, doc fixture.Doc) []byte { return testlog.Sign(issuer, doc).Encode() }
		named := &client.Issuer{Signer: key, Name: "po-agent@1"}
		inForce := fixture.Must(l.Client(nil).Policy(t.Context()))
		nextPolicy := func(signer *keys.Signer, edit func(*policy.Document)) []byte {
			d := inForce.Content.Policy.Document
			d.Previous = inForce.EntryID
			edit(&d)
			return fixture.Must(statement.Sign(signer, statement.Header{ContentType: statement.TypePolicy, Issuer: "admin", Subject: "policy"}, fixture.Must(d.Encode()))).Encode()
		}
		size := l.Size()
		for _, c := range []struct {
			name        string
			statement   []byte
			status      int
			check, code string
		}{
			{"not COSE", []byte("{}"), 400, "format", "statement_malformed"},
			{"bad signature", good.WithSignature(make([]byte, 64)).Encode(), 400, "signature", "signature_invalid"},
			{"unknown key", signed(&client.Issuer{Signer: fixture.Key()}, fixture.Capsule("a")), 403, "issuer", "key_unknown"},
			{"revoked key", signed(revoked, fixture.Capsule("a")), 403, "issuer", "key_revoked"},
			{"an admin is no issuer", signed(&client.Issuer{Signer: l.Admin}, fixture.Capsule("a")), 403, "issuer", "issuer_not_allowed"},
			{"iss outside the pattern", signed(agent, fixture.Capsule("a").With("developer", "other-agent")), 403, "issuer", "issuer_not_allowed"},
			{"another tenant's operator", signed(agent, fixture.Capsule("a").With("operator", "globex")), 403, "issuer", "operator_not_allowed"},
			{"another tenant's logged capsule", signed(agent, theirs), 403, "issuer", "operator_not_allowed"},
			{"the empty operator", signed(agent, fixture.Capsule("a").With("operator", "")), 403, "issuer", "operator_not_allowed"},
			{"wrong id", asJSON(key, sealed(fixture.Capsule("a")).With("timestamp", "2026-12-02T00:00:00Z")).Encode(), 400, "class1", "capsule_id_mismatch"},
			{"attempt as completion", json(fixture.Capsule("a").Without("effect/response_digest")), 400, "class1", "confirmed_without_response"},
			{"false human", json(fixture.Capsule("a").With("disposition/human_disposed", true)), 400, "profile", "false_human_claim"},
			{"iss is not the developer", json(fixture.Capsule("a"), func(h *statement.Header) { h.Issuer = "po-agent@2" }), 400, "profile", "header_issuer_mismatch"},
			{"malformed extension", json(fixture.Capsule("a").With(capsule.MemberProvenance, fixture.Object{})), 400, "provenance", "extension_malformed"},
			{"PB-2", json(fixture.Capsule("a").With(capsule.MemberProvenance+"/authz_ref", "x").With("disposition/authority", "y")), 400, "pb2", "authority_mismatch"},
			{"PB-4", json(fixture.Capsule("a").With(capsule.MemberDivergence, "ScopeCreep")), 400, "pb4", "divergence_on_executed"},
			{"missing parent", signed(agent, fixture.Capsule("a").After(fixture.Digest("nothing"), "follows")), 400, "class1", "chain_parent_missing"},
			{"uncited parent", signed(agent, fixture.Capsule("a").After(theirs.ID(), "follows")), 400, "class1", "chain_parent_missing"},
			{"closure of another effect", signed(agent, fixture.Capsule("pay").With("effect/type", "write_order").After(deferred.ID(), "supersedes")), 400, "class1", "supersedes_effect_type_mismatch"},
			{"one id, two documents", signed(agent, fixture.Capsule("old").Format2().With("note", nil)), 409, "history", "capsule_id_conflict"},
			{"bare envelope", envelope.Encode(), 400, "format", "bare_envelope"},
			{"id without capsule", edited(good, func(s *statement.Statement) { s.Capsule = nil }), 400, "class1", "capsule_missing"},
			{"id with another capsule", edited(good, func(s *statement.Statement) { s.Capsule = fixture.Capsule("b").Sealed() }), 400, "signature", "capsule_not_signed"},
			{"broken envelope", edited(good, func(s *statement.Statement) { s.Envelopes = [][]byte{{1}} }), 400, "profile", "envelope_malformed"},
			{"private issuer_key", edited(good, func(s *statement.Statement) { s.IssuerKey = fixture.Must(key.PrivateJWK()) }), 400, "signature", "issuer_key_invalid"},
			{"too large", signed(agent, fixture.Capsule("a").With("x", strings.Repeat("x", 1<<20))), 413, "format", "too_large"},
			{"unlisted type", fixture.Must(named.Sign("text/plain", "s", []byte("hello"))).Encode(), 403, "issuer", "content_type_not_allowed"},
			{"outcome of no action", fixture.Must(named.Sign(statement.TypeOutcome, capsule.SubjectPrefix+"acme:none", []byte("{}"))).Encode(), 400, "outcome", "action_unknown"},
			{"outcome of their action", fixture.Must(named.Sign(statement.TypeOutcome, capsule.SubjectPrefix+"globex:theirs", []byte("{}"))).Encode(), 400, "outcome", "action_unknown"},
			{"outcome with repeated names", fixture.Must(named.Sign(statement.TypeOutcome, capsule.SubjectPrefix+"acme:pay", []byte(`{"a":1,"a":2}`))).Encode(), 400, "outcome", "invalid_json"},
			{"policy by an issuer", nextPolicy(key, func(*policy.Document) {}), 403, "issuer", "not_admin"},
			{"stale policy", nextPolicy(l.Admin, func(d *policy.Document) { d.Previous[0]++ }), 409, "history", "policy_stale"},
			{"policy of another log", nextPolicy(l.Admin, func(d *policy.Document) { d.Origin = "other" }), 400, "policy", "origin_mismatch"},
			{"policy with no admin", nextPolicy(l.Admin, func(d *policy.Document) { d.Revoke(l.Admin.Public.Thumbprint) }), 400, "policy", "policy_invalid"},
			{"policy of later rules", nextPolicy(l.Admin, func(d *policy.Document) { d.Rules++ }), 400, "policy", "policy_invalid"},
		} {
			answer := l.Do(http.MethodPost, "/entries", c.statement, nil)
			p := wire.ParseProblem(answer.Body)
			if p == nil || answer.Status != c.status || p.Check != c.check || p.Code != c.code || !strings.Contains(p.Detail, c.check) || answer.Header.Get("Content-Type") != wire.TypeProblem {
				t.Errorf("%s: got %d %+v, want %d %s %s", c.name, answer.Status, p, c.status, c.check, c.code)
			}
		}
		if l.Size() != size {
			t.Errorf("the tree grew from %d to %d", size, l.Size())
		}
	})
}

func TestAForbiddenParentLooksAbsent(t *testing.T) {
	l := testlog.Start(t, "")
	agent, rival, parent := l.Issuer("acme"), l.Issuer("globex"), fixture.Capsule("theirs").With("operator", "globex")
	child := testlog.Sign(agent, fixture.Capsule("a").After(parent.ID(), "follows")).Encode()
	absent := l.Do(http.MethodPost, "/entries", child, nil)
	l.Add(rival, parent)
	if forbidden := l.Do(http.MethodPost, "/entries", child, nil); forbidden.Status != absent.Status || !bytes.Equal(forbidden.Body, absent.Body) {
		t.Errorf("absent: %q\nforbidden: %q", absent.Body, forbidden.Body)
	}
	l.Edit(func(d *policy.Document) {
		d.AddIssuer(policy.Issuer{Key: agent.Signer.Public, Patterns: []string{"*"}, Cite: []string{"globex"}})
	})
	if cited := l.Do(http.MethodPost, "/entries", child, nil); cited.Status != http.StatusCreated {
		t.Errorf("with the right to cite: %q", cited.Body)
	}
}

func TestRepeats(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		agent := &client.Issuer{Signer: fixture.Must(keys.Generate(keys.ES256))}
		l.Edit(func(d *policy.Document) {
			d.AddIssuer(policy.Issuer{Key: agent.Signer.Public, Patterns: []string{"*"}, Operators: []string{"acme"}})
		})
		s := testlog.Sign(agent, fixture.Capsule("a"))
		first := l.Do(http.MethodPost, "/entries", s.Encode(), nil)
		location := "/entries/" + s.ID().String()
		if first.Status != http.StatusCreated || first.Header.Get("Location") != location {
			t.Fatalf("%d %q", first.Status, first.Body)
		}

		r, low := s.Signature()[:32], new(big.Int).SetBytes(s.Signature()[32:])
		malleated := s.WithSignature(slices.Concat(r, low.Sub(elliptic.P256().Params().N, low).FillBytes(make([]byte, 32))))
		if answer := l.Do(http.MethodPost, "/entries", malleated.Encode(), nil); answer.Status != http.StatusConflict || answer.Header.Get("Location") != location {
			t.Errorf("(r, n-s) got %d, Location %q", answer.Status, answer.Header.Get("Location"))
		}
		if kept := l.Add(agent, fixture.Capsule("a"))[0]; kept.ID() != s.ID() || !bytes.Equal(kept.Receipts[0], first.Body) {
			t.Error("the client did not keep the first statement for the same content")
		}

		l.Edit(func(d *policy.Document) { d.Revoke(agent.Signer.Public.Thumbprint) })
		size, relabelled := l.Size(), fixture.Must(sign1.Parse(s.Encode()))
		relabelled.Unprotected = strictcbor.Encode(map[string][]byte{"capsule": s.Capsule, "note": {1}})
		for name, answer := range map[string]testlog.Answer{
			"after revocation":         l.Do(http.MethodPost, "/entries", s.Encode(), nil),
			"other unprotected header": l.Do(http.MethodPost, "/entries", relabelled.Encode(), nil),
			"fetched":                  l.Do(http.MethodGet, location, nil, nil),
		} {
			if answer.Status/100 != 2 || !bytes.Equal(answer.Body, first.Body) || l.Size() != size {
				t.Errorf("%s: %d, not the first receipt", name, answer.Status)
			}
		}
	})
}

func TestAuthorisationIsSettledAtTheEntrysPosition(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		leaving, joining := l.Issuer("acme"), &client.Issuer{Signer: fixture.Key()}
		inForce := fixture.Must(l.Client(nil).Policy(t.Context()))
		d := inForce.Content.Policy.Document
		d.Previous = inForce.EntryID
		d.Revoke(leaving.Signer.Public.Thumbprint)
		d.AddIssuer(policy.Issuer{Key: joining.Signer.Public, Patterns: []string{"*"}, Operators: []string{"acme"}})
		parent := fixture.Capsule("parent")
		results := l.Register(t.Context(),
			testlog.Sign(leaving, parent).Encode(), testlog.Sign(joining, fixture.Capsule("early")).Encode(),
			fixture.Must(d.Sign(l.Admin)).Encode(),
			testlog.Sign(leaving, fixture.Capsule("late")).Encode(), testlog.Sign(joining, fixture.Capsule("child").After(parent.ID(), "follows")).Encode())
		for i, want := range []string{"", "key_unknown", "", "key_revoked", ""} {
			if err := results[i].Err; (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
				t.Errorf("statement %d: got %v, want %q", i, err, want)
			}
		}
	})
}

func TestWhatIsAdmitted(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("acme", "acme:eu", "")
	open := fixture.Capsule("eu:pay").Stopped("blocked")
	l.Add(agent, open,
		fixture.Capsule("eu:pay").After(open.ID(), "supersedes"),
		fixture.Capsule("eu:pay").Stopped("denied").After(open.ID(), "supersedes"), // a rival closure
		fixture.Capsule("b").Stopped("errored"), fixture.Capsule("c").With("effect/type", "x-unregistered"),
		fixture.Capsule("d").With("operator", "").With("developer", ""), fixture.Capsule("e").Format2().With("developer", ""))

	agent.Name = "auditor-of-outcomes"
	outcome := func(payload string) error {
		return l.Register(t.Context(), fixture.Must(agent.Sign(statement.TypeOutcome, capsule.SubjectPrefix+"acme:eu:pay", []byte(payload))).Encode())[0].Err
	}
	fixture.Check(t, outcome(`{"settled":true}`))
	l.Add(agent, fixture.Capsule("pay").With("operator", "acme:eu"))
	if err := outcome(`{"settled":false}`); err == nil || !strings.Contains(err.Error(), "action_ambiguous") {
		t.Errorf("a sub that names two actions: %v", err)
	}
}

func TestOnlyCheckedCollateralIsKept(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("acme")
	s := asJSON(agent.Signer, sealed(fixture.Capsule("a")))
	m := fixture.Must(sign1.Parse(s.Encode()))
	m.Unprotected = strictcbor.Encode(map[string][]byte{"capsule": []byte("smuggled"), "note": []byte("smuggled"), "issuer_key": fixture.Key().Public.JWK()})
	fixture.Check(t, l.Register(t.Context(), m.Encode())[0].Err)
	stored := l.Do(http.MethodGet, "/entries/"+s.ID().String()+"/statement", nil, agent.Signer).Body
	if bytes.Contains(stored, []byte("smuggled")) || !bytes.Equal(fixture.Must(statement.Parse(stored)).IssuerKey, agent.Signer.Public.JWK()) {
		t.Errorf("the log gave back %q", stored)
	}
}

func TestRateLimit(t *testing.T) {
	l := testlog.Start(t, "")
	slow, other := l.Enroll(policy.Issuer{Operators: []string{"acme"}, RateLimit: 1}), l.Issuer("acme")
	forged := testlog.Sign(slow, fixture.Capsule("forged")).WithSignature(make([]byte, 64)).Encode()
	limited := fixture.Capsule("limited")
	results := l.Register(t.Context(), forged, forged,
		testlog.Sign(slow, fixture.Capsule("first")).Encode(), testlog.Sign(slow, limited).Encode(),
		testlog.Sign(other, fixture.Capsule("unrelated")).Encode(), testlog.Sign(other, fixture.Capsule("child").After(limited.ID(), "follows")).Encode())
	if results[2].Err != nil || !errors.Is(results[3].Err, register.ErrRateLimited) || results[4].Err != nil {
		t.Errorf("got %+v", results)
	}
	if err := results[5].Err; err == nil || register.IsRefusal(err) {
		t.Errorf("the child of a parent that must be sent again got %v, as if for good", err)
	}
	for i := 0; ; i++ {
		answer := l.Do(http.MethodPost, "/entries", testlog.Sign(slow, fixture.Capsule(strings.Repeat("x", i))).Encode(), nil)
		if answer.Status == http.StatusTooManyRequests && answer.Header.Get("Retry-After") != "" {
			break
		} else if i == 100 {
			t.Fatalf("never limited; last answer %d", answer.Status)
		}
	}
}

func TestAStrangerCannotProbeForContent(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("acme")
	logged, absent := l.Add(agent, fixture.Capsule("logged"))[0], testlog.Sign(agent, fixture.Capsule("absent"))
	publicPolicy := l.Do(http.MethodGet, "/v1/policy", nil, nil).Body // after it, a batch's statements are judged in the transaction
	probe := func(guess *statement.Statement) []byte {
		return l.Do(http.MethodPost, "/v1/batch", slices.Concat(publicPolicy, guess.WithSignature(make([]byte, 64)).Encode()), nil).Body
	}
	if got, want := probe(logged), probe(absent); !bytes.Equal(got, want) || !bytes.Contains(got, []byte("signature_invalid")) {
		t.Errorf("logged: %q\nabsent: %q", got, want)
	}
}

func TestRepeatsDoNotSpendTheRateLimit(t *testing.T) {
	l := testlog.Start(t, "")
	logged := l.Add(l.Enroll(policy.Issuer{Operators: []string{"acme"}, RateLimit: 1}), fixture.Capsule("a"))[0].Encode()
	for _, result := range l.Register(t.Context(), logged, logged, logged) {
		if result.Err != nil || !result.Repeat {
			t.Errorf("got %+v", result)
		}
	}
}
