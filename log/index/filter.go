package index

// filter is a Bloom filter whose bits for one key share a cache line. At this
// size it errs about once in 3,000 lookups.
type filter []byte

const (
	filterBitsPerKey = 20
	filterProbes     = 8
	filterBlock      = 64
)

func newFilter(keys int) filter {
	return make(filter, (keys*filterBitsPerKey/8/filterBlock+1)*filterBlock)
}

// probe returns a key's block, and a number that each probe draws nine bits from.
func (f filter) probe(hash uint64) (block []byte, bits uint64) {
	at := (hash >> 32) * uint64(len(f)/filterBlock) >> 32
	return f[at*filterBlock:][:filterBlock], hash
}

const goldenRatio = 0x9e3779b97f4a7c15

func (f filter) add(hash uint64) {
	block, bits := f.probe(hash)
	for range filterProbes {
		bits *= goldenRatio
		block[bits>>58] |= 1 << (bits >> 55 & 7)
	}
}

func (f filter) mayHave(hash uint64) bool {
	block, bits := f.probe(hash)
	for range filterProbes {
		bits *= goldenRatio
		if block[bits>>58]&(1<<(bits>>55&7)) == 0 {
			return false
		}
	}
	return true
}
