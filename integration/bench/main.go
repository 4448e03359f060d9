// Command bench measures the built binaries, on Linux. Run it from the
// repository's root; docs/performance.md explains each figure. All of its
// traffic goes to servers that it starts on loopback, and is bounded.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func must(err error) { fixture.Must(0, err) }

// workspace holds the built programs and everything that they write.
type workspace struct {
	dir      string
	cleanups []func()
}

func main() {
	var cli struct {
		Rekor    rekorCommand    `cmd:"" default:"withargs" help:"Compare with Rekor v2, side by side."`
		Scale    scaleCommand    `cmd:"" help:"Grow one log to millions of entries, timing searches, pages and audits on the way."`
		Overload overloadCommand `cmd:"" help:"Offer far more than the log can carry, over 10,000 connections."`
		Commands commandsCommand `cmd:"" help:"Time logctl on small, large and awkward inputs."`
		Answers  answersCommand  `cmd:"" help:"Time who, when and may, for a fleet that was enrolled key by key."`
	}
	command := kong.Parse(&cli)
	w := &workspace{dir: fixture.Must(os.MkdirTemp("", "capsulelog-bench-"))}
	defer func() {
		for _, cleanup := range slices.Backward(w.cleanups) {
			cleanup()
		}
		must(os.RemoveAll(w.dir))
	}()
	build := exec.Command("go", "build", "-o", w.dir, "./cmd/...")
	build.Stderr = os.Stderr
	must(build.Run())
	calibrate()
	must(command.Run(w))
	calibrate()
}

func (w *workspace) path(name ...string) string { return filepath.Join(w.dir, filepath.Join(name...)) }

func (w *workspace) newDir() string { return fixture.Must(os.MkdirTemp(w.dir, "")) }

// postgres starts a server with default settings, and returns its URL.
func (w *workspace) postgres() string {
	server := fixture.Must(fixture.NewPostgres())
	w.cleanups = append(w.cleanups, func() { must(server.Remove()) })
	return server.URL
}

// calibrate shows how fast the machine is just now, which on a shared one varies.
func calibrate() {
	const count = 2000
	key, message := fixture.Key(), []byte("message")
	signature, start := fixture.Must(key.Sign(message)), time.Now()
	for range count {
		key.Public.Verify(message, signature)
	}
	row("one Ed25519 verification", "%d µs", (time.Since(start) / count).Microseconds())
}

func median[T ~int64 | ~float64](values []T) T { return quantile(values, 0.5) }

func quantile[T ~int64 | ~float64](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)-1)+0.5)]
}

func milliseconds(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

func row(label, format string, args ...any) {
	fmt.Printf("%-52s %s\n", label, fmt.Sprintf(format, args...))
}
