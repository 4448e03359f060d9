package main

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

// process is a server that the benchmark started.
type process struct {
	address string
	pid     int
	stop    func()
}

// start returns once the server answers a request for path.
func (w *workspace) start(address, path, program string, args ...string) process {
	command := exec.Command(program, args...)
	var output bytes.Buffer
	command.Stderr = &output
	must(command.Start())
	p := process{address, command.Process.Pid, sync.OnceFunc(func() {
		_ = command.Process.Signal(syscall.SIGTERM)
		_ = command.Wait()
	})}
	w.cleanups = append(w.cleanups, p.stop)
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		if probe, err := net.Dial("tcp", address); err == nil {
			probe.Close()
			conn := dial(address)
			status := conn.exchange(get(path, ""))
			if conn.Close(); status == 200 {
				return p
			}
		}
	}
	p.stop()
	panic(fmt.Sprintf("%s did not start: %s", program, &output))
}

// cpu returns the user and system time that the process has used.
func (p process) cpu() time.Duration {
	_, stat, _ := strings.Cut(string(fixture.Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid)))), ") ")
	fields := strings.Fields(stat)
	return time.Duration(fixture.Must(strconv.Atoi(fields[11]))+fixture.Must(strconv.Atoi(fields[12]))) * 10 * time.Millisecond
}

// peakMB returns the most memory that a process has had resident, or 0 once it has ended.
func peakMB(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	match := regexp.MustCompile(`VmHWM:\s+(\d+)`).FindSubmatch(status)
	if match == nil {
		return 0
	}
	return fixture.Must(strconv.Atoi(string(match[1]))) * 1024 / 1e6
}

// logserver is a log with default flags, and the workload's issuers enrolled.
type logserver struct {
	process
	workspace *workspace
	dir       string
	args      []string
	admin     *keys.Signer
	client    *client.Client
}

// newLog makes a log in SQLite, or in a new database of the PostgreSQL server at a URL.
func (w *workspace) newLog(postgres string, load workload) *logserver {
	s := &logserver{workspace: w, dir: w.newDir(), process: process{address: fixture.FreeAddress()}}
	if s.args = []string{"--data", s.dir, "--listen", s.address}; postgres != "" {
		_, database, err := fixture.NewDatabase(postgres)
		must(err)
		s.args = append(s.args, "--database", database)
	}
	s.restart()
	s.admin = fixture.Must(files.Parse(s.path("admin.jwk"), keys.ParseSigner))
	s.client = fixture.Must(client.New("http://"+s.address, fixture.Must(files.Parse(s.path("log.vkey"), receipts.ParseLogKey))))
	s.edit(func(d *policy.Document) {
		for i, signer := range load.signers {
			d.AddIssuer(policy.Issuer{Key: signer.Public, Patterns: []string{developer(i)}, Operators: []string{operator(i)}, MemoryDomains: []string{domainOf(i)}})
		}
	})
	return s
}

func (s *logserver) restart() {
	s.process = s.workspace.start(s.address, "/readyz", s.workspace.path("logserver"), s.args...)
}

func (s *logserver) remove() {
	s.stop()
	must(os.RemoveAll(s.dir))
}

func (s *logserver) path(name string) string { return filepath.Join(s.dir, name) }

func (s *logserver) write(name string, data []byte) string {
	must(os.WriteFile(s.path(name), data, 0o600))
	return name
}

func (s *logserver) edit(change func(*policy.Document)) {
	fixture.Must(s.client.EditPolicy(context.Background(), s.admin, func(d *policy.Document) error {
		change(d)
		return nil
	}))
}

// registrar enrols registrar.jwk, which may write for every operator.
func (s *logserver) registrar() {
	s.logctl("keygen", "--out", "registrar.jwk")
	s.logctl("policy", "enroll", "--admin-key", "admin.jwk", "--key", "registrar.pub.jwk", "--issuer", "*", "--operator", "*", "--memory-domain", "notes")
}

// credentials returns a reader's header line for the API, and for the pages.
func (s *logserver) credentials(reader *keys.Signer) (bearer, cookie string) {
	token := fixture.Must(wire.NewToken(reader, s.client.Key.Origin, time.Now(), time.Hour))
	return "Authorization: Bearer " + token + "\r\n", "Cookie: capsulelog_token=" + token + "\r\n"
}

func (s *logserver) size() uint64 {
	_, tree, err := s.client.Checkpoint(context.Background())
	must(err)
	return tree.Size
}

// grows runs work, and checks that it really added count entries.
func (s *logserver) grows(count int, work func()) {
	before := s.size()
	if work(); s.size() != before+uint64(count) {
		panic(fmt.Sprintf("the log grew by %d, not %d", s.size()-before, count))
	}
}

type usage struct {
	time.Duration
	peakMB int
}

func (u usage) rate(count int) float64 { return float64(count) / u.Seconds() }

func (u usage) String() string { return fmt.Sprintf("%.3f s, %d MB", u.Seconds(), u.peakMB) }

// logctl runs a command that must succeed, in the log's folder.
func (s *logserver) logctl(args ...string) usage { return s.run(s.workspace.path("logctl"), args...) }

func (s *logserver) run(program string, args ...string) usage {
	command := exec.Command(program, args...)
	var output bytes.Buffer
	command.Dir, command.Stderr = s.dir, &output
	command.Env = append(os.Environ(), "CAPSULELOG_URL=http://"+s.address, "CAPSULELOG_LOG_KEY=log.vkey", "CAPSULE_WITNESS=off", "CAPSULE_ANCHOR=off")
	start := time.Now()
	must(command.Start())
	done := make(chan error)
	go func() { done <- command.Wait() }()
	// The kernel's own figure for a child would include this program's memory.
	for peak := 0; ; {
		select {
		case err := <-done:
			if err != nil {
				panic(fmt.Sprintf("%s %v: %v: %.2000s", program, args, err, &output))
			}
			return usage{time.Since(start), peak}
		case <-time.After(5 * time.Millisecond):
			peak = max(peak, peakMB(command.Process.Pid))
		}
	}
}
