package client

import (
	"context"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// check verifies a statement that the log handed over. Whose key signed it is
// the log's word: it was judged when the log admitted the statement.
func (c *Client) check(ctx context.Context, data []byte) (*verify.Report, error) {
	return checkWith(ctx, c.verifier(), data)
}

func checkWith(ctx context.Context, v *verify.Verifier, data []byte) (*verify.Report, error) {
	r := v.Statement(ctx, data)
	// An honest log holds these too, and a reader needs to see them.
	findings := slices.DeleteFunc(slices.Clone(r.Findings), func(f finding.Finding) bool { return f.Check == finding.Time || f.Code == "content_type_misspelt" })
	if err := findings.Err(); err != nil || !r.Passed(finding.Receipt) {
		return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	if r.Log.Inclusion.IsLater() {
		return nil, errNotFirst
	}
	return r, nil
}

// Statement returns an entry's statement, verified, with its receipt.
func (c *Client) Statement(ctx context.Context, id receipts.Hash) (*verify.Report, error) {
	data, err := c.call(ctx, request{path: "/entries/" + id.String() + "/statement", asReader: true})
	if err != nil {
		return nil, err
	}
	r, err := c.check(ctx, data)
	if err == nil && r.EntryID != id {
		return nil, fmt.Errorf("%w: it is another entry's statement", ErrUnverified)
	}
	return r, err
}

// Statements returns the entries from start on, unverified: each is a statement
// with its receipt, or a problem (see wire.ParseProblem). There may be fewer
// than count.
func (c *Client) Statements(ctx context.Context, start, count uint64) ([][]byte, error) {
	answer, err := c.call(ctx, request{path: fmt.Sprintf("/v1/statements?start=%d&count=%d", start, count), asReader: true})
	if err != nil {
		return nil, err
	}
	items, err := splitSequence(answer)
	return items[:min(uint64(len(items)), count)], err
}
