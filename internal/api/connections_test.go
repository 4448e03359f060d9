package api

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/internal/fixture"
)

// serveFew runs a server that has few connections, and no time-out to free them.
// What it returns sends some text on a new connection.
func serveFew(t *testing.T, connections, room int, h http.HandlerFunc) func(text string) net.Conn {
	inner := fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	server := &http.Server{Handler: h, ConnContext: withConnection, ConnState: noteState}
	go func() { _ = server.Serve(newListener(inner, connections, fair.NewRoom(room))) }()
	t.Cleanup(func() { _ = server.Close() })
	return func(text string) net.Conn {
		conn := fixture.Must(net.Dial("tcp", inner.Addr().String()))
		t.Cleanup(func() { conn.Close() })
		fixture.Check(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		fixture.Must(io.WriteString(conn, text))
		return conn
	}
}

func statusOn(t *testing.T, conn net.Conn) int {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	fixture.Check(t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestStalledConnectionsMakeWay(t *testing.T) {
	t.Parallel()
	started, proceed := make(chan bool), make(chan bool)
	send := serveFew(t, 8, roomBytes, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/slow" {
			attribute(r, "tenant")
			close(started)
			select {
			case <-proceed:
			case <-r.Context().Done():
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}
	})
	slow := send("GET /slow HTTP/1.1\r\nHost: log\r\n\r\n")
	<-started
	for range 3 {
		send("")
		send("GET / HT")
		send("POST / HTTP/1.1\r\nHost: log\r\nContent-Length: 9\r\n\r\n")
	}
	newcomer := statusOn(t, send("GET / HTTP/1.1\r\nHost: log\r\n\r\n"))
	close(proceed)
	if tenant := statusOn(t, slow); newcomer != http.StatusOK || tenant != http.StatusOK {
		t.Errorf("a new connection got %d, and a tenant's older one %d", newcomer, tenant)
	}
}

func TestHeadersOfManyFieldsAreBounded(t *testing.T) {
	t.Parallel()
	header := "GET / HTTP/1.1\r\nHost: log\r\n" + strings.Repeat("a:\r\n", 500)
	send := serveFew(t, 8, len(header)*headerGrowth*3/2, func(w http.ResponseWriter, r *http.Request) {
		if checkHeader(w, r) != nil {
			w.WriteHeader(http.StatusRequestHeaderFieldsTooLarge)
		}
	})
	if status := statusOn(t, send(header+"\r\n")); status != http.StatusRequestHeaderFieldsTooLarge {
		t.Errorf("a finished header got %d", status)
	}
	closed := make(chan error, 2)
	for range 2 {
		conn := send(header)
		go func() {
			_, err := io.ReadAll(conn)
			closed <- err
		}()
	}
	if err := <-closed; err != nil {
		t.Errorf("of two unfinished headers with room for one, neither was cut off: %v", err)
	}
}

func TestSkippedRefusalsAreCountedInTheNextLine(t *testing.T) {
	l, source, now := newRefusalLog(slog.New(slog.DiscardHandler)), refusalSource{"key", "code"}, time.Now()
	for range refusalBurst + 5 {
		l.allow(source, now)
	}
	if skipped, ok := l.allow(source, now.Add(refusalInterval)); !ok || skipped != 5 {
		t.Errorf("got %d, %v", skipped, ok)
	}
}
