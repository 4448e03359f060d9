package log

import (
	"context"
	"time"
)

// LoggedBefore returns how many entries were logged before a time. They are the
// log's first entries, since the time of its heads never runs back.
func (s *Snapshot) LoggedBefore(ctx context.Context, t time.Time) (uint64, error) {
	if s.Time.Before(t) {
		return s.Size, nil
	}
	low, high := uint64(0), s.Size
	for low < high {
		middle := low + (high-low)/2
		head, err := s.FirstHead(ctx, middle)
		if err != nil {
			return 0, err
		}
		if head.Time.Before(t) {
			low = head.Size
		} else {
			high = middle
		}
	}
	return low, nil
}
