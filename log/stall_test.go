package log

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

// Nothing can interrupt this commit, as when SQLite's disk hangs.
func TestACommitThatHangsSendsItsCallersAway(t *testing.T) {
	t.Parallel()
	l, _ := openLog(t, newConfig(t, filepath.Join(t.TempDir(), "log.db")))
	hanging, entered, release := entry("hanging", 0), make(chan struct{}), make(chan struct{})
	hanging.Admit = func(context.Context, index.View, time.Time) (*index.Record, error) {
		close(entered)
		select {
		case <-release:
		case <-time.After(time.Minute):
		}
		return new(index.Record), nil
	}
	inCommit := l.Add(t.Context(), hanging)
	<-entered
	queued := l.Add(t.Context(), entry("queued", 0))
	_, inCommitErr := inCommit()
	_, queuedErr := queued()
	_, lateErr := l.Add(t.Context(), entry("late", 0))()
	for what, err := range map[string]error{"in the commit": inCommitErr, "queued": queuedErr, "late": lateErr, "Ready": l.Ready()} {
		if !errors.Is(err, sqldb.ErrStalled) {
			t.Errorf("%s: got %v", what, err)
		}
	}

	close(release)
	for l.Ready() != nil {
		time.Sleep(10 * time.Millisecond)
	}
	if again := fixture.Must(l.Add(t.Context(), hanging)()); !again.Repeat || again.Position != 0 {
		t.Errorf("the retry gave %+v", again)
	}
}
