package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type commandsCommand struct {
	Python string `env:"CAPSULELOG_TEST_PYTHON" help:"A Python with agent-action-capsule, to compare Class 1 with."`
}

// The reference checks each capsule alone here. Its ledger check takes
// quadratic time, which would flatter us.
const referenceVerifier = `import json, sys
from agent_action_capsule import verify
from agent_action_capsule.registries import load_registries
registries = load_registries()
assert all(verify(json.loads(line), registries=registries).ok for line in open(sys.argv[1]))`

const many = 100_000

// commands times one command after another against one log.
type commands struct {
	*logserver
	load workload
}

func (c commandsCommand) Run(w *workspace) error {
	load := newWorkload(keys.EdDSA)
	log := commands{w.newLog("", load), load}
	log.registrar()
	log.small()
	log.deepChain(c.Python)
	log.wideTree()
	log.largeCapsules()
	log.longMemory()
	log.manyIssuers()
	log.storage()
	return nil
}

func rated(label string, count int, u usage) { row(label, "%.0f/s, %v", u.rate(count), u) }

func (c commands) register(out, file string) usage {
	return c.logctl("register", "--key", "registrar.jwk", "--out", out, file)
}

func (c commands) verify(args ...string) usage {
	return c.logctl(append([]string{"verify", "--json", "--trust", "registrar.pub.jwk", "--require", "anchored"}, args...)...)
}

func (c commands) search(args ...string) usage {
	return c.logctl(append([]string{"search", "--key", "admin.jwk", "--json"}, args...)...)
}

// page times a page or a route for the admin.
func (c commands) page(label, path string) {
	bearer, cookie := c.credentials(c.admin)
	first := drive(c.address, 1, []job{{get(path, bearer+cookie)}}).latencies[0]
	row(label, "%s, the first time %s", milliseconds(slowestMedian(c.logserver, path, bearer+cookie)), milliseconds(first))
}

// firstFile returns a file that register wrote, and the page of its entry.
func (c commands) firstFile(folder string) (path, page string) {
	path = fixture.Must(filepath.Glob(c.path(folder + "/*.cose")))[0]
	return path, "/ui/entries/" + fixture.Must(files.Parse(path, statement.Parse)).ID().String()
}

func (c commands) small() {
	row("register one capsule", "%v", c.register("one", c.write("one.jsonl", ledger(0, 1))))
	file, _ := c.firstFile("one")
	row("verify it", "%v", c.verify(file))
	row("inspect it", "%v", c.logctl("inspect", file))
	row("receipt at the latest head", "%v", c.logctl("receipt", "--size", "latest", file))
	row("search for it", "%v", c.search("--action-id", actionID(0)))
	row("keygen", "%v", c.logctl("keygen", "--out", "other.jwk"))
	row("token", "%v", c.logctl("token", "--key", "admin.jwk"))

	var last usage
	for hop, from := 0, "--issuer=root"; hop < delegation.MaxHops; hop++ {
		out := fmt.Sprintf("chain-%d.json", hop)
		last = c.logctl("delegate", from, "--key", "other.jwk", "--subject", "agent", "--subject-key", "other.pub.jwk", "--scope", "pay", "--out", out)
		from = "--chain=" + out
	}
	row("delegate the 32nd hop", "%v", last)
	row("verify that chain", "%v", c.logctl("verify", "--trust", "other.pub.jwk", fmt.Sprintf("chain-%d.json", delegation.MaxHops-1)))
	row("POST /checkpoints", "%s", milliseconds(median(drive(c.address, 1, c.checkpoints()).latencies)))
}

// checkpoints enrols a ledger for each issuer, and returns their first checkpoints.
func (c commands) checkpoints() (jobs []job) {
	payload := strictcbor.Encode(fixture.Object{
		"kind": "cll-checkpoint", "issued_at": timestamp(0), "log_size": 1, "prev_size": 0, "commitment": strictcbor.Encode([][]byte{make([]byte, 32)}),
	})
	c.edit(func(d *policy.Document) {
		for i, signer := range c.load.signers {
			id := fmt.Sprint("ledger-", i)
			d.AddIssuer(policy.Issuer{Key: signer.Public, Ledgers: []string{id}})
			header := statement.Header{ContentType: statement.TypeLedger, Issuer: id, Subject: id, KeyID: signer.Public.Key.(ed25519.PublicKey)}
			jobs = append(jobs, job{post("/checkpoints", statement.TypeLedger, fixture.Must(statement.Sign(signer, header, payload)).Encode())})
		}
	})
	return jobs
}

// family returns a ledger of many capsules, and their ids from index 1 on.
// parent gives each one's parent, or 0 for none.
func family(first int, parent func(n int) int) (lines []byte, ids []string) {
	ids = make([]string, many+1)
	for n := 1; n <= many; n++ {
		line, id := capsuleJSON(2*(first+n), ids[parent(n)])
		lines, ids[n] = append(append(lines, line...), '\n'), fmt.Sprintf("%x", id)
	}
	return lines, ids
}

func (c commands) deepChain(python string) {
	lines, ids := family(0, func(n int) int { return n - 1 })
	rated("register a chain 100,000 deep", many, c.register("deep", c.write("deep.jsonl", lines)))
	rated("the same again", many, c.register("deep", "deep.jsonl"))
	rated("verify its 100,000 files", many, c.verify("deep"))
	rated("the same again", many, c.verify("deep"))
	rated("the same, with --html", many, c.verify("--html", "report.html", "deep"))
	class1 := c.run("env", "-u", "CAPSULELOG_LOG_KEY", c.workspace.path("logctl"), "verify", "deep.jsonl")
	if rated("verify it as a ledger", many, class1); python != "" {
		reference := c.run(python, "-c", referenceVerifier, "deep.jsonl")
		row("the pip reference verifier", "%.0f/s; ours is %.1f times that", reference.rate(many), reference.Seconds()/class1.Seconds())
	}
	rated("search its ancestors", many, c.search("--ancestors-of", ids[many]))
	rated("search its descendants", many, c.search("--descendants-of", ids[1]))
	rated("audit its receipts", many, c.logctl("audit", "--state", "audit.json", "deep"))
	_, page := c.firstFile("deep")
	c.page("the page of one of them", page)
}

func (c commands) wideTree() {
	lines, ids := family(many, func(n int) int { return n / 2 })
	c.register("binary", c.write("binary.jsonl", lines))
	rated("search a binary tree of 100,000 descendants", many, c.search("--descendants-of", ids[1]))
	lines, ids = family(2*many, func(n int) int { return min(n-1, 1) })
	c.register("star", c.write("star.jsonl", lines))
	rated("search 100,000 children, as descendants", many, c.search("--descendants-of", ids[1]))
	c.page("one page of them", "/v1/entries?descendants_of="+ids[1])
}

func (c commands) largeCapsules() {
	for _, name := range []string{"text", "numbers"} {
		var lines []byte
		for i := range 20 {
			doc := fixture.Capsule(fmt.Sprint(name, i)).With("developer", name)
			if doc.With("padding", strings.Repeat("x", 1_040_000)); name == "numbers" {
				doc.With("padding", make([]int, 520_000))
			}
			lines = append(append(lines, doc.Sealed()...), '\n')
		}
		row("register 20 capsules of 1 MiB, "+name, "%v", c.register(name, c.write(name+".jsonl", lines)))
		row("verify them", "%v", c.verify(name))
		row("search for them", "%v", c.search("--developer", name))
		file, page := c.firstFile(name)
		row("inspect one", "%v", c.logctl("inspect", file))
		c.page("its page", page)
		c.page("a page that lists them", "/ui/agent?developer="+name)
	}
}

func (c commands) longMemory() {
	const entries = 1_000_000
	chain, file := memory.NewChain("notes"), fixture.Must(os.Create(c.path("memory.jsonl")))
	for chain.Seq() < entries-1 {
		fixture.Must(file.Write(fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))))
	}
	fixture.Must(file.Write(fixture.Must(chain.Append(memory.Entry{Kind: memory.Decision, ActionID: "pay", InfluencedBy: []uint64{1}}))))
	must(errors.Join(file.Sync(), file.Close()))
	c.register("pay", c.write("pay.json", fixture.Capsule("pay").With(capsule.MemberProvenance+"/memory_chain_root", chain.Root().String()).Sealed()))
	row("a million memory entries: append one", "%v", c.logctl("memory", "append", "memory.jsonl", "--quarantine", "1"))
	row("root", "%v", c.logctl("memory", "root", "memory.jsonl"))
	row("register", "%v", c.logctl("memory", "register", "--key", "registrar.jwk", "--out", "roots", "memory.jsonl"))
	row("fetch by root", "%v", c.logctl("memory", "fetch", "--key", "registrar.jwk", "--root="+chain.Root().String(), "--out", "root.cose"))
	row("verify PB-3", "%v", c.verify("--memory", "memory.jsonl", "--memory-receipt", "root.cose", "--require", "pb3,memory-anchored", "pay"))
	_, page := c.firstFile("pay")
	c.page("the page of a capsule that names it", page)
	c.page("the page of its roots", "/ui/memory")
}

func (c commands) manyIssuers() {
	c.edit(func(d *policy.Document) {
		for i := len(d.Issuers); i < 10_000; i++ {
			d.Issuers = append(d.Issuers, policy.Issuer{Key: fixture.Key().Public, Patterns: []string{developer(i)}, Operators: []string{operator(i)}})
		}
	})
	c.register("enrolled", c.write("enrolled.jsonl", ledger(8*many, 1)))
	row("10,000 issuers: enrol one more", "%v", c.logctl("policy", "enroll", "--admin-key", "admin.jwk", "--key", "other.pub.jwk", "--role", "auditor", "--operator", "*"))
	row("revoke it", "%v", c.logctl("policy", "revoke", "--admin-key", "admin.jwk", "--key", "other.pub.jwk"))
	document := fixture.Must(c.client.Policy(context.Background())).Content.Policy.Document
	document.Issuers = document.Issuers[:len(document.Issuers)-1]
	row("policy apply", "%v", c.logctl("policy", "apply", "--admin-key", "admin.jwk", c.write("policy.json", fixture.Must(document.Encode()))))
	row("policy show", "%v", c.logctl("policy", "show", "--out", "policy.cose"))
	row("verify with that policy", "%v", c.verify("--trust", "policy.cose", "one"))
	rate, _ := c.measure(1024, singles(c.load.statements(9*many, many/2)), many/2)
	row("POST /entries", "%.0f/s", rate)
	for _, path := range []string{"/v1/policy", "/", "/ui/policy?page=150"} {
		c.page(path, path)
	}
	_, page := c.firstFile("enrolled")
	c.page("an entry's page, under a replaced policy", page)
}

func (c commands) storage() {
	size, logserver := int(c.size()), c.workspace.path("logserver")
	replay := func(state string) usage { return c.logctl("audit", "--state", state, "--replay", "--key", "admin.jwk") }
	rated("replay all of this", size, replay("audit.json"))
	row("server peak", "%d MB", peakMB(c.pid))
	rated("logserver backup", size, c.run(logserver, "backup", "--data", ".", "backup.db"))
	c.stop()
	rated("logserver reindex", size, c.run(logserver, "reindex", "--data", "."))
	postgres := c.workspace.postgres()
	rated("logserver move", size, c.run(logserver, "move", "--data", ".", postgres))
	c.args = append(c.args, "--database", postgres)
	c.restart()
	rated("replay it from PostgreSQL", size, replay("again.json"))
}
