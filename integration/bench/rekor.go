package main

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify/keys"
)

const rekorModule = "github.com/sigstore/rekor-tiles/v2/cmd/rekor-server/posix@v2.3.0"

type rekorCommand struct {
	Rounds int    `default:"3" help:"How many times to run everything, in turn."`
	Count  int    `default:"60000" help:"Registrations in each run."`
	Binary string `help:"Rekor's POSIX server, if it is installed already."`
	Alone  bool   `help:"Leave out Rekor and PostgreSQL."`
}

func (w *workspace) newRekor(binary string) process {
	dir, address := w.newDir(), fixture.FreeAddress()
	key := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: fixture.Must(x509.MarshalPKCS8PrivateKey(fixture.Key().Key))})
	must(os.WriteFile(filepath.Join(dir, "key.pem"), key, 0o600))
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	return w.start(address, "/healthz", binary, "serve", "--storage-dir", filepath.Join(dir, "log"), "--signer-filepath", filepath.Join(dir, "key.pem"),
		"--hostname", "bench.local", "--batch-max-size", "1024", "--batch-max-age", "50ms", "--checkpoint-interval", "100ms", "--log-level", "error",
		"--http-address", "127.0.0.1", "--http-port", port(address), "--grpc-address", "127.0.0.1", "--grpc-port", port(fixture.FreeAddress()),
		"--http-metrics-port", port(fixture.FreeAddress()))
}

func rekorJobs(load workload, count int) []job {
	jobs, encode := make([]job, count), base64.StdEncoding.EncodeToString
	parallel.For(count, func(n int) {
		signer, digest := load.signers[issuerOf(n)], sha256.Sum256(fmt.Append(nil, n))
		signature := fixture.Must(ecdsa.SignASN1(rand.Reader, signer.Key.(*ecdsa.PrivateKey), digest[:]))
		jobs[n] = job{post("/api/v2/log/entries", "application/json", fmt.Appendf(nil,
			`{"hashedRekordRequestV002":{"digest":%q,"signature":{"content":%q,"verifier":{"publicKey":{"rawBytes":%q},"keyDetails":"PKIX_ECDSA_P256_SHA_256"}}}}`,
			encode(digest[:]), encode(signature), encode(fixture.Must(x509.MarshalPKIXPublicKey(signer.Public.Key)))))}
	})
	return jobs
}

// contender is one line of the comparison. Each run has a new, empty log.
type contender struct {
	name    string
	clients []int // the first round keeps the best
	run     func(clients int) (rate float64, cpuEach time.Duration)

	rates []float64
	cpu   []time.Duration
}

func (c *contender) round() {
	var bestRate float64
	var bestCPU time.Duration
	for _, clients := range slices.Clone(c.clients) {
		rate, cpu := c.run(clients)
		fmt.Fprintf(os.Stderr, "%s, %d clients: %.0f/s, %v\n", c.name, clients, rate, cpu)
		if rate > bestRate {
			bestRate, bestCPU, c.clients = rate, cpu, []int{clients}
		}
	}
	c.rates, c.cpu = append(c.rates, bestRate), append(c.cpu, bestCPU)
}

func (c rekorCommand) Run(w *workspace) error {
	ed25519, es256 := newWorkload(keys.EdDSA), newWorkload(keys.ES256)
	statements := ed25519.statements(0, c.Count)
	contenders := c.ours(w, ed25519, es256, statements)
	var rekor *contender
	var theirJobs []job
	if !c.Alone {
		if c.Binary == "" {
			install := exec.Command("go", "install", rekorModule)
			install.Env, install.Stderr, c.Binary = append(os.Environ(), "GOBIN="+w.dir), os.Stderr, w.path("posix")
			must(install.Run())
		}
		theirJobs = rekorJobs(es256, c.Count*2/3)
		rekor = &contender{name: "Rekor v2.3.0", clients: []int{4000, 6000}, run: func(clients int) (float64, time.Duration) {
			server := w.newRekor(c.Binary)
			defer server.stop()
			return server.measure(clients, theirJobs, len(theirJobs))
		}}
		contenders = append([]*contender{rekor}, contenders...)
	}

	var ourLatencies, theirLatencies []time.Duration
	for range c.Rounds {
		calibrate()
		for _, contender := range contenders {
			contender.round()
		}
		log := w.newLog("", ed25519)
		ourLatencies = append(ourLatencies, median(drive(log.address, 1, singles(statements[:2000])).latencies))
		if log.remove(); rekor != nil {
			server := w.newRekor(c.Binary)
			theirLatencies = append(theirLatencies, median(drive(server.address, 1, theirJobs[:5]).latencies))
			server.stop()
		}
	}

	for _, contender := range contenders {
		line := fmt.Sprintf("%6.0f/s (%.0f to %.0f), %4d clients, %3d µs of server CPU", median(contender.rates), slices.Min(contender.rates), slices.Max(contender.rates),
			contender.clients[0], median(contender.cpu).Microseconds())
		if rekor != nil && contender != rekor {
			line += fmt.Sprintf("; %.2f times Rekor, %.0f%% of its CPU", median(contender.rates)/median(rekor.rates), 100*median(contender.cpu).Seconds()/median(rekor.cpu).Seconds())
		}
		row(contender.name, "%s", line)
	}
	if row("one client, median latency", "%s", milliseconds(median(ourLatencies))); rekor != nil {
		row("the same for Rekor", "%s; ours is 1/%d of it", milliseconds(median(theirLatencies)), median(theirLatencies)/median(ourLatencies))
	}
	return nil
}

func (c rekorCommand) ours(w *workspace, ed25519, es256 workload, statements [][]byte) []*contender {
	registering := func(name, postgres string, load workload, jobs []job, clients ...int) *contender {
		return &contender{name: name, clients: clients, run: func(clients int) (rate float64, cpu time.Duration) {
			log := w.newLog(postgres, load)
			defer log.remove()
			log.grows(c.Count, func() { rate, cpu = log.measure(clients, jobs, c.Count) })
			return rate, cpu
		}}
	}
	entries := singles(statements)
	contenders := []*contender{
		registering("POST /entries, SQLite, Ed25519", "", ed25519, entries, 256, 1024, 2500),
		registering("POST /entries, SQLite, ES256", "", es256, singles(es256.statements(0, c.Count)), 1024, 2500),
		registering("POST /v1/batch", "", ed25519, batches(statements), 2, 3),
		{name: "logctl register", clients: []int{1}, run: func(int) (rate float64, cpu time.Duration) {
			log := w.newLog("", ed25519)
			defer log.remove()
			log.registrar()
			log.write("ledger.jsonl", ledger(0, c.Count))
			log.grows(c.Count, func() {
				rate = log.logctl("register", "--key", "registrar.jwk", "--out", "out", "ledger.jsonl").rate(c.Count)
			})
			return rate, log.cpu() / time.Duration(c.Count)
		}},
	}
	if !c.Alone {
		contenders = append(contenders, registering("POST /entries, PostgreSQL, Ed25519", w.postgres(), ed25519, entries, 1024, 2500))
	}

	// This log is large enough that its tiles do not fit the server's cache.
	const oldEntries = 500_000
	old := w.newLog("", ed25519)
	old.fill(ed25519, 0, oldEntries)
	fetches := receiptFetches(ed25519, oldEntries, c.Count)
	return append(contenders, &contender{name: "GET /entries/{id}, of 500,000", clients: []int{16, 64}, run: func(clients int) (float64, time.Duration) {
		return old.measure(clients, fetches, c.Count)
	}})
}
