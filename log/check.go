package log

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Check reads every row against its checksum, and rehashes the entry ids into
// every tile and head. It returns the latest tree. It writes nothing, and servers may be running.
func Check(ctx context.Context, database string, key *receipts.LogKey) (_ receipts.Tree, err error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return check(ctx, db, key)
}

func check(ctx context.Context, db sqldb.Reader, key *receipts.LogKey) (receipts.Tree, error) {
	latest, err := readLatestHead(ctx, db)
	if err != nil {
		return receipts.Tree{}, err
	} else if err := latest.checkSignature(key); err != nil {
		return receipts.Tree{}, err
	} else if err := index.Check(ctx, db); errors.Is(err, sqldb.ErrCorrupt) {
		return receipts.Tree{}, adviseReindex(err)
	} else if err != nil {
		return receipts.Tree{}, err
	}
	var e edge
	return latest.Tree, walk(ctx, db, 0, latest.Size, func(entries []Stored, heads []*Head) error {
		for i, entry := range entries {
			var filled []*tile
			if e, filled = e.extend([]Hash{entry.ID}); heads[i].Size == e.size && heads[i].Tree != e.tree() {
				return fmt.Errorf("%w: the entries do not hash to the head of size %d", sqldb.ErrCorrupt, e.size)
			}
			for _, want := range filled {
				stored, err := readTile(ctx, db, want.id)
				if err != nil {
					return err
				}
				_, got := stored.encode()
				if _, hashes := want.encode(); !slices.Equal(got, hashes) {
					return fmt.Errorf("%w: tile %d of level %d", sqldb.ErrCorrupt, want.id.index(), want.id.level())
				}
			}
		}
		return nil
	})
}
