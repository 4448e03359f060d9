package log

import "context"

// IsReadOnly reports whether Add always fails with ErrReadOnly.
func (l *Log) IsReadOnly() bool { return l.add == nil }

// PositionOfContent returns the position of the entry with some content, under
// whichever signature, or ErrNotFound.
func (s *Snapshot) PositionOfContent(ctx context.Context, content Hash) (uint64, error) {
	record, err := s.Index().Latest(ctx, kindContent.Key(string(content[:])))
	if err != nil {
		return 0, err
	}
	if record == nil {
		return 0, ErrNotFound
	}
	return record.Position, nil
}
