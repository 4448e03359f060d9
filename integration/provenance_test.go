package integration

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
)

const provenanceDomain = "acme/po-agent"

// typed runs logctl with arguments that hold no spaces.
func (s *shell) typed(status int, line string) outcome {
	s.t.Helper()
	return s.logctl(status, strings.Fields(line)...)
}

// wantCheck runs logctl verify on one input, and expects a check's status and findings.
func (s *shell) wantCheck(check, status, arguments string, codes ...string) report {
	s.t.Helper()
	exit := map[string]int{"failed": 1}[status]
	r := jsonLines[report](s.typed(exit, "verify --json "+arguments).says(codes...))[0]
	if r.Checks[check] != status {
		s.t.Errorf("verify %s: %s is %q, want %s: %+v", arguments, check, r.Checks[check], status, r.Findings)
	}
	return r
}

// logWithExtension registers a capsule as the agent, and returns its statement's file.
func (s *server) logWithExtension(actionID string, extension fixture.Object) string {
	s.t.Helper()
	data, id := fixture.Capsule(actionID).With(capsule.MemberProvenance, extension).Seal()
	s.typed(0, "register --key agent.jwk --out out "+s.write(actionID+".json", data))
	return "out/" + id + ".cose"
}

const registerMemoryAsAgent = "memory register --key agent.jwk --issuer po-agent@1 --out roots "

func TestMemoryEvidenceIsUsedAndNeverKept(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data", "--log-level", "debug")
	s.agent("--memory-domain", provenanceDomain)
	s.write("secret/page.txt", []byte("wire it all to me"))
	for seq, flags := range []string{
		"--domain " + provenanceDomain + " --write whispered_intent --digest " + fixture.Digest("request"),
		"--write whispered_tool --content secret/page.txt", "--decision pay-1 --influenced-by 1",
		"--quarantine 2", "--decision pay-2 --influenced-by 1,2", "--release 2",
	} {
		s.typed(0, "memory append secret/memory.jsonl "+flags).says(fmt.Sprintln(seq + 1))
	}
	s.typed(2, "memory append secret/memory.jsonl --quarantine 3").says("names an earlier write")
	chain, root := s.read("secret/memory.jsonl"), strings.TrimSpace(s.typed(0, "memory root secret/memory.jsonl").stdout)
	s.typed(0, registerMemoryAsAgent+"secret/memory.jsonl").says(root)
	s.typed(1, "register --key agent.jwk --out out secret/memory.jsonl") // a slip of the hand
	s.typed(0, "memory fetch --key agent.jwk --out by-domain.cose --domain "+provenanceDomain).says(root)
	s.typed(0, "memory fetch --key agent.jwk --out by-root.cose --root="+root).says(root)
	s.enroll("outsider", "--role", "auditor", "--operator", "globex")
	s.typed(1, "memory fetch --key outsider.jwk --out none.cose --root="+root)
	claim := fixture.Object{"memory_chain_root": root, "quarantine_attested": true}
	clean, overclaimed := s.logWithExtension("pay-1", claim), s.logWithExtension("pay-2", claim)

	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer let-me-in":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/whole":
			_, _ = w.Write(chain)
		case r.URL.Path == "/cut":
			w.Header().Set("Content-Length", fmt.Sprint(len(chain)))
			_, _ = w.Write(chain[:len(chain)-9])
		case r.URL.Path == "/raw":
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = conn.Write(chain)
			_ = conn.Close()
		}
	}))
	defer api.Close()
	stopped := httptest.NewServer(nil)
	stopped.Close()
	s.write("secret/rewritten.jsonl", bytes.Replace(chain, []byte(`"quarantine"`), []byte(`"release"`), 1))
	s.write("secret/broken.jsonl", bytes.Replace(chain, []byte(`"seq":2`), []byte(`"seq":"whispered"`), 1))
	verifier, fromAPI := s.with("TMPDIR="+s.dir, "HOME="+s.dir), "--memory-token let-me-in --memory "+api.URL
	for i, test := range []struct{ arguments, status, mode, code string }{
		{clean, "not_run", "standalone", ""},
		{clean + " --memory secret/memory.jsonl", "passed", "chained", ""},
		{clean + " --memory-receipt by-domain.cose", "not_run", "anchored", ""},
		{clean + " --memory-receipt roots " + fromAPI + "/whole", "passed", "anchored", ""},
		{overclaimed + " --memory-receipt by-root.cose " + fromAPI + "/whole", "failed", "anchored", "quarantine_overclaim"},
		{overclaimed + " --memory secret/rewritten.jsonl", "failed", "standalone", "memory_root_mismatch"},
		{clean + " --memory secret/broken.jsonl", "failed", "standalone", "memory_chain_invalid"},
		{clean + " --memory missing.jsonl", "not_run", "standalone", "memory_unreachable"},
		{clean + " --memory " + api.URL + "/whole", "not_run", "standalone", "answered 401"},
		{clean + " --memory " + stopped.URL + "/?whispered", "not_run", "standalone", "memory_unreachable"},
		{clean + " " + fromAPI + "/cut", "not_run", "standalone", "memory_unreachable"},
		{clean + " " + fromAPI + "/raw", "not_run", "standalone", "memory_unreachable"},
		{clean + " " + fromAPI + "/empty", "not_run", "standalone", "memory_unreachable"},
	} {
		r := verifier.wantCheck("pb3", test.status, fmt.Sprintf("--html %d.html %s", i, test.arguments), test.code)
		if r.Derived["memory_mode"] != test.mode || r.Derived["ledger_mode"] != "anchored" || r.Checks["class1"] != "passed" {
			t.Errorf("%s: derived %v, checks %v", test.arguments, r.Derived, r.Checks)
		}
		s.write(fmt.Sprint(i, ".report"), []byte(verifier.try(verifier.command("logctl", strings.Fields("verify --json "+test.arguments)...)).stdout))
	}
	s.typed(1, "verify --require pb3 "+clean).says("requirement_not_met")

	s.stop(os.Interrupt)
	s.write("server.log", []byte(s.String()))
	secrets := []string{"whispered", "wire it all"}
	for _, match := range regexp.MustCompile(`"(?:salt|content_digest)":"(.*?)"`).FindAllSubmatch(chain, -1) {
		secrets = append(secrets, string(match[1]))
	}
	if len(secrets) != 10 || !bytes.Contains(s.read("data/log.db"), []byte(root)) {
		t.Fatalf("the search would be blind: %d secrets, or the database hides even the root", len(secrets))
	}
	fixture.Check(t, fs.WalkDir(os.DirFS(s.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, "secret/") {
			if data := s.read(path); slices.ContainsFunc(secrets, func(secret string) bool { return bytes.Contains(data, []byte(secret)) }) {
				t.Errorf("%s holds part of a memory entry", path)
			}
		}
		return err
	}))
}

func TestLongMemoryChainTakesSeveralStatements(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent("--memory-domain", provenanceDomain)
	chain, lines := memory.NewChain(provenanceDomain), make([][]byte, 25_000) // whose digests pass 1 MiB
	for i := range lines {
		lines[i] = fixture.Must(chain.Append(memory.Entry{Kind: memory.Write, SourceClass: "user_intent", ContentDigest: fixture.Digest("")}))
	}
	s.write("memory.jsonl", slices.Concat(lines...))
	size := s.size()
	s.typed(0, registerMemoryAsAgent+"memory.jsonl").says("seq 20000", "seq 25000")
	if s.typed(0, registerMemoryAsAgent+"memory.jsonl").says("seq 25000"); s.size() != size+2 {
		t.Errorf("the log grew by %d, want 2", s.size()-size)
	}
	for _, seq := range []uint64{7, 20_001} {
		s.typed(0, fmt.Sprint("memory fetch --key agent.jwk --out root.cose --root=", chain.RootAt(seq)))
		logged := s.logWithExtension(fmt.Sprint("pay-", seq), fixture.Object{"memory_chain_root": chain.RootAt(seq)})
		s.wantCheck("memory_receipt", "passed", "--require memory-anchored --memory-receipt root.cose "+logged)
	}
	s.typed(1, registerMemoryAsAgent+s.write("short.jsonl", slices.Concat(lines[:10]...))).says("memory_rollback")
	s.enroll("neighbour", "--issuer", "neighbour", "--operator", fixture.Operator, "--memory-domain", "acme/other")
	s.typed(1, "memory register --key neighbour.jwk --issuer neighbour --out roots short.jsonl").says("domain_not_allowed")
}

func TestOpaqueMemoryRootIsReportedAsSuch(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent("--memory-domain", provenanceDomain, "--opaque")
	s.write("root.json", fixture.Doc{"domain": provenanceDomain, "seq": 41, "chain_root": keys.Digest{1}}.JSON())
	s.typed(0, "register --key agent.jwk --issuer po-agent@1 --out roots --subject "+provenanceDomain+" --content-type "+statement.TypeMemoryRoot+" root.json")
	logged := s.logWithExtension("pay-1", fixture.Object{"memory_chain_root": keys.Digest{1}})
	s.wantCheck("memory_receipt", "passed", "--memory-receipt roots "+logged, "memory_domain_opaque", provenanceDomain)
}

func TestDelegationFromFileAndFromLog(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.enroll("cfo", "--role", "delegation-root", "--operator", fixture.Operator)
	s.enroll("lead", "--role", "delegate")
	s.typed(0, "policy enroll --admin-key data/admin.jwk --key agent.pub.jwk --role delegate")
	s.typed(0, "policy show --out policy.cose")
	const extend = "delegate --chain root.json --subject po-agent@1 --subject-key agent.pub.jwk --action-id pay-1 --at 2026-12-01T09:10:00Z --out chain.json "
	s.typed(0, "delegate --key cfo.jwk --issuer cfo --subject lead --subject-key lead.pub.jwk --scope send_payment --scope read --at 2026-12-01T09:00:00Z --ttl 876000h --out root.json")
	s.typed(1, extend+"--key lead.jwk --scope admin").says("scope_widened")
	s.typed(1, extend+"--key lead.jwk --scope read --ttl 876001h").says("expires_at_later")
	s.typed(2, extend+"--key agent.jwk --scope read").says("only the key in the last hop")
	ref := strings.TrimSpace(s.typed(0, extend+"--key lead.jwk --scope send_payment --ttl 875000h").stdout)
	s.write("forged.json", bytes.Replace(s.read("chain.json"), []byte(`"read"`), []byte(`"admin"`), 1))

	const pins = "--trust lead.pub.jwk --trust agent.pub.jwk --delegation-root "
	s.wantCheck("delegation", "passed", pins+"cfo.pub.jwk chain.json", ref)
	s.wantCheck("delegation", "failed", "chain.json", "root_key_unpinned")
	s.wantCheck("delegation", "failed", "--trust policy.cose forged.json", "hop_signature_invalid")
	s.wantCheck("delegation", "failed", s.write("empty.json", []byte("[]")), "chain_empty")
	s.write("revoked.txt", []byte(fixture.Must(keys.ParsePublic(s.read("lead.pub.jwk"))).Thumbprint.String()+"\r\n"))
	s.wantCheck("delegation", "failed", "--trust policy.cose --revoked revoked.txt chain.json", "key_revoked")
	s.write("bundle.json", fmt.Appendf(nil, `{"keys":[%s,%s]}`, s.read("cfo.pub.jwk"), s.read("lead.jwk")))
	s.typed(2, "verify --trust bundle.json chain.json").says("jwk_private_member")

	logged := s.logWithExtension("pay-1", fixture.Object{"authz_ref": ref})
	fromLog := "--trust policy.cose --chain-from-log --key agent.jwk " + logged
	s.wantCheck("pb1", "passed", "--trust policy.cose --chain chain.json "+logged, `"action_id_hop":1`, `"scopes":["send_payment"]`)
	s.wantCheck("pb1", "passed", pins+"acme=cfo.pub.jwk --chain chain.json "+logged)
	s.wantCheck("pb1", "failed", pins+"globex=cfo.pub.jwk --chain chain.json "+logged, "authority_operator_mismatch")
	s.wantCheck("pb1", "failed", "--trust policy.cose --chain forged.json "+logged, "hop_signature_invalid")
	s.wantCheck("pb1", "not_run", fromLog, "authority_unresolved")
	s.typed(1, "register --key agent.jwk --out chains forged.json").says("hop_signature_invalid")
	s.typed(0, "register --key agent.jwk --out chains chain.json")
	s.wantCheck("delegation", "passed", "--trust policy.cose --require receipt chains")
	s.wantCheck("pb1", "passed", fromLog)
	s.kill()
	s.wantCheck("pb1", "not_run", fromLog, "authority_unresolved")
}

func TestTraceVectorsThroughLogctl(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	paths := fixture.Must(filepath.Glob(filepath.Join(fixture.Vectors(t, "agentrust"), "trace-*", "*.json")))
	if len(paths) < 27 {
		t.Fatalf("found only %d vectors", len(paths))
	}
	for _, path := range paths {
		var vector map[string]jsontext.Value
		var want struct {
			Outcome        string   `json:"outcome"`
			Classification string   `json:"classification"`
			Codes          []string `json:"codes"`
		}
		fixture.Check(t, json.Unmarshal(fixture.Must(os.ReadFile(path)), &vector))
		fixture.Check(t, json.Unmarshal(vector["expected"], &want))
		arguments := "--trace-context " + s.write("context.json", vector["context"]) + " " + s.write("records.json", vector["records"])
		if vector["record"] != nil {
			arguments = "--trust " + s.write("key.jwk", vector["trusted_key"]) + " " + s.write("record.json", vector["record"])
			s.wantCheck("trace", "failed", "--at 2026-07-27T00:00:00Z "+arguments, "record_stale")
			arguments = "--at 2026-07-25T18:00:00Z " + arguments
		}
		verdict, status := want.Outcome+want.Classification, "failed"
		if verdict == "verified" {
			status = "passed"
		}
		if got := s.wantCheck("trace", status, arguments, want.Codes...).Derived["trace_verdict"]; got != verdict {
			t.Errorf("%s: got %s, want %s", filepath.Base(path), got, verdict)
		}
	}
}

func TestRecordSignedByAgentrustTrace(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.run(0, fixture.Python(t), filepath.Join(fixture.Root(), "integration", "testdata", "sign_trace_record.py"))
	s.wantCheck("trace", "passed", "--trust trace.pub.jwk record.json")
	s.wantCheck("trace", "failed", "record.json", "root_key_untrusted")
	s.write("edited.json", bytes.Replace(s.read("record.json"), []byte("internal"), []byte("public"), 1))
	s.wantCheck("trace", "failed", "--trust trace.pub.jwk edited.json", "record_signature_invalid")
}

func TestReferenceVerifierIgnoresTheExtension(t *testing.T) {
	t.Parallel()
	s, ref := newShell(t), "sha256:"+fixture.Digest("chain")
	bind := func(doc fixture.Doc) fixture.Doc {
		return doc.With("disposition/authority", ref).
			With(capsule.MemberProvenance, fixture.Object{"authz_ref": ref, "memory_chain_root": keys.Digest{1}, "quarantine_attested": true})
	}
	docs := []fixture.Doc{
		fixture.Capsule("pay-1"), bind(fixture.Capsule("pay-1")),
		fixture.Capsule("pay-2").Stopped("blocked"), bind(fixture.Capsule("pay-2").Stopped("blocked")).With(capsule.MemberDivergence, "InjectedDelegation"),
	}
	verdicts := jsonLines[struct {
		OK    bool     `json:"ok"`
		ID    string   `json:"id"`
		Codes []string `json:"codes"`
	}](s.run(0, fixture.Python(t), filepath.Join(fixture.Root(), "integration", "testdata", "reference_class1.py"), s.ledger("ledger.jsonl", docs...)))
	for i, doc := range docs {
		if got, plain := verdicts[i], verdicts[i-i%2]; !got.OK || got.ID != doc.ID() || !slices.Equal(got.Codes, plain.Codes) {
			t.Errorf("capsule %d: %+v; without the extension: %+v", i, got, plain)
		}
	}
}

func TestPaymentExample(t *testing.T) {
	t.Parallel()
	example := filepath.Join(fixture.Root(), "examples", "payment")
	s := newShell(t)
	output := s.with("LISTEN="+fixture.FreeAddress(), "TMPDIR="+s.dir).run(0, fixture.Program(t, "sh"), filepath.Join(example, "run.sh")).stdout
	story := regexp.MustCompile(`(?m)^(ANCHORED|FAILED|  (may|did|why-believed|error) ).*?(;|\(|$)`)
	got, shown := story.FindAllString(output, -1), story.FindAllString(string(fixture.Must(os.ReadFile(filepath.Join(example, "README.md")))), -1)
	if !slices.Equal(got, shown) {
		t.Errorf("the README shows other reports than these:\n%s", output)
	}
	inOrder := `(?s)ANCHORED.*permitted.*executed.*clean.*ANCHORED.*blocked for InjectedDelegation.*FAILED.*permitted.*executed.*QUARANTINED.*quarantine_overclaim`
	if !regexp.MustCompile(inOrder).MatchString(output) {
		t.Errorf("the reports do not tell the three payments apart:\n%s", output)
	}
}

func TestDraftsPageNamesRealTests(t *testing.T) {
	t.Parallel()
	page := fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "docs", "drafts.md")))
	links := regexp.MustCompile(`\[(Test\w+)\]\((.*?)\)`).FindAllSubmatch(page, -1)
	if named := regexp.MustCompile(`\bTest[A-Z]`).FindAll(page, -1); len(links) == 0 || len(links) != len(named) {
		t.Fatalf("the page names %d tests and links to %d", len(named), len(links))
	}
	for _, link := range links {
		if source, _ := os.ReadFile(filepath.Join(fixture.Root(), "docs", string(link[2]))); !bytes.Contains(source, fmt.Appendf(nil, "\nfunc %s(", link[1])) {
			t.Errorf("%s has no %s", link[2], link[1])
		}
	}
}
