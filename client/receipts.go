package client

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/statement"
)

var errNotFirst = fmt.Errorf("%w: the receipt is not the entry's first, so its time is not that of logging", ErrUnverified)

// Receipt returns the receipt that an entry got when it was added.
func (c *Client) Receipt(ctx context.Context, id receipts.Hash) ([]byte, *receipts.Inclusion, error) {
	receipt, inclusion, err := c.receipt(ctx, id, "")
	if err == nil && inclusion.IsLater() {
		return nil, nil, errNotFirst
	}
	return receipt, inclusion, err
}

// ReceiptAt returns an entry's receipt at a later head. A size of 0 means the latest.
func (c *Client) ReceiptAt(ctx context.Context, id receipts.Hash, size uint64) ([]byte, *receipts.Inclusion, error) {
	receipt, inclusion, err := c.receipt(ctx, id, "?size="+sizeText(size))
	if err == nil && size != 0 && inclusion.Size != size {
		return nil, nil, fmt.Errorf("%w: the receipt is for size %d, not %d", ErrUnverified, inclusion.Size, size)
	}
	return receipt, inclusion, err
}

func (c *Client) receipt(ctx context.Context, id receipts.Hash, query string) ([]byte, *receipts.Inclusion, error) {
	receipt, err := c.get(ctx, "/entries/"+id.String()+query)
	if err != nil {
		return nil, nil, err
	}
	inclusion, err := c.checkReceipt(receipt, id)
	return receipt, inclusion, err
}

// WitnessedReceipt waits until the log's checkpoint covers an entry and meets a
// quorum, and returns the entry's receipt at that size with the checkpoint attached.
func (c *Client) WitnessedReceipt(ctx context.Context, id receipts.Hash, quorum verify.Quorum) ([]byte, *receipts.Inclusion, error) {
	_, first, err := c.Receipt(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	checkpoint, tree, err := c.Checkpoint(ctx)
	notYet := errors.New("the witnesses have not cosigned a checkpoint that covers this entry")
	for retry := c.newRetry(); err == nil && tree.Size <= first.Index; checkpoint, tree, err = c.Checkpoint(ctx) {
		if !retry.wait(ctx, notYet, 0) {
			return nil, nil, notYet
		}
	}
	if err != nil {
		return nil, nil, err
	} else if !quorum.Satisfied(checkpoint) {
		return nil, nil, fmt.Errorf("%w: its checkpoint lacks the witnesses' cosignatures", ErrUnverified)
	}
	encoded, inclusion, err := c.ReceiptAt(ctx, id, tree.Size)
	if err != nil {
		return nil, nil, err
	} else if inclusion.Tree != tree {
		return nil, nil, fmt.Errorf("%w: the receipt and the checkpoint are for different trees", ErrUnverified)
	}
	receipt, err := receipts.Parse(encoded)
	if err != nil {
		return nil, nil, err
	}
	encoded, err = receipt.WithCheckpoint(checkpoint)
	return encoded, inclusion, err
}

func (c *Client) checkReceipt(receipt []byte, id receipts.Hash) (*receipts.Inclusion, error) {
	inclusion, err := c.Key.VerifyInclusion(receipt, id[:])
	if err != nil {
		return nil, fmt.Errorf("%w: the receipt for entry %v: %w", ErrUnverified, id, err)
	}
	return inclusion, nil
}

// WithReceipt returns a copy of s that has the given receipts in place of any
// others from this log. Other logs' receipts stay, and a cosigned one gives way only to another.
func (c *Client) WithReceipt(s *statement.Statement, fresh ...[]byte) *statement.Statement {
	with := *s
	with.Receipts = slices.CompactFunc(slices.Clone(fresh), bytes.Equal)
	id := s.ID()
	hasCheckpoint := func(receipt []byte) bool {
		inclusion, err := c.Key.VerifyInclusion(receipt, id[:])
		return err == nil && inclusion.Checkpoint != nil
	}
	for _, other := range s.Receipts {
		_, notOurs := c.Key.VerifyInclusion(other, id[:])
		stays := notOurs != nil || hasCheckpoint(other) && !slices.ContainsFunc(fresh, hasCheckpoint)
		if stays && !slices.ContainsFunc(fresh, func(receipt []byte) bool { return bytes.Equal(receipt, other) }) {
			with.Receipts = append(with.Receipts, other)
		}
	}
	return &with
}
