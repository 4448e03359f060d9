package integration

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// underMemoryCap makes the server die if it ever maps 512 MB of data.
func underMemoryCap(t *testing.T, database string) *server {
	prlimit, srv := fixture.Program(t, "prlimit"), newShell(t).with("GOMAXPROCS=2").serve("data", "--database", cmp.Or(database, "data/log.db"))
	srv.run(0, prlimit, fmt.Sprint("--pid=", srv.process.command.Process.Pid), "--data=512000000")
	return srv
}

func (s *server) dial() net.Conn {
	conn := fixture.Must(net.Dial("tcp", strings.TrimPrefix(s.url, "http://")))
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// postRaw sends a body that may be shorter than its declared length.
func postRaw(conn net.Conn, path string, length int, body []byte) (status int, retryAfter, detail string) {
	fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: log\r\nContent-Length: %d\r\n\r\n", path, length)
	go func() { _, _ = conn.Write(body) }() // the answer may come first
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return 0, "", err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return response.StatusCode, response.Header.Get("Retry-After"), string(answer)
}

func TestOverloadIsShedAndPasses(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		srv := underMemoryCap(t, database)
		agent, almostAll := srv.agent(), make([]byte, wire.MaxBatchBytes-1)
		for range 1000 {
			fmt.Fprintf(srv.dial(), "POST /v1/batch HTTP/1.1\r\nHost: log\r\nContent-Length: %d\r\n\r\n", wire.MaxBatchBytes)
		}
		// These never finish, and together are larger than the cap.
		shed := make(chan bool, 40)
		var hoarders sync.WaitGroup
		var connections []net.Conn
		for range cap(shed) {
			conn := srv.dial()
			connections = append(connections, conn)
			hoarders.Go(func() {
				status, retryAfter, _ := postRaw(conn, "/v1/batch", wire.MaxBatchBytes, almostAll)
				shed <- status == http.StatusServiceUnavailable && retryAfter != ""
			})
		}
		politely := false
		for range cap(shed) - 3 { // three fit the room
			politely = <-shed || politely
		}
		small := testlog.Sign(agent, fixture.Capsule("small")).Encode()
		if status, _, detail := postRaw(srv.dial(), "/entries", len(small), small); !politely || status != http.StatusCreated {
			t.Errorf("503 with Retry-After: %v; an ordinary statement meanwhile: %d %q", politely, status, detail)
		}
		for _, conn := range connections {
			conn.Close()
		}
		hoarders.Wait()
		srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("a.jsonl", capsules("a", 1000)...))
	})
}

func TestASlowClientIsCutOff(t *testing.T) {
	t.Parallel()
	conn := newShell(t).serve("data").dial()
	fmt.Fprintf(conn, "POST /entries HTTP/1.1\r\nHost: l")
	if answer, err := io.ReadAll(conn); err != nil || bytes.Contains(answer, []byte("201")) {
		t.Errorf("got %q, %v; want the connection closed", answer, err)
	}
}

func TestInputsPastEachLimitUnderAMemoryCap(t *testing.T) {
	t.Parallel()
	srv := underMemoryCap(t, "")
	agent := srv.agent()
	agent.Name = fixture.Developer
	sign := func(contentType, payload string) []byte {
		return fixture.Must(agent.Sign(contentType, "subject", []byte(payload))).Encode()
	}
	for _, c := range []struct {
		path   string
		length int
		body   []byte
		status int
		says   string
	}{
		{"/entries", 1 << 40, nil, 413, "1 MiB"},
		{"/v1/batch", 1 << 40, nil, 413, "16 MiB"},
		{"/v1/batch", 0, make([]byte, wire.MaxBatchBytes), 413, "1000 statements"},
		{"/v1/batch", 0, sign("text/plain", strings.Repeat("x", statement.MaxSize)), 200, "1 MiB"},
		{"/entries", 0, []byte("\xd2\x84\x5b\x7f\xff\xff\xff\xff\xff\xff\xff"), 400, "statement_malformed"},
		{"/entries", 0, append([]byte("\xd2\x84\x40"), bytes.Repeat([]byte{0x81}, 1_000_000)...), 400, "nested"},
		{"/entries", 0, sign(statement.TypeCapsule, strings.Repeat("[", 1_000_000)), 400, "128 levels"},
		{"/entries", 0, sign(statement.TypeCapsule, `{"format_version":"4","references":[`+strings.Repeat("{},", 340_000)+"0]}"), 400, "class1"},
		{"/entries", 0, sign(statement.TypeDelegation, "["+strings.Repeat("{},", 340_000)+"{}]"), 400, "limit of 32"},
	} {
		if status, _, detail := postRaw(srv.dial(), c.path, max(c.length, len(c.body)), c.body); status != c.status || !strings.Contains(detail, c.says) {
			t.Errorf("%s %.40q: got %d %.200q, want %d %q", c.path, c.body, status, detail, c.status, c.says)
		}
	}
	if srv.size() != 2 {
		t.Error("the tree grew")
	}
}
