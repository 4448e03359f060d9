package main

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/internal/view"
)

// verifyTally prints reports as they come, and then their sum.
type verifyTally struct {
	*globals
	verbose, keep bool

	view.Tally
	kept                                       []view.Named
	reports, hidden, late, unreadable, skipped int
}

func (t *verifyTally) add(results []verified) error {
	var lines []verifyLine
	for _, result := range results {
		if lines = append(lines, result.lines...); result.err != nil {
			t.unreadable++
			warn("%v", result.err)
		}
	}
	for _, line := range lines {
		t.reports++
		t.Add(line.Report)
		if t.keep {
			t.kept = append(t.kept, view.Named{Name: line.name(), Report: line.Report})
		}
		if !t.JSON && (t.verbose || !line.OK || t.reports <= shownInFull) {
			t.terminal.Report(line.name(), line.Report)
			continue
		}
		t.hidden++
		if line.Times != nil && line.Times.Late {
			t.late++
		}
	}
	if !t.JSON {
		return nil
	}
	for chunk := range slices.Chunk(lines, 4096) {
		encoded, err := parallel.Map(chunk, func(line verifyLine) ([]byte, error) { return encodeJSON(line) })
		if err != nil {
			return err
		} else if _, err := t.out.Write(bytes.Join(encoded, nil)); err != nil {
			return err
		}
	}
	return nil
}

func (t *verifyTally) finish() error {
	if !t.JSON && t.reports > 0 {
		if t.hidden > 0 {
			t.printf("%d more with no failure are not shown; --verbose shows them.", t.hidden)
		}
		if t.late > 0 {
			t.printf("Of those, %d were logged late: over an hour after their timestamps.", t.late)
		}
		if t.Repeats > 0 {
			t.printf("One capsule is one action, so %d of the inputs, which repeat a capsule, are counted with it.", t.Repeats)
		}
		t.printf("%d checked: %d anchored, %d with no failure but not anchored, %d failed.%s",
			t.Total(), t.Anchored(), t.Total()-t.Anchored()-t.Failed(), t.Failed(), skippedSuffix(t.skipped))
	}
	if t.unreadable > 0 {
		return fmt.Errorf("%d of the inputs could not be checked", t.unreadable)
	} else if t.Failed() > 0 {
		return errReported
	}
	return nil
}
