//go:build unix

package integration

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// readmeBlock returns the first shell block under a heading of the README.
func readmeBlock(t *testing.T, heading string) string {
	t.Helper()
	block := regexp.MustCompile("(?s)\n## " + heading + "\n.*?```sh\n(.*?)```").FindSubmatch(fixture.Must(os.ReadFile(filepath.Join(fixture.Root(), "README.md"))))
	if block == nil {
		t.Fatalf("the README has no shell block under %q", heading)
	}
	return string(block[1])
}

// takeTour starts a server with the given command line, and runs the README's
// tour beside it. Only the port differs, through the environment.
func takeTour(sh *shell, programs, startServer string) {
	t, address := sh.t, fixture.FreeAddress()
	sh = sh.with("PATH="+programs+":"+os.Getenv("PATH"), "CAPSULELOG_LISTEN="+address, "CAPSULELOG_URL=http://"+address)
	command := sh.command("sh", "-c", startServer)
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // go run starts a child
	output := new(process)
	command.Stdout, command.Stderr = output, output
	fixture.Check(t, command.Start())
	defer func() {
		fixture.Check(t, syscall.Kill(-command.Process.Pid, syscall.SIGKILL))
		_ = command.Wait()
	}()
	for range 5 { // go run may have much to compile
		deadline := time.Now().Add(time.Minute)
		eventually(t, "the server", func() bool { return strings.Contains(output.String(), "serving") || time.Now().After(deadline) })
	}
	sh.run(0, "sh", "-e", "-c", readmeBlock(t, "A tour")).says("Registered 4, refused 0", "4 checked: 4 anchored", "pay-1042", "complete: all 7 statements")
	sh.with("CAPSULELOG_LOG_KEY=data/log.vkey").run(0, "sh", "-c", "logctl verify ledger.jsonl").says("4 checked: 0 anchored", "0 failed")
}

// copyOfCheckout returns a shell in a copy of the files that a clone would have.
func copyOfCheckout(t *testing.T) *shell {
	sh := newShell(t)
	listing := sh.try(sh.command(fixture.Program(t, "git"), "-C", fixture.Root(), "ls-files", "--cached", "--others", "--exclude-standard"))
	if listing.status != 0 {
		fixture.Missing(t, "a git checkout")
	}
	for name := range strings.Lines(listing.stdout) {
		name = strings.TrimSpace(name)
		if data, err := os.ReadFile(filepath.Join(fixture.Root(), name)); err == nil { // it may be deleted and not yet committed
			sh.write(name, data)
		}
	}
	return sh
}

func TestTourInACheckout(t *testing.T) {
	t.Parallel()
	sh, programs := copyOfCheckout(t), t.TempDir()
	commands := strings.Split(readmeBlock(t, "Run it"), "\n")
	if !strings.HasPrefix(commands[0], "go run ./cmd/logserver") || !strings.HasPrefix(commands[1], "go test ./...") {
		t.Fatalf("the README's two commands are %q", commands)
	}
	sh.with("GOBIN="+programs).run(0, "go", "install", "./cmd/logctl")
	takeTour(sh, programs, commands[0])
}

// These two build everything again, statically, so they run only in CI.
func skipOutsideCI(t *testing.T) {
	if os.Getenv("CI") != "true" {
		t.Skip("rebuilds every dependency; set CI=true to run it")
	}
}

func TestTourAfterGoInstall(t *testing.T) {
	skipOutsideCI(t)
	t.Parallel()
	origin, programs := copyOfCheckout(t), t.TempDir()
	origin.run(0, "sh", "-ec", "git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test && git tag v0.0.1")
	downloads := strings.TrimSpace(origin.run(0, "go", "env", "GOMODCACHE").stdout) + "/cache/download"
	sh := newShell(t)
	sh.with("GOBIN="+programs, "GOMODCACHE="+t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GOPROXY=file://"+downloads, "GOPRIVATE=github.com/capsulelog", "GOSUMDB=off",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+origin.dir+".insteadOf", "GIT_CONFIG_VALUE_0=https://github.com/capsulelog/capsulelog",
	).run(0, "sh", "-ec", readmeBlock(t, "Install"))
	sh.run(0, programs+"/logctl", "--version").says("v0.0.1")
	takeTour(sh, programs, "logserver")
}

func TestTourFromAReleaseArchive(t *testing.T) {
	skipOutsideCI(t)
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "go", "run", "-C", fixture.Root(), "./internal/release", "v9.9.9", "--out", sh.dir, "--targets", runtime.GOOS+"/"+runtime.GOARCH)
	name := fmt.Sprintf("capsulelog_v9.9.9_%s_%s", runtime.GOOS, runtime.GOARCH)
	if sum := fmt.Appendf(nil, "%x", sha256.Sum256(sh.read(name+".tar.gz"))); !bytes.Contains(sh.read("SHA256SUMS"), sum) {
		t.Error("SHA256SUMS does not list the archive")
	}
	sh.run(0, "tar", "xzf", name+".tar.gz")
	if program, notELF := elf.Open(sh.path(name + "/logserver")); notELF == nil {
		defer program.Close() //nolint:errcheck // only read
		if libraries, _ := program.ImportedLibraries(); len(libraries) > 0 {
			t.Errorf("logserver links to %v", libraries)
		}
	}
	sh.run(0, sh.path(name+"/logserver"), "--version").says("v9.9.9")
	sh.run(0, sh.path(name+"/logctl"), "verify", name+"/examples/ledger.jsonl").says("4 checked")
	takeTour(sh, sh.path(name), "logserver")
}
