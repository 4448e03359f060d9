package api

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"time"

	"golang.org/x/net/netutil"
	"golang.org/x/sync/semaphore"

	"github.com/capsulelog/capsulelog/register"
)

// What a server takes on at once. Past these it answers 503 rather than queue,
// which keeps both its memory and its latency bounded.
const (
	maxConnections = 16_384
	maxStatements  = 4096
	maxBodyBytes   = 64 << 20
	maxReads       = 16
	// A body this small is covered by its connection's share of memory.
	smallBody = 4 << 10
	readWait  = 2 * time.Second
)

type limits struct {
	statements, bodies *semaphore.Weighted
	reads, oldPolicies slots
}

func newLimits() limits {
	return limits{semaphore.NewWeighted(maxStatements), semaphore.NewWeighted(maxBodyBytes), make(slots, maxReads), make(slots, 2)}
}

// slots bounds the requests that may each hold megabytes of answer.
type slots chan struct{}

func (s slots) while(ctx context.Context, work func() error) error {
	select {
	case s <- struct{}{}:
		defer func() { <-s }()
		return work()
	case <-time.After(readWait):
	case <-ctx.Done():
	}
	return errOverloaded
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
			more := min(2*len(body), most-len(body))
			if !l.bodies.TryAcquire(int64(more)) {
				return errOverloaded
			}
			held, body = held+int64(more), slices.Grow(body, more)
		}
	}
}

// HTTPServer returns a server for s with time-outs against slow clients, and
// bounds the connections that a listener accepts.
func (s *Server) HTTPServer(listener net.Listener) (*http.Server, net.Listener) {
	return &http.Server{
		Handler:           s,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       30 * time.Second,
		WriteTimeout:      60 * time.Second,
		IdleTimeout:       60 * time.Second,
		MaxHeaderBytes:    12 << 10,
		HTTP2:             &http.HTTP2Config{MaxConcurrentStreams: 32},
		ErrorLog:          slog.NewLogLogger(s.logger.Handler(), slog.LevelDebug),
	}, netutil.LimitListener(listener, maxConnections)
}
