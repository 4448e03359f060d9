package client

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/transparency-dev/tessera/api/layout"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// Checkpoint returns the log's checkpoint and the tree that it names.
func (c *Client) Checkpoint(ctx context.Context) ([]byte, receipts.Tree, error) {
	checkpoint, err := c.get(ctx, "/checkpoint")
	if err != nil {
		return nil, receipts.Tree{}, err
	}
	tree, err := c.Key.OpenCheckpoint(checkpoint)
	if err != nil && c.Key.Origin != "" {
		err = fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	return checkpoint, tree, err
}

// Tile returns a hash tile, unverified. A width of 0 means a full one.
func (c *Client) Tile(ctx context.Context, level, index uint64, width uint8) ([]byte, error) {
	return c.get(ctx, "/"+layout.TilePath(level, index, width))
}

// EntryBundle returns a bundle of entry ids, unverified.
func (c *Client) EntryBundle(ctx context.Context, index uint64, width uint8) ([]byte, error) {
	return c.get(ctx, "/"+layout.EntriesPath(index, width))
}

// Ready returns nil if the log says that it can write.
func (c *Client) Ready(ctx context.Context) error {
	_, _, err := c.callOnce(ctx, request{path: "/readyz"})
	return err
}

// Extension returns the log's tree of a size, once the log has proved that it
// extends old. A size of 0 means the latest.
func (c *Client) Extension(ctx context.Context, old receipts.Tree, size uint64) (receipts.Tree, error) {
	receipt, err := c.get(ctx, fmt.Sprintf("/v1/consistency?from=%d&to=%s", old.Size, sizeText(size)))
	if err != nil {
		return receipts.Tree{}, err
	}
	tree, err := c.Key.VerifyConsistency(receipt, old)
	if err != nil {
		return receipts.Tree{}, fmt.Errorf("%w: %w", ErrUnverified, err)
	}
	return tree, nil
}

func sizeText(size uint64) string {
	if size == 0 {
		return "latest"
	}
	return strconv.FormatUint(size, 10)
}

// Receipt returns the receipt that an entry got when it was added.
func (c *Client) Receipt(ctx context.Context, id receipts.Hash) ([]byte, *receipts.Inclusion, error) {
	return c.receipt(ctx, id, "")
}

// ReceiptAt returns an entry's receipt at a later head. A size of 0 means the latest.
func (c *Client) ReceiptAt(ctx context.Context, id receipts.Hash, size uint64) ([]byte, *receipts.Inclusion, error) {
	return c.receipt(ctx, id, "?size="+sizeText(size))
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

// check verifies a statement that the log handed over. Whose key signed it is
// the log's word: it was judged when the log admitted the statement.
func (c *Client) check(ctx context.Context, data []byte) (*verify.Report, error) {
	r := (&verify.Verifier{LogKeys: []*receipts.LogKey{c.Key}}).Statement(ctx, data)
	if err := r.Findings.Err(); err != nil || !r.Passed(finding.Receipt) {
		return nil, fmt.Errorf("%w: %w", ErrUnverified, err)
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
