package log

import (
	"context"
	"time"
)

// LoggedBefore returns how many entries were logged before a time. timeOf dates
// each head, and must never run back, so that they are the log's first entries.
func (s *Snapshot) LoggedBefore(ctx context.Context, t time.Time, timeOf func(*Head) time.Time) (uint64, error) {
	if timeOf(s.Head).Before(t) {
		return s.Size, nil
	}
	low, high := uint64(0), s.Size
	for low < high {
		middle := low + (high-low)/2
		head, err := s.FirstHead(ctx, middle)
		if err != nil {
			return 0, err
		}
		if timeOf(head).Before(t) {
			low = head.Size
		} else {
			high = middle
		}
	}
	return low, nil
}
