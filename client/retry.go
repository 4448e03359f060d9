package client

import (
	"context"
	"crypto/tls"
	"errors"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/capsulelog/capsulelog/wire"
)

type networkError struct{ error }

func (e networkError) Unwrap() error { return e.error }

// IsTransient reports whether the same call may succeed later.
func IsTransient(err error) bool {
	if p, ok := errors.AsType[*wire.Problem](err); ok {
		return p.Temporary()
	}
	_, network := errors.AsType[networkError](err)
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return network && !badCertificate && !errors.Is(err, context.Canceled)
}

// IsRefusal reports whether the log answered, and its answer is a lasting no.
func IsRefusal(err error) bool {
	p, ok := errors.AsType[*wire.Problem](err)
	return ok && !p.Temporary()
}

// IsNotFound reports whether the log said that it has no such thing, or none for this reader.
func IsNotFound(err error) bool {
	p, ok := errors.AsType[*wire.Problem](err)
	return ok && p.Status == http.StatusNotFound
}

func isTooLarge(err error) bool {
	p, ok := errors.AsType[*wire.Problem](err)
	return ok && p.Status == http.StatusRequestEntityTooLarge
}

type retry struct {
	client *Client
	since  time.Time
	pause  time.Duration
}

func (c *Client) newRetry() *retry { return &retry{c, time.Now(), 50 * time.Millisecond} }

// wait pauses before another attempt, and reports whether to make one.
func (r *retry) wait(ctx context.Context, cause error, atLeast time.Duration) bool {
	if ctx.Err() != nil || time.Since(r.since) >= r.client.Patience {
		return false
	} else if r.client.OnRetry != nil {
		r.client.OnRetry(cause)
	}
	r.pause = min(2*r.pause, 3*time.Second)
	select {
	case <-ctx.Done():
		return false
	case <-time.After(max(atLeast, r.pause/2) + rand.N(r.pause/2)): // jitter
		return true
	}
}
