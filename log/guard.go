package log

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/gofrs/flock"

	"github.com/capsulelog/capsulelog/receipts"
)

// guard keeps the latest head that this server has signed or seen, outside the
// database, so that a restored or swapped database cannot make it sign a fork.
type guard struct {
	file     *os.File
	lock     *flock.Flock
	unsynced atomic.Bool
	failure  atomic.Pointer[error] // of the last sync
	// seen can be ahead of the log's snapshot. Log.advancing guards it.
	seen receipts.Tree
}

// openGuard returns the guard and its tree, which has size 0 on a new server.
func openGuard(path string, key *receipts.LogKey) (_ *guard, saved receipts.Tree, err error) {
	g := &guard{lock: flock.New(path + ".lock")}
	if locked, err := g.lock.TryLock(); err != nil {
		return nil, saved, err
	} else if !locked {
		return nil, saved, fmt.Errorf("another server is using %s; each server needs a data folder of its own", path)
	}
	if g.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600); err != nil {
		return nil, saved, errors.Join(err, g.lock.Unlock())
	}
	checkpoint, err := io.ReadAll(g.file)
	if err == nil && len(checkpoint) > 0 {
		saved, err = key.OpenCheckpoint(checkpoint)
	}
	if err != nil {
		return nil, saved, errors.Join(fmt.Errorf("fork guard %s: %w", path, err), g.close())
	}
	return g, saved, nil
}

// record overwrites the file in place. A checkpoint fits in one disk sector
// and never gets shorter, so a crash leaves the old one or the new one.
func (g *guard) record(head *Head) error {
	g.seen = head.Tree
	if _, err := g.file.WriteAt(head.Checkpoint, 0); err != nil {
		return fmt.Errorf("fork guard: %w", err)
	}
	g.unsynced.Store(true)
	return g.err()
}

func (g *guard) err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func (g *guard) sync() error {
	if !g.unsynced.Swap(false) {
		return nil
	} else if err := g.file.Sync(); err != nil {
		g.unsynced.Store(true)
		g.failure.Store(new(fmt.Errorf("fork guard: %w", err)))
	} else {
		g.failure.Store(nil)
	}
	return g.err()
}

func (g *guard) close() error { return errors.Join(g.sync(), g.file.Close(), g.lock.Unlock()) }
