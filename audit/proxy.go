package audit

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/wire"
)

const (
	readyRoute       = "/readyz"
	consistencyRoute = "/v1/consistency"
	maxProblemSize   = 64 << 10
)

// proxyFilter turns a refusal that is not the log's own into a failure to reach
// the log, which a watch retries until it counts as a stall. The log refuses
// with a problem document; a proxy that has lost its backend does not.
//
// A static mirror's 404 looks like a proxy's, so that one gets through for what
// a mirror may lack: a partial tile, and the routes of a running server.
type proxyFilter struct {
	next http.RoundTripper

	mu sync.Mutex
	// These say which routes the source has been seen to serve.
	hasAny, hasReady, hasConsistency bool
	// standsIn has the full tiles that are about to be tried for a partial one.
	standsIn map[string]bool
}

// behindProxy returns a copy of a client that reads through a proxyFilter.
func behindProxy(c *client.Client) *client.Client {
	filtered, httpClient := *c, *c.HTTP
	httpClient.Transport = &proxyFilter{next: cmp.Or(c.HTTP.Transport, http.DefaultTransport), standsIn: map[string]bool{}}
	filtered.HTTP = &httpClient
	return &filtered
}

func (f *proxyFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	if err != nil || request.URL.Scheme == "file" {
		return response, err
	}
	own := response.StatusCode/100 == 2
	if !own {
		body, err := io.ReadAll(io.LimitReader(response.Body, maxProblemSize))
		_ = response.Body.Close()
		if err != nil {
			return nil, err
		}
		response.Body = io.NopCloser(bytes.NewReader(body))
		own = wire.ParseProblem(body) != nil
	}
	if !f.believes(request.URL.Path, response.StatusCode, own) {
		return nil, fmt.Errorf("the answer %q may be a proxy's, and not the log's", response.Status)
	}
	return response, nil
}

// believes reports whether an answer is to be taken as the source's word.
func (f *proxyFilter) believes(path string, status int, own bool) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	isReady, isConsistency := strings.HasSuffix(path, readyRoute), strings.HasSuffix(path, consistencyRoute)
	fullTile, _, isPartial := strings.Cut(path, ".p/")
	notFound := status == http.StatusNotFound

	// The log rightly lacks a full tile that was tried only on a proxy's word.
	if f.standsIn[path] {
		if notFound {
			return false
		}
		delete(f.standsIn, path)
	}
	switch {
	case own:
		f.hasAny = true
		f.hasReady = f.hasReady || isReady
		f.hasConsistency = f.hasConsistency || isConsistency
		if isPartial {
			delete(f.standsIn, fullTile)
		}
		return true
	case !notFound:
		// At the first request, a redirect or a demand to log in means a wrong URL.
		return !f.hasAny || (&wire.Problem{Cause: wire.Cause{Status: status}}).Temporary()
	case isPartial:
		// A server has every partial tile of its checkpoint.
		f.standsIn[fullTile] = true
		return !f.hasReady
	case isReady:
		return !f.hasReady
	case isConsistency:
		return !f.hasReady && !f.hasConsistency
	}
	return false
}
