package api_test

import (
	"bytes"
	"crypto/ed25519"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

func TestEveryErrorIsAProblemThatNamesItsCause(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("acme")
	logged := l.Add(agent, fixture.Capsule("a"), fixture.Capsule("b"))[0]
	entry := "/entries/" + logged.ID().String()
	for _, c := range []struct {
		method, path string
		body         []byte
		status       int
		says         string
	}{
		{"GET", "/nothing", nil, 404, "no such route"},
		{"DELETE", entry, nil, 405, "GET"},
		{"GET", "/entries/XYZ", nil, 400, "Invalid locator"},
		{"GET", "/entries/" + fixture.Digest(""), nil, 404, "Not Found"},
		{"GET", entry + "?size=3", nil, 404, "no head of size 3"},
		{"GET", entry + "?size=1", nil, 404, "no head of size 1"},
		{"GET", entry + "?size=-1", nil, 400, "size must be"},
		{"GET", "/.well-known/scitt-keys/AAAA", nil, 404, "No such key"},
		{"GET", "/tile/0/000", nil, 404, "not found"},
		{"GET", "/tile/0/000.p/5", nil, 404, "not found"},
		{"GET", "/tile/63/x999/x999/x999/x999/x999/999", nil, 404, "not found"},
		{"GET", "/tile/00/000.p/4", nil, 400, "tile"},
		{"GET", "/v1/consistency?from=0", nil, 400, "from must be"},
		{"GET", "/v1/consistency?from=1&to=99", nil, 404, "no head"},
		{"GET", "/v1/policy?at=99", nil, 404, "only 4 entries"},
		{"GET", "/v1/statements?start=0&count=1001", nil, 400, "limit of 1000"},
		{"POST", "/entries", nil, 400, "Malformed request"},
		{"POST", "/entries", make([]byte, statement.MaxSize+1), 413, "1 MiB"},
		{"POST", "/v1/batch", nil, 400, "empty"},
		{"POST", "/v1/batch", logged.Encode()[:100], 400, "item 0"},
		{"POST", "/v1/batch", bytes.Repeat([]byte{0}, 1001), 413, "1000 statements"},
	} {
		answer := l.Do(c.method, c.path, c.body, agent.Signer)
		if p := wire.ParseProblem(answer.Body); p == nil || answer.Status != c.status || !strings.Contains(p.Title+p.Detail, c.says) || answer.Header.Get("Content-Type") != wire.TypeProblem {
			t.Errorf("%s %s: got %d %+v, want %d %q", c.method, c.path, answer.Status, p, c.status, c.says)
		}
	}

	// A body of unknown length is cut off at the limit too.
	response, err := http.Post(l.URL+"/entries", wire.TypeCOSE, io.MultiReader(bytes.NewReader(make([]byte, statement.MaxSize+1))))
	fixture.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusRequestEntityTooLarge {
		t.Errorf("a chunked body past the limit got %d", response.StatusCode)
	}
}

func TestPublishedKeyVerifiesReceiptsInAnotherLibrary(t *testing.T) {
	l := testlog.Start(t, "")
	s := l.Add(l.Issuer("acme"), fixture.Capsule("a"))[0]
	var set []strictcbor.Raw
	fixture.Check(t, strictcbor.Decode(l.Do("GET", "/.well-known/scitt-keys", nil, nil).Body, &set))
	var key cose.Key
	var receipt cose.Sign1Message
	fixture.Check(t, key.UnmarshalCBOR(set[0]))
	fixture.Check(t, receipt.UnmarshalCBOR(s.Receipts[0]))
	receipt.Payload = l.Log.Snapshot().Root[:]
	fixture.Check(t, receipt.Verify(nil, fixture.Must(key.Verifier())))
	kid, _ := receipt.Headers.Protected[cose.HeaderLabelKeyID].([]byte)
	if one := l.Do("GET", "/.well-known/scitt-keys/"+keys.EncodeBase64(kid), nil, nil); !bytes.Equal(one.Body, set[0]) || !fixture.Must(key.PublicKey()).(ed25519.PublicKey).Equal(l.Key.Public.Key) {
		t.Errorf("the receipt's kid finds %d %x", one.Status, one.Body)
	}
}

func TestLaterReceiptsConsistencyAndPolicies(t *testing.T) {
	l := testlog.Start(t, "")
	agent, c := l.Issuer("acme"), l.Client(nil)
	s := l.Add(agent, fixture.Capsule("a"))[0]
	old := l.Log.Snapshot().Tree
	l.Auditor("*")
	l.Add(agent, fixture.Capsule("b"))
	for asked, want := range map[uint64]uint64{3: 3, 4: 4, 0: 5} {
		_, inclusion, err := c.ReceiptAt(t.Context(), s.ID(), asked)
		if err != nil || inclusion.Size != want || fixture.Must(c.Extension(t.Context(), old, asked)) != inclusion.Tree {
			t.Errorf("size %d: %+v, %v", asked, inclusion, err)
		}
	}
	for at, want := range []uint64{0, 0, 1, 1, 3, 3} {
		if got := fixture.Must(c.PolicyAt(t.Context(), uint64(at))).Log.Index; got != want {
			t.Errorf("entry %d falls under the policy at %d, want %d", at, got, want)
		}
	}
}

func TestNothingPublicShowsACapsule(t *testing.T) {
	l := testlog.Start(t, "")
	agent := l.Issuer("tenant-name")
	doc := fixture.Capsule("secret-action").With("operator", "tenant-name")
	s := l.Add(agent, doc)[0]
	l.Do("GET", "/v1/entries?operator=tenant-name", nil, agent.Signer)
	l.Do("GET", "/tenant-name", nil, nil)
	entry := "/entries/" + s.ID().String()
	for _, path := range []string{"/", "/checkpoint", "/tile/0/000.p/3", "/tile/entries/000.p/3", "/v1/policy", "/v1/consistency?from=1", "/metrics", entry, entry + "/statement", "/v1/entries", "/v1/statements?start=0"} {
		body := l.Do("GET", path, nil, nil).Body
		if slices.ContainsFunc([][]byte{[]byte("secret-action"), []byte(doc.ID()), s.Payload}, func(secret []byte) bool { return bytes.Contains(body, secret) }) {
			t.Errorf("%s shows the capsule", path)
		}
	}
	metrics := string(l.Do("GET", "/metrics", nil, nil).Body)
	if strings.Contains(metrics, "tenant-name") || !strings.Contains(metrics, "capsulelog_tree_size 3") || !strings.Contains(metrics, `capsulelog_statements_total{result="added"} 2`) {
		t.Errorf("metrics:\n%s", metrics)
	}
	// A capsule's id is no entry id, so asking for it tells nothing.
	if known, unknown := l.Do("GET", "/entries/"+doc.ID(), nil, nil), l.Do("GET", "/entries/"+fixture.Digest(""), nil, nil); known.Status != unknown.Status || !bytes.Equal(known.Body, unknown.Body) {
		t.Errorf("a logged capsule's id got %d", known.Status)
	}
}
