package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// The load generator shares the machine with the server, so it does as little
// as it can: requests are encoded beforehand and written straight to a socket.

const maxRun = 5 * time.Minute

// A job is requests that one client sends in order, such as a parent and its child.
type job [][]byte

func post(path, contentType string, body []byte) []byte {
	return append(fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: bench\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n", path, contentType, len(body)), body...)
}

func get(path, headers string) []byte {
	return fmt.Appendf(nil, "GET %s HTTP/1.1\r\nHost: bench\r\n%s\r\n", path, headers)
}

type connection struct {
	net.Conn
	reader *bufio.Reader
}

func dial(address string) *connection {
	conn := fixture.Must(net.Dial("tcp", address))
	must(conn.SetDeadline(time.Now().Add(maxRun)))
	return &connection{conn, bufio.NewReaderSize(conn, 2048)}
}

// exchange returns the status, or 0 if the connection broke.
func (c *connection) exchange(request []byte) int {
	_, _ = c.Write(request) // a server may answer before it has read everything
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		return 0
	}
	return response.StatusCode
}

type measurement struct {
	// rate is in requests a second, between the first and last tenth of the
	// answers, so that neither ramp counts against a server with long latency.
	rate      float64
	latencies []time.Duration
}

// drive sends every job, from a number of clients that each wait for their answer.
func drive(address string, clients int, jobs []job) measurement {
	connections := make([]*connection, clients)
	for i := range connections {
		connections[i] = dial(address)
	}
	latencies, ends := make([][]time.Duration, clients), make([][]time.Duration, clients)
	var next atomic.Int64
	var failures atomic.Pointer[error]
	var running sync.WaitGroup
	start := time.Now()
	for i, conn := range connections {
		running.Go(func() {
			defer conn.Close()
			for n := next.Add(1) - 1; n < int64(len(jobs)); n = next.Add(1) - 1 {
				for _, request := range jobs[n] {
					sent := time.Since(start)
					if status := conn.exchange(request); status/100 != 2 {
						failures.Store(new(fmt.Errorf("%.60q got status %d", request, status)))
						return
					}
					now := time.Since(start)
					latencies[i], ends[i] = append(latencies[i], now-sent), append(ends[i], now)
				}
			}
		})
	}
	running.Wait()
	if err := failures.Load(); err != nil {
		must(*err)
	}
	all := slices.Concat(ends...)
	slices.Sort(all)
	first, last := len(all)/10, len(all)-1-len(all)/10
	return measurement{float64(last-first) / (all[last] - all[first]).Seconds(), slices.Concat(latencies...)}
}

func (p process) measure(clients int, jobs []job, count int) (float64, time.Duration) {
	before := p.cpu()
	m := drive(p.address, clients, jobs)
	return m.rate * float64(count) / float64(len(m.latencies)), (p.cpu() - before) / time.Duration(count)
}
