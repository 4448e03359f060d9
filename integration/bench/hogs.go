package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/integration/hogs"
	"github.com/capsulelog/capsulelog/wire"
)

// amongHogs times one tenant's requests while strangers and another tenant hog the server,
// and strangers keep some further connections stalled.
func (c overloadCommand) amongHogs(w *workspace, postgres string, load workload, connections int) {
	const batchSize = 100
	log := w.newLog(postgres, load)
	defer log.remove()
	bearer, cookie := log.credentials(load.signers[0])
	crowd := hogs.Start(context.Background(), log.address, log.client, log.admin)
	defer crowd.Stop()
	crowd.HoldConnections(connections)
	for !crowd.Busy() {
		time.Sleep(10 * time.Millisecond)
	}

	// These are the first issuer's capsules that have no parent.
	made := 0
	statements := func(count int) (encoded []byte) {
		for range count {
			encoded = append(encoded, load.statement(made*2*issuerCount).Encode()...)
			made++
		}
		return encoded
	}
	kinds := []struct {
		name      string
		request   func() []byte
		latencies []time.Duration
		failures  int
	}{
		{name: "one statement", request: func() []byte { return post("/entries", wire.TypeCOSE, statements(1)) }},
		{name: "a batch of 100", request: func() []byte { return post("/v1/batch", wire.TypeSequence, statements(batchSize)) }},
		{name: "a search", request: func() []byte { return get("/v1/entries?order=newest", bearer) }},
		{name: "a page", request: func() []byte { return get("/ui/search", cookie) }},
	}
	for end := time.Now().Add(c.Duration); time.Now().Before(end); {
		for i := range kinds {
			kind := &kinds[i]
			request, start := kind.request(), time.Now()
			conn := dial(log.address)
			if conn.exchange(request)/100 != 2 {
				kind.failures++
			}
			conn.Close()
			kind.latencies = append(kind.latencies, time.Since(start))
		}
	}
	label := fmt.Sprintf("%s, hogs and %d stalled: ", databaseName(postgres), connections)
	for _, kind := range kinds {
		row(label+kind.name, "%s (median), %s (worst); %d of %d failed",
			milliseconds(median(kind.latencies)), milliseconds(slices.Max(kind.latencies)), kind.failures, len(kind.latencies))
	}
	row(label+"peak memory", "%d MB", peakMB(log.pid))
}
