package audit

import (
	"fmt"
	"os"
	"slices"

	"github.com/transparency-dev/merkle/compact"
	"github.com/transparency-dev/merkle/proof"

	"github.com/capsulelog/capsulelog/receipts"
)

// A leaves file is a tree's entry ids, end to end. It is what lets an auditor
// name the entry that changed, and prove a fork without the log's help.

const leavesAtOnce = 64 * tileWidth

func readLeaves(path string, from, to uint64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	ids := make([]byte, (to-from)*hashSize)
	if _, err := file.ReadAt(ids, int64(from*hashSize)); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ids, nil
}

func eachLeaves(path string, from, to uint64, use func(first uint64, ids []byte) error) error {
	for ; from < to; from += leavesAtOnce {
		ids, err := readLeaves(path, from, min(to, from+leavesAtOnce))
		if err == nil {
			err = use(from, ids)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func appendLeaves(r *compact.Range, ids []byte) {
	for id := range slices.Chunk(ids, hashSize) {
		_ = r.Append(receipts.Hasher.HashLeaf(id), nil) // fails only for a corrupted range
	}
}

// extendRange appends the leaves up to size.
func extendRange(r *compact.Range, path string, size uint64) error {
	return eachLeaves(path, r.End(), size, func(_ uint64, ids []byte) error {
		appendLeaves(r, ids)
		return nil
	})
}

// hasLeaves reports whether the head's leaves are at hand and undamaged.
func (h Head) hasLeaves() bool {
	r := ranges.NewEmptyRange(0)
	return h.leaves != "" && extendRange(r, h.leaves, h.Tree.Size) == nil && treeOf(r) == h.Tree
}

// prefix returns the head's tree at a smaller size, with the proof of that.
func (h Head) prefix(size uint64) (receipts.Tree, [][]byte, error) {
	whole := ranges.NewEmptyRange(0)
	nodes, err := proof.Consistency(size, h.Tree.Size)
	if err == nil {
		err = extendRange(whole, h.leaves, size)
	}
	if err != nil {
		return receipts.Tree{}, nil, err
	}
	var hashes [][]byte
	for _, node := range nodes.IDs {
		begin, end := node.Coverage()
		r := ranges.NewEmptyRange(begin)
		if err := extendRange(r, h.leaves, end); err != nil {
			return receipts.Tree{}, nil, err
		}
		hashes = append(hashes, r.Hashes()[0])
	}
	path, err := nodes.Rehash(hashes, receipts.Hasher.HashChildren)
	return treeOf(whole), path, err
}
