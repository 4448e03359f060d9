// Package log is an append-only Merkle tree in SQL: a Tessera storage driver
// that commits each statement together with its leaf and a signed head.
//
// It knows nothing of capsules. The caller decides what to admit, inside the
// transaction that fixes the entry's position.
package log

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/transparency-dev/tessera"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
)

var (
	// ErrNotFound reports an entry, head or tile that the log does not have.
	ErrNotFound = errors.New("not found")
	// ErrBusy reports a full queue. Try again shortly.
	ErrBusy = fmt.Errorf("the queue is full: %w", tessera.ErrPushback)
	// ErrReadOnly reports a write to a server that holds no private key.
	ErrReadOnly = errors.New("this server is read-only")
	// ErrWrongKey reports a database that holds another log.
	ErrWrongKey = errors.New("the database holds a log that this key did not sign")
	// ErrFork reports a database that does not extend a head that this server
	// has seen. The server signs nothing after that; see docs/operations.md.
	ErrFork = errors.New("fork guard")

	errClosed = errors.New("the log is shutting down")
)

const cachedTiles = 1024 // at most 24 KiB each

// Config says where a log is and who signs it.
type Config struct {
	// Database is a PostgreSQL URL or the path of a SQLite file.
	Database string
	// GuardFile holds this server's fork guard. It must not be restored with the database.
	GuardFile string
	Key       *receipts.LogKey
	// Signer is nil for a read-only server.
	Signer *receipts.Signer
	// Witnesses, if set, must cosign a head before Checkpoint returns it.
	Witnesses *tessera.WitnessGroup

	Logger      *slog.Logger     // default: slog.Default
	Now         func() time.Time // default: time.Now
	SegmentSize int              // default: index.DefaultSegmentSize
}

// Log is an open log. It is safe for concurrent use.
type Log struct {
	config Config
	db     *sqldb.DB
	guard  *guard
	tiles  *lru.Cache[tileID, *tile]
	heads  headCache

	// advancing is held while the snapshot is being replaced: for a whole write
	// transaction, or to catch up with other servers.
	advancing sync.Mutex
	snapshot  atomic.Pointer[Snapshot]
	// trouble is why the log cannot write. ErrFork and ErrReplaced are final.
	trouble atomic.Pointer[error]

	queue          queue
	add            tessera.AddFn
	signCheckpoint func(ctx context.Context, size uint64, root []byte) ([]byte, error)
	witnessed      atomic.Pointer[WitnessState]

	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open opens a log, which may be empty. It trusts nothing in the database
// until it has checked it against the key and the fork guard.
func Open(ctx context.Context, config Config) (*Log, error) {
	l, err := open(ctx, config)
	if err != nil {
		return nil, err
	}
	if err = l.loadIndex(ctx); err == nil {
		err = l.start(context.WithoutCancel(ctx))
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// open returns a log that has its tree, but no index and no goroutines.
func open(ctx context.Context, config Config) (_ *Log, err error) {
	config.Logger, config.SegmentSize = cmp.Or(config.Logger, slog.Default()), cmp.Or(config.SegmentSize, index.DefaultSegmentSize)
	if config.Now == nil {
		config.Now = time.Now
	}
	l := &Log{config: config, stop: func() {}, queue: queue{wake: make(chan struct{}, 1)}}
	l.witnessed.Store(new(WitnessState))
	if l.tiles, err = lru.New[tileID, *tile](cachedTiles); err != nil {
		return nil, err
	}
	var saved receipts.Tree
	if l.guard, saved, err = openGuard(config.GuardFile, config.Key); err != nil {
		return nil, err
	}
	if l.db, err = sqldb.Open(ctx, config.Database, config.Signer == nil); err != nil {
		return nil, errors.Join(err, l.guard.close())
	}
	if err := l.loadTree(ctx, saved); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) loadTree(ctx context.Context, saved receipts.Tree) (err error) {
	s := &Snapshot{log: l}
	if s.Head, err = readLatestHead(ctx, l.db); err != nil {
		return err
	} else if s.newFrom = s.Size; s.Size < saved.Size {
		return forkError(saved, s.Tree)
	} else if s.Size == 0 {
		l.snapshot.Store(s)
		return nil
	} else if err := l.checkSignature(s.Head); err != nil {
		return err
	} else if s.edge, err = readEdge(ctx, l.db, s.Size); err != nil {
		return err
	} else if s.edge.tree() != s.Tree {
		return fmt.Errorf("%w: the newest entries and tiles do not hash to the head of size %d", sqldb.ErrCorrupt, s.Size)
	}
	if saved.Size > 0 {
		if path, err := s.consistencyPath(ctx, saved.Size, s.Size); err != nil {
			return err
		} else if !s.Extends(saved, path) {
			return forkError(saved, s.Tree)
		}
	}
	l.snapshot.Store(s)
	return l.guard.record(s.Head)
}

func (l *Log) loadIndex(ctx context.Context) (err error) {
	s := *l.Snapshot()
	if s.index, err = index.New(l.config.SegmentSize).Sync(ctx, l.db, s.Size); err != nil {
		return fmt.Errorf("%w; `logserver reindex` rebuilds the index", err)
	}
	l.snapshot.Store(&s)
	return nil
}

func (l *Log) checkSignature(head *Head) error {
	if tree, err := l.config.Key.OpenCheckpoint(head.Checkpoint); err != nil || tree != head.Tree {
		return ErrWrongKey
	}
	return nil
}

func forkError(seen, stored receipts.Tree) error {
	return fmt.Errorf("%w: this server has seen the head of size %d, and the database's head of size %d does not extend it; "+
		"the database was restored from an older backup or replaced, so nothing will be signed (see docs/operations.md)", ErrFork, seen.Size, stored.Size)
}

// catchUp brings the snapshot to the database's latest head: one from another
// server, or our own after a commit whose outcome was unknown. The caller
// holds l.advancing.
func (l *Log) catchUp(ctx context.Context, db sqldb.Reader) (*Snapshot, error) {
	old := l.Snapshot()
	head, err := readLatestHead(ctx, db)
	seen := l.guard.seen
	if err != nil || head.Tree == seen && old.Size == seen.Size {
		return old, err
	} else if head.Size <= seen.Size && head.Tree != seen {
		return nil, forkError(seen, head.Tree)
	} else if err := l.checkSignature(head); err != nil {
		return nil, err
	}
	s := &Snapshot{Head: head, log: l, edge: old.edge, newFrom: head.Size}
	for s.edge.size < head.Size {
		to := min(head.Size, s.edge.size+maxBatch)
		if s.edge.size < seen.Size {
			to = min(to, seen.Size)
		}
		ids, err := readRow(ctx, db, 0, s.edge.size, to)
		if err != nil {
			return nil, err
		} else if s.edge, _ = s.edge.extend(ids); to == seen.Size && s.edge.tree() != seen {
			break
		}
	}
	if s.edge.tree() != head.Tree {
		// Damage can be repaired, where a fork is final, so tell them apart.
		if err := walk(ctx, db, old.Size, head.Size, func([]Stored, []*Head) error { return nil }); err != nil {
			return nil, err
		}
		return nil, forkError(old.Tree, head.Tree)
	}
	// Sync advances state that snapshots share, so nothing after it may fail.
	if err := l.guard.record(head); err != nil {
		return nil, err
	} else if s.index, err = old.index.Sync(ctx, db, head.Size); err != nil {
		return nil, err
	}
	l.snapshot.Store(s)
	return s, nil
}

// Snapshot returns the latest state that this server knows.
func (l *Log) Snapshot() *Snapshot { return l.snapshot.Load() }

// Refresh returns a state that includes every commit so far, by any server.
func (l *Log) Refresh(ctx context.Context) (*Snapshot, error) {
	s := l.Snapshot()
	if !l.db.Shared {
		return s, nil
	}
	head, err := readLatestHead(ctx, l.db)
	if err != nil || head.Tree == s.Tree {
		return s, err
	}
	overtaken := func() bool { return head.Size > s.Size && l.Snapshot().Size >= head.Size }
	if overtaken() {
		return l.Snapshot(), nil
	}
	l.advancing.Lock()
	defer l.advancing.Unlock()
	if overtaken() { // by whoever held the lock
		return l.Snapshot(), nil
	} else if err := l.halted(); err != nil {
		return nil, err
	}
	s, err = l.catchUp(ctx, l.db)
	if isFinal(err) {
		l.setTrouble(err)
	}
	return s, err
}

// Key returns the log's public key.
func (l *Log) Key() *receipts.LogKey { return l.config.Key }

// Ready returns nil if the log can do its job: write, or for a read-only
// server, follow the database.
func (l *Log) Ready() error {
	if err := l.trouble.Load(); err != nil {
		return *err
	}
	return l.guard.err()
}

func isFinal(err error) bool { return errors.Is(err, ErrFork) || errors.Is(err, sqldb.ErrReplaced) }

func (l *Log) halted() error {
	if err := l.Ready(); isFinal(err) {
		return err
	}
	return nil
}

func (l *Log) setTrouble(err error) {
	for {
		before := l.trouble.Load()
		if before == nil && err == nil || before != nil && isFinal(*before) {
			return
		}
		after := &err
		if err == nil {
			after = nil
		}
		if !l.trouble.CompareAndSwap(before, after) {
			continue
		}
		if err == nil {
			l.config.Logger.Info("the log has recovered")
		} else if before == nil || isFinal(err) {
			l.config.Logger.Error("the log cannot advance", "error", err)
		}
		return
	}
}

// Close commits what is queued, and releases the database.
func (l *Log) Close() error {
	l.queue.close()
	l.stop()
	l.background.Wait()
	return errors.Join(l.db.Close(), l.guard.close())
}
