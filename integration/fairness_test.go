package integration

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/integration/hogs"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// It is not parallel, since it takes all the CPU that it can get.
func TestATenantIsServedWhileOthersHogTheServer(t *testing.T) {
	t.Run("sqlite", func(t *testing.T) { serveAmongHogs(t, "data/log.db") })
	t.Run("postgres", func(t *testing.T) { serveAmongHogs(t, fixture.PostgresURL(t)) })
}

func serveAmongHogs(t *testing.T, database string) {
	srv := newShell(t).serve("data", "--database", database)
	agent, honest := srv.agent(), srv.client()
	admin := fixture.Must(files.Parse(srv.path("data/admin.jwk"), keys.ParseSigner))
	crowd := hogs.Start(t.Context(), strings.TrimPrefix(srv.url, "http://"), srv.client(), admin)
	defer crowd.Stop()
	eventually(t, "the hogs to start", func() bool { return crowd.Busy() || srv.exited() })

	honest.Reader, honest.Patience = agent.Signer, 0 // each request must succeed the first time
	check := func(what string, err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("%s: %v\n%.2000s", what, err, srv.process)
		}
	}
	for round := range 3 {
		name := fmt.Sprint("round-", round)
		_, err := honest.Register(t.Context(), testlog.Sign(agent, fixture.Capsule(name)))
		check("a small statement", err)
		_, err = honest.Register(t.Context(), testlog.Sign(agent, fixture.Capsule(name+"-large").With("note", strings.Repeat("x", 100_000))))
		check("a large statement", err)
		var batch []*statement.Statement
		for _, doc := range capsules(name, 100) {
			batch = append(batch, testlog.Sign(agent, doc))
		}
		results, err := honest.RegisterAll(t.Context(), batch)
		check("a batch", err)
		for _, result := range results {
			check("a batch's statement", result.Err)
		}
		hits, _, err := honest.Search(t.Context(), url.Values{"action_id": {name}}, "")
		check("a search", err)
		if len(hits) != 1 {
			t.Errorf("the search found %d entries", len(hits))
		}
	}
	_, err := honest.EditPolicy(t.Context(), admin, func(d *policy.Document) error {
		d.Revoke(agent.Signer.Public.Thumbprint)
		return nil
	})
	check("a change of the policy", err)
}

// The strangers' bodies are of the batch's size, and move while it pauses.
func TestASlowBatchOutlastsStrangersUploads(t *testing.T) {
	srv := newShell(t).serve("data")
	agent := srv.agent()
	var batch []byte
	for _, doc := range capsules("slow", 50) {
		batch = append(batch, testlog.Sign(agent, doc.With("note", strings.Repeat("x", 80_000))).Encode()...)
	}
	begin := func(start []byte) net.Conn {
		conn := fixture.Must(new(net.Dialer).DialContext(t.Context(), "tcp", strings.TrimPrefix(srv.url, "http://")))
		t.Cleanup(func() { conn.Close() })
		_, _ = fmt.Fprintf(conn, "POST /v1/batch HTTP/1.1\r\nHost: log\r\nContent-Length: %d\r\n\r\n%s", len(batch), start) // it may be cut off
		return conn
	}
	honest := begin(batch[:len(batch)/4])
	time.Sleep(200 * time.Millisecond)
	for range 20 {
		begin(make([]byte, len(batch)-1))
	}
	_, _ = honest.Write(batch[len(batch)/4:]) // the answer tells
	response, err := http.ReadResponse(bufio.NewReader(honest), nil)
	fixture.Check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		t.Errorf("the batch got %s", response.Status)
	}
}
