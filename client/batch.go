package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// modestBatch is a body that any proxy takes, so a lost connection is not blamed on it.
const modestBatch = 256 << 10

// batchSender sends statements in batches as large as the way to the log allows.
type batchSender struct {
	client     *Client
	statements []*statement.Statement
	limit      int // bytes in a batch of several; it only falls
}

func (c *Client) newBatchSender(statements ...*statement.Statement) *batchSender {
	return &batchSender{client: c, statements: statements, limit: statement.MaxPolicySize}
}

// post sends the first of the pending statements, and returns an answer for each that it sent.
func (b *batchSender) post(ctx context.Context, pending []int) (batch []int, answers [][]byte, err error) {
	for retry := b.client.newRetry(); ; {
		batch, body := b.fill(pending)
		if len(body) > statement.MaxPolicySize {
			return batch, tooLarge("the statement is larger than the limit of 1 MiB, or 8 MiB for a policy"), nil
		}
		answer, after, err := b.client.callOnce(ctx, request{path: "/v1/batch", contentType: wire.TypeSequence, body: body, mustExist: true})
		_, cutOff := errors.AsType[networkError](err)
		switch {
		case err == nil:
			answers, err := splitSequence(answer)
			if err == nil && len(answers) != len(batch) {
				err = fmt.Errorf("the log gave %d answers for %d statements", len(answers), len(batch))
			}
			return batch, answers, err
		case isTooLarge(err) && len(batch) == 1:
			return batch, tooLarge(fmt.Sprintf("the statement's %d bytes are more than the log, or a proxy before it, takes in one request", len(body))), nil
		case isTooLarge(err):
			b.limit = len(body) / 2
			continue
		case cutOff && len(body) > modestBatch:
			// A proxy that hangs up on a large body can lose its own 413.
			b.limit = min(b.limit, max(len(body)/2, modestBatch))
		}
		if !IsTransient(err) || !retry.wait(ctx, err, after) {
			return nil, nil, err
		}
	}
}

// fill takes as many of the pending statements as fit, and at least one.
func (b *batchSender) fill(pending []int) (batch []int, body []byte) {
	pending = pending[:min(len(pending), wire.MaxBatch)]
	body = make([]byte, 0, min(2<<10*len(pending), b.limit))
	for n, i := range pending {
		bare := *b.statements[i]
		bare.Receipts = nil
		encoded := bare.Encode()
		if n > 0 && len(body)+len(encoded) > b.limit {
			return pending[:n], body
		}
		body = append(body, encoded...)
	}
	return pending, body
}

// tooLarge is the answer for a batch of one statement that cannot reach the log.
func tooLarge(detail string) [][]byte {
	p := &wire.Problem{Detail: detail, Cause: wire.Cause{Status: http.StatusRequestEntityTooLarge, Code: "too_large"}}
	return [][]byte{p.Encode()}
}
