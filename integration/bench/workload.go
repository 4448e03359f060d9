package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

const (
	issuerCount   = 200
	operatorCount = 20
)

// workload makes distinct capsules of 1.2 KB, numbered from 0. Each odd one is
// the child of the one before, and each pair has one of many issuers.
type workload struct{ signers []*keys.Signer }

func newWorkload(algorithm keys.Algorithm) workload {
	var w workload
	for range issuerCount {
		w.signers = append(w.signers, fixture.Must(keys.Generate(algorithm)))
	}
	return w
}

func issuerOf(n int) int     { return n / 2 % issuerCount }
func developer(i int) string { return fmt.Sprintf("agent-%03d@1", i) }
func operator(i int) string  { return fmt.Sprintf("tenant-%02d", i%operatorCount) }
func actionID(n int) string  { return fmt.Sprintf("pay/%.32s", fixture.Digest(fmt.Sprint(n))) }
func timestamp(n int) string { return time.Unix(1_780_000_000+int64(n), 0).UTC().Format(time.RFC3339) }
func domainOf(i int) string  { return fmt.Sprintf("memory-%03d", i) }
func capsuleID(n int) (id [32]byte) {
	_, id = capsuleJSON(n, "")
	return id
}

// capsuleJSON writes canonical JSON directly, since millions are needed. With
// an empty parent, an odd capsule gets the usual one.
func capsuleJSON(n int, parent string) (data []byte, id [32]byte) {
	if parent == "" && n%2 == 1 {
		parent = fmt.Sprintf("%x", capsuleID(n-1))
	}
	chain, ledgerMode := "", "standalone"
	if parent != "" {
		chain, ledgerMode = `"chain":{"parent_capsule_id":"`+parent+`","relation":"follows"},`, "chained"
	}
	digest := fixture.Digest(fmt.Sprint("digest", n))
	verdict, effectMode := "executed", "confirmed"
	effect := `"effect_attestation":"gate_executed","request_digest":"` + digest + `","response_digest":"` + digest + `","status":"confirmed"`
	if n%101 == 0 {
		verdict, effectMode, effect = "blocked", "not_applicable", `"request_digest":"`+digest+`","status":"planned"`
	}
	head := fmt.Appendf(nil, `{"action_id":%q,"action_type":"decide","assurance":{"attestation_mode":"self_attested","effect_mode":%q,"ledger_mode":%q},"canonicalization_id":"jcs",`,
		actionID(n), effectMode, ledgerMode)
	tail := fmt.Appendf(nil, `%s"constraints":[{"blocking":true,"id":"spend-limit","result":"pass","severity":"high"}],"developer":%q,`+
		`"disposition":{"approver":"policy","decision":"accept","human_disposed":false,"verdict_class":%q},"effect":{%s,"type":"send_payment"},"format_version":"4",`+
		`"model_attestation":{"compute_attestation":{"agent_input_digest":"%s","agent_output_digest":"%[5]s"},"model_id":"example-model-1","provider":"example"},`+
		`"operator":%q,"spec_version":"draft-mih-scitt-agent-action-capsule-05","timestamp":%q}`,
		chain, developer(issuerOf(n)), verdict, effect, digest, operator(issuerOf(n)), timestamp(n))
	id = sha256.Sum256(slices.Concat(head, tail))
	return slices.Concat(head, fmt.Appendf(nil, `"capsule_id":"%x",`, id), tail), id
}

// ledger returns capsules [from, from+count) as JSON Lines.
func ledger(from, count int) []byte {
	lines := make([][]byte, count+1)
	parallel.For(count, func(i int) { lines[i], _ = capsuleJSON(from+i, "") })
	return bytes.Join(lines, []byte("\n"))
}

// statement signs capsule n as logctl register would.
func (w workload) statement(n int) *statement.Statement {
	data, id := capsuleJSON(n, "")
	i := issuerOf(n)
	s := fixture.Must(statement.Sign(w.signers[i], statement.Header{
		ContentType: statement.TypeCapsuleID, Issuer: developer(i), Subject: "urn:agent-action-capsule:" + operator(i) + ":" + actionID(n),
	}, id[:]))
	s.Capsule = data
	return s
}

func (w workload) statements(from, count int) [][]byte {
	encoded := make([][]byte, count)
	parallel.For(count, func(i int) { encoded[i] = w.statement(from + i).Encode() })
	return encoded
}

func singles(statements [][]byte) (jobs []job) {
	for pair := range slices.Chunk(statements, 2) {
		jobs = append(jobs, job{post("/entries", wire.TypeCOSE, pair[0]), post("/entries", wire.TypeCOSE, pair[1])})
	}
	return jobs
}

func batches(statements [][]byte) (jobs []job) {
	for batch := range slices.Chunk(statements, wire.MaxBatch) {
		jobs = append(jobs, job{post("/v1/batch", wire.TypeSequence, slices.Concat(batch...))})
	}
	return jobs
}

func receiptFetches(load workload, entries, count int) []job {
	jobs := make([]job, count)
	parallel.For(count, func(i int) { jobs[i] = job{get("/entries/"+load.statement(rand.IntN(entries)).ID().String(), "")} })
	return jobs
}

// fill registers capsules [from, to) in batches, and returns their statements' bytes.
func (s *logserver) fill(load workload, from, to int) (size int64) {
	for ; from < to; from += 100 * wire.MaxBatch {
		statements := load.statements(from, min(to-from, 100*wire.MaxBatch))
		s.grows(len(statements), func() { drive(s.address, 3, batches(statements)) })
		for _, encoded := range statements {
			size += int64(len(encoded))
		}
	}
	return size
}
