package verify

import (
	"time"

	"github.com/capsulelog/capsulelog/receipts"
)

// place is what one verified receipt says of where and when.
type place struct {
	// origin is set only for a capsulelog. No other log signs the tree's size,
	// without which an index proves nothing.
	origin string
	index  uint64
	time   time.Time // zero if the log gave none
	first  bool
	// disputed is the receipt's own time, if the log has taken that back. The
	// place then has the time of the correction.
	disputed time.Time
}

func placeOf(inclusion *receipts.Inclusion, key *receipts.LogKey) place {
	p := place{index: inclusion.Index, time: inclusion.Time, first: inclusion.IsFirst()}
	if inclusion.Capsulelog {
		p.origin = key.Origin
	}
	return p
}

// before orders places by their index within one log, and otherwise by time.
func (p place) before(other place) bool {
	switch {
	case p.origin != "" && p.origin == other.origin && p.index != other.index:
		return p.index < other.index
	case p.time.IsZero() || other.time.IsZero():
		return !p.time.IsZero()
	case !p.time.Equal(other.time):
		return p.time.Before(other.time)
	}
	return p.first && !other.first
}

// places are those of one statement, or of all the statements of one capsule.
type places []place

// earliest returns the first place, if any has a time.
func (ps places) earliest() (earliest place, ok bool) {
	for _, p := range ps {
		if !p.time.IsZero() && (!ok || p.before(earliest)) {
			earliest, ok = p, true
		}
	}
	return earliest, ok
}
