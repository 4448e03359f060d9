package ingest

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Folder holds registered statements, each with its receipt. Statements are
// private, so the folder and its files are too.
type Folder string

// Create makes the folder if it is missing.
func (f Folder) Create() error { return os.MkdirAll(string(f), 0o700) }

// Save writes a statement under its capsule's id, or else its entry id, and
// returns the path. It never loses what a file held: receipts of the same
// statement are merged, and another statement gets a longer name.
//
// Files are not synced, since the log can give every one of them again.
func (f Folder) Save(s *statement.Statement, capsuleID string) (string, error) {
	id := s.ID()
	names := []string{id.String()}
	if _, ok := keys.ParseHex64(capsuleID); ok {
		names = []string{capsuleID, capsuleID + "." + id.String()}
	}
	var path string
	for _, name := range names {
		path = filepath.Join(string(f), name+".cose")
		existing, err := os.ReadFile(path)
		if errors.Is(err, os.ErrNotExist) {
			break
		} else if err != nil {
			return "", err
		}
		old, damaged := statement.Parse(existing)
		if damaged != nil {
			break
		} else if old.ID() != id {
			continue
		}
		merged := *s
		merged.Receipts = slices.Clone(old.Receipts)
		for _, receipt := range s.Receipts {
			if !slices.ContainsFunc(merged.Receipts, func(other []byte) bool { return bytes.Equal(other, receipt) }) {
				merged.Receipts = append(merged.Receipts, receipt)
			}
		}
		if s = &merged; bytes.Equal(s.Encode(), existing) {
			return path, nil
		}
		break
	}
	return path, files.Replace(path, s.Encode(), 0o600, false)
}
