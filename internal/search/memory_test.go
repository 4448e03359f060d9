package search_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
)

// It is not parallel, since it counts the whole process's allocations.
func TestASearchTakesLittleMemoryWhateverItFinds(t *testing.T) {
	l := testlog.Start(t, "")
	for operator, fill := range map[string]func(fixture.Doc) fixture.Doc{
		"numbers": func(d fixture.Doc) fixture.Doc { return d.With("blob", make([]int, 500_000)) },
		"escapes": func(d fixture.Doc) fixture.Doc { return d.With("developer", strings.Repeat("<", 1_000_000)) },
	} {
		agent := l.Issuer(operator)
		agent.Name = "agent"
		for i := range 5 {
			l.Add(agent, fill(fixture.Capsule(fmt.Sprint(i)).With("operator", operator)))
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		answer := l.Do(http.MethodGet, "/v1/entries", nil, agent.Signer)
		runtime.ReadMemStats(&after)
		if taken := after.TotalAlloc - before.TotalAlloc; answer.Status != http.StatusOK || taken > 150<<20 || len(answer.Body) > 10<<20 {
			t.Errorf("%s: status %d, with %d bytes that took %d", operator, answer.Status, len(answer.Body), taken)
		}
	}
}
