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
	"github.com/capsulelog/capsulelog/verify/witness"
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
	Witnesses *witness.Policy

	Logger      *slog.Logger     // default: slog.Default
	Now         func() time.Time // default: time.Now; no other is held against the database's clock
	SegmentSize int              // default: index.DefaultSegmentSize
}

// Log is an open log. It is safe for concurrent use.
type Log struct {
	config Config
	db     *sqldb.DB
	guard  *guard
	tiles  *lru.Cache[tileID, *tile]
	heads  headCache

	simulatedClock bool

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
// until it has checked it against the key and the fork guard, and asked the witnesses.
func Open(ctx context.Context, config Config) (*Log, error) {
	l, err := open(ctx, config)
	if err != nil {
		return nil, err
	}
	if err = l.loadIndex(ctx); err == nil {
		err = l.start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// open returns a log that has its tree, but no index and no goroutines.
func open(ctx context.Context, config Config) (_ *Log, err error) {
	config.Logger, config.SegmentSize = cmp.Or(config.Logger, slog.Default()), cmp.Or(config.SegmentSize, index.DefaultSegmentSize)
	simulatedClock := config.Now != nil
	if !simulatedClock {
		config.Now = time.Now
	}
	l := &Log{config: config, simulatedClock: simulatedClock, stop: func() {}, queue: queue{wake: make(chan struct{}, 1)}}
	l.witnessed.Store(new(WitnessState))
	if l.tiles, err = lru.New[tileID, *tile](cachedTiles); err != nil {
		return nil, err
	}
	var saved receipts.Tree
	if l.guard, saved, err = openGuard(config.GuardFile, config.Key); err != nil {
		return nil, err
	}
	if l.db, err = sqldb.OpenPrimary(ctx, config.Database, config.Signer == nil); err != nil {
		return nil, errors.Join(err, l.guard.close())
	}
	if err := l.loadTree(ctx, saved); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	if err := l.checkSavedEvidence(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Log) loadTree(ctx context.Context, saved receipts.Tree) (err error) {
	s := &Snapshot{log: l}
	if s.Head, err = l.readDurableHead(ctx, saved); err != nil {
		return err
	} else if s.newFrom = s.Size; s.Size < saved.Size {
		return forkError(saved, s.Tree)
	} else if s.Size == 0 {
		l.snapshot.Store(s)
		return nil
	} else if err := s.checkSignature(l.config.Key); err != nil {
		return err
	} else if s.edge, err = readEdge(ctx, l.db, s.Size); err != nil {
		return err
	} else if s.edge.tree() != s.Tree {
		return fmt.Errorf("%w: the newest entries and tiles do not hash to the head of size %d", sqldb.ErrCorrupt, s.Size)
	}
	if extends, err := s.extends(ctx, saved); err != nil {
		return err
	} else if !extends {
		return forkError(saved, s.Tree)
	}
	l.snapshot.Store(s)
	return l.guard.record(s.Head)
}

func (l *Log) loadIndex(ctx context.Context) (err error) {
	s := *l.Snapshot()
	if s.index, err = index.New(l.config.SegmentSize).Sync(ctx, l.db, s.Size); err != nil {
		return adviseReindex(err)
	}
	l.snapshot.Store(&s)
	return nil
}

// Snapshot returns the latest state that this server knows.
func (l *Log) Snapshot() *Snapshot { return l.snapshot.Load() }

// Key returns the log's public key.
func (l *Log) Key() *receipts.LogKey { return l.config.Key }

// start opens the log through Tessera and starts its goroutines.
func (l *Log) start(ctx context.Context) error {
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	l.stop = stop
	// This comes before the sequencer, so the witnesses are heard before anything is signed.
	if err := l.startWitnessing(ctx, running); err != nil {
		return err
	}
	if l.config.Signer != nil {
		// These options have no witnesses, because they sign inside the transaction.
		options := tessera.NewAppendOptions().WithCheckpointSigner(l.config.Signer.Checkpoints())
		// Tessera's shutdown waits for a checkpoint to cover what was added,
		// which is always so here.
		appender, _, _, err := tessera.NewAppender(running, driver{l}, options)
		if err != nil {
			return err
		}
		l.add = appender.Add
		l.setTrouble(checkNotBehind(l.Now(), l.Snapshot().Head))
		l.background.Go(func() { l.sequence(context.WithoutCancel(ctx)) })
	}
	l.background.Go(func() { l.maintain(running) })
	l.background.Go(func() {
		every(running, 500*time.Millisecond, func() {
			if err := l.guard.sync(); err != nil {
				l.setTrouble(err)
			}
		})
	})
	return nil
}

// Close commits what is queued, and releases the database.
func (l *Log) Close() error {
	l.queue.close()
	l.stop()
	l.background.Wait()
	return errors.Join(l.db.Close(), l.guard.close())
}
