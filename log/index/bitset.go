package index

import (
	"sync"
)

type bitset struct {
	mu    sync.RWMutex
	words []uint64
}

func (b *bitset) set(positions ...uint64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, p := range positions {
		for uint64(len(b.words)) <= p/64 {
			b.words = append(b.words, 0)
		}
		b.words[p/64] |= 1 << (p % 64)
	}
}

func (b *bitset) has(p uint64) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return p/64 < uint64(len(b.words)) && b.words[p/64]&(1<<(p%64)) != 0
}
