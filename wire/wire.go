// Package wire holds what a log's server and its clients must agree on beyond
// statements and receipts: limits, errors, search results and reader tokens.
package wire

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
)

// Limits of a batch, in either direction.
const (
	MaxBatch      = 1000
	MaxBatchBytes = 16 << 20
)

// MaxSigners is the most that Hit.OtherSigners counts.
const MaxSigners = 100

// Media types.
const (
	TypeCOSE     = "application/cose"
	TypeSequence = "application/cbor-seq"
	TypeProblem  = "application/concise-problem-details+cbor"
)

// Problem is an error answer, as RFC 9290 concise problem details.
type Problem struct {
	Title  string `cbor:"-1,keyasint"`
	Detail string `cbor:"-2,keyasint"`
	// Location is the entry that already holds the same content.
	Location string `cbor:"-3,keyasint,omitempty"`
	Cause    `cbor:"urn:capsulelog:problem"`
}

// Cause is the part of a Problem that programs act on.
type Cause struct {
	Status int    `cbor:"status"`
	Check  string `cbor:"check,omitempty"` // the check that failed
	Code   string `cbor:"code,omitempty"`
	// Signature is that of the statement at Location.
	Signature []byte `cbor:"signature,omitempty"`
	// The latest state of the memory domain or ledger that was not continued.
	LatestSize uint64 `cbor:"latest_size,omitempty"`
	LatestRoot []byte `cbor:"latest_root,omitempty"`
}

func (p *Problem) Error() string { return fmt.Sprintf("%s (HTTP %d)", p.Detail, p.Status) }

// Temporary reports whether the same request may succeed later.
func (p *Problem) Temporary() bool {
	return p.Status == http.StatusTooManyRequests || p.Status == http.StatusRequestTimeout || p.Status > http.StatusNotImplemented
}

// Encode returns the problem as CBOR.
func (p *Problem) Encode() []byte { return strictcbor.Encode(p) }

// ParseProblem reads a problem, or returns nil if data is none.
func ParseProblem(data []byte) *Problem {
	p := new(Problem)
	if strictcbor.Is(data, strictcbor.Mapping) && strictcbor.Unmarshal(data, p) == nil {
		return p
	}
	return nil
}

// Page is one page of search results.
type Page struct {
	Entries []Hit `json:"entries"`
	// Next is the cursor of the next page; empty on the last one.
	Next string `json:"next,omitempty"`
}

// Hit is an entry that a search found. Only Statement can be verified; the
// rest is the log's own word.
type Hit struct {
	Index    uint64        `json:"index"`
	EntryID  receipts.Hash `json:"entry_id"`
	LoggedAt time.Time     `json:"logged_at"`
	verify.Summary
	verify.Times
	// OtherSigners counts the capsule's other statements that the reader may
	// read, up to MaxSigners. A list shows a capsule once.
	OtherSigners int `json:"other_signers,omitzero"`
	// Open is set on a capsule that still awaits its closure.
	Open bool `json:"open,omitzero"`
	// Findings are the codes of what only the log could notice.
	Findings []string `json:"findings,omitempty"`
	// Statement has its collateral and its receipt.
	Statement []byte `json:"statement,omitempty"`
}

// ParseTime reads the value of a search's time filter.
func ParseTime(text string) (time.Time, error) {
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if t, err := time.Parse(layout, text); err == nil {
			return t.Truncate(time.Microsecond), nil // as fine as the index is
		}
	}
	return time.Time{}, errors.New("want a date (2026-12-31, in UTC) or an RFC 3339 time (2026-12-31T09:00:00Z)")
}
