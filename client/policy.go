package client

import (
	"context"
	"errors"
	"fmt"
	"iter"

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
// Only its successor shows how long a policy was in force, so this fetches
// every later one too.
func (c *Client) PolicyAt(ctx context.Context, index uint64) (*verify.Report, error) {
	served, err := c.policy(ctx, fmt.Sprintf("?at=%d", index))
	if err != nil {
		return nil, err
	}
	newest, err := c.Policy(ctx)
	if err != nil {
		return nil, err
	}
	for p, err := range c.policiesFrom(ctx, newest.Statement) {
		if err != nil {
			return nil, err
		}
		if p.Index < max(index, 1) && p.ID == served.EntryID {
			return served, nil
		}
		if p.Index < max(index, 1) {
			break
		}
	}
	return nil, fmt.Errorf("%w: it is not the policy that was in force at entry %d", ErrUnverified, index)
}

// PolicyFile returns a policy together with all the earlier ones and the log's clock
// statements, for Verifier.AddTrust. It judges each entry before it as the log did.
func (c *Client) PolicyFile(ctx context.Context, newest *statement.Statement) (*statement.Statement, error) {
	file, err := verify.NewPolicyFile(newest)
	if err != nil {
		return nil, err
	}
	for p, err := range c.policiesFrom(ctx, newest) {
		if err != nil {
			return nil, err
		}
		if p.statement != newest {
			file.AddEarlier(p.statement)
		}
	}
	whole := file.Statement()
	whole.LogStatements, err = c.ClockStatements(ctx)
	if err == nil && c.Key != nil {
		_, err = c.verifierWith(ctx, whole.LogStatements)
	}
	return whole, err
}

type placedPolicy struct {
	verify.LoggedPolicy
	statement *statement.Statement
}

// policiesFrom yields a policy, and then each time the one that it names as previous.
func (c *Client) policiesFrom(ctx context.Context, s *statement.Statement) iter.Seq2[placedPolicy, error] {
	return func(yield func(placedPolicy, error) bool) {
		p, err := c.place(s)
		for yield(p, err) && err == nil && p.Previous != (receipts.Hash{}) {
			p, err = c.policyBefore(ctx, p)
		}
	}
}

func (c *Client) policyBefore(ctx context.Context, successor placedPolicy) (placedPolicy, error) {
	data, err := c.get(ctx, fmt.Sprintf("/v1/policy?at=%d", successor.Index))
	if err != nil {
		return placedPolicy{}, err
	}
	s, err := statement.Parse(data)
	if err != nil || s.ID() != successor.Previous {
		return placedPolicy{}, fmt.Errorf("%w: it is not the policy that entry %d replaces", ErrUnverified, successor.Index)
	}
	return c.place(s)
}

// place finds a policy's index. Without the log's key, that is the receipt's own word.
func (c *Client) place(s *statement.Statement) (placedPolicy, error) {
	logged, err := verify.PlacePolicy(s, c.Key)
	if err != nil {
		return placedPolicy{}, fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	return placedPolicy{logged, s}, nil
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
		document.Rules = max(document.Rules, document.RulesNeeded())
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
	_, answers, err := c.newBatchSender(s).post(ctx, []int{0})
	if err != nil {
		return nil, err
	} else if p := wire.ParseProblem(answers[0]); p != nil {
		return nil, p
	}
	return s, nil
}
