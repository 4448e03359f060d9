package ingest

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// failurePause keeps a damaged archive from being unpacked at every poll.
const failurePause = 10 * time.Second

// survey finds the position of each file, and notices if the newest one is gone.
func (t *tail) survey() (list []*ledgerFile, unreadable []string, err error) {
	if !t.started {
		t.learnFolders()
	}
	listed, earlier, err := t.list()
	if err != nil {
		return nil, nil, err
	}
	if list, unreadable, err = t.openAll(listed); err != nil {
		return list, nil, err
	}
	newest := t.newest()
	hasName := func(f *ledgerFile) bool { return f.at == newest && !f.stale && f.role != unlinked }
	astray := newest != nil && (newest.Offset > 0 && !slices.ContainsFunc(list, hasName) || newest.Offset == 0 && isGone(newest, list))
	if astray && t.search(newest) {
		closeAll(list)
		return t.survey()
	}
	// A file can slip past a listing while it is renamed. That must not pass for
	// its loss, nor put its lines after later ones.
	if !slices.EqualFunc(list, t.previous, (*ledgerFile).sameAs) || newest != nil && isGone(newest, list) {
		again, _, err := t.list()
		if err != nil || !slices.EqualFunc(listed, again, (*ledgerFile).sameAs) {
			return list, nil, errChanged
		}
	}
	if newest != nil {
		t.nameLosses(newest, list)
	}
	if t.firstStart {
		t.firstStart = false
		for _, f := range earlier {
			t.warn("skipped %s: it was rotated before %s was first followed; register it without --follow", f.path, t.path)
		}
	}
	if !t.started && !slices.ContainsFunc(list, (*ledgerFile).isCurrent) {
		t.warn("%s is not a ledger file or a capsule-emit ledger folder yet; waiting for it", t.path)
	}
	return list, unreadable, nil
}

// openAll opens the files that may have changed. It goes on without a rotated
// file that it cannot read.
func (t *tail) openAll(listed []*ledgerFile) (list []*ledgerFile, unreadable []string, err error) {
	t.failed = slices.DeleteFunc(t.failed, func(f *ledgerFile) bool { return time.Since(f.failedAt) > failurePause })
	for i, f := range listed {
		// The last is always looked at, since a size and a time can miss a rewrite.
		if j := slices.IndexFunc(t.previous, f.unchangedSince); j >= 0 && t.previous[j].done && i < len(listed)-1 {
			if before := t.previous[j]; !f.isCurrent() || !before.stale {
				f.at, f.stale, f.done = before.at, before.stale, true
				list = append(list, f)
				continue
			}
		}
		if j := slices.IndexFunc(t.failed, f.unchangedSince); j >= 0 {
			unreadable = append(unreadable, t.failed[j].fault)
			continue
		}
		err := f.open(t.Positions, t.folder)
		if err == nil {
			list = append(list, f)
			continue
		}
		f.close()
		switch {
		case errors.Is(err, os.ErrNotExist):
			return list, nil, errChanged
		case errors.Is(err, errChanged) || f.isCurrent():
			return list, nil, err
		}
		f.fault, f.failedAt = err.Error(), time.Now()
		t.failed, unreadable = append(t.failed, f), append(unreadable, f.fault)
	}
	return list, unreadable, nil
}

// nameLosses looks for what should lie between the last poll and this one.
func (t *tail) nameLosses(newest *position, list []*ledgerFile) {
	last := newest.Newest.Path
	if isGone(newest, list) {
		t.lose(fmt.Sprintf("%s was truncated, moved or deleted, and no copy of it is in or just below its folder: whatever was written to it after line %d is missing from the log", last, newest.Lines))
		newest.Newest = nil
	}
	for _, f := range list {
		if f.role != segment || segmentNumber(last) == 0 || segmentNumber(f.path) <= segmentNumber(last) {
			continue
		}
		if segmentNumber(f.path) > segmentNumber(last)+1 {
			t.lose(fmt.Sprintf("the segments between %s and %s were removed unread, so their capsules are missing from the log", last, f.path))
		}
		last = f.path
	}
}

// segmentNumber is 0 for a name that is not the SDK's.
func segmentNumber(path string) (number int) {
	_, _ = fmt.Sscanf(filepath.Base(path), "seg-%d.jsonl", &number)
	return number
}

// isGone reports whether none of the files can be the one that was newest.
func isGone(newest *position, list []*ledgerFile) bool {
	return !slices.ContainsFunc(list, func(f *ledgerFile) bool {
		if newest.Offset > 0 {
			return f.at == newest && !f.stale
		}
		unread := f.at == nil || f.at.Offset == 0
		rotatedSince := f.role == rotated && unread && !f.info.ModTime().Before(newest.Newest.Modified.Truncate(time.Second))
		return rotatedSince || inode(f.info) == newest.Newest.Inode
	})
}
