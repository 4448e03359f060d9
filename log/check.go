package log

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// Check reads every row against its checksum, rehashes the entry ids into every
// tile and head, and looks for missing rows. It returns the latest tree. It
// writes nothing, and servers may be running.
func Check(ctx context.Context, database string, key *receipts.LogKey) (_ receipts.Tree, err error) {
	db, err := sqldb.Open(ctx, database, true)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	return check(ctx, db, key)
}

func check(ctx context.Context, db sqldb.Reader, key *receipts.LogKey) (receipts.Tree, error) {
	latest, err := readCoveringHead(ctx, db, key)
	if err != nil {
		return receipts.Tree{}, err
	}
	cosigned, err := readWitnessed(ctx, db, "")
	if err != nil {
		return receipts.Tree{}, err
	}
	if _, invalid := key.OpenCheckpoint(cosigned); cosigned != nil && invalid != nil {
		return receipts.Tree{}, errWitnessedRow
	}
	if err := checkHeads(ctx, db, latest.Size); err != nil {
		return receipts.Tree{}, err
	}
	if err := checkTree(ctx, db, latest.Size); err != nil {
		return receipts.Tree{}, err
	}
	// The index comes last, because it can be rebuilt only if the rest is sound.
	err = index.Check(ctx, db, latest.Size, maxBatch)
	if errors.Is(err, sqldb.ErrCorrupt) {
		err = adviseReindex(err)
	}
	return latest.Tree, err
}

// readCoveringHead returns the latest head, unless other rows show that there was a later one.
func readCoveringHead(ctx context.Context, db sqldb.Reader, key *receipts.LogKey) (*Head, error) {
	// The head is read last, so that a commit meanwhile does no harm.
	var entries, witnessed uint64
	if err := db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&entries, &witnessed) },
		"SELECT (SELECT coalesce(max(position) + 1, 0) FROM entries), (SELECT coalesce(max(size), 0) FROM witnessed)"); err != nil {
		return nil, err
	}
	latest, err := readLatestHead(ctx, db)
	if err != nil {
		return nil, err
	}
	if reached := max(entries, witnessed); reached > latest.Size {
		return nil, missingHead(reached)
	}
	return latest, latest.checkSignature(key)
}

func checkTree(ctx context.Context, db sqldb.Reader, size uint64) error {
	var e edge
	return walk(ctx, db, 0, size, func(entries []Stored, heads []*Head) error {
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
