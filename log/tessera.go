package log

import (
	"context"
	"errors"
	"os"

	formats "github.com/transparency-dev/formats/log"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/tessera"
)

// requestKey finds the request in the context of Add.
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
		if err := r.wait(); err != nil {
			return tessera.Index{}, err
		}
		return tessera.Index{Index: r.Position, IsDup: r.Repeat}, nil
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
