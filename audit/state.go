package audit

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/statement"
)

const stateVersion = 1

// state is the content of the state file.
type state struct {
	Version    int    `json:"version"`
	Checkpoint string `json:"checkpoint"`
	// Edge is the tree's compact range, as the rows of its unfinished tiles.
	Edge [][]byte `json:"edge"`
}

// loadState returns a head of size 0 if there is no state file yet.
func loadState(path string, key *receipts.LogKey) (Head, *tiling, error) {
	head := Head{Name: path, leaves: path + ".leaves"}
	t, err := files.Parse(path, func(data []byte) (_ *tiling, err error) {
		var s state
		if err := json.Unmarshal(data, &s); err != nil || s.Version == 0 {
			return nil, errors.New("not an audit state file")
		} else if s.Version > stateVersion {
			return nil, errors.New("the audit state is from a newer capsulelog")
		} else if head.Tree, err = key.OpenCheckpoint([]byte(s.Checkpoint)); err != nil {
			return nil, err
		}
		head.Signed.Checkpoint = s.Checkpoint
		return resumeTiling(s.Edge, head.Tree)
	})
	if errors.Is(err, os.ErrNotExist) {
		return head, newTiling(), errors.Join(checkLeavesName(head.leaves), checkLeavesName(head.leaves+".new"))
	}
	return head, t, err
}

// checkLeavesName keeps a first audit from writing over someone else's file. A
// leaves file may be there from a run that stopped. It has no header, but it is
// a whole number of hashes, and hashes are neither text nor a statement.
func checkLeavesName(path string) error {
	if !files.Exists(path) {
		return nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	start, err := files.Start(path, 1<<20)
	if err != nil {
		return err
	}
	_, notStatement := statement.Parse(start)
	isText := utf8.Valid(start) && len(bytes.Trim(start, "\x00")) > 0 // a power cut can leave zeros
	if info.Size()%hashSize != 0 || isText || notStatement == nil {
		return fmt.Errorf("%s exists already, and is not an audit's file; move it, or choose another state file", path)
	}
	return nil
}

func (a *Auditor) saveState(saved, present Head, t *tiling) error {
	if saved.Signed.Checkpoint == present.Signed.Checkpoint {
		return nil
	}
	data, err := json.Marshal(state{stateVersion, present.Signed.Checkpoint, t.rows}, jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	return files.Replace(a.StateFile, append(data, '\n'), 0o644, true)
}
