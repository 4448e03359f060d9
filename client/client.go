// Package client signs statements, registers them with a capsulelog and reads
// them back. It takes nothing on the log's word: every receipt is checked
// against the pinned log key before it is returned.
package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

// ErrUnverified marks an answer from the log that failed verification.
var ErrUnverified = errors.New("the log's answer does not verify")

const maxAnswer = 32 << 20

// Client talks to one log. Set its fields before the first call; it is then
// safe for concurrent use. A refusal by the log is a *wire.Problem.
type Client struct {
	// Key is the log's pinned key. Only the policy can be fetched without it.
	Key *receipts.LogKey
	// Reader signs the tokens for reading statements.
	Reader *keys.Signer
	// Patience is how long transient failures are retried without progress.
	Patience time.Duration
	// OnRetry, if set, hears of each transient failure.
	OnRetry func(error)
	HTTP    *http.Client

	base string
}

// New returns a client of the log at an http or https URL. The path of a
// folder that holds a mirror also works, for checkpoints and tiles.
func New(location string, key *receipts.LogKey) (*Client, error) {
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, ForceAttemptHTTP2: true, IdleConnTimeout: 30 * time.Second}
	c := &Client{Key: key, Patience: 30 * time.Second, base: strings.TrimRight(location, "/"), HTTP: &http.Client{
		Transport: transport, Timeout: time.Minute,
		// A redirect would send statements and tokens somewhere that nobody chose.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if u, err := url.Parse(location); err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" {
		return c, nil
	}
	folder := strings.TrimPrefix(location, "file://")
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("%q is neither an http(s) URL nor a folder", location)
	}
	c.base, c.HTTP.Transport = "file://", http.NewFileTransport(http.Dir(folder))
	return c, nil
}

// request is a GET, or a POST if it has a body.
type request struct {
	path        string
	contentType string
	body        []byte
	asReader    bool
	// mustExist marks a path that every log has. A 404 that is not in the log's
	// own words is then a proxy's, which has lost its route for the moment.
	mustExist bool
}

func (c *Client) get(ctx context.Context, path string) ([]byte, error) {
	return c.call(ctx, request{path: path})
}

func (c *Client) call(ctx context.Context, r request) (answer []byte, err error) {
	for retry := c.newRetry(); ; {
		var after time.Duration
		if answer, after, err = c.callOnce(ctx, r); err == nil || !IsTransient(err) || !retry.wait(ctx, err, after) {
			return answer, err
		}
	}
}

// callOnce also returns the server's Retry-After.
func (c *Client) callOnce(ctx context.Context, r request) ([]byte, time.Duration, error) {
	method := http.MethodGet
	if r.body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, 0, err
	} else if r.body != nil {
		req.Header.Set("Content-Type", r.contentType)
	}
	if r.asReader {
		if c.Reader == nil || c.Key == nil || c.Key.Origin == "" {
			return nil, 0, errors.New("reading statements takes a reader's key and the log's verifier key")
		}
		token, err := wire.NewToken(c.Reader, c.Key.Origin, time.Now(), 5*time.Minute)
		if err != nil {
			return nil, 0, err
		}
		req.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := c.HTTP.Do(req)
	if err != nil {
		return nil, 0, networkError{err}
	}
	defer response.Body.Close()
	body := bytes.NewBuffer(make([]byte, 0, min(max(response.ContentLength, 0), maxAnswer)+bytes.MinRead))
	if _, err := body.ReadFrom(io.LimitReader(response.Body, maxAnswer+1)); err != nil {
		return nil, 0, networkError{err}
	} else if body.Len() > maxAnswer {
		return nil, 0, fmt.Errorf("%s: the answer is larger than the limit of %d MiB", r.path, maxAnswer>>20)
	} else if response.StatusCode/100 == 2 {
		return body.Bytes(), 0, nil
	}
	p := wire.ParseProblem(body.Bytes())
	if p == nil && r.mustExist && response.StatusCode == http.StatusNotFound {
		return nil, 0, networkError{fmt.Errorf("%s answered Not Found (HTTP 404), so no log is at this address now", r.path)}
	}
	if p == nil {
		p = &wire.Problem{Title: response.Status, Detail: fmt.Sprintf("%s answered %s", r.path, http.StatusText(response.StatusCode))}
	}
	p.Status = response.StatusCode
	seconds, _ := strconv.Atoi(response.Header.Get("Retry-After"))
	return nil, time.Duration(min(seconds, 30)) * time.Second, p
}
