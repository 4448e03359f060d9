package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/memory"
)

// fetchMemory streams the chain into digests. Nothing of it is written down.
func fetchMemory(ctx context.Context, location, token string) (*memory.Chain, error) {
	const limit = 1 << 30
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, location, http.NoBody)
	if err != nil {
		return nil, err
	} else if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{
		Timeout:       2 * time.Minute,
		Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, ResponseHeaderTimeout: 10 * time.Second},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}).Do(request)
	if err != nil {
		return nil, fmt.Errorf("the provenance read API is out of reach: %w", printableCause(err))
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the provenance read API answered %d", response.StatusCode)
	}
	return memory.Replay(files.Text(http.MaxBytesReader(nil, response.Body, limit)))
}

// printableCause leaves out the URL, which may hold a secret, and net/http's
// own errors, which quote a malformed answer and so perhaps a memory entry.
func printableCause(err error) error {
	if cause, ok := errors.AsType[*net.OpError](err); ok {
		return cause
	} else if cause, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return cause
	} else if os.IsTimeout(err) {
		return errors.New("it did not answer in time")
	}
	return errors.New("it gave no HTTP answer")
}
