package log

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/capsulelog/capsulelog/verify/witness"
)

const (
	witnessTimeout = 30 * time.Second
	// evidenceTimeout is shorter, because the alert waits for it.
	evidenceTimeout = 10 * time.Second
	// maxConflicts is how often in a row other servers may get in first.
	maxConflicts   = 8
	maxAnswerBytes = 128 << 10
)

// errOvertaken reports a witness that has a later head of this history, from another server.
var errOvertaken = errors.New("it has cosigned a later head")

// disputeError is a witness's word that it cosigned what the database lacks.
// Nobody signed that word, so it may be a lie.
type disputeError struct{ claim string }

func (e *disputeError) Error() string { return e.claim }

func isDispute(err error) bool {
	_, ok := errors.AsType[*disputeError](err)
	return ok
}

// witnessClient speaks C2SP tlog-witness to one URL, for one caller at a time.
// Tessera's client is not used because it hangs up once the quorum is met, and
// does not tell a disputed history from any other failure.
type witnessClient struct {
	log       *Log
	url       *url.URL
	endpoints []witness.Endpoint // the keys that are listed with this URL
	knownSize uint64             // of the last tree that it cosigned, as far as we know
}

func (l *Log) witnessClients() ([]*witnessClient, error) {
	endpoints, err := l.config.Witnesses.Endpoints()
	if err != nil {
		return nil, err
	}
	var clients []*witnessClient
	byAddress := make(map[string]*witnessClient)
	for _, endpoint := range endpoints {
		address := endpoint.URL.JoinPath("add-checkpoint").String()
		client := byAddress[address]
		if client == nil {
			client = &witnessClient{log: l, url: endpoint.URL}
			byAddress[address] = client
			clients = append(clients, client)
		}
		client.endpoints = append(client.endpoints, endpoint)
	}
	return clients, nil
}

// names returns the names of the keys. Unlike the URL, they are public.
func (c *witnessClient) names() (names []string) {
	for _, endpoint := range c.endpoints {
		if name := endpoint.Verifier.Name(); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

// cosign asks the witness to cosign a head, and returns its answer unchecked.
func (c *witnessClient) cosign(ctx context.Context, s *Snapshot) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, witnessTimeout)
	defer cancel()
	for range maxConflicts {
		old := min(c.knownSize, s.Size)
		request, err := addCheckpointRequest(ctx, s, old)
		if err != nil {
			return nil, err
		}
		status, answer, err := c.send(ctx, http.MethodPost, "add-checkpoint", request)
		if err != nil {
			return nil, err
		}
		if status == http.StatusOK {
			c.knownSize = s.Size
			return answer, nil
		}
		// The protocol does not ask a witness to refuse with its checkpoint, but one that does is heard.
		if err := c.log.haltIfForked(ctx, answer); err != nil {
			return nil, err
		}
		size, err := strconv.ParseUint(string(bytes.TrimSpace(answer)), 10, 64)
		namesAnotherSize := status == http.StatusConflict && err == nil && size != old
		switch {
		case namesAnotherSize && size > s.Size:
			return nil, c.judgeLargerSize(ctx, size)
		case namesAnotherSize:
			c.knownSize = size
		case status == http.StatusConflict && old == s.Size, status == http.StatusUnprocessableEntity && old > 0:
			return nil, &disputeError{fmt.Sprintf("it says that it cosigned another tree of size %d than the database has", old)}
		default:
			return nil, fmt.Errorf("it answered %d %s: %.200q", status, http.StatusText(status), answer)
		}
	}
	return nil, fmt.Errorf("it named %d different sizes in a row", maxConflicts)
}

func addCheckpointRequest(ctx context.Context, s *Snapshot, old uint64) ([]byte, error) {
	path, err := s.consistencyPath(ctx, old, s.Size)
	if err != nil {
		return nil, err
	}
	request := fmt.Appendf(nil, "old %d\n", old)
	for _, node := range path {
		request = fmt.Appendln(request, base64.StdEncoding.EncodeToString(node))
	}
	return fmt.Appendf(request, "\n%s", s.Checkpoint), nil
}

// judgeLargerSize reads the database after the witness has answered. A head is
// committed before it leaves, so by now the database has all that was sent by any server.
func (c *witnessClient) judgeLargerSize(ctx context.Context, size uint64) error {
	latest, err := c.log.Refresh(ctx)
	if err != nil {
		return err
	}
	if size > latest.Size {
		return &disputeError{fmt.Sprintf("it says that it cosigned a tree of size %d, and the database has only %d entries", size, latest.Size)}
	}
	c.knownSize = size
	return errOvertaken
}

// seekEvidence halts the log if the checkpoint that the witness keeps for monitors
// proves a fork. Many witnesses serve none, and then the dispute stays their word.
func (c *witnessClient) seekEvidence(ctx context.Context) {
	fetching, cancel := context.WithTimeout(ctx, evidenceTimeout)
	defer cancel()
	originHash := sha256.Sum256([]byte(c.log.config.Key.Origin))
	_, checkpoint, err := c.send(fetching, http.MethodGet, hex.EncodeToString(originHash[:])+"/checkpoint", nil)
	if err == nil {
		_ = c.log.haltIfForked(ctx, checkpoint) // it records a fork, and after any other error the next dispute tries again
	}
}

func (c *witnessClient) send(ctx context.Context, method, path string, body []byte) (status int, answer []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url.JoinPath(path).String(), bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	// A witness must not be able to point the server at other hosts.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response.StatusCode, answer, err
}
