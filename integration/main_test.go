// Package integration drives the built binaries, as a user would.
package integration

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// bin is the folder of the built commands.
var bin string

func TestMain(m *testing.M) {
	bin = fixture.Must(os.MkdirTemp("", "capsulelog-bin-"))
	build := exec.CommandContext(context.Background(), "go", "build", "-o", bin, "./cmd/...")
	build.Dir, build.Stdout, build.Stderr = fixture.Root(), os.Stdout, os.Stderr
	status := 1
	if build.Run() == nil {
		status = fixture.Main(m)
	}
	_ = os.RemoveAll(bin)
	os.Exit(status)
}

// shell runs commands in a folder of its own.
type shell struct {
	t   *testing.T
	dir string
	env []string
}

// newShell has the built commands on its PATH. It keeps the Python SDKs from
// contacting any host unless a test names one.
func newShell(t *testing.T) *shell {
	t.Helper()
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "CAPSULE") || strings.HasPrefix(v, "AAC_")
	})
	return &shell{t, t.TempDir(), append(env, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"), "CAPSULE_WITNESS=off", "CAPSULE_ANCHOR=off")}
}

// with returns a shell in the same folder with more environment variables.
func (s *shell) with(env ...string) *shell { return &shell{s.t, s.dir, slices.Concat(s.env, env)} }

func (s *shell) path(name string) string { return filepath.Join(s.dir, name) }

func (s *shell) write(name string, data []byte) string {
	s.t.Helper()
	fixture.Check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	fixture.Check(s.t, os.WriteFile(s.path(name), data, 0o600))
	return name
}

func (s *shell) read(name string) []byte { return fixture.Must(os.ReadFile(s.path(name))) }

// ledger writes sealed capsules as JSON Lines.
func (s *shell) ledger(name string, docs ...fixture.Doc) string {
	s.t.Helper()
	var lines []byte
	for _, doc := range docs {
		lines = append(append(lines, doc.Sealed()...), '\n')
	}
	return s.write(name, lines)
}

func (s *shell) command(program string, args ...string) *exec.Cmd {
	if program == "logctl" || program == "logserver" {
		program = filepath.Join(bin, program)
	}
	command := exec.CommandContext(s.t.Context(), program, args...)
	command.Dir, command.Env, command.WaitDelay = s.dir, s.env, 5*time.Second
	return command
}

type outcome struct {
	t              *testing.T
	stdout, stderr string
	status         int
}

// run runs a program that must end with a status.
func (s *shell) run(status int, program string, args ...string) outcome {
	s.t.Helper()
	o := s.try(s.command(program, args...))
	if o.status != status {
		s.t.Fatalf("%s %s: exit %d, want %d\n%.4000s%.4000s", program, strings.Join(args, " "), o.status, status, o.stdout, o.stderr)
	}
	return o
}

func (s *shell) try(command *exec.Cmd) outcome {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			s.t.Fatal(err)
		}
	}
	return outcome{s.t, stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func (s *shell) logctl(status int, args ...string) outcome {
	s.t.Helper()
	return s.run(status, "logctl", args...)
}

// says checks that the output contains each text.
func (o outcome) says(texts ...string) outcome {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			o.t.Errorf("the output lacks %q:\n%.4000s%.4000s", text, o.stdout, o.stderr)
		}
	}
	return o
}

// report is a line of logctl verify --json, read as an outside program would.
type report struct {
	OK        bool              `json:"ok"`
	CapsuleID *string           `json:"capsule_id"`
	Derived   map[string]string `json:"derived"`
	Checks    map[string]string `json:"checks"`
	Findings  []struct {
		Check    any    `json:"check"` // a number or null for Class 1, else a name
		Severity string `json:"severity"`
		Code     string `json:"code"`
	} `json:"findings"`
}

func jsonLines[T any](o outcome) (lines []T) {
	o.t.Helper()
	for line := range strings.Lines(o.stdout) {
		var v T
		fixture.Check(o.t, json.Unmarshal([]byte(line), &v))
		lines = append(lines, v)
	}
	return lines
}

// process is a program that runs beside the test, and is killed at its end.
type process struct {
	command *exec.Cmd
	done    chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

func (s *shell) start(program string, args ...string) *process {
	s.t.Helper()
	p := &process{command: s.command(program, args...), done: make(chan struct{})}
	p.command.Stdout, p.command.Stderr = p, p
	fixture.Check(s.t, p.command.Start())
	go func() {
		_ = p.command.Wait()
		close(p.done)
	}()
	s.t.Cleanup(p.kill)
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

func (p *process) String() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// kill is kill -9.
func (p *process) kill() { p.stop(os.Kill) }

// stop sends a signal and returns the exit status.
func (p *process) stop(signal os.Signal) int {
	_ = p.command.Process.Signal(signal) // it may have ended already
	<-p.done
	return p.command.ProcessState.ExitCode()
}

func (p *process) exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// eventually waits for a condition. Its limit is generous: no test is timed.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// server is a logserver, and a shell whose logctl points at it.
type server struct {
	*shell
	*process
	url, data string
	args      []string
}

// serve starts logserver on a data folder in the shell's own, and waits until it is ready.
func (s *shell) serve(data string, args ...string) *server {
	s.t.Helper()
	srv := s.prepare(data, args...)
	srv.restart()
	return srv
}

func (s *shell) prepare(data string, args ...string) *server {
	address := fixture.FreeAddress()
	url := "http://" + address
	return &server{
		shell: s.with("CAPSULELOG_URL="+url, "CAPSULELOG_LOG_KEY="+s.path(data+"/log.vkey")),
		url:   url, data: data, args: append([]string{"--data", data, "--listen", address}, args...),
	}
}

// restart starts the server again, on the same address.
func (s *server) restart() {
	s.t.Helper()
	s.process = s.start("logserver", s.args...)
	eventually(s.t, "the server to be ready", func() bool {
		if s.exited() {
			s.t.Fatalf("logserver ended:\n%s", s.process)
		}
		return s.status("/readyz") == http.StatusOK
	})
}

// status returns the status of a GET, or 0 if there is no answer.
func (s *server) status(path string) int {
	response, err := (&http.Client{Timeout: 5 * time.Second}).Do(fixture.Must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, http.NoBody)))
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// enroll makes NAME.jwk and NAME.pub.jwk, and enrols the key with the given flags.
func (s *server) enroll(name string, flags ...string) *keys.Signer {
	s.t.Helper()
	s.logctl(0, "keygen", "--out", name+".jwk")
	s.logctl(0, append([]string{"policy", "enroll", "--admin-key", s.data + "/admin.jwk", "--key", name + ".pub.jwk"}, flags...)...)
	return fixture.Must(files.Parse(s.path(name+".jwk"), keys.ParseSigner))
}

// agent enrols agent.jwk for the fixture's capsules.
func (s *server) agent(flags ...string) *client.Issuer {
	s.t.Helper()
	return &client.Issuer{Signer: s.enroll("agent", append(flags, "--issuer", "po-agent*", "--operator", fixture.Operator)...)}
}

func (s *server) client() *client.Client {
	return fixture.Must(client.New(s.url, fixture.Must(files.Parse(s.path(s.data+"/log.vkey"), receipts.ParseLogKey))))
}

func (s *server) size() uint64 {
	s.t.Helper()
	_, tree, err := s.client().Checkpoint(s.t.Context())
	fixture.Check(s.t, err)
	return tree.Size
}

// capsules returns n unrelated capsules.
func capsules(prefix string, n int) []fixture.Doc {
	docs := make([]fixture.Doc, n)
	for i := range docs {
		docs[i] = fixture.Capsule(fmt.Sprintf("%s-%d", prefix, i))
	}
	return docs
}
