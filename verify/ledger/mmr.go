package ledger

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
)

// node is a place in a Merkle Mountain Range. Positions count from 0 in post-order.
type node struct {
	position uint64
	height   int // 0 for a leaf
}

// mountains returns the peaks of a range of size nodes, tallest first, or nil
// if no range has that size.
func mountains(size uint64) (peaks []node) {
	if size >= 1<<62 {
		return nil
	}
	var end uint64
	for end < size {
		height := bits.Len64(size-end+1) - 2
		if len(peaks) > 0 && height == peaks[len(peaks)-1].height {
			return nil
		}
		end += 2<<height - 1
		peaks = append(peaks, node{end - 1, height})
	}
	return peaks
}

// climb hashes from a node up to the peak above it, with siblings lowest
// first. It returns nil if their number is wrong.
func climb(from node, hash []byte, peak node, siblings [][]byte) []byte {
	if len(siblings) != peak.height-from.height {
		return nil
	} else if len(siblings) == 0 {
		return hash
	}
	last := len(siblings) - 1
	left, right := node{peak.position - 1<<peak.height, peak.height - 1}, node{peak.position - 1, peak.height - 1}
	preimage := binary.BigEndian.AppendUint64(nil, peak.position+1)
	if from.position <= left.position {
		preimage = slices.Concat(preimage, climb(from, hash, left, siblings[:last]), siblings[last])
	} else {
		preimage = slices.Concat(preimage, siblings[last], climb(from, hash, right, siblings[:last]))
	}
	parent := sha256.Sum256(preimage)
	return parent[:]
}

// bag folds peaks into a root, from the right and with the right one first.
func bag(peaks [][]byte) receipts.Hash {
	root := receipts.Hash(peaks[len(peaks)-1])
	for _, left := range slices.Backward(peaks[:len(peaks)-1]) {
		root = sha256.Sum256(slices.Concat(root[:], left))
	}
	return root
}
