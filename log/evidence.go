package log

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/receipts"
)

// evidenceFile keeps a checkpoint that proved a fork, so that a restart does not
// forget it while the witness is away. The guard's own head stays as it is.
func (l *Log) evidenceFile() string { return l.config.GuardFile + ".evidence" }

// haltIfForked ends all signing if data is a checkpoint that the log signed and
// the database does not extend. It ignores anything else: only the log's own key
// can stop the log.
func (l *Log) haltIfForked(ctx context.Context, data []byte) error {
	signed, invalid := l.config.Key.OpenCheckpoint(data)
	if invalid != nil {
		return nil // it proves nothing
	}
	s, err := l.Refresh(ctx)
	if err != nil {
		return err
	}
	if extends, err := s.extends(ctx, signed); extends || err != nil {
		return err
	}

	// The verdict is final, so it is reached with no commit under way.
	l.advancing.Lock()
	defer l.advancing.Unlock()
	if err := l.halted(); err != nil {
		return err
	}
	if s, err = l.catchUp(ctx, l.db); err != nil {
		return err
	}
	fork := s.forkShownBy(ctx, signed)
	if errors.Is(fork, ErrFork) {
		l.setTrouble(fork)
		if err := files.Replace(l.evidenceFile(), data, 0o600, true); err != nil {
			l.config.Logger.Error("the evidence of the fork could not be saved", "error", err, "checkpoint", string(data))
		}
	}
	return fork
}

// checkSavedEvidence refuses a database that does not extend the evidence file.
func (l *Log) checkSavedEvidence(ctx context.Context) error {
	data, err := os.ReadFile(l.evidenceFile())
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	signed, err := l.config.Key.OpenCheckpoint(data)
	if err == nil {
		err = l.Snapshot().forkShownBy(ctx, signed)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", l.evidenceFile(), err)
	}
	return nil
}

func (s *Snapshot) forkShownBy(ctx context.Context, signed receipts.Tree) error {
	if extends, err := s.extends(ctx, signed); extends || err != nil {
		return err
	}
	return fmt.Errorf("%w: a witness has a checkpoint of size %d that this log signed, and the database's head of size %d does not extend it; "+
		"the data was restored from an older backup or replaced, so nothing will be signed (see docs/operations.md)", ErrFork, signed.Size, s.Size)
}

// extends reports whether a tree is part of the snapshot's history.
func (s *Snapshot) extends(ctx context.Context, old receipts.Tree) (bool, error) {
	if old.Size == 0 || old.Size > s.Size {
		return old.Size == 0, nil
	}
	path, err := s.consistencyPath(ctx, old.Size, s.Size)
	if err != nil {
		return false, err
	}
	return s.Extends(old, path), nil
}
