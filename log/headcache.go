package log

import (
	"cmp"
	"slices"
	"sync"
)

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
