package client

import (
	"context"
	"fmt"
	"strconv"

	"github.com/transparency-dev/tessera/api/layout"

	"github.com/capsulelog/capsulelog/receipts"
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
	if size != 0 && tree.Size != size {
		return receipts.Tree{}, fmt.Errorf("%w: the proof is for size %d, not %d", ErrUnverified, tree.Size, size)
	}
	return tree, nil
}

func sizeText(size uint64) string {
	if size == 0 {
		return "latest"
	}
	return strconv.FormatUint(size, 10)
}
