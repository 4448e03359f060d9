package audit

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/transparency-dev/merkle/compact"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Replayed counts what a replay has covered, over all of its runs.
type Replayed struct {
	// Complete is set only for a reader of everything, to whom nothing was refused.
	Complete bool   `json:"complete"`
	Admitted uint64 `json:"admitted"`
	New      uint64 `json:"new"` // entries looked at in this run
	// Hidden entries were not readable. Unsettled ones passed every rule except
	// one that may depend on a hidden entry.
	Hidden    uint64 `json:"hidden"`
	Unsettled uint64 `json:"unsettled"`
}

// progress is saved in the same transaction as the index that it describes.
type progress struct {
	Replayed
	Reader keys.Digest `json:"reader"`
	Range  [][]byte    `json:"range"`
	// The first head of the latest entry that was read.
	Head     receipts.Tree `json:"head"`
	HeadTime time.Time     `json:"head_time"`
}

// replayer runs the server's own admission code against an index of its own.
type replayer struct {
	*Auditor
	present    Head
	everything bool

	db    *sqldb.DB
	rules *register.Rules
	index *index.Index
	tree  *compact.Range
	progress
}

func (a *Auditor) replay(ctx context.Context, present Head) (_ *Replayed, err error) {
	served, err := a.Client.Policy(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.checkInHistory(ctx, present, served); err != nil {
		return nil, err
	}
	reader := served.Content.Policy.Reader(a.Client.Reader.Public.Thumbprint)
	if reader == nil {
		return nil, fmt.Errorf("the log's policy does not let key %v read", a.Client.Reader.Public.Thumbprint)
	}
	r := &replayer{Auditor: a, present: present, everything: reader.Everything}
	if r.db, err = sqldb.Open(ctx, a.StateFile+".replay", false); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, r.db.Close()) }()
	if err := r.resume(ctx, reader.Key.Thumbprint); err != nil {
		return nil, fmt.Errorf("%s.replay: %w", a.StateFile, err)
	}

	if err := r.run(ctx); err != nil {
		if _, accused := errors.AsType[*Misbehaviour](err); accused && !present.hasLeaves() {
			return nil, damagedLeaves(present)
		}
		return nil, err
	} else if treeOf(r.tree) != present.Tree {
		return nil, fmt.Errorf("%s.replay is from another history; delete it to replay from the start", a.StateFile)
	}
	if inForce, err := r.rules.Policy(ctx, r.index.View(r.db)); err != nil {
		return nil, err
	} else if inForce != nil && inForce.Position > served.Log.Index {
		return nil, misbehaviourAt(inForce.Position, "the log has this policy, but serves the earlier one of entry %d as in force", served.Log.Index)
	}
	r.Complete = r.everything && r.Hidden == 0
	return &r.Replayed, nil
}

// checkInHistory ties the served policy to the audited tree. An invented one
// could narrow the reader, and make withheld entries look merely hidden.
func (a *Auditor) checkInHistory(ctx context.Context, present Head, served *verify.Report) error {
	at, tree := served.Log.Index, served.Log.Inclusion.Tree
	if at < present.Tree.Size {
		if id, err := readLeaves(present.leaves, at, at+1); err != nil || receipts.Hash(id) == served.EntryID {
			return err
		} else if !present.hasLeaves() {
			return damagedLeaves(present)
		}
	} else if later, err := a.Client.Extension(ctx, present.Tree, tree.Size); err == nil && later == tree || client.IsTransient(err) || ctx.Err() != nil {
		return err
	}
	return misbehaviourAt(at, "the policy that the log serves is not in its history")
}

// The table "replay" holds the progress at position -1, and each policy statement at its own.
const progressRow = -1

func (r *replayer) read(ctx context.Context, position int64) (data []byte, err error) {
	err = r.db.Each(ctx, func(rows *sql.Rows) error { return rows.Scan(&data) }, "SELECT data FROM replay WHERE position = ?", position)
	return data, err
}

func (r *replayer) resume(ctx context.Context, reader keys.Digest) error {
	if err := r.db.Write(ctx, func(tx *sqldb.Tx) error {
		return tx.Exec(ctx, "CREATE TABLE IF NOT EXISTS replay (position INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT")
	}); err != nil {
		return err
	}
	if saved, err := r.read(ctx, progressRow); err != nil {
		return err
	} else if saved != nil {
		if err := json.Unmarshal(saved, &r.progress); err != nil {
			return err
		}
	}
	// What was hidden may be readable now.
	if r.Hidden > 0 && (r.everything || r.Reader != reader) {
		r.progress = progress{}
		if err := r.db.Write(ctx, func(tx *sqldb.Tx) error { return errors.Join(index.Clear(ctx, tx), tx.Exec(ctx, "DELETE FROM replay")) }); err != nil {
			return err
		}
	}
	r.Reader, r.New = reader, 0
	r.rules = register.NewRules(r.Client.Key.Origin, func(ctx context.Context, position uint64) ([]byte, error) { return r.read(ctx, int64(position)) })
	size, err := index.Stored(ctx, r.db)
	if err != nil {
		return err
	} else if r.tree, err = ranges.NewRange(0, size, r.Range); err != nil {
		return err
	}
	r.index, err = index.New(index.DefaultSegmentSize).Sync(ctx, r.db, size)
	return err
}

// run fetches the next statements while it checks the last ones.
func (r *replayer) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start, end := r.index.Size(), r.present.Tree.Size
	fetched := make(chan []opened, 1)
	var fetchErr error
	go func() {
		defer close(fetched)
		for at := start; at < end; {
			var items []opened
			if items, fetchErr = r.fetch(ctx, at, end); fetchErr != nil {
				return
			}
			select {
			case fetched <- items:
				at += uint64(len(items))
			case <-ctx.Done():
				fetchErr = ctx.Err()
				return
			}
		}
	}()
	for items := range fetched {
		if err := r.check(ctx, items); err != nil {
			return err
		}
		r.Auditor.progress("replay", r.index.Size()-start, end-start)
	}
	return fetchErr
}

// opened is a served entry, and the tree that its receipt is for.
type opened struct {
	log.Replayed
	head receipts.Tree
}

func (r *replayer) fetch(ctx context.Context, at, end uint64) ([]opened, error) {
	items, err := r.Client.Statements(ctx, at, min(end-at, wire.MaxBatch))
	if client.IsRefusal(err) && end-at > 1 {
		items, err = r.Client.Statements(ctx, at, 1) // narrow the fault down to its entry
	}
	// A wrong clock or a revocation gives 401 from an honest log.
	if p, ok := errors.AsType[*wire.Problem](err); ok && p.Status == http.StatusUnauthorized {
		return nil, fmt.Errorf("reading from entry %d: %w", at, err)
	} else if err == nil && len(items) == 0 || r.everything && client.IsRefusal(err) {
		return nil, misbehaviourAt(at, "the log withholds the statement: %v", cmp.Or(err, errors.New("it answered with nothing")))
	} else if err != nil {
		return nil, fmt.Errorf("reading from entry %d: %w", at, err)
	}
	ids, err := readLeaves(r.present.leaves, at, at+uint64(len(items)))
	if err != nil {
		return nil, err
	}
	entries := make([]opened, len(items))
	parallel.For(len(items), func(i int) {
		entries[i].Replayed, entries[i].head = r.open(at+uint64(i), receipts.Hash(ids[i*hashSize:]), items[i])
	})
	return entries, nil
}

// check replays the next entries, and saves the progress only if all pass.
func (r *replayer) check(ctx context.Context, items []opened) (err error) {
	first, entries := r.index.Size(), make([]log.Replayed, len(items))
	for i, item := range items {
		entries[i] = item.Replayed
		entries[i].Err = cmp.Or(item.Err, r.followHeads(&entries[i], item.head))
	}
	if err := r.rules.Prepare(ctx, r.index.View(r.db), entries); err != nil {
		return err
	}
	for _, e := range entries {
		if r.New++; e.Statement == nil {
			r.Hidden++
		} else if r.Admitted++; e.Entry != nil && r.Hidden > 0 {
			e.Entry.Admit = r.tolerateHidden(e.Entry.Admit)
		}
	}
	r.Range = slices.Clone(r.tree.Hashes())
	r.index, err = log.Replay(ctx, r.db, r.index, entries, func(tx *sqldb.Tx, added index.View) error { return r.save(ctx, tx, added, first, entries) })
	if failed, ok := errors.AsType[*log.ReplayError](err); ok {
		if m, ok := errors.AsType[*Misbehaviour](failed.Err); ok {
			return m
		} else if register.IsRefusal(failed.Err) {
			return misbehaviourAt(failed.Position, "the log holds a statement that it should not: %v", failed.Err)
		}
	}
	return err
}

// open ties a served statement to its place in the tree, and reads the time of
// its admission from its receipt.
func (r *replayer) open(position uint64, id receipts.Hash, item []byte) (log.Replayed, receipts.Tree) {
	e := log.Replayed{ID: id}
	if p := wire.ParseProblem(item); p != nil {
		if r.everything || !client.IsNotFound(p) {
			e.Err = misbehaviourAt(position, "the log withholds the statement: %v", p)
		}
		return e, receipts.Tree{}
	}
	s, err := statement.Parse(item)
	if err != nil || len(s.Receipts) != 1 {
		e.Err = misbehaviourAt(position, "the log served something other than a statement with its receipt")
		return e, receipts.Tree{}
	}
	inclusion, err := r.Client.Key.VerifyInclusion(s.Receipts[0], id[:])
	if err != nil || inclusion.Index != position || !inclusion.Capsulelog || inclusion.Time.IsZero() {
		e.Err = misbehaviourAt(position, "the statement's receipt is not for this entry")
		return e, receipts.Tree{}
	}
	s.Receipts = nil
	e.Statement, e.At = s.Encode(), inclusion.Time
	return e, inclusion.Tree
}

// followHeads checks that the heads in the receipts cut this very tree into
// batches, and that their clock never runs back.
func (r *replayer) followHeads(e *log.Replayed, head receipts.Tree) error {
	position := r.tree.End()
	appendLeaves(r.tree, e.ID[:])
	if e.Statement != nil {
		if position < r.Head.Size && (head != r.Head || !e.At.Equal(r.HeadTime)) {
			return misbehaviourAt(position, "the receipt is not from the first head that covers the entry")
		} else if e.At.Before(r.HeadTime) {
			return misbehaviourAt(position, "the log's clock runs back, from %v to %v", r.HeadTime, e.At)
		}
		r.Head, r.HeadTime = head, e.At
	}
	if r.tree.End() == r.Head.Size && treeOf(r.tree) != r.Head {
		return misbehaviourAt(position, "the receipt is from another history than the checkpoint")
	}
	return nil
}

func (r *replayer) tolerateHidden(admit log.Admit) log.Admit {
	return func(ctx context.Context, history index.View, at time.Time) (*index.Record, error) {
		record, err := admit(ctx, history, at)
		if record != nil && register.LacksEarlierEntry(err) {
			r.Admitted, r.Unsettled, err = r.Admitted-1, r.Unsettled+1, nil
		}
		return record, err
	}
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
	saved, err := json.Marshal(r.progress)
	if err != nil {
		return err
	}
	return tx.Exec(ctx, upsert, progressRow, saved)
}
