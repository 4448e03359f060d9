package main

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
)

type scaleCommand struct {
	Reads   int `default:"1000000" help:"The size at which to time searches, pages and audits."`
	Entries int `default:"5000000" help:"The final size."`
}

const scaleSample = 100_000

func (c scaleCommand) Run(w *workspace) error {
	load := newWorkload(keys.EdDSA)
	log := w.newLog("", load)
	var filled int
	var statementBytes int64
	throughputAt := func(size int) (rate float64) {
		statementBytes += log.fill(load, filled, size)
		statements := load.statements(max(size, filled), scaleSample)
		filled = max(size, filled) + scaleSample
		for _, encoded := range statements {
			statementBytes += int64(len(encoded))
		}
		log.grows(scaleSample, func() { rate, _ = log.measure(1024, singles(statements), scaleSample) })
		row(fmt.Sprintf("POST /entries from %d entries", filled-scaleSample), "%.0f/s, server peak %d MB", rate, peakMB(log.pid))
		return rate
	}
	chain := addMemory(log, load)
	first := throughputAt(scaleSample)
	throughputAt(c.Reads - scaleSample)
	timeReads(log, load, filled, chain)
	if c.Entries > c.Reads {
		row("throughput kept", "%.0f%%", 100*throughputAt(c.Entries)/first)
	}
	// The first pass may have to read the index and the tiles from disk.
	for _, label := range []string{"GET /entries/{id}", "the same for other entries"} {
		rate, _ := log.measure(64, receiptFetches(load, filled, scaleSample), scaleSample)
		row(label, "%.0f/s, server peak %d MB", rate, peakMB(log.pid))
	}
	log.stop()
	row("disk", "%.2f times the statements' bytes", float64(fixture.Must(os.Stat(log.path("log.db"))).Size())/float64(statementBytes))
	start := time.Now()
	log.restart()
	row("start-up", "%s, %d MB", milliseconds(time.Since(start)), peakMB(log.pid))
	return nil
}

func addMemory(log *logserver, load workload) *memory.Chain {
	chain := memory.NewChain(domainOf(0))
	for range 60 {
		fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))
		s := fixture.Must((&client.Issuer{Signer: load.signers[0], Name: developer(0)}).SignMemoryRoot(chain.NextRoot(chain.Seq() - 1)))
		fixture.Must(log.client.Register(context.Background(), s))
	}
	return chain
}

// slowestMedian times a request for each reader, and returns the worse median.
func slowestMedian(log *logserver, path string, headers ...string) (slowest time.Duration) {
	for _, header := range headers {
		slowest = max(slowest, median(drive(log.address, 1, slices.Repeat([]job{{get(path, header)}}, 15)).latencies))
	}
	return slowest
}

func timeReads(log *logserver, load workload, size int, chain *memory.Chain) {
	tenant := fixture.Key()
	log.edit(func(d *policy.Document) { d.AddAuditor(tenant.Public, operator(0)) })
	var bearers, cookies []string
	for _, reader := range []*keys.Signer{log.admin, tenant} {
		bearer, cookie := log.credentials(reader)
		bearers, cookies = append(bearers, bearer), append(cookies, cookie)
	}
	n, agent := size/2/(2*issuerCount)*(2*issuerCount), url.QueryEscape(developer(0)) // a capsule of the tenant's, midway
	parent, child := fmt.Sprintf("%x", capsuleID(n)), fmt.Sprintf("%x", capsuleID(n+1))
	for _, query := range []string{
		"", "order=newest", "capsule_id=" + parent, "action_id=" + actionID(n), "issuer=" + agent, "developer=" + agent, "operator=" + operator(0),
		"verdict_class=blocked", "effect_status=planned", "open=true", "memory_domain=" + domainOf(0), "memory_root=" + chain.RootAt(7).String(),
		"since=" + timestamp(n) + "&until=" + timestamp(n+5000), "ancestors_of=" + child, "descendants_of=" + parent,
		"operator=nobody", "verdict_class=executed&effect_status=planned", "effect_status=confirmed&kind=capsule&verdict_class=blocked",
	} {
		row(fmt.Sprintf("search %.44s", query), "%s", milliseconds(slowestMedian(log, "/v1/entries?"+query, bearers...)))
	}
	entry := "/ui/entries/" + load.statement(n+1).ID().String()
	for _, path := range []string{
		"/", "/ui/policy", "/ui/sign-in", "/ui/search", "/ui/search?operator=" + operator(0) + "&verdict_class=blocked", "/ui/agent", "/ui/agent?developer=" + agent,
		"/ui/open", "/ui/memory", "/ui/memory?memory_domain=" + domainOf(0), entry, entry + "/statement",
	} {
		row(fmt.Sprintf("page %.46s", path), "%s", milliseconds(slowestMedian(log, path, cookies...)))
	}
	for _, path := range []string{"/checkpoint", "/v1/policy", "/v1/policy?at=1", "/v1/consistency?from=1234", "/tile/0/007", "/v1/statements?start=70000", "/metrics"} {
		row("route "+path, "%s", milliseconds(slowestMedian(log, path, bearers[0])))
	}
	row("first public audit", "%v", log.logctl("audit", "--state", "audit.json"))
	for _, state := range []string{"audit.json", "second.json", "third.json"} {
		log.logctl("audit", "--state", state)
		rated("full replay", size, log.logctl("audit", "--state", state, "--replay", "--key", "admin.jwk"))
	}
	row("audit and replay with nothing new", "%v", log.logctl("audit", "--state", "audit.json", "--replay", "--key", "admin.jwk"))
	row("first mirror", "%v", log.logctl("audit", "--state", "audit.json", "--mirror", "mirror"))
	row("logserver check", "%v", log.run(log.workspace.path("logserver"), "check", "--data", "."))
}
