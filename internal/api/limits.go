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
	maxStatements  = 2048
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

// take waits briefly for n slots, first come, first served.
func (s slots) take(ctx context.Context, n int) (release func(), err error) {
	if !s.TryAcquire(int64(n)) {
		waiting, cancel := context.WithTimeout(ctx, maxWait)
		defer cancel()
		if s.Acquire(waiting, int64(n)) != nil {
			return nil, errOverloaded
		}
	}
	return func() { s.Release(int64(n)) }, nil
}

// withBody reads a request's body for h, and counts it against the budget until h returns.
func (s *Server) withBody(limit int, h func(w http.ResponseWriter, r *http.Request, body []byte) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, held, err := s.limits.readBody(r, limit)
		defer s.limits.bodies.Release(held)
		if err != nil {
			return err
		}
		return h(w, r, body)
	}
}

// readBody takes from the budget as the bytes arrive, so a client cannot
// reserve memory by promising a large body.
func (l *limits) readBody(r *http.Request, limit int) (_ []byte, held int64, _ error) {
	if r.ContentLength > int64(limit) {
		return nil, 0, register.TooLarge(limit)
	}
	most := limit + 1 // the spare byte lets a read see the end, or the excess
	if r.ContentLength >= 0 {
		most = int(r.ContentLength) + 1
	}
	body := make([]byte, 0, min(most, smallBody))
	for {
		n, err := r.Body.Read(body[len(body):cap(body)])
		switch body = body[:len(body)+n]; {
		case len(body) > limit:
			return nil, held, register.TooLarge(limit)
		case errors.Is(err, io.EOF):
			return body, held, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, held, problem(http.StatusRequestTimeout, "the body did not arrive in time")
		case err != nil:
			return nil, held, problem(http.StatusBadRequest, "the body could not be read")
		case len(body) == cap(body):
			// There must be room for all of it, or reading on only makes garbage.
			rest := most - len(body)
			more := min(7*len(body), rest)
			if !l.bodies.TryAcquire(int64(rest)) {
				l.bodies.Release(held)
				time.Sleep(maxWait)
				return nil, 0, errOverloaded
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
