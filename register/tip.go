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

// readTip returns the tip in the newest entry that a query finds, or the zero Tip if there is none.
func readTip(ctx context.Context, history index.View, query index.Query) (Tip, error) {
	query.Newest = true
	record, err := history.First(ctx, query)
	if err != nil || record == nil {
		return Tip{}, err
	}
	return readNote[Tip](record)
}
