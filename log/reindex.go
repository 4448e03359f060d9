package log

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

// draftName is the SQLite file, beside the fork guard, in which a new index is built.
const draftName = "index.draft"

func adviseReindex(err error) error {
	return fmt.Errorf("%w; `logserver reindex` rebuilds the index", err)
}

// Reindex builds a new index from the entries in a file of its own, and then
// swaps it for the old one in one transaction. So whatever ends it early leaves
// the old index whole, and the next run resumes. newPreparer gets the log, and
// the part of the new index that is done.
func Reindex(ctx context.Context, config Config, newPreparer func(*Snapshot, index.View) (Preparer, error)) (_ receipts.Tree, err error) {
	l, err := open(ctx, config)
	if err != nil {
		return receipts.Tree{}, err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	d := &draft{log: l, path: filepath.Join(filepath.Dir(config.GuardFile), draftName)}
	if err := d.resumeOrStart(ctx); err != nil {
		return receipts.Tree{}, err
	}
	if err := d.build(ctx, newPreparer); err != nil {
		return receipts.Tree{}, errors.Join(fmt.Errorf("%w; the old index is unchanged", err), d.db.Close())
	}
	if err := errors.Join(d.swap(ctx), d.db.Close()); err != nil {
		return receipts.Tree{}, err
	}
	return l.Snapshot().Tree, d.remove()
}

// draft is an index that is being built.
type draft struct {
	log   *Log
	path  string
	db    *sqldb.DB
	index *index.Index
}

func (d *draft) resumeOrStart(ctx context.Context) error {
	unusable := d.open(ctx)
	if unusable == nil || ctx.Err() != nil {
		return unusable
	}
	d.log.config.Logger.Warn("starting the new index afresh", "reason", unusable)
	if err := d.remove(); err != nil {
		return err
	}
	return d.open(ctx)
}

func (d *draft) open(ctx context.Context) (err error) {
	if d.db, err = sqldb.Open(ctx, d.path, false); err != nil {
		return err
	}
	if err := d.load(ctx); err != nil {
		return errors.Join(err, d.db.Close())
	}
	return nil
}

// load reads what an earlier run left, which must be whole and from this log.
func (d *draft) load(ctx context.Context) error {
	done, err := index.Stored(ctx, d.db)
	if err != nil {
		return err
	}
	if err := index.Check(ctx, d.db, done, maxBatch); err != nil {
		return err
	}
	var drafted edge
	if err := index.EachRecord(ctx, d.db, 0, done, func(r *index.Record) error {
		drafted, _ = drafted.extend([]Hash{EntryID(r)})
		return nil
	}); err != nil {
		return err
	}
	ours, err := d.log.Snapshot().extends(ctx, drafted.tree())
	if err != nil {
		return err
	}
	if !ours {
		return fmt.Errorf("%s is from another history", d.path)
	}
	d.index, err = index.New(d.log.config.SegmentSize).Sync(ctx, d.db, done)
	return err
}

func (d *draft) build(ctx context.Context, newPreparer func(*Snapshot, index.View) (Preparer, error)) error {
	s, from := d.log.Snapshot(), d.index.Size()
	prepare, err := newPreparer(s, d.index.View(d.db))
	if err != nil {
		return err
	}
	read := func(ctx context.Context, send func([]Replayed) error) error {
		return walk(ctx, d.log.db, from, s.Size, func(stored []Stored, heads []*Head) error {
			entries := make([]Replayed, len(stored))
			for i, s := range stored {
				entries[i] = Replayed{ID: s.ID, Statement: s.Statement, At: heads[i].Time}
			}
			prepare(entries)
			return send(entries)
		})
	}
	place := func(entries []Replayed) (err error) {
		d.index, err = Replay(ctx, d.db, d.index, entries, nil)
		return err
	}
	err = parallel.Pipe(ctx, read, place)
	// A server that is still running counts on every segment that it has sealed.
	for err == nil && d.index.SealDue() {
		err = place(nil)
	}
	return err
}

// swap is the only write to the log's database. A crash in it rolls back to the old index.
func (d *draft) swap(ctx context.Context) error {
	return d.log.db.Write(ctx, func(tx *sqldb.Tx) error {
		latest, err := readLatestHead(ctx, tx)
		if err != nil {
			return err
		}
		if latest.Tree != d.log.Snapshot().Tree {
			return errors.New("the log grew meanwhile, so the old index is unchanged; stop its servers and run this again, and it will resume")
		}
		if err := index.Clear(ctx, tx); err != nil {
			return err
		}
		for _, table := range index.Tables {
			if err := copyTable(ctx, d.db, tx, table); err != nil {
				return err
			}
		}
		return index.Check(ctx, tx, latest.Size, maxBatch)
	})
}

func (d *draft) remove() error {
	// The write-ahead log goes first, so that it is never applied to a new file.
	for _, suffix := range []string{"-wal", "-shm", "", ".lock"} {
		if err := os.Remove(d.path + suffix); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	return nil
}
