package api

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
)

const (
	// A request that waits for its turn keeps a grown stack too, and this many fit in 512 MB.
	maxConnections = 5120
	// connectionBytes is about what a connection takes in buffers and stacks.
	connectionBytes = 24 << 10
	// A new connection may replace one that has been stalled or idle for this long.
	stalledAfter = time.Second
	acceptRetry  = 10 * time.Millisecond
	// lastWords is how long an evicted connection has to take its 503.
	lastWords = 100 * time.Millisecond

	// A header of many short fields takes about this many times its text.
	headerGrowth    = 16
	maxHeaderFields = 100
)

// HTTPServer returns a server for s with time-outs against slow clients, and a
// listener that bounds its connections.
func (s *Server) HTTPServer(inner net.Listener) (*http.Server, net.Listener) {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true) // HTTP/2 would buffer bodies outside the room
	return &http.Server{
		Handler:           s,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      60 * time.Second,
		IdleTimeout:       60 * time.Second,
		MaxHeaderBytes:    12 << 10,
		Protocols:         protocols,
		ConnContext:       withConnection,
		ConnState:         noteState,
		ErrorLog:          slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
	}, newListener(inner, maxConnections, s.limits.room)
}

// listener makes way for new connections by closing those that do nothing.
type listener struct {
	net.Listener
	places, headers *fair.Room
	closed          context.Context
	stop            context.CancelFunc
}

func newListener(inner net.Listener, connections int, headers *fair.Room) *listener {
	l := &listener{Listener: inner, places: fair.NewRoom(connections * connectionBytes), headers: headers}
	l.closed, l.stop = context.WithCancel(context.Background())
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: inner, headers: l.headers}
	c.place = l.places.Enter(fair.Strangers, c.evict)
	// If all connections are busy, further ones wait in the kernel's queue.
	for !c.place.TryResize(connectionBytes, stalledAfter) {
		select {
		case <-time.After(acceptRetry):
		case <-l.closed.Done():
			_ = c.Close() // it was never served
			return nil, net.ErrClosed
		}
	}
	return c, nil
}

func (l *listener) Close() error {
	l.stop()
	return l.Listener.Close()
}

type connection struct {
	net.Conn
	place   *fair.Hold
	headers *fair.Room
	evicted atomic.Bool
	leave   sync.Once

	inHandler atomic.Bool
	// headerBytes is used only outside a handler, where one goroutine reads.
	headerBytes int
}

// evict ends the connection's reads, which also ends a request's wait for its turn.
func (c *connection) evict() {
	c.evicted.Store(true)
	_ = c.SetReadDeadline(longAgo) // both fail only if it is closed already
	_ = c.SetWriteDeadline(time.Now().Add(lastWords))
}

func (c *connection) Read(p []byte) (int, error) {
	if c.evicted.Load() {
		return 0, os.ErrDeadlineExceeded
	}
	inHeader := !c.inHandler.Load()
	if inHeader && c.headerBytes > 0 {
		// The header did not arrive at once, and net/http holds what it has parsed of it.
		hold := c.headers.Enter("unfinished headers", c.evict)
		defer hold.Leave()
		if !hold.Resize(c.headerBytes * headerGrowth) {
			return 0, os.ErrDeadlineExceeded
		}
	}
	n, err := c.Conn.Read(p)
	if inHeader {
		c.headerBytes += n
	}
	c.place.Moved(n)
	return n, err
}

func (c *connection) Write(p []byte) (int, error) {
	if c.evicted.Load() {
		_ = c.SetWriteDeadline(time.Now().Add(lastWords)) // net/http may have set a later one
	}
	n, err := c.Conn.Write(p)
	c.place.Moved(n)
	return n, err
}

func (c *connection) Close() error {
	c.leave.Do(func() { c.place.Leave() })
	return c.Conn.Close()
}

// ours returns nil for a connection that came through another listener.
func ours(conn net.Conn) *connection {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	c, _ := conn.(*connection)
	return c
}

// noteState learns from net/http when a header is complete, and when its request is.
func noteState(conn net.Conn, state http.ConnState) {
	c := ours(conn)
	if c == nil || state != http.StateActive && state != http.StateIdle {
		return
	}
	c.headerBytes = 0
	c.inHandler.Store(state == http.StateActive)
	c.place.BelongsTo(fair.Strangers) // a proxy may send anyone's request next
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, ours(conn))
}

// attribute counts a request's connection as a party's until the answer is sent,
// so that it does not make way for a flood of others.
func attribute(r *http.Request, party fair.Party) {
	if c, _ := r.Context().Value(connectionKey{}).(*connection); c != nil {
		c.place.BelongsTo(party)
	}
}

// checkHeader refuses a header that would take much memory for as long as its request waits.
func checkHeader(w http.ResponseWriter, r *http.Request) error {
	fields := 0
	for _, values := range r.Header {
		fields += len(values)
	}
	if fields <= maxHeaderFields {
		return nil
	}
	r.Header = http.Header{} // clear would keep the memory
	w.Header().Set("Connection", "close")
	return problem(http.StatusRequestHeaderFieldsTooLarge, "the header has more than the limit of %d fields", maxHeaderFields)
}
