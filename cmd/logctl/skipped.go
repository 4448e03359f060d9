package main

import (
	"fmt"

	"github.com/capsulelog/capsulelog/internal/input"
)

// skippedByName keeps a folder of other files from flooding the terminal.
const skippedByName = 10

// warnSkipped names and counts what was not read. It writes to standard error,
// so that --json has it too.
func warnSkipped(skipped []input.Skipped) {
	for _, s := range skipped[:min(len(skipped), skippedByName)] {
		warn("skipped %v", s)
	}
	switch {
	case len(skipped) > skippedByName:
		warn("%d skipped in all, of which the first %d are named", len(skipped), skippedByName)
	case len(skipped) > 0:
		warn("%d skipped in all", len(skipped))
	}
}

// skippedSuffix ends a summary line.
func skippedSuffix(count int) string {
	if count == 0 {
		return ""
	}
	return fmt.Sprintf(" %d skipped.", count)
}
