package api

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/capsulelog/capsulelog/register"
)

// What a server takes on at once. Past these a request waits briefly and then
// gets 503, which keeps both memory and latency bounded. The wait also keeps
// clients that ignore Retry-After from spending the CPU on refusals.
const (
	maxConnections = 16_384
	maxStatements  = 3000
	maxBodyBytes   = 32 << 20
	maxReads       = 16
	// A body this small is covered by its connection's share of memory.
	smallBody = 4 << 10
	maxWait   = time.Second
)

type limits struct {
	bodies *semaphore.Weighted
	// A read may hold megabytes of answer.
	statements, reads, oldPolicies slots
}

func newLimits() limits {
	room := func(n int64) slots { return slots{semaphore.NewWeighted(n)} }
	return limits{semaphore.NewWeighted(maxBodyBytes), room(maxStatements), room(maxReads), room(2)}
}

type slots struct{ *semaphore.Weighted }

// while holds n slots during work, first come, first served.
func (s slots) while(ctx context.Context, n int, work func() error) error {
	if !s.TryAcquire(int64(n)) {
		waiting, cancel := context.WithTimeout(ctx, maxWait)
		defer cancel()
		if s.Acquire(waiting, int64(n)) != nil {
			return errOverloaded
		}
	}
	defer s.Release(int64(n))
	return work()
}

// withBody reads a request's body and passes it to use. Memory is counted as
// the bytes arrive, so a client cannot reserve it by promising a large body.
func (l *limits) withBody(r *http.Request, limit int, use func(body []byte) error) error {
	if r.ContentLength > int64(limit) {
		return register.TooLarge(limit)
	}
	most := limit + 1 // the spare byte lets a read see the end, or the excess
	if r.ContentLength >= 0 {
		most = int(r.ContentLength) + 1
	}
	var held int64
	defer func() { l.bodies.Release(held) }()
	body := make([]byte, 0, min(most, smallBody))
	for {
		n, err := r.Body.Read(body[len(body):cap(body)])
		switch body = body[:len(body)+n]; {
		case len(body) > limit:
			return register.TooLarge(limit)
		case errors.Is(err, io.EOF):
			return use(body)
		case errors.Is(err, os.ErrDeadlineExceeded):
			return problem(http.StatusRequestTimeout, "the body did not arrive in time")
		case err != nil:
			return problem(http.StatusBadRequest, "the body could not be read")
		case len(body) == cap(body):
			// There must be room for all of it, or reading on only makes garbage.
			rest := most - len(body)
			more := min(7*len(body), rest)
			if !l.bodies.TryAcquire(int64(rest)) {
				l.bodies.Release(held)
				held = 0
				time.Sleep(maxWait)
				return errOverloaded
			}
			l.bodies.Release(int64(rest - more))
			held, body = held+int64(more), append(make([]byte, 0, len(body)+more), body...)
		}
	}
}

// HTTPServer returns a server for s with time-outs against slow clients, and
// bounds the connections that a listener accepts.
func (s *Server) HTTPServer(listener net.Listener) (*http.Server, net.Listener) {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true) // HTTP/2 would buffer bodies outside the budget
	return &http.Server{
		Handler:           s,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      60 * time.Second,
		IdleTimeout:       60 * time.Second,
		MaxHeaderBytes:    12 << 10,
		Protocols:         protocols,
		ErrorLog:          slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
	}, netutil.LimitListener(listener, maxConnections)
}
