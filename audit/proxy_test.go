package audit_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/wire"
)

func proxyPage(status int) testlog.Answer {
	return testlog.Answer{Status: status, Body: []byte("<html>no backend</html>")}
}

// watchUntil watches until a report of a size, and returns nil only then.
func watchUntil(t *testing.T, a *audit.Auditor, size uint64, stallAfter time.Duration, others ...audit.Head) error {
	t.Helper()
	reached := errors.New("reached")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := a.Watch(ctx, audit.Watch{Interval: time.Millisecond, StallAfter: stallAfter, Report: func(r *audit.Result) error {
		if r.Size == size {
			return reached
		}
		return nil
	}}, others...)
	if err == nil {
		t.Fatal("the watch neither ended nor saw the log grow")
	} else if errors.Is(err, reached) {
		return nil
	}
	return err
}

func TestWatchSurvivesAProxysPassingError(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 290)
	waiting := l.Log.Snapshot().Checkpoint // as if for witnesses, so that a later head takes a proof
	fill(l, agent, "a", 300)
	later := audit.Head{Name: "receipt", Tree: l.Log.Snapshot().Tree}
	routes := []string{"/checkpoint", "/tile/entries/000", "/tile/entries/001.p", "/tile/0/000", "/tile/1/000.p", "/v1/consistency", "/v1/statements", "/v1/policy"}
	for _, status := range []int{http.StatusNotFound, http.StatusBadGateway} {
		for _, route := range routes {
			var hits atomic.Int32
			a := auditor(t, lying(t, l, func(path string, answer *testlog.Answer) {
				if strings.HasPrefix(path, route) && hits.Add(1) <= 3 {
					*answer = proxyPage(status)
				} else if path == "/checkpoint" {
					answer.Body = waiting
				}
			}))
			a.Replay = route == "/v1/statements" || route == "/v1/policy"
			if err := watchUntil(t, a, 290, time.Minute, later); err != nil || hits.Load() <= 3 {
				t.Errorf("%d from %s, %d times: %v", status, route, hits.Load(), err)
			}
		}
	}
}

func TestWatchLetsNoProxyHideAFault(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 5)
	watch := func(stallAfter time.Duration, edit func(path string, answer *testlog.Answer)) error {
		a := auditor(t, lying(t, l, edit))
		a.Replay = false
		return watchUntil(t, a, 6, stallAfter)
	}
	for _, route := range []string{"/checkpoint", "/tile/", "/readyz", "/v1/consistency"} {
		var readyAsked atomic.Int32
		err := watch(50*time.Millisecond, func(path string, answer *testlog.Answer) {
			if path == "/readyz" && readyAsked.Add(1) == 1 {
				return // the source is a server, and then the proxy loses it
			}
			if strings.HasPrefix(path, route) {
				*answer = proxyPage(http.StatusNotFound)
			}
		})
		if !errors.Is(err, audit.ErrStalled) || !strings.Contains(err.Error(), route) {
			t.Errorf("a lasting 404 from %s gave %v", route, err)
		}
	}

	caught(t, watch(time.Hour, func(path string, answer *testlog.Answer) {
		if strings.HasPrefix(path, "/tile/") {
			*answer = testlog.Answer{Status: http.StatusNotFound, Body: (&wire.Problem{Title: "Not Found"}).Encode()}
		}
	}), 0, "does not serve")

	var hits atomic.Int32
	caught(t, watch(time.Hour, func(path string, answer *testlog.Answer) {
		if !strings.HasPrefix(path, "/tile/0/") {
			return
		}
		if hits.Add(1) <= 3 {
			*answer = proxyPage(http.StatusNotFound)
		} else {
			answer.Body[32] ^= 1
		}
	}), 1, "does not match")
}

// A static mirror's 404 for what it lacks is no proxy's, and no stall.
func TestWatchOfAMirrorBehindAProxy(t *testing.T) {
	l, agent := start(t)
	fill(l, agent, "a", 5)
	source := auditor(t, l.Client(nil))
	source.Mirror = t.TempDir()
	fixture.Must(source.Audit(t.Context()))
	var tiles, rounds atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/consistency" && rounds.Add(1) == 5 {
			cancel()
		}
		if strings.Contains(r.URL.Path, ".p/") && tiles.Add(1) == 1 {
			http.NotFound(w, r)
			return
		}
		http.FileServer(http.Dir(source.Mirror)).ServeHTTP(w, r)
	}))
	defer server.Close()
	c := fixture.Must(client.New(server.URL, l.Key))
	c.Patience = 0
	var warnings int
	err := auditor(t, c).Watch(ctx, audit.Watch{
		Interval: time.Millisecond, StallAfter: 30 * time.Second,
		Report: func(*audit.Result) error { return nil }, Warn: func(error) { warnings++ },
	})
	if err != nil || warnings != 1 {
		t.Errorf("got %v after %d warnings, want one for the tile", err, warnings)
	}
}
