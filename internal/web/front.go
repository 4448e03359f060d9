package web

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
)

type frontPage struct {
	Key, Root, Size, Age string
	Signed               time.Time
	NotReady             bool
	Witnesses            witnessState
	Growth               growth
	Policy               policyPage
}

type witnessState struct {
	Verdict, Detail string
	Tone            view.Tone
	DisputedBy      string
}

func (v *visit) front() error {
	now, l := time.Now(), v.registrar.Log
	chart, err := growthOf(v.r.Context(), v.Snapshot, now)
	if err != nil {
		return err
	}
	return render(v, http.StatusOK, "front.html", "Overview", frontPage{
		Key: l.Key().String(), Root: v.Snapshot.Root.String(), Size: view.Count(v.Snapshot.Size), Age: age(now.Sub(v.Snapshot.Time)), Signed: v.Snapshot.Time,
		NotReady: l.Ready() != nil, Witnesses: describeWitnesses(l.Witnesses(), v.Snapshot.Size), Growth: chart, Policy: describePolicy(v.policy, 0, 0),
	})
}

func age(d time.Duration) string {
	switch {
	case d < time.Second:
		return "just now"
	case d < time.Minute:
		return view.Plural(int(d.Seconds()), "second", "seconds") + " ago"
	case d < time.Hour:
		return view.Plural(int(d.Minutes()), "minute", "minutes") + " ago"
	case d < 48*time.Hour:
		return view.Plural(int(d.Hours()), "hour", "hours") + " ago"
	}
	return view.Count(int(d.Hours()/24)) + " days ago"
}

// describeWitnesses leaves out the last error, which can name internal hosts.
func describeWitnesses(state *log.WitnessState, size uint64) witnessState {
	if state == nil {
		return witnessState{Verdict: "none", Detail: "No witness cosigns this log, so only auditors who compare notes would see a fork.", Tone: view.Unknown}
	}
	cosigned := "They have cosigned nothing yet."
	if state.Checkpoint != nil {
		cosigned = fmt.Sprintf("They have cosigned %s of %s.", view.Count(state.Size), view.Plural(max(size, state.Size), "entry", "entries"))
	}
	if len(state.Failing) > 0 {
		cosigned += fmt.Sprintf(" Not cosigning now: %s.", strings.Join(state.Failing, ", "))
	}
	switch {
	case len(state.Disputing) > 0:
		return witnessState{Verdict: "disputed", Detail: cosigned, Tone: view.Bad, DisputedBy: strings.Join(state.Disputing, ", ")}
	case state.Err != nil:
		return witnessState{Verdict: "failing", Detail: cosigned + " The last attempt to get their signatures failed.", Tone: view.Bad}
	case state.Size < size:
		return witnessState{Verdict: "behind", Detail: cosigned, Tone: view.Notice}
	}
	return witnessState{Verdict: "up to date", Detail: cosigned, Tone: view.Good}
}

const (
	growthSamples = 40
	// The chart's viewBox.
	chartWidth, chartHeight = 1000, 200
)

// growth is the log's size over time, from its first head until now.
type growth struct {
	Points string
	Start  time.Time
}

// growthOf samples heads at even steps of size. So the line is never off by
// more than one step, however unevenly the entries came.
func growthOf(ctx context.Context, s *log.Snapshot, now time.Time) (g growth, err error) {
	var points strings.Builder
	disputes, err := register.Disputes(ctx, s.Index())
	if err != nil {
		return g, err
	}
	var covered uint64
	x := 0.0
	plot := func(size uint64) {
		fmt.Fprintf(&points, "%.1f,%.1f ", x, chartHeight*(1-float64(size)/float64(s.Size)))
	}
	for i := range uint64(growthSamples + 1) {
		position := (s.Size - 1) * i / growthSamples
		if position < covered {
			continue
		}
		head, err := s.FirstHead(ctx, position)
		if err != nil {
			return g, err
		}
		at, _ := disputes.TimeOf(head.Size, head.Time)
		if i == 0 {
			g.Start = at
		}
		x = min(max(x, chartWidth*at.Sub(g.Start).Seconds()/max(now.Sub(g.Start).Seconds(), 1)), chartWidth)
		plot(position)
		plot(head.Size)
		covered = head.Size
	}
	x = chartWidth
	plot(s.Size)
	g.Points = points.String()
	return g, nil
}
