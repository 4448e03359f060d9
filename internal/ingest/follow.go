package ingest

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/receipts"
)

const (
	pollInterval = 200 * time.Millisecond
	readAtOnce   = 16 << 20
	// markBytes before a position are hashed, to notice a file that was replaced.
	markBytes = 1024
)

// position is how far one file has been read.
type position struct {
	Offset int64         `json:"offset"`
	Lines  int           `json:"lines"`
	Mark   receipts.Hash `json:"mark"`
}

// Follow registers a ledger's capsules as they are written, until the context
// ends. ledger is a JSON Lines file or an SDK's ledger folder, and need not
// exist yet.
//
// A restart resumes from the first refusal, if there was one, so that a capsule
// refused for want of an enrolment is not lost.
func (in *Ingester) Follow(ctx context.Context, ledger string) error {
	absolute, err := filepath.Abs(ledger)
	if err != nil {
		return err
	}
	name := sha256.Sum256([]byte(absolute + "\n" + in.Client.Key.String()))
	stateFile := filepath.Join(string(in.Out), fmt.Sprintf(".follow-%x", name[:8]))
	f := &follower{Ingester: in, stateFile: stateFile, drained: map[string]os.FileInfo{}}
	if saved, err := os.ReadFile(stateFile); err != nil || json.Unmarshal(saved, &f.positions) != nil || f.positions == nil {
		f.positions = map[string]position{} // starting over is slower, and as correct
	}
	for {
		// A segment is finished before the next, which holds its children.
		for _, path := range LedgerFiles(ledger) {
			if err := f.drain(ctx, path); ctx.Err() != nil {
				return nil //nolint:nilerr // stopping is not a failure
			} else if err != nil {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollInterval):
		}
	}
}

type follower struct {
	*Ingester
	stateFile string
	positions map[string]position
	// drained has each file as it was when it had nothing new, so that a poll
	// need not open every old segment.
	drained  map[string]os.FileInfo
	refusals bool
}

// drain registers what is new in a file, until nothing is.
func (f *follower) drain(ctx context.Context, path string) error {
	name := filepath.Base(path)
	info, _ := os.Stat(path) // readNew reports what is wrong
	if old := f.drained[name]; os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return nil
	}
	for {
		items, after, err := readNew(path, f.positions[name])
		if errors.Is(err, os.ErrNotExist) {
			return nil // it is being replaced
		} else if err != nil {
			return err
		} else if after == f.positions[name] {
			f.drained[name] = info
			return nil
		}
		jobs := Jobs(&input.Source{Kind: input.Ledger, Items: items})
		if err := cmp.Or(f.Run(ctx, jobs), ctx.Err()); err != nil {
			return err
		}
		f.positions[name] = after
		if f.refusals = f.refusals || slices.ContainsFunc(jobs, func(job *Job) bool { return job.Err != nil }); !f.refusals {
			if err := savePositions(f.stateFile, f.positions, jobs); err != nil {
				return err
			}
		}
	}
}

// savePositions first syncs the receipts, since nothing will fetch them again.
func savePositions(path string, positions map[string]position, jobs []*Job) error {
	for _, job := range jobs {
		if err := files.Sync(job.Saved); err != nil {
			return err
		}
	}
	data, err := json.Marshal(positions)
	if err != nil {
		return err
	}
	return files.Replace(path, data, 0o600, true)
}

// LedgerFiles returns the files that Follow reads now.
func LedgerFiles(ledger string) []string {
	if info, err := os.Stat(ledger); err != nil {
		return nil
	} else if info.IsDir() {
		return input.Segments(ledger)
	}
	return []string{ledger}
}

// readNew returns the whole lines after a position. A half-written line stays
// for the next call.
func readNew(path string, at position) ([]input.Item, position, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, at, err
	}
	defer file.Close()
	from := max(at.Offset-markBytes, 0)
	data, err := io.ReadAll(io.NewSectionReader(file, from, markBytes+readAtOnce))
	if err != nil {
		return nil, at, err
	}
	seen := int(at.Offset - from)
	if at.Offset != 0 && (seen < 0 || len(data) < seen || sha256.Sum256(data[:seen]) != at.Mark) {
		return readNew(path, position{})
	}
	end := max(bytes.LastIndexByte(data, '\n')+1, seen)
	if rest := jsontext.Value(data[end:]); rest.Kind() == '{' && rest.IsValid() || end == seen && len(rest) >= readAtOnce {
		end = len(data) // whole but for its newline, or too long to ever be a capsule
	} else if end == seen {
		return nil, at, nil
	}
	text, err := files.Decode(data[seen:end])
	next := position{from + int64(end), at.Lines + bytes.Count(text, []byte("\n")), sha256.Sum256(data[max(end-markBytes, 0):end])}
	return input.Split(path, text, at.Lines+1), next, err
}
