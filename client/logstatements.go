package client

import (
	"context"
	"fmt"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// ClockStatements returns, unverified, what the log has said about its own wrong
// times. Verifier.AddLogStatement checks each.
func (c *Client) ClockStatements(ctx context.Context) (said [][]byte, err error) {
	for start := uint64(0); ; {
		answer, err := c.get(ctx, fmt.Sprintf("/v1/log-statements?start=%d", start))
		if IsNotFound(err) && start == 0 { // a server of rules 1 makes none
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		items, err := splitSequence(answer)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			s, index, err := placeUnverified(item)
			if err != nil || index < start {
				return nil, fmt.Errorf("%w: its log statements are malformed or out of order", ErrUnverified)
			}
			if s.Subject == logstatement.KindClock {
				said = append(said, item)
			}
			start = index + 1
		}
		if len(items) < wire.MaxBatch {
			return said, nil
		}
	}
}

func placeUnverified(data []byte) (*statement.Statement, uint64, error) {
	s, err := statement.Parse(data)
	if err != nil || len(s.Receipts) == 0 {
		return nil, 0, ErrUnverified
	}
	receipt, err := receipts.Parse(s.Receipts[0])
	if err != nil || len(receipt.Inclusions) == 0 {
		return nil, 0, ErrUnverified
	}
	return s, receipt.Inclusions[0].Index, nil
}

func (c *Client) verifier() *verify.Verifier {
	return &verify.Verifier{LogKeys: []*receipts.LogKey{c.Key}}
}

// verifierWith returns a verifier that honours some of the log's statements.
func (c *Client) verifierWith(ctx context.Context, said [][]byte) (*verify.Verifier, error) {
	v := c.verifier()
	for _, data := range said {
		if err := v.AddLogStatement(ctx, data); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
		}
	}
	return v, nil
}
