package ingest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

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
	var positions map[string]position
	if saved, err := os.ReadFile(stateFile); err != nil || json.Unmarshal(saved, &positions) != nil || positions == nil {
		positions = map[string]position{} // starting over is slower, and as correct
	}

	refusals := false
	for ctx.Err() == nil {
		idle := true
		for _, path := range LedgerFiles(ledger) {
			before := positions[filepath.Base(path)]
			items, after, err := readNew(path, before)
			if err != nil {
				return err
			} else if after == before {
				continue
			}
			jobs := Jobs(&input.Source{Kind: input.Ledger, Items: items})
			if err := in.Run(ctx, jobs); ctx.Err() != nil {
				return nil //nolint:nilerr // stopping is not a failure
			} else if err != nil {
				return err
			}
			positions[filepath.Base(path)], idle = after, false
			if refusals = refusals || slices.ContainsFunc(jobs, func(job *Job) bool { return job.Err != nil }); !refusals {
				if err := savePositions(stateFile, positions, jobs); err != nil {
					return err
				}
			}
			break // finish a segment before the next, which holds its children
		}
		if idle {
			select {
			case <-ctx.Done():
			case <-time.After(pollInterval):
			}
		}
	}
	return nil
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
	if errors.Is(err, os.ErrNotExist) {
		return nil, at, nil
	} else if err != nil {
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
