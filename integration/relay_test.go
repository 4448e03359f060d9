package integration

import (
	"bytes"
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// relay is the network between a server and PostgreSQL.
type relay struct {
	url string // the database's, through the relay

	mu     sync.Mutex
	target string
	links  []*link
	// cutAfter and cutInside are texts on their way to the database.
	cutAfter, cutInside []byte
	down                bool
}

// link is one connection. Once cut, it stays open and passes nothing.
type link struct {
	client, server net.Conn
	cut            atomic.Bool
}

func newRelay(t *testing.T, database string) *relay {
	u, listener := fixture.Must(url.Parse(database)), fixture.Must(net.Listen("tcp", "127.0.0.1:0"))
	r := &relay{target: u.Host}
	u.Host = listener.Addr().String()
	r.url = u.String()
	t.Cleanup(func() {
		listener.Close()
		r.point("")
	})
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			r.connect(client)
		}
	}()
	return r
}

func (r *relay) connect(client net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		client.Close()
		return
	}
	l := &link{client: client, server: server}
	l.cut.Store(r.down)
	r.links = append(r.links, l)
	go l.pass(client, server, r.inspect)
	go l.pass(server, client, func(data []byte) []byte { return data })
}

func (l *link) pass(from, to net.Conn, inspect func([]byte) []byte) {
	for buffer := make([]byte, 1<<16); ; {
		n, err := from.Read(buffer)
		if l.cut.Load() {
			return
		}
		if _, _ = to.Write(inspect(buffer[:n])); err != nil {
			to.Close()
			return
		}
	}
}

// inspect returns as much of the data as gets through.
func (r *relay) inspect(data []byte) []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.cutAfter != nil && bytes.Contains(data, r.cutAfter):
	case r.cutInside != nil && bytes.Contains(data, r.cutInside):
		data, _, _ = bytes.Cut(data, r.cutInside)
	default:
		return data
	}
	r.cutAfter, r.cutInside, r.down = nil, nil, true
	for _, l := range r.links {
		l.cut.Store(true)
	}
	return data
}

// arm takes the network down once a text has passed, or just as one would.
func (r *relay) arm(after, inside []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cutAfter, r.cutInside = after, inside
}

func (r *relay) isDown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.down
}

// mend lets new connections through. Those that were cut stay silent.
func (r *relay) mend() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.down = false
}

// point closes every connection, and sends new ones to an address.
func (r *relay) point(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.links {
		l.client.Close()
		l.server.Close()
	}
	r.target, r.links = address, nil
}

// divert sends new connections to an address, and leaves the others be.
func (r *relay) divert(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = address
}
