package log

import (
	"context"
	"fmt"

	"github.com/transparency-dev/merkle/proof"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Receipt returns the inclusion receipt of an entry at a head that covers it.
// The path is checked against the signed root before it leaves.
func (s *Snapshot) Receipt(ctx context.Context, id Hash, position uint64, head *Head) ([]byte, error) {
	nodes, err := proof.Inclusion(position, head.Size)
	if err != nil {
		return nil, ErrNotFound
	}
	path, err := s.path(ctx, nodes)
	if err != nil {
		return nil, err
	} else if !head.Includes(id, position, path) {
		return nil, fmt.Errorf("%w: the path of entry %d does not lead to the head of size %d", sqldb.ErrCorrupt, position, head.Size)
	}
	return head.InclusionReceipt(position, path), nil
}

// FirstReceipt returns the receipt that an entry got when it was added, byte for byte.
func (s *Snapshot) FirstReceipt(ctx context.Context, id Hash, position uint64) ([]byte, error) {
	head, err := s.FirstHead(ctx, position)
	if err != nil {
		return nil, err
	}
	return s.Receipt(ctx, id, position, head)
}

// ConsistencyReceipt returns the receipt that head extends the tree of size from.
func (s *Snapshot) ConsistencyReceipt(ctx context.Context, from uint64, head *Head) ([]byte, error) {
	if from == 0 || from > head.Size {
		return nil, ErrNotFound
	}
	path, err := s.consistencyPath(ctx, from, head.Size)
	if err != nil {
		return nil, err
	}
	// The proof of the old tree's last entry yields that tree's root.
	nodes, _ := proof.Inclusion(from-1, from)
	peaks, err := s.path(ctx, nodes)
	if err != nil {
		return nil, err
	}
	last, err := s.tile(ctx, tileAt(0, (from-1)/tileWidth))
	if err != nil {
		return nil, err
	}
	old := head.Tree
	old.Size, old.Root = from, last.node(0, (from-1)%tileWidth)
	for _, peak := range peaks {
		old.Root = receipts.HashChildren(Hash(peak), old.Root)
	}
	if !head.Extends(old, path) {
		return nil, fmt.Errorf("%w: the path from size %d does not lead to the head of size %d", sqldb.ErrCorrupt, from, head.Size)
	}
	return head.ConsistencyReceipt(from, path), nil
}

func (s *Snapshot) consistencyPath(ctx context.Context, from, to uint64) ([][]byte, error) {
	nodes, err := proof.Consistency(from, to)
	if err != nil {
		return nil, err
	}
	return s.path(ctx, nodes)
}

func (s *Snapshot) path(ctx context.Context, nodes proof.Nodes) (_ [][]byte, err error) {
	hashes, path := make([]Hash, len(nodes.IDs)), make([][]byte, len(nodes.IDs))
	var t *tile
	for i, id := range nodes.IDs {
		at, height, index := locate(id)
		if t == nil || t.id != at {
			if t, err = s.tile(ctx, at); err != nil {
				return nil, err
			}
		}
		hashes[i] = t.node(height, index)
		path[i] = hashes[i][:]
	}
	return nodes.Rehash(path, receipts.Hasher.HashChildren)
}
