package integration

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// producerScript runs a Python script of testdata, which must succeed.
func producerScript(s *shell, name string, args ...string) outcome {
	s.t.Helper()
	return s.run(0, fixture.Python(s.t), append([]string{filepath.Join(fixture.Root(), "integration", "testdata", name)}, args...)...)
}

func logKeyInHex(s *server) string {
	return hex.EncodeToString(s.client().Key.Public.Key.(ed25519.PublicKey))
}

func enrollProducer(s *server, flags ...string) {
	s.t.Helper()
	s.logctl(0, append([]string{"policy", "enroll", "--admin-key", "data/admin.jwk"}, flags...)...)
}

func wantScittCoseAccepts(s *server, folder string, count int) {
	s.t.Helper()
	if got := strings.TrimSpace(producerScript(s.shell, "check_receipts.py", logKeyInHex(s), folder).stdout); got != strconv.Itoa(count) {
		s.t.Errorf("scitt-cose verified %s receipts, want %d", got, count)
	}
}

func wantAnchoredFolder(s *server, folder, trust string, count int) {
	s.t.Helper()
	reports := jsonLines[report](s.logctl(0, "verify", "--json", "--trust", trust, "--require", "anchored", folder))
	for _, r := range reports {
		if r.Derived["ledger_mode"] != "anchored" || r.Checks["issuer"] != "passed" {
			s.t.Errorf("not anchored: %+v", r)
		}
	}
	if len(reports) != count {
		s.t.Errorf("%s holds %d statements, want %d", folder, len(reports), count)
	}
}

func wantReplayPasses(s *server) {
	s.t.Helper()
	s.logctl(0, "audit", "--state", "audit.json", "--replay", "--key", "data/admin.jwk")
}

// wantPostAnswer posts a body and checks the answer's status and texts.
func wantPostAnswer(s *server, path string, body []byte, status int, texts ...string) {
	s.t.Helper()
	response, err := http.DefaultClient.Do(fixture.Must(http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.url+path, bytes.NewReader(body))))
	fixture.Check(s.t, err)
	defer response.Body.Close()
	answer := string(fixture.Must(io.ReadAll(response.Body)))
	if response.StatusCode != status {
		s.t.Errorf("POST %s: status %d, want %d: %q", path, response.StatusCode, status, answer)
	}
	outcome{t: s.t, stdout: answer}.says(texts...)
}

func TestSDKLedgerRegistersWhole(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	counts := jsonLines[map[string]int](producerScript(s.shell, "sdk_ledger.py"))[0]
	if counts["books"] < 14 || counts["capsule-ledger"] != 2 {
		t.Fatalf("the SDK wrote %v", counts)
	}
	s.agent("--operator", "globex")
	withoutLogKey(s).logctl(0, "verify", "books", "capsule-ledger")
	s.logctl(0, "register", "--key", "agent.jwk", "--out", "out", "books")
	wantAnchoredFolder(s, "out", "agent.pub.jwk", counts["books"])
	wantScittCoseAccepts(s, "out", counts["books"])

	// By default the SDK names neither an operator nor a developer.
	const key = "capsule-ledger.signing_key.pem"
	enrollProducer(s, "--key", key, "--issuer", "*", "--operator", "acme")
	s.logctl(1, "register", "--key", key, "--out", "plain", "capsule-ledger").says("seg-000001.jsonl:1", `operator ""`)
	enrollProducer(s, "--key", key, "--issuer", "*", "--operator", "")
	s.logctl(0, "register", "--key", key, "--out", "plain", "capsule-ledger")
	s.logctl(0, "policy", "show", "--out", "policy.cose")
	wantAnchoredFolder(s, "plain", "policy.cose", 2)
	wantReplayPasses(s)
}

// sdkCheckpoint is a line from sdk_witness.py.
type sdkCheckpoint struct {
	Size            uint64 `json:"size"`
	Root            string `json:"root"`
	COSE            string `json:"cose"`
	Verified        bool   `json:"verified"`
	UnderOtherKey   bool   `json:"under_other_key"`
	UnderFetchedKey bool   `json:"under_fetched_key"`
	Refusal         string `json:"refusal"`
}

func (c sdkCheckpoint) bytes() []byte { return fixture.Must(hex.DecodeString(c.COSE)) }

func TestSDKCheckpoints(t *testing.T) {
	t.Parallel()
	for mode, prefix := range map[string]string{"plain": "", "scrapi": "scrapi+"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s, plain := newShell(t).serve("data"), prefix == ""
			grow := func(entries ...string) (all []sdkCheckpoint, last sdkCheckpoint, o outcome) {
				o = producerScript(s.with("CAPSULE_WITNESS=on", "CAPSULE_WITNESS_URL="+prefix+s.url), "sdk_witness.py", append([]string{logKeyInHex(s)}, entries...)...)
				all = jsonLines[sdkCheckpoint](o)
				return all, all[len(all)-1], o
			}
			ledger, backup := s.path("capsule-ledger"), s.path("backup")

			_, first, o := grow("1")
			if o.says("403", "ledger_not_enrolled"); first.Verified || s.size() != 1 {
				t.Fatal("a ledger that nobody enrolled got a stamp")
			}
			// The SDK stores its key as PEM, and prints it in hex.
			key := "capsule-ledger.signing_key.pem"
			if !plain {
				key = hex.EncodeToString(fixture.Must(statement.Parse(first.bytes())).KeyID)
			}
			enrollProducer(s, "--key", key, "--ledger", "capsule-ledger")
			fixture.Check(t, os.CopyFS(backup, os.DirFS(ledger)))

			stamped, tip, _ := grow("2", "1", "5")
			for _, c := range stamped {
				if !c.Verified || c.UnderOtherKey || c.UnderFetchedKey != plain {
					t.Errorf("the SDK's verdict on a stamp: %+v", c)
				}
			}
			size := s.size()
			if len(stamped) != 4 || size != 6 {
				t.Fatalf("%d checkpoints made a log of size %d", len(stamped), size)
			}

			for _, c := range []struct{ name, entries, code string }{
				{"rolled back", "1", "ledger_fork"}, {"forked", "14", "ledger_fork"}, {"lost", "2", "consistency_proof_required"},
			} {
				if fixture.Check(t, os.RemoveAll(ledger)); c.name != "lost" {
					fixture.Check(t, os.CopyFS(ledger, os.DirFS(backup)))
				}
				_, last, o := grow(c.entries)
				if o.says("409"); last.Verified || plain && last.Refusal != fmt.Sprint(c.code, " ", tip.Size, " ", tip.Root) || s.size() != size {
					t.Errorf("a ledger that was %s: %+v", c.name, last)
				}
			}
			if plain {
				checkCheckpointRoutes(s, stamped)
			}
			wantReplayPasses(s)
		})
	}
}

// checkCheckpointRoutes sends what the SDK itself never would, made from its checkpoints.
func checkCheckpointRoutes(s *server, stamped []sdkCheckpoint) {
	t, size, tip := s.t, s.size(), stamped[len(stamped)-1]
	wantPostAnswer(s, "/checkpoints", stamped[0].bytes(), http.StatusOK, `"first-seen"`, `"leaf_index":2,`, `"entry_hash_scheme":"legacy"`)
	wantPostAnswer(s, "/checkpoints", tip.bytes(), http.StatusOK, `"continuity-witnessed"`, `"leaf_index":5,`)

	original := fixture.Must(statement.Parse(tip.bytes()))
	stranger, header := fixture.Key(), original.Header
	header.KeyID = stranger.Public.Key.(ed25519.PublicKey)
	wantPostAnswer(s, "/checkpoints", []byte("{}"), http.StatusBadRequest, "statement_malformed")
	redated := bytes.Replace(tip.bytes(), []byte("issued_at\x742"), []byte("issued_at\x743"), 1)
	wantPostAnswer(s, "/checkpoints", redated, http.StatusUnauthorized, "signature_invalid")
	wantPostAnswer(s, "/checkpoints", fixture.Must(statement.Sign(stranger, header, original.Payload)).Encode(), http.StatusForbidden, "log_key_mismatch")
	forged := tip.bytes()
	forged[len(forged)-40] ^= 1
	wantPostAnswer(s, "/checkpoints", forged, http.StatusUnauthorized, "signature_invalid")

	payload := bytes.Replace(original.Payload, []byte("issued_at\x742"), []byte("issued_at\x743"), 1)
	_, witness, _ := bytes.Cut(payload, []byte("witness"))
	witness[bytes.Index(witness, []byte{0x58, 32})+2] ^= 1 // in the first sibling
	owner := fixture.Must(keys.ParseSigner(s.read("capsule-ledger.signing_key.pem")))
	wrongProof := fixture.Must(statement.Sign(owner, original.Header, payload)).Encode()
	wantPostAnswer(s, "/checkpoints", wrongProof, http.StatusConflict, "consistency_proof_invalid", `"last_accepted_root":"`+tip.Root)
	wantPostAnswer(s, "/entries", wrongProof, http.StatusConflict, "consistency_proof_invalid")
	if s.size() != size {
		t.Error("a repeat or a refusal grew the log")
	}
	wantPostAnswer(s, "/entries", stamped[1].bytes(), http.StatusCreated)
}

func TestDigestRoutesSayWhatToUse(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	for _, path := range []string{"/register", "/v1/digest", "/transparency/register-statement"} {
		wantPostAnswer(s, path, []byte(`{"capsule_id":"`+fixture.Digest("x")+`"}`), http.StatusGone, `{"detail":`, "CAPSULE_WITNESS_URL", "logctl register")
	}
	if s.size() != 1 {
		t.Error("a bare digest was logged")
	}
}
