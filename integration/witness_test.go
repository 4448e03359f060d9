package integration

import (
	"crypto/ed25519"
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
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
	eventually(t, "the witness to refuse the fork", func() bool {
		return strings.Contains(fork.String(), "consistency proof is bad") || strings.Contains(fork.String(), "did not match")
	})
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
