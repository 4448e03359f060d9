package audit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/transparency-dev/tessera/api/layout"

	"github.com/capsulelog/capsulelog/internal/files"
)

// mirror brings the static copy up to a verified head. It writes tiles from the
// verified leaves, and the checkpoint last, so the copy is whole at all times.
func (a *Auditor) mirror(ctx context.Context, present Head) error {
	t, err := a.mirroredTiling()
	if err != nil {
		return err
	} else if t.tree.End() > present.Tree.Size {
		return errors.New("the folder holds a larger tree than the log")
	}
	// Nothing is written until the leaves are seen to extend what is there.
	check := ranges.NewEmptyRange(0)
	if t.tree.End() > 0 {
		if check, err = ranges.NewRange(0, t.tree.End(), slices.Clone(t.tree.Hashes())); err != nil {
			return err
		}
	}
	if err := extendRange(check, present.leaves, present.Tree.Size); err != nil {
		return err
	} else if treeOf(check) != present.Tree {
		return fmt.Errorf("either the folder holds another history, or %w", damagedLeaves(present))
	}

	var superseded []string
	for _, old := range t.unfinished() {
		if present.Tree.Size>>(layout.TileHeight*(old.level+1)) > old.index {
			if superseded = append(superseded, layout.TilePath(old.level, old.index, 0)+".p"); old.level == 0 {
				superseded = append(superseded, layout.EntriesPath(old.index, 0)+".p")
			}
		}
	}
	start := t.tree.End()
	if err := eachLeaves(present.leaves, start, present.Tree.Size, func(_ uint64, ids []byte) error {
		tiles := t.add(ids)
		if t.tree.End() == present.Tree.Size {
			tiles = append(tiles, t.unfinished()...)
		}
		a.progress("mirror", t.tree.End()-start, present.Tree.Size-start)
		return errors.Join(a.writeTiles(tiles, present.leaves), ctx.Err())
	}); err != nil {
		return err
	}
	err = a.writeMirrored(layout.CheckpointPath, []byte(present.Signed.Checkpoint))
	for _, folder := range superseded {
		if err == nil {
			err = os.RemoveAll(filepath.Join(a.Mirror, folder))
		}
	}
	return err
}

// mirroredTiling resumes from the copy's own checkpoint and unfinished tiles.
func (a *Auditor) mirroredTiling() (*tiling, error) {
	tree, err := files.Parse(filepath.Join(a.Mirror, layout.CheckpointPath), a.Client.Key.OpenCheckpoint)
	if errors.Is(err, os.ErrNotExist) {
		return newTiling(), nil
	} else if err != nil {
		return nil, err
	}
	var rows [][]byte
	for level, count := uint64(0), tree.Size; count > 0; level, count = level+1, count/tileWidth {
		var row []byte
		if width := uint8(count % tileWidth); width > 0 {
			if row, err = os.ReadFile(filepath.Join(a.Mirror, layout.TilePath(level, count/tileWidth, width))); err != nil {
				return nil, err
			}
		}
		rows = append(rows, row)
	}
	return resumeTiling(rows, tree)
}

func (a *Auditor) writeTiles(tiles []tile, leaves string) error {
	return inParallel(len(tiles), func(i int) error {
		t := tiles[i]
		if err := a.writeMirrored(layout.TilePath(t.level, t.index, t.width()), t.hashes); err != nil || t.level > 0 {
			return err
		}
		ids, err := readLeaves(leaves, t.index*tileWidth, t.index*tileWidth+uint64(len(t.hashes)/hashSize))
		if err != nil {
			return err
		}
		var bundle []byte
		for id := range slices.Chunk(ids, hashSize) {
			bundle = append(append(bundle, 0, hashSize), id...)
		}
		return a.writeMirrored(layout.EntriesPath(t.index, t.width()), bundle)
	})
}

func (a *Auditor) writeMirrored(name string, data []byte) error {
	path := filepath.Join(a.Mirror, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// A tile's name fixes its size, so an interrupted run leaves none of another.
	if old, err := os.Lstat(path); err == nil && name != layout.CheckpointPath && (!old.Mode().IsRegular() || old.Size() != int64(len(data))) {
		return fmt.Errorf("%s exists already, and is not a tile; move it, or choose another folder", path)
	}
	return files.Replace(path, data, 0o644, true)
}
