package index

import (
	"errors"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

func TestCheckFindsASegmentThatIsGoneWithItsBuckets(t *testing.T) {
	const maxBatch = 10
	ctx, db := t.Context(), openDB(t, t.TempDir()+"/index.db")
	add := func(ix *Index, n int) *Index {
		records := make([]*Record, n)
		for i := range records {
			records[i] = new(Record)
		}
		ix = commit(t, db, ix, records, func(View) {})
		fixture.Check(t, Check(ctx, db, ix.Size(), maxBatch))
		return ix
	}
	ix := add(New(DefaultSegmentSize), DefaultSegmentSize-1)
	ix = add(ix, maxBatch) // the longest tail that is not sealed yet
	ix = add(ix, 1)
	fixture.Check(t, db.Write(ctx, func(tx *sqldb.Tx) error { return ix.segments[0].remove(ctx, tx) }))
	if err := Check(ctx, db, ix.Size(), maxBatch); !errors.Is(err, sqldb.ErrCorrupt) {
		t.Errorf("Check gave %v", err)
	}
}
