package logstatement

import (
	"cmp"
	"slices"
	"time"
)

// Dispute is a clock statement at its place in the log.
type Dispute struct {
	// The heads with a size above After, up to and including Index, have a wrong
	// time. They are the first heads of the entries from After to before Index.
	After uint64 `json:"after"`
	Index uint64 `json:"index"`
	// The statement itself was in the head of Size, at Time.
	Size uint64    `json:"-"`
	Time time.Time `json:"time"`
}

// Covers reports whether the head of a size is disputed.
func (d Dispute) Covers(size uint64) bool { return d.After < size && size <= d.Index }

// Disputes are those of one log, oldest first.
type Disputes []Dispute

// With returns the disputes and one more.
func (ds Disputes) With(d Dispute) Disputes {
	i, _ := slices.BinarySearchFunc(ds, d, func(a, b Dispute) int { return cmp.Compare(a.Index, b.Index) })
	return slices.Insert(slices.Clone(ds), i, d)
}

// TimeOf returns the time by which a head is known to have been signed: its
// own or, if that is disputed, the correction's.
func (ds Disputes) TimeOf(size uint64, signed time.Time) (by time.Time, disputed bool) {
	for _, d := range ds {
		if d.Covers(size) { // a correction can be disputed in turn
			size, signed, disputed = d.Size, d.Time, true
		}
	}
	return signed, disputed
}
