package log

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/capsulelog/capsulelog/log/sqldb"
)

// FirstHead returns the first head that covers a position. Its time is the
// entry's, and it gives the entry's first receipt.
func (s *Snapshot) FirstHead(ctx context.Context, position uint64) (*Head, error) {
	if position >= s.Size {
		return nil, ErrNotFound
	} else if position >= s.newFrom {
		return s.Head, nil
	} else if head := s.log.heads.first(position); head != nil {
		return head, nil
	}
	heads, err := readHeads(ctx, s.log.db, "WHERE size > ? ORDER BY size LIMIT 1", int64(position))
	if err != nil {
		return nil, err
	} else if len(heads) == 0 || heads[0].Size > s.Size {
		return nil, fmt.Errorf("%w: no head covers entry %d", sqldb.ErrCorrupt, position)
	}
	s.log.heads.add(position, heads[0])
	return heads[0], nil
}

// FirstHeads is FirstHead for each position in [from, to).
func (s *Snapshot) FirstHeads(ctx context.Context, from, to uint64) ([]*Head, error) {
	if from >= to || to > s.Size {
		return nil, ErrNotFound
	}
	return firstHeads(ctx, s.log.db, from, to)
}

// HeadAt returns the head of exactly the given size, or ErrNotFound.
func (s *Snapshot) HeadAt(ctx context.Context, size uint64) (*Head, error) {
	head, err := s.FirstHead(ctx, size-1)
	if err == nil && head.Size != size {
		return nil, ErrNotFound
	}
	return head, err
}

const cachedHeads = 8192 // about 600 bytes each

// headCache remembers which head first covered a run of entries. A head serves
// a whole batch, so receipts and search results ask for the same ones again.
type headCache struct {
	mu   sync.RWMutex
	runs []headRun // by size
}

// headRun says that head is the first for the entries in [from, head.Size).
type headRun struct {
	from uint64
	head *Head
}

func (c *headCache) search(size uint64) (int, bool) {
	return slices.BinarySearchFunc(c.runs, size, func(r headRun, size uint64) int { return cmp.Compare(r.head.Size, size) })
}

// first returns the first head that covers a position, or nil.
func (c *headCache) first(position uint64) *Head {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if i, _ := c.search(position + 1); i < len(c.runs) && c.runs[i].from <= position {
		return c.runs[i].head
	}
	return nil
}

func (c *headCache) add(position uint64, head *Head) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.runs) == cachedHeads {
		c.runs = nil
	}
	if i, known := c.search(head.Size); known {
		c.runs[i].from = min(c.runs[i].from, position)
	} else {
		c.runs = slices.Insert(c.runs, i, headRun{position, head})
	}
}
