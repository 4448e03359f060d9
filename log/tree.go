package log

import (
	"math/bits"
	"slices"

	"github.com/transparency-dev/merkle/compact"

	"github.com/capsulelog/capsulelog/receipts"
)

// Hash is an entry id or a node of the tree.
type Hash = receipts.Hash

const (
	tileHeight = 8
	tileWidth  = 1 << tileHeight
	// A stored tile keeps its nodes at this height too, so that a path through
	// it takes 37 hashes rather than 511.
	midHeight = 4
	midWidth  = tileWidth >> midHeight
)

// tileID places a tile. It is also the key of its row.
type tileID uint64

func tileAt(level, index uint64) tileID { return tileID(level<<48 | index) }

func (id tileID) level() uint64 { return uint64(id) >> 48 }

func (id tileID) index() uint64 { return uint64(id) & (1<<48 - 1) }

// tile is up to 256 hashes and the complete subtrees above them. Adding to it
// only appends, so an earlier copy stays valid.
type tile struct {
	id    tileID
	row   []Hash // entry ids at level 0; above, the roots of the tiles below
	nodes []Hash // in post-order; nil in a tile read from storage
	mids  []Hash // only in such a tile
}

func newTile(id tileID, row []Hash) *tile {
	t := &tile{id: id, row: make([]Hash, 0, tileWidth), nodes: make([]Hash, 0, 2*tileWidth)}
	for _, h := range row {
		t.add(h)
	}
	return t
}

func (t *tile) add(h Hash) {
	n := len(t.row)
	if t.row = append(t.row, h); t.id.level() == 0 {
		h = receipts.HashLeaf(h)
	}
	t.nodes = append(t.nodes, h)
	for height := uint(0); n>>height&1 == 1; height++ {
		h = receipts.HashChildren(t.node(height, uint64(n>>height-1)), h)
		t.nodes = append(t.nodes, h)
	}
}

func (t *tile) node(height uint, index uint64) Hash {
	switch {
	case t.mids == nil:
		lastLeaf := (index+1)<<height - 1
		return t.nodes[2*lastLeaf-uint64(bits.OnesCount64(lastLeaf))+uint64(height)]
	case height == midHeight:
		return t.mids[index]
	case height > 0:
		return receipts.HashChildren(t.node(height-1, 2*index), t.node(height-1, 2*index+1))
	case t.id.level() == 0:
		return receipts.HashLeaf(t.row[index])
	}
	return t.row[index]
}

// locate returns the tile that holds a node of the tree, and the node's place in it.
func locate(id compact.NodeID) (_ tileID, height uint, index uint64) {
	height = id.Level % tileHeight
	perTile := uint64(tileWidth) >> height
	return tileAt(uint64(id.Level/tileHeight), id.Index/perTile), height, id.Index % perTile
}

// edge is the right edge of the tree: the tile that is being filled, at each
// level. That is all it takes to extend the tree and to compute its root.
type edge struct {
	size  uint64
	tiles []tile
}

// extend returns the edge with more entries, and the tiles that they filled.
// Only the newest edge may be extended, though its successors may be dropped.
func (e edge) extend(ids []Hash) (_ edge, filled []*tile) {
	e.tiles = slices.Clone(e.tiles)
	for _, h := range ids {
		e.size++
		for level := 0; ; level++ {
			if level == len(e.tiles) {
				e.tiles = append(e.tiles, tile{id: tileAt(uint64(level), 0)})
			}
			t := &e.tiles[level]
			if t.add(h); len(t.row) < tileWidth {
				break
			}
			h, filled = t.node(tileHeight, 0), append(filled, new(*t))
			*t = tile{id: t.id + 1}
		}
	}
	return e, filled
}

func (e edge) tree() receipts.Tree {
	var root Hash
	for i, id := range slices.Backward(compact.RangeNodes(0, e.size, nil)) {
		at, height, index := locate(id)
		if peak := e.tiles[at.level()].node(height, index); i == bits.OnesCount64(e.size)-1 {
			root = peak
		} else {
			root = receipts.HashChildren(peak, root)
		}
	}
	return receipts.Tree{Size: e.size, Root: root}
}
