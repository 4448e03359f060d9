// Package hogs plays the clients that try to take a whole server for themselves,
// for tests and benchmarks that started that server on loopback.
package hogs

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Operator is the tenant that the hogs enrol.
const Operator = "hog"

const (
	tenantKeys = 4
	maxRun     = 3 * time.Minute
)

// Crowd is strangers and one tenant, all misbehaving at once.
type Crowd struct {
	address string
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	pending atomic.Int64 // clients that have not yet sent a request
}

// Start enrols the tenant, logs its heavy capsules, and sets all clients going.
func Start(ctx context.Context, address string, log *client.Client, admin *keys.Signer) *Crowd {
	if !fixture.Must(net.ResolveTCPAddr("tcp", address)).IP.IsLoopback() {
		panic("hogs run only against loopback")
	}
	tenant := enrol(ctx, log, admin)
	var heavy []*statement.Statement
	for i := range 5 {
		heavy = append(heavy, fixture.Must(log.Register(ctx, numberHeavy(tenant[0], fmt.Sprint("heavy-", i), ""))))
	}
	inForce := fixture.Must(log.Policy(ctx)).Statement

	c := &Crowd{address: address}
	c.ctx, c.cancel = context.WithTimeout(ctx, maxRun)
	c.strangers(inForce)
	c.tenant(log.Key.Origin, tenant, heavy[0])
	return c
}

// HoldConnections adds strangers that start a small upload and never finish it.
func (c *Crowd) HoldConnections(count int) {
	c.run(count, post("/entries", 4000, []byte{0}), awaitAnswer)
}

// Busy reports whether every client has sent its first request.
func (c *Crowd) Busy() bool { return c.pending.Load() == 0 }

// Stop ends all clients.
func (c *Crowd) Stop() {
	c.cancel()
	c.running.Wait()
}

func enrol(ctx context.Context, log *client.Client, admin *keys.Signer) (tenant []*client.Issuer) {
	for range tenantKeys {
		tenant = append(tenant, &client.Issuer{Signer: fixture.Key()})
	}
	fixture.Must(log.EditPolicy(ctx, admin, func(d *policy.Document) error {
		for _, issuer := range tenant {
			d.AddIssuer(policy.Issuer{Key: issuer.Signer.Public, Patterns: []string{"*"}, Operators: []string{Operator}})
		}
		return nil
	}))
	return tenant
}

// numberHeavy returns a capsule of nearly 1 MiB that takes the most memory to parse.
func numberHeavy(issuer *client.Issuer, action, parent string) *statement.Statement {
	doc := fixture.Capsule(action).With("operator", Operator).With("blob", make([]int, 515_000))
	if parent != "" {
		doc.After(parent, "follows")
	}
	s, _, err := issuer.SignCapsule(doc.Sealed())
	return fixture.Must(s, err)
}

func (c *Crowd) strangers(inForce *statement.Statement) {
	zeros := make([]byte, wire.MaxBatchBytes)
	for _, upload := range []struct{ clients, size int }{{6, wire.MaxBatchBytes}, {40, 1 << 20}, {200, 32 << 10}} {
		c.run(upload.clients, post("/v1/batch", upload.size, zeros[:upload.size-1]), awaitAnswer)
		c.run(upload.clients/2, post("/v1/batch", upload.size, zeros[:upload.size/2+1]), trickle)
	}
	c.run(20, post("/ui/sign-in", 30<<10, zeros[:20<<10]), awaitAnswer)

	var fields strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&fields, "%x:\n", i)
	}
	c.run(100, []byte("GET / HTTP/1.1\r\n"+fields.String()), awaitAnswer)

	repeats := bytes.Repeat(inForce.Encode(), min(wire.MaxBatch, wire.MaxBatchBytes/len(inForce.Encode())))
	c.run(6, post("/v1/batch", len(repeats), repeats), awaitAnswer)
	for _, path := range []string{"/v1/policy", "/v1/policy?at=1", "/v1/log-statements", "/metrics", "/ui/policy", "/"} {
		c.run(5, bytes.Repeat(get(path, ""), 100), stall)
	}
}

func (c *Crowd) tenant(origin string, tenant []*client.Issuer, heavy *statement.Statement) {
	entry := "/entries/" + heavy.ID().String()
	for _, issuer := range tenant {
		token := fixture.Must(wire.NewToken(issuer.Signer, origin, time.Now(), time.Hour))
		credentials := "Authorization: Bearer " + token + "\r\nCookie: capsulelog_token=" + token + "\r\n"
		for _, path := range []string{"/v1/entries", "/v1/statements?start=0", "/ui" + entry + "/statement"} {
			c.run(3, bytes.Repeat(get(path, credentials), 8), stall)
		}
		for _, path := range []string{"/v1/entries", "/ui/search", "/ui" + entry} {
			c.run(2, get(path, credentials), awaitAnswer)
		}
	}
	// It is refused only under the write lock, so it can be sent for ever.
	orphan := numberHeavy(tenant[1], "orphan", fixture.Digest("absent")).Encode()
	orphans := bytes.Repeat(orphan, wire.MaxBatchBytes/len(orphan))
	c.run(3, post("/v1/batch", len(orphans), orphans), awaitAnswer)
}

func post(path string, length int, body []byte) []byte {
	return slices.Concat(fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: log\r\nContent-Length: %d\r\n\r\n", path, length), body)
}

func get(path, headers string) []byte {
	return fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: log\r\n%s\r\n", path, headers)
}

// run starts clients that send a request, do something more, and start over on a new connection.
func (c *Crowd) run(clients int, request []byte, then func(context.Context, net.Conn)) {
	c.pending.Add(int64(clients))
	for range clients {
		sent := sync.OnceFunc(func() { c.pending.Add(-1) })
		c.running.Go(func() {
			for c.ctx.Err() == nil {
				conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", c.address)
				if err != nil {
					return // stopped, or the server is dead
				}
				keep := context.AfterFunc(c.ctx, func() { conn.Close() })
				_, _ = conn.Write(request) // the server may cut it off
				sent()
				then(c.ctx, conn)
				keep()
				conn.Close()
			}
		})
	}
}

func awaitAnswer(_ context.Context, conn net.Conn) {
	if response, err := http.ReadResponse(bufio.NewReader(conn), nil); err == nil {
		_, _ = io.Copy(io.Discard, response.Body) // whatever it says
		response.Body.Close()
	}
}

func trickle(_ context.Context, conn net.Conn) {
	for {
		time.Sleep(200 * time.Millisecond)
		if _, err := conn.Write([]byte{0}); err != nil {
			return
		}
	}
}

// stall reads nothing.
func stall(ctx context.Context, _ net.Conn) {
	select {
	case <-ctx.Done():
	case <-time.After(20 * time.Second):
	}
}
