package register

import (
	"context"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// Tip is the latest state of a memory domain or of a producer's ledger.
type Tip struct {
	_    struct{} `cbor:",toarray"`
	Size uint64   // a memory chain's seq, or a ledger's node count
	Root [32]byte
}

// ConflictError refuses a statement that does not continue from the Latest.
type ConflictError struct {
	*finding.Finding
	Latest Tip
}

func (e *ConflictError) Unwrap() error { return e.Finding }

// readTip returns the zero Tip if no entry has the key.
func readTip(ctx context.Context, history index.View, key index.Key) (Tip, error) {
	record, err := history.Latest(ctx, key)
	if err != nil || record == nil {
		return Tip{}, err
	}
	return readNote[Tip](record)
}
