package main

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

type overloadCommand struct {
	Connections int           `default:"10000" help:"Clients that send one statement at a time."`
	Batchers    int           `default:"200" help:"Clients that send whole batches."`
	Duration    time.Duration `default:"15s"`
	OnlyHogs    bool          `help:"Skip the flood, and time only one tenant among clients that hog the server."`
}

func (c overloadCommand) Run(w *workspace) error {
	load, databases := newWorkload(keys.EdDSA), []string{"", w.postgres()}
	if !c.OnlyHogs {
		c.underFlood(w, databases, load)
	}
	for _, postgres := range databases {
		c.amongHogs(w, postgres, load, 0)
		c.amongHogs(w, postgres, load, c.Connections)
	}
	return nil
}

func (c overloadCommand) underFlood(w *workspace, databases []string, load workload) {
	const sample, supply = 30_000, 150_000
	statements := load.statements(0, sample+supply+100*wire.MaxBatch)
	for _, postgres := range databases {
		log := w.newLog(postgres, load)
		capacity, _ := log.measure(1024, singles(statements[:sample]), sample)
		before, start := log.size(), time.Now()
		var offered atomic.Int64
		var flood sync.WaitGroup
		var latencies []time.Duration
		flood.Go(func() {
			latencies = c.flood(log.address, c.Connections, singles(statements[sample:sample+supply]), func() { offered.Add(1) })
		})
		c.flood(log.address, c.Batchers, slices.Repeat(batches(statements[sample+supply:]), 10), func() { offered.Add(wire.MaxBatch) })
		flood.Wait()
		seconds := time.Since(start).Seconds()
		row(databaseName(postgres), "carries %.0f/s; offered %.1f times that; added %.0f/s; peak %d MB; accepted in %s (median), %s (99%%), %s (worst)",
			capacity, float64(offered.Load())/seconds/capacity, float64(log.size()-before)/seconds, peakMB(log.pid),
			milliseconds(median(latencies)), milliseconds(quantile(latencies, 0.99)), milliseconds(slices.Max(latencies)))
		log.remove()
	}
}

func databaseName(postgres string) string {
	if postgres == "" {
		return "SQLite"
	}
	return "PostgreSQL"
}

// flood ignores Retry-After, and returns the latencies of the accepted requests.
func (c overloadCommand) flood(address string, clients int, jobs []job, sent func()) []time.Duration {
	var next atomic.Int64
	var running sync.WaitGroup
	latencies, end := make([][]time.Duration, clients), time.Now().Add(c.Duration)
	for i := range clients {
		running.Go(func() {
			conn := dial(address)
			defer func() { conn.Close() }()
			for n := next.Add(1) - 1; n < int64(len(jobs)) && time.Now().Before(end); n = next.Add(1) - 1 {
				for pending := jobs[n]; len(pending) > 0 && time.Now().Before(end); {
					start := time.Now()
					sent()
					switch status := conn.exchange(pending[0]); {
					case status/100 == 2:
						latencies[i], pending = append(latencies[i], time.Since(start)), pending[1:]
					case status == 0, status == http.StatusRequestTimeout: // the server has closed the connection
						conn.Close()
						conn = dial(address)
					case status != http.StatusServiceUnavailable:
						panic(fmt.Sprint("status ", status))
					}
				}
			}
		})
	}
	running.Wait()
	return slices.Concat(latencies...)
}
