package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Policy returns the policy in force, as Content.Policy of a report. Without a
// log key, the report's receipt check has not run.
func (c *Client) Policy(ctx context.Context) (*verify.Report, error) { return c.policy(ctx, "") }

// PolicyAt returns the policy under which the entry at an index was admitted.
func (c *Client) PolicyAt(ctx context.Context, index uint64) (*verify.Report, error) {
	return c.policy(ctx, fmt.Sprintf("?at=%d", index))
}

func (c *Client) policy(ctx context.Context, query string) (*verify.Report, error) {
	data, err := c.get(ctx, "/v1/policy"+query)
	if err != nil {
		return nil, err
	}
	var v verify.Verifier
	if c.Key != nil {
		v.LogKeys = []*receipts.LogKey{c.Key}
	}
	r := v.Statement(ctx, data)
	if err := r.Findings.Err(); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
	} else if r.Content.Policy == nil {
		return nil, fmt.Errorf("%w: it is not a policy", ErrUnverified)
	}
	return r, nil
}

// EditPolicy logs the policy that edit makes of the one in force, and starts
// over if another admin gets in between. If edit changes nothing, it logs
// nothing and returns nil.
func (c *Client) EditPolicy(ctx context.Context, admin *keys.Signer, edit func(*policy.Document) error) (*statement.Statement, error) {
	for retry := c.newRetry(); ; {
		current, err := c.Policy(ctx)
		if err != nil {
			return nil, err
		}
		// The admin is about to sign all of it, so it must not be the server's invention.
		if c.Key == nil && current.Statement.Verify(admin.Public) != nil {
			return nil, errors.New("this key did not sign the policy in force, so checking that policy takes the log's key (--log-key)")
		}
		document := current.Content.Policy.Document
		before, err := document.Encode()
		if err != nil {
			return nil, err
		} else if err := edit(&document); err != nil {
			return nil, err
		} else if after, err := document.Encode(); err != nil || string(after) == string(before) {
			return nil, err
		}
		document.Previous = current.EntryID
		s, err := document.Sign(admin)
		if err != nil {
			return nil, err
		}
		logged, err := c.registerPolicy(ctx, s)
		if p, ok := errors.AsType[*wire.Problem](err); !ok || p.Code != "policy_stale" || !retry.wait(ctx, err, 0) {
			return logged, err
		}
	}
}

// registerPolicy attaches a receipt only if it can check it.
func (c *Client) registerPolicy(ctx context.Context, s *statement.Statement) (*statement.Statement, error) {
	if c.Key != nil {
		return c.Register(ctx, s)
	}
	_, answers, err := c.postBatch(ctx, []*statement.Statement{s}, []int{0})
	if err != nil {
		return nil, err
	} else if p := wire.ParseProblem(answers[0]); p != nil {
		return nil, p
	}
	return s, nil
}
