package web

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
)

func TestWitnessState(t *testing.T) {
	t.Parallel()
	cosigned := []byte("checkpoint")
	for _, test := range []struct {
		state  *log.WitnessState
		tone   view.Tone
		detail string
	}{
		{nil, view.Unknown, "No witness"},
		{&log.WitnessState{}, view.Notice, "nothing yet"},
		{&log.WitnessState{Size: 900, Checkpoint: cosigned}, view.Notice, "900 of 1,000 entries"},
		{&log.WitnessState{Size: 1000, Checkpoint: cosigned}, view.Good, "1,000 of 1,000 entries"},
		{&log.WitnessState{Size: 900, Checkpoint: cosigned, Err: errors.New("dial witness.internal")}, view.Bad, "failed"},
		{&log.WitnessState{Size: 1000, Checkpoint: cosigned, Failing: []string{"w.example"}}, view.Good, "Not cosigning now: w.example"},
		{&log.WitnessState{Size: 1000, Checkpoint: cosigned, Disputing: []string{"w.example"}}, view.Bad, "1,000 of 1,000 entries"},
	} {
		if got := describeWitnesses(test.state, 1000); got.Tone != test.tone || !strings.Contains(got.Detail, test.detail) || strings.Contains(got.Detail, "internal") {
			t.Errorf("%+v is described as %+v", test.state, got)
		}
	}
}

func TestAge(t *testing.T) {
	t.Parallel()
	for d, want := range map[time.Duration]string{
		-time.Minute: "just now", time.Second: "1 second ago", 150 * time.Second: "2 minutes ago", 47 * time.Hour: "47 hours ago", 73 * time.Hour: "3 days ago",
	} {
		if got := age(d); got != want {
			t.Errorf("age(%v) = %q, want %q", d, got, want)
		}
	}
}
