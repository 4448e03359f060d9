package integration

import (
	"crypto/ed25519"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/crypto/ssh"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
)

// startLitewitness writes witnesses.txt, and returns a function that starts the witness.
func startLitewitness(sh *shell, logKey string) func() *process {
	t := sh.t
	witness, witnessctl := fixture.Program(t, "litewitness"), fixture.Program(t, "witnessctl")
	socketDir := fixture.Must(os.MkdirTemp("", "agent")) // a socket's path must be short
	t.Cleanup(func() { fixture.Check(t, os.RemoveAll(socketDir)) })
	socket, key, address := socketDir+"/socket", fixture.Key(), fixture.FreeAddress()

	sh.start(fixture.Program(t, "ssh-agent"), "-D", "-a", socket)
	eventually(t, "ssh-agent", func() bool { return files.Exists(socket) })
	sh.write("witness.key", pem.EncodeToMemory(fixture.Must(ssh.MarshalPrivateKey(key.Key, ""))))
	sh.with("SSH_AUTH_SOCK="+socket).run(0, fixture.Program(t, "ssh-add"), "witness.key")
	origin, _, _ := strings.Cut(logKey, "+")
	sh.run(0, witnessctl, "add-log", "-db", "witness.db", "-origin", origin)
	sh.run(0, witnessctl, "add-key", "-db", "witness.db", "-origin", origin, "-key", logKey)

	const name = "witness.example"
	verifierKey := fixture.Must(note.NewEd25519VerifierKey(name, key.Public.Key.(ed25519.PublicKey)))
	sh.write("witnesses.txt", fmt.Appendf(nil, "witness w %s http://%s\nquorum w\n", verifierKey, address))
	fingerprint := ssh.FingerprintSHA256(fixture.Must(ssh.NewPublicKey(key.Public.Key)))
	return func() *process {
		return sh.start(witness, "-name", name, "-db", "witness.db", "-ssh-agent", socket, "-key", fingerprint, "-listen", address)
	}
}

func TestAnIndependentWitness(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "logserver", "init")
	start, quorum := startLitewitness(sh, strings.TrimSpace(string(sh.read("data/log.vkey")))), "--witness-policy=witnesses.txt"
	srv := sh.serve("data", quorum)
	srv.agent()
	register := func(srv *server, name string) string {
		doc := fixture.Capsule(name)
		srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger(name+".jsonl", doc))
		return "out/" + doc.ID() + ".cose"
	}

	first := register(srv, "first")
	if status := srv.status("/checkpoint"); status != http.StatusServiceUnavailable {
		t.Errorf("with no cosignature yet, /checkpoint gave %d", status)
	}
	witness := start()
	srv.logctl(1, "verify", quorum, first).says("quorum_not_met")
	srv.logctl(0, "receipt", "--witnessed", "--retry-for", "90s", first)
	srv.logctl(0, "verify", quorum, "--require", "anchored,witnesses", first)
	srv.logctl(0, "audit", quorum, "--state", "audit.json").says("quorum cosigned")

	// Registration goes on while the witness is down; only the checkpoint waits.
	sh.run(0, "logserver", "backup", "copy.db")
	witness.kill()
	second := register(srv, "second")
	srv.kill()
	srv.restart()
	if size := srv.size(); size != 3 {
		t.Errorf("the checkpoint has size %d, want the cosigned 3", size)
	}
	srv.logctl(0, "audit", quorum, "--state", "audit.json", second)
	srv.logctl(1, "audit", quorum, "--state", "audit.json", "--watch", "--interval", "50ms", "--stall-after", "200ms").says("stalled", "stays at 3 of 4")
	start()
	srv.logctl(0, "receipt", "--witnessed", "--retry-for", "90s", second)

	// The operator runs a copy from before the second entry, with no fork guard.
	fork := sh.with("CAPSULELOG_SIGNING_KEY=data/log.key").serve("fork", "--database", "copy.db", quorum)
	forked := register(fork, "forked")
	register(fork, "forked further")
	eventually(t, "the witness to dispute the fork", func() bool { return isDisputed(fork) })
	fork.logctl(2, "receipt", "--witnessed", "--retry-for", "1s", forked).says("have not cosigned")
	fork.logctl(0, "verify", "--require", "anchored", forked)
	fork.logctl(1, "verify", quorum, forked).says("quorum_not_met")

	// Without its witnesses the copy shows its own head, which an auditor refuses.
	fork.kill()
	fork.args = fork.args[:len(fork.args)-1]
	fork.restart()
	fork.logctl(1, "audit", quorum, "--state", "new.json").says("lacks the witnesses' quorum")
	srv.logctl(0, "audit", quorum, "--state", "audit.json")
	type line struct {
		Misbehaviour struct {
			Index    uint64 `json:"index"`
			Evidence string `json:"evidence"`
		} `json:"misbehaviour"`
	}
	found := jsonLines[line](fork.logctl(1, "audit", "--json", "--state", "audit.json"))[0].Misbehaviour
	if srv.logctl(0, "verify", found.Evidence).says("FORK PROVEN"); found.Index != 3 {
		t.Errorf("the fork is placed at entry %d", found.Index)
	}
	fork.logctl(1, "receipt", "--size", "latest", second).says("no head")
}

func witnessPage(srv *server, path string) string {
	request := fixture.Must(http.NewRequestWithContext(srv.t.Context(), http.MethodGet, srv.url+path, http.NoBody))
	response, err := http.DefaultClient.Do(request)
	fixture.Check(srv.t, err)
	defer response.Body.Close()
	return string(fixture.Must(io.ReadAll(response.Body)))
}

func isDisputed(srv *server) bool {
	return strings.Contains(witnessPage(srv, "/metrics"), "\ncapsulelog_witnesses_disputing 1\n")
}

// litewitness keeps no signed checkpoint, so all that it can give is its word.
func TestARestoredFolderRaisesTheAlertBeforeTheServerServes(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "logserver", "init")
	fixture.Check(t, os.CopyFS(sh.path("restored"), os.DirFS(sh.path("data"))))
	witness := startLitewitness(sh, strings.TrimSpace(string(sh.read("data/log.vkey"))))()
	const policy, banner = "--witness-policy=witnesses.txt", "A witness disputes"
	srv := sh.serve("data", policy)
	witnessedCapsule(srv)
	srv.kill()
	srv.restart()
	if isDisputed(srv) || strings.Contains(witnessPage(srv, "/"), banner) {
		t.Error("a plain restart raised the alert")
	}
	srv.kill()

	sh.run(2, "logserver", "correct-clock", "--data=restored", "--since=2000-01-01T00:00:00Z", policy).says("disputes the log's history")
	restored := sh.serve("restored", policy)
	if !isDisputed(restored) {
		t.Fatalf("the server is ready, with no alert:\n%s", restored.process)
	}
	outcome{t, witnessPage(restored, "/"), "", 0}.says(banner, "witness.example", "disputed")
	eventually(t, "the alert in the server's log", func() bool { return strings.Contains(restored.String(), "cosigned a tree of size 3") })

	// Neither outgrowing the witness's tree nor the witness's silence ends the alert.
	for _, name := range []string{"a", "b", "c"} {
		restored.enroll(name, "--role", "auditor", "--operator", "acme")
	}
	restored.kill()
	restored.restart()
	eventually(t, "the witness to refuse the proof", func() bool { return strings.Contains(restored.String(), "another tree of size 3") })
	witness.kill()
	time.Sleep(1500 * time.Millisecond)
	if !isDisputed(restored) {
		t.Error("the alert ended when the witness went away")
	}
}

func TestServersOnOneDatabaseShareAWitnessWithoutAlarm(t *testing.T) {
	t.Parallel()
	sh, database := newShell(t), "--database="+fixture.PostgresURL(t)
	sh.run(0, "logserver", "init", database)
	startLitewitness(sh, strings.TrimSpace(string(sh.read("data/log.vkey"))))()
	const policy = "--witness-policy=witnesses.txt"
	servers := []*server{sh.serve("data", database, policy)}
	for _, folder := range []string{"two", "three"} {
		sh.write(folder+"/log.key", sh.read("data/log.key"))
		servers = append(servers, sh.serve(folder, database, policy))
	}
	agent, size := servers[0].agent(), uint64(2)
	for end := time.Now().Add(4 * time.Second); time.Now().Before(end); size++ {
		fixture.Must(servers[size%3].client().Register(t.Context(), testlog.Sign(agent, fixture.Capsule(fmt.Sprint(size)))))
	}
	for _, srv := range servers {
		eventually(t, "the last head to be cosigned", func() bool { return srv.status("/checkpoint") == http.StatusOK && srv.size() == size })
		if isDisputed(srv) || strings.Contains(srv.String(), "disputes") {
			t.Errorf("a false alarm:\n%s", srv.process)
		}
	}
}

// cosigner is a witness's key.
type cosigner struct {
	signer      note.Signer
	verifierKey string
}

func ed25519Cosigner(name string) cosigner {
	private, public, _ := note.GenerateKey(rand.Reader, name)
	return cosigner{fixture.Must(formats.NewSignerForCosignatureV1(private)), fixture.Must(formats.VKeyToCosignatureV1(public))}
}

func mldsaCosigner(name string) cosigner {
	private, public, _ := formats.GenerateMLDSAKey(name)
	return cosigner{fixture.Must(formats.NewSignerForCosignatureV1(private)), public}
}

// cosign returns the signature line for a note's text.
func (c cosigner) cosign(text string) string {
	signed := fixture.Must(note.Sign(&note.Note{Text: text}, c.signer))
	return string(signed[len(text)+1:])
}

// serveWitness answers each signed checkpoint that is sent to the URL that it returns.
func serveWitness(t *testing.T, answer func(checkpoint string) string) string {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /add-checkpoint", func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // the server was killed
		}
		_, checkpoint, _ := strings.Cut(string(body), "\n\n")
		_, _ = io.WriteString(w, answer(checkpoint))
	})
	witness := httptest.NewServer(routes)
	t.Cleanup(witness.Close)
	return witness.URL
}

// cosignedBy is a witness that cosigns everything, with each of its keys.
func cosignedBy(cosigners ...cosigner) func(checkpoint string) string {
	return func(checkpoint string) (lines string) {
		text, _, _ := strings.Cut(checkpoint, "\n\n")
		for _, c := range cosigners {
			lines += c.cosign(text + "\n")
		}
		return lines
	}
}

func policyFlag(sh *shell, lines ...string) string {
	return "--witness-policy=" + sh.write("policy.txt", []byte(strings.Join(lines, "\n")+"\n"))
}

// witnessedCapsule registers a capsule, and returns its file with a cosigned checkpoint.
func witnessedCapsule(srv *server) string {
	srv.agent()
	doc := fixture.Capsule("witnessed")
	srv.logctl(0, "register", "--key", "agent.jwk", "--out", "out", srv.ledger("ledger.jsonl", doc))
	file := "out/" + doc.ID() + ".cose"
	srv.logctl(0, "receipt", "--witnessed", "--retry-for", "90s", file)
	return file
}

func TestBothCommandsFollowTheWitnessPolicy(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "logserver", "init")
	logKey := strings.TrimSpace(string(sh.read("data/log.vkey")))
	_, otherLog, _ := note.GenerateKey(rand.Reader, "other.example")
	a, b := ed25519Cosigner("a.example"), ed25519Cosigner("b.example")
	url := serveWitness(t, cosignedBy(a))
	lineA, lineB := "witness a "+a.verifierKey+" "+url, "witness b "+b.verifierKey+" "+url
	offlineA := "witness a " + a.verifierKey

	srv := sh.serve("data", policyFlag(sh, "log "+logKey, lineA, "quorum a"))
	file := witnessedCapsule(srv)
	srv.logctl(0, "receipt", file) // which must keep the cosigned one
	srv.logctl(0, "verify", file, policyFlag(sh, offlineA, "quorum a")).says("witnessed     by ")
	// A later cosigned receipt takes the earlier one's place, but not the first's.
	srv.enroll("auditor", "--role", "auditor", "--operator", "acme")
	eventually(t, "a later cosigned head", func() bool { return srv.size() == 4 })
	srv.logctl(0, "receipt", "--witnessed", file).says("size 4")
	srv.logctl(0, "verify", "--require", "time", file, policyFlag(sh, offlineA, "quorum a"))
	srv.logctl(0, "verify", file, policyFlag(sh, "\ufefflog "+otherLog+"\r", "log "+logKey+"\r", offlineA+" # ours\r", "quorum a\r"))
	srv.logctl(1, "verify", file, policyFlag(sh, lineA, lineB, "group g 2 a b", "quorum g")).says("quorum_not_met")
	srv.logctl(1, "verify", file, policyFlag(sh, "log "+otherLog, lineA, "quorum a")).says("quorum_not_met")
	srv.logctl(1, "audit", "--state", "audit.json", policyFlag(sh, "log "+otherLog, lineA, "quorum a")).says("lacks the witnesses' quorum")
	srv.kill()

	// The port is busy, so a server that wrongly accepts a policy exits too, with another message.
	refusal := func(args ...string) outcome {
		return sh.run(2, "logserver", append(args, "--listen", strings.TrimPrefix(url, "http://"))...)
	}
	for want, lines := range map[string][]string{
		"line 2: the same public key is on line 1":  {lineA, "witness again " + a.verifierKey, "group g 2 a again", "quorum g"},
		`line 2: "a" is already a member on line 2`: {lineA, "group g 2 a a", "quorum g"},
		`line 4: "a" is already a member on line 3`: {lineA, lineB, "group x any a b", "group y any a", "group g all x y", "quorum g"},
		"line 4: a policy has one quorum":           {lineA, lineB, "quorum b", "quorum a"},
		"line 2: a threshold of 0":                  {lineA, "group g 0 a", "quorum g"},
		`line 1: "quorum none" is met with no`:      {"quorum none"},
	} {
		policy := policyFlag(sh, lines...)
		srv.logctl(2, "verify", file, policy).says("policy.txt: " + want)
		refusal(policy).says("policy.txt: " + want)
	}
	refusal(policyFlag(sh, "log "+otherLog, lineA, "quorum a")).says("no log line lists this log", logKey)
	refusal(policyFlag(sh, "log "+otherLog, lineA, "quorum a"), "--read-only").says("no log line lists this log")
	refusal(policyFlag(sh, "witness self "+logKey+" "+url, "quorum self")).says("line 1", "its own witness")
	refusal(policyFlag(sh, offlineA, "quorum a")).says("cannot meet the quorum", "line 1")
	refusal(policyFlag(sh, "log "+logKey, lineA, "quorum a"), "--data", "new").says("logserver init")
	if files.Exists(sh.path("new")) {
		t.Error("a refused policy left a new log behind")
	}

	// A stored checkpoint is judged by today's policy. A reader needs no URLs.
	reader := sh.serve("data", "--read-only", policyFlag(sh, offlineA, "quorum a"))
	if status := reader.status("/checkpoint"); status != http.StatusOK {
		t.Errorf("under the policy that it met, the stored checkpoint gave %d", status)
	}
	reader.kill()
	stricter := sh.serve("data", policyFlag(sh, lineA, lineB, "group g all a b", "quorum g"))
	eventually(t, "the server to ask in vain", func() bool { return strings.Contains(stricter.String(), "did not cosign") })
	if status := stricter.status("/checkpoint"); status != http.StatusServiceUnavailable {
		t.Errorf("with one cosignature of two, /checkpoint gave %d", status)
	}
}

func TestAWitnessWithTwoKeysAtOneURL(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	classical, postQuantum := ed25519Cosigner("w.example"), mldsaCosigner("w.example")
	url := serveWitness(t, cosignedBy(classical, postQuantum))
	policy := policyFlag(sh,
		"witness classical "+classical.verifierKey+" "+url,
		"witness pq "+postQuantum.verifierKey+" "+url,
		"group hybrid all classical pq",
		"quorum hybrid")
	srv := sh.serve("data", policy)
	srv.logctl(0, "verify", policy, "--require", "anchored,witnesses", witnessedCapsule(srv))
}

func TestAFaultyWitnessCannotSpoilTheQuorum(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	faulty, sound := ed25519Cosigner("faulty.example"), ed25519Cosigner("sound.example")
	// It signs the checkpoint together with the log's signature.
	var answers atomic.Int32
	faultyURL := serveWitness(t, func(checkpoint string) string {
		answers.Add(1)
		return "\n" + faulty.cosign(checkpoint)
	})
	soundURL := serveWitness(t, func(checkpoint string) string {
		time.Sleep(200 * time.Millisecond) // so that the bad answer is the first
		return cosignedBy(sound)(checkpoint)
	})
	policy := policyFlag(sh,
		"witness faulty "+faulty.verifierKey+" "+faultyURL,
		"witness sound "+sound.verifierKey+" "+soundURL,
		"group either any faulty sound",
		"quorum either")
	srv := sh.serve("data", policy)
	srv.logctl(0, "verify", policy, "--require", "anchored,witnesses", witnessedCapsule(srv))
	if answers.Load() == 0 {
		t.Error("the faulty witness was never asked")
	}
}
