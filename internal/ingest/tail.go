package ingest

import (
	"bytes"
	"context"
	"errors"
	"os"
	"slices"
	"time"
)

// lines is new text of a ledger or a memory chain.
type lines struct {
	file   string
	first  int // the number of its first line
	text   []byte
	memory bool
}

// tail reads what is appended at one path, across rotations and restarts.
type tail struct {
	path   string
	folder string // for its state
	// take has the lines safe when it returns. Only then does a position move on.
	take func(lines) error
	warn func(format string, args ...any)

	tailState
	savedState []byte
	firstStart bool
	started    bool // a poll has run to its end

	// previous is the last poll's files, so that the unchanged need not be opened.
	previous []*ledgerFile
	failed   []*ledgerFile // rotated files that could not be read just now
	// held keeps the newest file and the one before it open, to read them to the
	// end wherever they go. A writer may keep a file open after its rotation too.
	held []*os.File

	unreadable       []string
	lostWhileStopped bool
	interrupted      bool
}

// poll passes on all that is new, the oldest file first. A fault of the ledger
// is reported and left for the next poll; an error is one of the follower's own.
func (t *tail) poll(ctx context.Context) error {
	t.interrupted = true
	list, unreadable, err := t.survey()
	defer closeAll(list)
	switch {
	case errors.Is(err, errChanged):
		return nil
	case err != nil:
		t.setUnreadable([]string{err.Error()})
		return nil
	}
	t.setUnreadable(unreadable)
	for _, f := range list {
		err := t.drain(ctx, f)
		if errors.Is(err, errChanged) {
			return nil
		}
		if err != nil {
			return err
		}
	}
	t.remember(list)
	t.started, t.interrupted = true, false
	return t.save()
}

// drain passes on a file's new lines. A crash before a position is saved only
// makes the next start pass them on again.
func (t *tail) drain(ctx context.Context, f *ledgerFile) error {
	if f.at == nil {
		// An earlier file of this poll may have been a copy of it.
		if err := f.locate(t.Positions); err != nil {
			return errChanged
		}
	}
	if f.done {
		return nil
	}
	if f.at == nil {
		f.at = new(position)
		t.Positions = append(t.Positions, f.at)
	}
	if f.at.rewind {
		*f.at = position{Newest: f.at.Newest}
	}
	for {
		// The SDK cuts off a last line that has no newline, however whole it is.
		text, after, err := f.at.next(f.content, f.size, f.role == segment)
		if err != nil {
			return err
		}
		if after.Offset == f.at.Offset {
			return t.finish(f, text)
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if f.at.Offset == 0 {
			text = bytes.TrimPrefix(text, []byte("\ufeff"))
			after.Memory = isMemoryChain(text)
		}
		if after.Memory {
			// A root that is logged and then lost in a power cut would fork the chain for good.
			_ = f.content.Sync() // not every system syncs for a reader
		}
		if err := t.take(lines{f.path, f.at.Lines + 1, text, after.Memory}); err != nil {
			return err
		}
		*f.at = after
		if after.Offset < f.size { // the poll saves the last step
			if err := t.save(); err != nil {
				return err
			}
		}
	}
}

// finish deals with a file's unfinished last line. In a rotated file that has
// come to rest, it is passed on, to be reported as torn. The position stays
// before it, in case its writer ends it after all.
func (t *tail) finish(f *ledgerFile, rest []byte) error {
	if len(bytes.TrimSpace(rest)) > 0 && f.at.Torn != f.size {
		if f.isCurrent() || time.Since(f.info.ModTime()).Abs() < timeSlack {
			return nil
		}
		if err := t.take(lines{f.path, f.at.Lines + 1, rest, f.at.Memory}); err != nil {
			return err
		}
		f.at.Torn = f.size
	}
	f.done = true
	if f.isPacked() {
		f.at.Packed = f.packed
	}
	return nil
}

// remember keeps the positions of the files that are left, and holds the newest open.
func (t *tail) remember(list []*ledgerFile) {
	t.previous, t.Positions = list, nil
	for _, f := range list {
		if f.at != nil && !slices.Contains(t.Positions, f.at) {
			f.at.Newest = nil
			t.Positions = append(t.Positions, f.at)
		}
	}
	if len(list) == 0 || !list[len(list)-1].isCurrent() {
		return
	}
	last := list[len(list)-1]
	last.at.Newest = &sighting{last.path, last.info.ModTime(), inode(last.info)}
	isLast := func(held *os.File) bool {
		info, err := held.Stat()
		return err == nil && os.SameFile(info, last.info)
	}
	if canHoldOpen && !slices.ContainsFunc(t.held, isLast) {
		t.held, last.content = append(t.held, last.content), nil
	}
	if len(t.held) > 2 {
		t.held[0].Close()
		t.held = t.held[1:]
	}
}

// lose tells of a loss now, and again when the follower stops.
func (t *tail) lose(what string) {
	if slices.Contains(t.Lost, what) {
		return
	}
	t.warn("%s", what)
	t.Lost = append(t.Lost, what)
	if !t.started {
		t.lostWhileStopped = true
	}
}

func (t *tail) setUnreadable(faults []string) {
	for _, fault := range faults {
		if !slices.Contains(t.unreadable, fault) {
			t.warn("%s; trying again", fault)
		}
	}
	t.unreadable = faults
}

// faults says what may be missing from the log.
func (t *tail) faults() []string { return slices.Concat(t.Lost, t.unreadable) }

func (t *tail) close() {
	for _, file := range t.held {
		file.Close()
	}
}

func closeAll(list []*ledgerFile) {
	for _, f := range list {
		f.close()
	}
}
