package ingest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
)

const (
	pollInterval = 200 * time.Millisecond
	// stopGrace is how long a follower that is told to stop may take to finish.
	stopGrace = 3 * time.Second
	// statePrefix starts the name of each followed path's folder in Out.
	statePrefix = ".following-"
)

// Follower registers ledgers and memory chains as they are written.
//
// One goroutine reads the files, and copies each new capsule to a queue on disk.
// Another sends the queue to the log. So reading never waits for the log, and
// what has been read is safe from whatever then happens to the ledger.
type Follower struct {
	*Ingester
	// Rotated returns the issuer to sign with from now on, or nil for the same.
	Rotated func() *client.Issuer
	// Warn is called from both goroutines.
	Warn func(format string, args ...any)
}

// source is one followed path, with its folder of state in Out.
type source struct {
	lock   *flock.Flock
	tail   *tail // the reading goroutine's
	queue  *queue
	chains *chains
}

// Follow runs until the context ends. Each path is a JSON Lines file or an SDK's
// ledger folder, and need not exist yet. It returns nil only if the log has
// answered for everything that was written, as far as anyone can tell.
func (f *Follower) Follow(ctx context.Context, paths []string) error {
	var sources []*source
	var names []string
	for _, path := range paths {
		name, err := f.stateName(path)
		if err != nil {
			return err
		}
		if slices.Contains(names, name) {
			continue
		}
		s, err := f.open(path, name)
		if err != nil {
			return err
		}
		defer s.close()
		sources, names = append(sources, s), append(names, name)
	}
	for _, fault := range f.strandedQueues(names) {
		f.Warn("%s", fault)
	}

	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })()
	group, work := errgroup.WithContext(work)
	polled := make(chan struct{}, 1)
	group.Go(func() error { return read(work, ctx.Done(), sources, polled) })
	group.Go(func() error { return newSender(f, sources).run(work, polled) })
	err := group.Wait()
	if errors.Is(err, context.Canceled) {
		err = nil // unfinished says what that left undone
	}
	if err != nil {
		return err
	}
	return unfinished(sources, f.strandedQueues(names))
}

// read polls the sources until it is told to stop, and then once more. It
// signals each round on polled, which it closes at the end.
func read(ctx context.Context, stop <-chan struct{}, sources []*source, polled chan<- struct{}) error {
	defer close(polled)
	for last := false; ; {
		for _, s := range sources {
			if err := s.tail.poll(ctx); err != nil {
				return err
			}
			last = last || s.tail.lostWhileStopped
		}
		if last {
			return nil
		}
		select {
		case polled <- struct{}{}:
		default:
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-stop:
			last = true
		case <-time.After(pollInterval):
		}
	}
}

// unfinished says what has not reached the log, apart from refusals.
func unfinished(sources []*source, faults []string) error {
	for _, s := range sources {
		faults = append(faults, s.tail.faults()...)
		s.tail.Lost = nil
		if err := s.tail.save(); err != nil {
			faults = append(faults, err.Error())
		}
		if s.tail.interrupted || s.queue.hasWaiting() || s.chains.hasWaiting() {
			faults = append(faults, s.tail.path+" is not all registered yet, so run the same command again")
		}
	}
	if faults == nil {
		return nil
	}
	return errors.New(strings.Join(faults, "; "))
}

// stateName tells apart the ledgers and the logs that share one Out. It stays
// the same when a ledger and Out move together.
func (f *Follower) stateName(path string) (string, error) {
	ledger, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	out, err := filepath.Abs(string(f.Out))
	if relative, otherDrive := filepath.Rel(out, ledger); otherDrive == nil {
		ledger = relative
	}
	return statePrefix + f.hashWithLog(ledger), err
}

func (f *Follower) hashWithLog(path string) string {
	digest := sha256.Sum256([]byte(path + "\n" + f.Client.Key.String()))
	return fmt.Sprintf("%x", digest[:8])
}

// strandedQueues names the capsules in Out that were queued for another path or log, and that nobody is sending.
func (f *Follower) strandedQueues(own []string) (faults []string) {
	names, _ := fs.Glob(os.DirFS(string(f.Out)), statePrefix+"*") // the pattern is valid
	for _, name := range names {
		folder := filepath.Join(string(f.Out), name)
		if q, _ := openQueue(folder); slices.Contains(own, name) || !q.hasWaiting() {
			continue
		}
		lock := flock.New(filepath.Join(folder, "lock"))
		if free, _ := lock.TryLock(); free {
			_ = lock.Unlock()
			faults = append(faults, folder+" holds unregistered capsules from a follower of another path or log; run that one again, or delete its *.queued files")
		}
	}
	return faults
}

func (f *Follower) open(path, name string) (s *source, err error) {
	folder := filepath.Join(string(f.Out), name)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	if err := files.SyncDir(string(f.Out)); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(folder, "lock"))
	// Another follower holds it for a moment when it looks for stranded queues.
	moment, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if _, err := lock.TryLockContext(moment, 10*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, fmt.Errorf("another process is following %s into %s", path, f.Out)
	} else if err != nil {
		return nil, err
	}
	s = &source{lock: lock, chains: openChains(folder)}
	s.queue, err = openQueue(folder)
	if err == nil {
		s.tail = &tail{path: path, folder: folder, take: s.take, warn: f.Warn}
		absolute, _ := filepath.Abs(path) // stateName has done the same
		err = s.tail.load(filepath.Join(string(f.Out), ".follow-"+f.hashWithLog(absolute)))
	}
	if err != nil {
		return nil, errors.Join(err, lock.Unlock())
	}
	return s, nil
}

func (s *source) take(lines lines) error {
	if lines.memory {
		s.chains.add(lines)
		return nil
	}
	return s.queue.add(input.Split(lines.file, lines.text, lines.first))
}

func (s *source) close() {
	s.tail.close()
	_ = s.lock.Unlock() // the end of the process unlocks it too
}
