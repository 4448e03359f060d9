package client_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// behindProxy returns a client whose requests reach the log unless intercept answers them.
func behindProxy(t *testing.T, l *testlog.Log, intercept func(http.ResponseWriter, *http.Request) bool) *client.Client {
	forward := httputil.NewSingleHostReverseProxy(fixture.Must(url.Parse(l.URL)))
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !intercept(w, r) {
			forward.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(proxy.Close)
	return fixture.Must(client.New(proxy.URL, l.Key))
}

func bodyLimit(limit int64) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > limit {
			_, _ = io.Copy(io.Discard, r.Body)
			http.Error(w, "<html>too large</html>", http.StatusRequestEntityTooLarge)
		}
		return r.ContentLength > limit
	}
}

func TestABatchThatIsTooLargeIsSplit(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	var statements []*statement.Statement
	for i, issuer := 0, l.Issuer("*"); i < 20; i++ {
		size := 30 << 10
		if i == 7 {
			size = 200 << 10
		}
		statements = append(statements, testlog.Sign(issuer, fixture.Capsule(fmt.Sprint(i)).With("note", strings.Repeat("x", size))))
	}
	results, err := behindProxy(t, l, bodyLimit(100<<10)).RegisterAll(t.Context(), statements)
	fixture.Check(t, err)
	var last uint64
	for i, result := range results {
		problem, _ := errors.AsType[*wire.Problem](result.Err)
		switch {
		case i == 7 && problem != nil && problem.Code == "too_large":
		case i != 7 && result.Err == nil && result.Inclusion.Index > last:
			last = result.Inclusion.Index
		default:
			t.Errorf("statement %d: %v, at %+v", i, result.Err, result.Inclusion)
		}
	}

	hangsUp := behindProxy(t, l, func(_ http.ResponseWriter, r *http.Request) bool {
		if r.ContentLength > 300<<10 {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	results, err = hangsUp.RegisterAll(t.Context(), statements)
	if err != nil || results[7].Statement == nil || results[19].Statement == nil {
		t.Errorf("behind a proxy that hangs up: %v", err)
	}
}

func TestAMemoryRootThatIsTooLargeIsSplit(t *testing.T) {
	t.Parallel()
	l, chain := testlog.Start(t, ""), memory.NewChain("acme/agent")
	issuer := l.Enroll(policy.Issuer{Operators: []string{"acme"}, MemoryDomains: []string{chain.Domain}})
	for range 300 {
		fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("x")}))
	}
	logged, err := behindProxy(t, l, bodyLimit(5<<10)).RegisterMemory(t.Context(), issuer, chain)
	fixture.Check(t, err)
	if root := fixture.Must(memory.ParseRoot(logged[len(logged)-1].Payload)); len(logged) != 4 || root.ChainRoot != chain.Root() {
		t.Errorf("%d statements reach seq %d", len(logged), root.Seq)
	}
}

func TestRegisterOutlastsAProxyWithNoRoute(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	var requests atomic.Int32
	c := behindProxy(t, l, func(w http.ResponseWriter, r *http.Request) bool {
		lost := requests.Add(1) <= 2
		if lost {
			http.NotFound(w, r)
		}
		return lost
	})
	_, err := c.Register(t.Context(), testlog.Sign(l.Issuer("*"), fixture.Capsule("pay")))
	fixture.Check(t, err)
}
