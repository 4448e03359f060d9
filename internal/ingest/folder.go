package ingest

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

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
// returns the path. It never loses what a file held: receipts and envelopes
// of the same statement are merged, another statement of the capsule gets a longer
// name, and anything else in the way is moved aside.
//
// Files are not synced, since the log can give every one of them again.
func (f Folder) Save(s *statement.Statement, capsuleID string) (string, error) {
	id := s.ID()
	if _, ok := keys.ParseHex64(capsuleID); !ok {
		return f.saveAs(s, id.String(), "")
	}
	return f.saveAs(s, capsuleID, capsuleID+"."+id.String())
}

func (f Folder) saveAs(s *statement.Statement, name, longerName string) (string, error) {
	path := filepath.Join(string(f), name+".cose")
	existing, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return path, files.Replace(path, s.Encode(), 0o600, false)
	} else if err != nil {
		return "", err
	}
	old, damaged := statement.Parse(existing)
	replaceable := false
	switch {
	case damaged == nil && old.ID() == s.ID():
		s, replaceable = merge(old, s)
		if bytes.Equal(s.Encode(), existing) {
			return path, nil
		}
		// Another tool may have added members that Encode does not write.
		replaceable = replaceable && len(old.Encode()) == len(existing)
	case damaged == nil && longerName != "":
		return f.saveAs(s, longerName, "")
	}
	if !replaceable {
		digest := sha256.Sum256(existing)
		if err := os.Rename(path, fmt.Sprintf("%s.%x.old", path, digest[:8])); err != nil {
			return "", err
		}
	}
	return path, files.Replace(path, s.Encode(), 0o600, false)
}
