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

func (f filter) block(hash uint64) []byte {
	at := (hash >> 32) * uint64(len(f)/filterBlock) >> 32
	return f[at*filterBlock:][:filterBlock]
}

// Each probe multiplies the hash by this, and takes the top nine bits.
const goldenRatio = 0x9e3779b97f4a7c15

func (f filter) add(hash uint64) {
	block, bits := f.block(hash), hash
	for range filterProbes {
		bits *= goldenRatio
		block[bits>>58] |= 1 << (bits >> 55 & 7)
	}
}

func (f filter) mayHave(hash uint64) bool {
	block, bits := f.block(hash), hash
	for range filterProbes {
		bits *= goldenRatio
		if block[bits>>58]&(1<<(bits>>55&7)) == 0 {
			return false
		}
	}
	return true
}
