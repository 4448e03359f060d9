package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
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

func (c commandsCommand) Run(w *workspace) error {
	const many = 100_000
	load := newWorkload(keys.EdDSA)
	log := w.newLog("", load)
	log.registrar()
	register := func(out, file string) usage {
		return log.logctl("register", "--key", "registrar.jwk", "--out", out, file)
	}
	verify := func(args ...string) usage {
		return log.logctl(append([]string{"verify", "--json", "--trust", "registrar.pub.jwk", "--require", "anchored"}, args...)...)
	}
	search := func(args ...string) usage {
		return log.logctl(append([]string{"search", "--key", "admin.jwk", "--json"}, args...)...)
	}
	rated := func(label string, count int, u usage) { row(label, "%.0f/s, %v", u.rate(count), u) }

	row("register one capsule", "%v", register("one", log.write("one.jsonl", ledger(0, 1))))
	row("verify one file", "%v", verify("one"))

	var deep []byte
	var first, last string
	for n := range many {
		line, id := capsuleJSON(2*n+2, last)
		if deep, last = append(append(deep, line...), '\n'), fmt.Sprintf("%x", id); n == 0 {
			first = last
		}
	}
	rated("register a chain 100,000 deep", many, register("deep", log.write("deep.jsonl", deep)))
	rated("the same again", many, register("deep", "deep.jsonl"))
	rated("verify its 100,000 files", many, verify("deep"))
	rated("the same again, from the page cache", many, verify("deep"))
	class1 := log.logctl("verify", "--log-key=", "deep.jsonl")
	if rated("verify it as a ledger", many, class1); c.Python != "" {
		reference := log.run(c.Python, "-c", referenceVerifier, "deep.jsonl")
		row("the pip reference verifier", "%.0f/s; ours is %.1f times that", reference.rate(many), reference.Seconds()/class1.Seconds())
	}
	rated("search its ancestors", many, search("--ancestors-of", last))
	rated("search its descendants", many, search("--descendants-of", first))
	rated("audit its receipts", many, log.logctl("audit", "--state", "audit.json", "deep"))

	// Every capsule of this tree has two children, so a walk has many branches open.
	var bushy []byte
	ids := make([]string, many+1)
	for n := 1; n <= many; n++ {
		line, id := capsuleJSON(2*(many+n), ids[n/2])
		bushy, ids[n] = append(append(bushy, line...), '\n'), fmt.Sprintf("%x", id)
	}
	rated("register a binary tree of 100,000", many, register("bushy", log.write("bushy.jsonl", bushy)))
	rated("search its descendants", many, search("--descendants-of", ids[1]))

	for name, padding := range map[string]any{"text": strings.Repeat("x", 1_040_000), "numbers": make([]int, 520_000)} {
		var lines []byte
		for i := range 20 {
			lines = append(append(lines, fixture.Capsule(fmt.Sprint(name, i)).With("padding", padding).Sealed()...), '\n')
		}
		row("register 20 capsules of 1 MiB, "+name, "%v", register(name, log.write(name+".jsonl", lines)))
		row("verify them", "%v", verify(name))
	}

	c.memory(log, register, verify)

	log.edit(func(d *policy.Document) {
		for i := len(d.Issuers); i < 10_000; i++ {
			d.Issuers = append(d.Issuers, policy.Issuer{Key: fixture.Key().Public, Patterns: []string{developer(i)}, Operators: []string{operator(i)}})
		}
	})
	row("10,000 issuers: enrol one more", "%v", log.logctl("policy", "enroll", "--admin-key", "admin.jwk", "--key", "registrar.pub.jwk", "--role", "auditor", "--operator", "*"))
	rate, _ := log.measure(1024, singles(load.statements(6*many, many/2)), many/2)
	row("10,000 issuers: POST /entries", "%.0f/s", rate)
	row("10,000 issuers: front page", "%s", milliseconds(slowestMedian(log, "/", "")))
	log.logctl("policy", "show", "--out", "policy.cose")
	row("10,000 issuers: verify with the policy", "%v", verify("--trust", "policy.cose", "one"))

	size := int(log.size())
	rated("replay all of this", size, log.logctl("audit", "--state", "audit.json", "--replay", "--key", "admin.jwk"))
	row("server peak", "%d MB", peakMB(log.pid))
	rated("logserver backup", size, log.run(w.path("logserver"), "backup", "--data", ".", "backup.db"))
	log.stop()
	rated("logserver reindex", size, log.run(w.path("logserver"), "reindex", "--data", "."))
	rated("logserver move", size, log.run(w.path("logserver"), "move", "--data", ".", w.postgres()))
	return nil
}

func (commandsCommand) memory(log *logserver, register func(out, file string) usage, verify func(...string) usage) {
	const entries = 1_000_000
	chain, file := memory.NewChain("notes"), fixture.Must(os.Create(log.path("memory.jsonl")))
	for chain.Seq() < entries-1 {
		fixture.Must(file.Write(fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))))
	}
	fixture.Must(file.Write(fixture.Must(chain.Append(memory.Entry{Kind: memory.Decision, ActionID: "pay", InfluencedBy: []uint64{1}}))))
	must(errors.Join(file.Sync(), file.Close()))
	register("pay", log.write("pay.json", fixture.Capsule("pay").With(capsule.MemberProvenance+"/memory_chain_root", chain.Root().String()).Sealed()))
	row("a million memory entries: append one", "%v", log.logctl("memory", "append", "memory.jsonl", "--quarantine", "1"))
	row("a million memory entries: register", "%v", log.logctl("memory", "register", "--key", "registrar.jwk", "--out", "roots", "memory.jsonl"))
	row("a million memory entries: fetch by root", "%v", log.logctl("memory", "fetch", "--key", "registrar.jwk", "--root="+chain.Root().String(), "--out", "root.cose"))
	row("a million memory entries: verify PB-3", "%v", verify("--memory", "memory.jsonl", "--memory-receipt", "root.cose", "--require", "pb3,memory-anchored", "pay"))
}
