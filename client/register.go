package client

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Result is the fate of one statement.
type Result struct {
	// Statement is the one that the log holds, with its receipt attached. If the
	// same content was logged earlier under another signature, it is that one.
	Statement *statement.Statement
	Inclusion *receipts.Inclusion
	Err       error
}

// Register registers one statement and checks its receipt.
func (c *Client) Register(ctx context.Context, s *statement.Statement) (*statement.Statement, error) {
	results, err := c.RegisterAll(ctx, []*statement.Statement{s})
	if err != nil {
		return nil, err
	}
	return results[0].Statement, results[0].Err
}

// RegisterAll registers statements in order, so parents must come first. One
// that the log refuses has its reason in its Result, and stops nothing. An
// error means that the log could not be reached; the Results that have neither
// a Statement nor an Err are then unknown, and sending them again is safe.
//
// A batch that is too large for the log, or for a proxy before it, is split.
func (c *Client) RegisterAll(ctx context.Context, statements []*statement.Statement) ([]Result, error) {
	if c.Key == nil {
		return nil, errors.New("registering takes the log's key, to check the receipts")
	}
	results := make([]Result, len(statements))
	var pending []int
	for i := range statements {
		pending = append(pending, i)
	}
	sender := c.newBatchSender(statements...)
	for retry := c.newRetry(); len(pending) > 0; {
		batch, answers, err := sender.post(ctx, pending)
		if err != nil {
			return results, err
		}
		parallel.For(len(batch), func(n int) { results[batch[n]] = c.result(ctx, statements[batch[n]], answers[n]) })
		var again []int
		for _, i := range batch {
			// An interruption is no verdict on the statement either.
			if IsTransient(results[i].Err) || ctx.Err() != nil && errors.Is(results[i].Err, ctx.Err()) {
				again, err, results[i].Err = append(again, i), results[i].Err, nil
			}
		}
		if len(again) < len(batch) {
			retry = c.newRetry()
		}
		if pending = pending[len(batch):]; again == nil {
			continue
		} else if pending = append(again, pending...); !retry.wait(ctx, err, time.Second) {
			return results, err
		}
	}
	return results, nil
}

func splitSequence(sequence []byte) (items [][]byte, err error) {
	for len(sequence) > 0 {
		var item []byte
		if item, sequence, err = strictcbor.Next(sequence); err != nil {
			return nil, fmt.Errorf("the answer is not a CBOR sequence: %w", err)
		}
		items = append(items, item)
	}
	return items, nil
}

func (c *Client) result(ctx context.Context, s *statement.Statement, answer []byte) Result {
	if p := wire.ParseProblem(answer); p != nil && p.Signature == nil {
		return Result{Err: p}
	} else if p != nil {
		// A receipt for this leaf shows that the log holds our very content.
		s = s.WithSignature(p.Signature)
		var err error
		if answer, err = c.call(ctx, request{path: "/entries/" + s.ID().String(), mustExist: true}); err != nil {
			return Result{Err: err}
		}
	}
	inclusion, err := c.checkReceipt(answer, s.ID())
	if err != nil {
		return Result{Err: err}
	}
	if inclusion.IsLater() {
		return Result{Err: errNotFirst}
	}
	return Result{Statement: c.WithReceipt(s, answer), Inclusion: inclusion}
}
