package log

import (
	"context"
	"errors"
	"os"
	"time"

	formats "github.com/transparency-dev/formats/log"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/tessera"
)

// start opens the log through Tessera and starts its goroutines.
func (l *Log) start(ctx context.Context) error {
	running, stop := context.WithCancel(ctx)
	l.stop = stop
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
		l.background.Go(func() { l.sequence(ctx) })
	}
	l.background.Go(func() { l.maintain(running) })
	l.background.Go(func() {
		every(running, 500*time.Millisecond, func() {
			if err := l.guard.sync(); err != nil {
				l.setTrouble(err)
			}
		})
	})
	if l.config.Witnesses != nil {
		l.background.Go(func() { l.witness(running) })
	}
	return nil
}

// Add queues an entry, and returns a function that waits until it is durable
// or refused. Entries are placed in the order of the calls to Add.
//
// After any error but a refusal the entry may still be in the log. Adding it
// again is safe, and tells.
func (l *Log) Add(ctx context.Context, e *Entry) func() (Added, error) {
	if l.add == nil {
		return func() (Added, error) { return Added{}, ErrReadOnly }
	}
	r := &request{entry: e, done: make(chan struct{})}
	future := l.add(context.WithValue(ctx, requestKey{}, r), tessera.NewEntry(e.ID[:]))
	return func() (Added, error) {
		_, err := future()
		return r.Added, err
	}
}

// Gather keeps a commit from starting until done is called, so that a client's
// batch is not split over several heads. The caller must not wait for an entry meanwhile.
func (l *Log) Gather() (done func()) {
	l.queue.gathering.RLock()
	return l.queue.gathering.RUnlock
}

// requestKey carries the statement and its check past Tessera, whose entries
// hold only the leaf.
type requestKey struct{}

// driver is the log as Tessera sees it. It answers from memory, because
// Tessera asks all the time.
type driver struct{ log *Log }

func (d driver) Appender(_ context.Context, options *tessera.AppendOptions) (*tessera.Appender, tessera.LogReader, error) {
	d.log.signCheckpoint = options.CheckpointPublisher(d, nil)
	return &tessera.Appender{Add: d.add}, d, nil
}

func (d driver) add(ctx context.Context, _ *tessera.Entry) tessera.IndexFuture {
	r := ctx.Value(requestKey{}).(*request)
	if err := d.log.queue.push(r); err != nil {
		return func() (tessera.Index, error) { return tessera.Index{}, err }
	}
	return func() (tessera.Index, error) {
		<-r.done
		return tessera.Index{Index: r.Position, IsDup: r.Repeat}, r.err
	}
}

func (d driver) ReadCheckpoint(context.Context) ([]byte, error) {
	if checkpoint, err := d.log.checkpoint(d.log.Snapshot()); err == nil {
		return checkpoint, nil
	}
	// Tessera reads only the size from this, and would log an error as a fault.
	return formats.Checkpoint{Origin: d.log.Key().Origin, Hash: rfc6962.DefaultHasher.EmptyRoot()}.Marshal(), nil
}

func (d driver) ReadTile(ctx context.Context, level, index uint64, width uint8) ([]byte, error) {
	return notExist(d.log.Snapshot().Tile(ctx, level, index, width))
}

func (d driver) ReadEntryBundle(ctx context.Context, index uint64, width uint8) ([]byte, error) {
	return notExist(d.log.Snapshot().EntryBundle(ctx, index, width))
}

func (d driver) NextIndex(context.Context) (uint64, error) { return d.log.Snapshot().Size, nil }

func (d driver) IntegratedSize(ctx context.Context) (uint64, error) { return d.NextIndex(ctx) }

func notExist(data []byte, err error) ([]byte, error) {
	if errors.Is(err, ErrNotFound) {
		return nil, os.ErrNotExist
	}
	return data, err
}
