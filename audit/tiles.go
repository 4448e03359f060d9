package audit

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/transparency-dev/merkle/compact"
	"github.com/transparency-dev/tessera/api"
	"github.com/transparency-dev/tessera/api/layout"
	"golang.org/x/sync/errgroup"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/receipts"
)

const (
	hashSize  = 32
	tileWidth = layout.TileWidth
	// tilesAtOnce is how many bundles are fetched before they are hashed.
	tilesAtOnce = 64
	fetchers    = 8
)

var ranges = compact.RangeFactory{Hash: receipts.Hasher.HashChildren}

// tiling works out, from the leaves alone, what every tile must hold.
type tiling struct {
	tree *compact.Range
	rows [][]byte // the unfinished tile of each level
}

type tile struct {
	level, index uint64
	hashes       []byte
}

// width is the tile's width as its path gives it: 0 for a full one.
func (t tile) width() uint8 { return uint8(len(t.hashes) / hashSize) }

func newTiling() *tiling { return &tiling{tree: ranges.NewEmptyRange(0)} }

// resumeTiling checks saved rows against the tree that they were saved for.
func resumeTiling(rows [][]byte, want receipts.Tree) (*tiling, error) {
	t := &tiling{ranges.NewEmptyRange(0), rows}
	damaged := errors.New("the saved range does not hash to the saved checkpoint")
	for level, row := range slices.Backward(rows) {
		if level >= 8 || uint64(len(row)) != want.Size>>(layout.TileHeight*level)%tileWidth*hashSize {
			return nil, damaged
		}
		for hash := range slices.Chunk(row, hashSize) {
			subtree, err := ranges.NewRange(t.tree.End(), t.tree.End()+1<<(layout.TileHeight*level), [][]byte{hash})
			if err != nil || t.tree.AppendRange(subtree, nil) != nil {
				return nil, damaged
			}
		}
	}
	if treeOf(t.tree) != want {
		return nil, damaged
	}
	return t, nil
}

func treeOf(r *compact.Range) receipts.Tree {
	tree := receipts.Tree{Size: r.End()}
	root, _ := r.GetRootHash(nil) // fails only for a range that does not start at 0
	copy(tree.Root[:], root)
	return tree
}

// add takes entry ids, and returns the tiles that they fill.
func (t *tiling) add(ids []byte) (filled []tile) {
	visit := func(node compact.NodeID, hash []byte) {
		if node.Level%layout.TileHeight != 0 {
			return
		}
		level := int(node.Level / layout.TileHeight)
		if level == len(t.rows) {
			t.rows = append(t.rows, nil)
		}
		if t.rows[level] = append(t.rows[level], hash...); len(t.rows[level]) == tileWidth*hashSize {
			filled, t.rows[level] = append(filled, tile{uint64(level), node.Index / tileWidth, t.rows[level]}), nil
		}
	}
	for id := range slices.Chunk(ids, hashSize) {
		_ = t.tree.Append(receipts.Hasher.HashLeaf(id), visit) // fails only for a corrupted range
	}
	return filled
}

func (t *tiling) unfinished() (tiles []tile) {
	for level, row := range t.rows {
		if len(row) > 0 {
			tiles = append(tiles, tile{uint64(level), t.tree.End() >> (layout.TileHeight * (level + 1)), row})
		}
	}
	return tiles
}

// download extends t to a tree with the log's entry bundles, compares every
// tile on the way with the log's, and writes the new leaves to a file.
func (a *Auditor) download(ctx context.Context, t *tiling, want receipts.Tree, leavesPath string) (err error) {
	leaves, err := os.OpenFile(leavesPath, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, leaves.Close()) }()
	start := t.tree.End()
	for t.tree.End() < want.Size {
		at := t.tree.End()
		first := at / tileWidth
		bundles := make([][]byte, min(tilesAtOnce, (want.Size-1)/tileWidth-first+1))
		if err := inParallel(len(bundles), func(i int) (err error) {
			bundles[i], err = a.fetchBundle(ctx, first+uint64(i), want.Size)
			return err
		}); err != nil {
			return err
		}
		ids := slices.Concat(bundles...)
		if err := checkOverlap(leaves, first*tileWidth, ids[:at%tileWidth*hashSize]); err != nil {
			return err
		}
		ids = ids[at%tileWidth*hashSize:]
		tiles := t.add(ids)
		if t.tree.End() == want.Size {
			tiles = append(tiles, t.unfinished()...)
		}
		if err := inParallel(len(tiles), func(i int) error { return a.checkTile(ctx, tiles[i]) }); err != nil {
			return err
		} else if _, err := leaves.WriteAt(ids, int64(at*hashSize)); err != nil {
			return err
		}
		a.progress("tiles", t.tree.End()-start, want.Size-start)
	}
	if treeOf(t.tree) != want {
		return &Misbehaviour{Detail: fmt.Sprintf("the tiles do not hash to the root that the log signed for size %d", want.Size)}
	}
	return leaves.Sync()
}

// checkOverlap compares the start of a bundle with the leaves already verified.
func checkOverlap(leaves io.ReaderAt, first uint64, served []byte) error {
	known := make([]byte, len(served))
	if _, err := leaves.ReadAt(known, int64(first*hashSize)); err != nil {
		return err
	} else if i, differ := firstDifference(known, served); differ {
		return misbehaviourAt(first+i, "the entry bundle has another leaf than before")
	}
	return nil
}

// firstDifference compares two rows of hashes, as far as the shorter goes.
func firstDifference(a, b []byte) (uint64, bool) {
	for i := 0; i+hashSize <= min(len(a), len(b)); i += hashSize {
		if !bytes.Equal(a[i:i+hashSize], b[i:i+hashSize]) {
			return uint64(i / hashSize), true
		}
	}
	return 0, false
}

// inParallel returns the error of the lowest i, which names the earliest fault.
func inParallel(n int, work func(i int) error) error {
	var group errgroup.Group
	var failed atomic.Bool
	errs := make([]error, n)
	group.SetLimit(fetchers)
	for i := 0; i < n && !failed.Load(); i++ {
		group.Go(func() error {
			if errs[i] = work(i); errs[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	return cmp.Or(append(errs, group.Wait())...)
}

// fetchTile returns a tile of exactly the given width. A static copy may have
// dropped a partial tile in favour of the full one.
func fetchTile(path string, firstEntry uint64, width uint8, itemSize int, fetch func(width uint8) ([]byte, error)) ([]byte, error) {
	size := (int(width-1) + 1) * itemSize
	data, err := fetch(width)
	if client.IsNotFound(err) && width != 0 {
		if data, err = fetch(0); len(data) == tileWidth*itemSize {
			data = data[:size]
		}
	}
	if client.IsRefusal(err) {
		return nil, misbehaviourAt(firstEntry, "the log does not serve %s: %v", path, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	} else if len(data) != size {
		return nil, misbehaviourAt(firstEntry, "%s has %d bytes, want %d", path, len(data), size)
	}
	return data, nil
}

func (a *Auditor) fetchBundle(ctx context.Context, index, treeSize uint64) ([]byte, error) {
	width := layout.PartialTileSize(0, index, treeSize)
	path := layout.EntriesPath(index, width)
	data, err := fetchTile(path, index*tileWidth, width, 2+hashSize, func(width uint8) ([]byte, error) { return a.Client.EntryBundle(ctx, index, width) })
	if err != nil {
		return nil, err
	}
	var bundle api.EntryBundle
	if bundle.UnmarshalText(data) != nil || slices.ContainsFunc(bundle.Entries, func(id []byte) bool { return len(id) != hashSize }) {
		return nil, misbehaviourAt(index*tileWidth, "%s is not a list of 32-byte entry ids", path)
	}
	return slices.Concat(bundle.Entries...), nil
}

func (a *Auditor) checkTile(ctx context.Context, t tile) error {
	path, shift := layout.TilePath(t.level, t.index, t.width()), layout.TileHeight*t.level
	data, err := fetchTile(path, t.index*tileWidth<<shift, t.width(), hashSize, func(width uint8) ([]byte, error) { return a.Client.Tile(ctx, t.level, t.index, width) })
	if i, differ := firstDifference(data, t.hashes); differ {
		return misbehaviourAt((t.index*tileWidth+i)<<shift, "%s does not match the entries below it", path)
	}
	return err
}
