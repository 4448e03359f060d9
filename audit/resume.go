package audit

import (
	"context"
	"database/sql"
	"encoding/json/v2"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// savedReplay is written in the same transaction as the index that it describes.
type savedReplay struct {
	Replayed
	Reader keys.Digest `json:"reader"`
	Range  [][]byte    `json:"range"`
	// The first head of the latest entry that was read.
	Head     receipts.Tree `json:"head"`
	HeadTime time.Time     `json:"head_time"`
	// AwaitsClock is set if that head's time ran back, and its next entry must say why.
	AwaitsClock bool `json:"awaits_clock,omitzero"`
	// KeepsTimes is set if the table of times goes back to entry 0.
	KeepsTimes bool `json:"keeps_times,omitzero"`
}

// The table "replay" holds the progress at position -1, and each policy statement at its own.
const progressRow = -1

func (r *replayer) read(ctx context.Context, position int64) (data []byte, err error) {
	err = r.db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&data) }, "SELECT data FROM replay WHERE position = ?", position)
	return data, err
}

func (r *replayer) resume(ctx context.Context, reader keys.Digest) error {
	if err := r.db.Write(ctx, func(tx *sqldb.Tx) error {
		return errors.Join(tx.Exec(ctx, "CREATE TABLE IF NOT EXISTS replay (position INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT"), tx.Exec(ctx, createTimes))
	}); err != nil {
		return err
	}
	if saved, err := r.read(ctx, progressRow); err != nil {
		return err
	} else if saved != nil {
		if err := json.Unmarshal(saved, &r.savedReplay); err != nil {
			return err
		}
	}
	// What was hidden may be readable now.
	stale := r.Hidden > 0 && (r.everything || r.Reader != reader)
	r.Reader, r.New = reader, 0
	if stale {
		return r.startOver(ctx)
	}
	return r.load(ctx)
}

func (r *replayer) startOver(ctx context.Context) error {
	r.savedReplay = savedReplay{Reader: r.Reader}
	if err := r.db.Write(ctx, func(tx *sqldb.Tx) error {
		return errors.Join(index.Clear(ctx, tx), tx.Exec(ctx, "DELETE FROM replay"), tx.Exec(ctx, "DELETE FROM replay_times"))
	}); err != nil {
		return err
	}
	return r.load(ctx)
}

func (r *replayer) load(ctx context.Context) error {
	r.rules = register.NewRules(r.Client.Key, func(ctx context.Context, position uint64) ([]byte, error) { return r.read(ctx, int64(position)) })
	size, err := index.Stored(ctx, r.db)
	if err != nil {
		return err
	} else if r.tree, err = ranges.NewRange(0, size, r.Range); err != nil {
		return err
	}
	r.KeepsTimes = r.KeepsTimes || size == 0
	r.index, err = index.New(index.DefaultSegmentSize).Sync(ctx, r.db, size)
	return err
}

func (r *replayer) save(ctx context.Context, tx *sqldb.Tx, added index.View, first uint64, entries []log.Replayed) error {
	const upsert = "INSERT OR REPLACE INTO replay (position, data) VALUES (?, ?)"
	for record, err := range added.Scan(ctx, index.Query{All: [][]index.Key{{register.PolicyKey}}, From: first}) {
		if err == nil {
			err = tx.Exec(ctx, upsert, int64(record.Position), entries[record.Position-first].Statement)
		}
		if err != nil {
			return err
		}
	}
	if err := r.clock.save(ctx, tx); err != nil {
		return err
	}
	saved, err := json.Marshal(r.savedReplay)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, upsert, progressRow, saved)
}
