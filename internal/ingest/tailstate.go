package ingest

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
)

// tailState is what a tail keeps across a restart.
type tailState struct {
	// Since is when following began. Rotations from before then are left alone.
	Since     time.Time   `json:"since"`
	Positions []*position `json:"positions"`
	// Shapes are the names under which rotations have been found, from the ledger's folder.
	Shapes []string `json:"shapes,omitempty"`
	// Lost stays until a follower has ended with it, so that a kill does not hide it.
	Lost []string `json:"lost,omitempty"`
}

func (s *tailState) newest() *position {
	if i := slices.IndexFunc(s.Positions, func(p *position) bool { return p.Newest != nil }); i >= 0 {
		return s.Positions[i]
	}
	return nil
}

func (t *tail) stateFile() string { return filepath.Join(t.folder, "positions") }

// load reads the state, or else the positions that the first release kept in oldFile.
func (t *tail) load(oldFile string) error {
	// The file system's clock dates the ledger's files, and lags behind time.Now.
	info, err := os.Stat(t.folder)
	if err != nil {
		return err
	}
	leftovers, _ := fs.Glob(os.DirFS(t.folder), unpackedPattern)
	for _, name := range leftovers {
		_ = os.Remove(filepath.Join(t.folder, name)) // it only takes up room
	}
	data, err := os.ReadFile(t.stateFile())
	if errors.Is(err, os.ErrNotExist) {
		t.Since, t.firstStart = info.ModTime(), true
		return t.upgrade(oldFile)
	}
	if err != nil {
		return err
	}
	if json.Unmarshal(data, &t.tailState, anyName) != nil || slices.ContainsFunc(t.Positions, isDamaged) {
		t.tailState, t.firstStart = tailState{Since: info.ModTime()}, true
		t.lose(fmt.Sprintf("%s is damaged, so capsules in files that %s has been rotated to may be missing from the log", t.stateFile(), t.path))
		return nil //nolint:nilerr // it is reported as a loss
	}
	for _, what := range t.Lost {
		t.warn("%s", what)
	}
	for _, p := range t.Positions {
		p.rewind = p.Memory
	}
	return nil
}

func isDamaged(p *position) bool { return p == nil || p.Offset < 0 }

func (t *tail) upgrade(oldFile string) error {
	var byName map[string]*position
	data, err := os.ReadFile(oldFile)
	if err != nil || json.Unmarshal(data, &byName) != nil {
		return nil //nolint:nilerr // starting at the top is slower, and as correct
	}
	names := slices.Sorted(maps.Keys(byName))
	for i, name := range names {
		if p := byName[name]; !isDamaged(p) {
			t.Positions = append(t.Positions, p)
			if i == len(names)-1 {
				p.Newest = &sighting{Path: t.path}
			}
		}
	}
	if err := t.save(); err != nil {
		return err
	}
	return os.Remove(oldFile)
}

func (t *tail) save() error {
	data, err := json.Marshal(&t.tailState, anyName)
	if err != nil || bytes.Equal(data, t.savedState) {
		return err
	}
	t.savedState = data
	return files.Replace(t.stateFile(), data, 0o600, true)
}
