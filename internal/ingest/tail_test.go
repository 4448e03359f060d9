//go:build unix

package ingest

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/input"
)

// bench is an agent's folder, and a tail that is polled by hand.
type bench struct {
	t           *testing.T
	home, state string
	path        string
	tail        *tail

	written, read, warnings []string
}

func newBench(t *testing.T, ledger string) *bench {
	b := &bench{t: t, home: t.TempDir(), state: t.TempDir()}
	b.path = filepath.Join(b.home, ledger)
	t.Cleanup(b.stop)
	return b
}

func (b *bench) stop() {
	if b.tail != nil {
		b.tail.close()
		b.tail = nil
	}
}

// poll starts the tail if it is stopped.
func (b *bench) poll() {
	b.t.Helper()
	if b.tail == nil {
		b.tail = &tail{path: b.path, folder: b.state}
		b.tail.warn = func(format string, args ...any) { b.warnings = append(b.warnings, fmt.Sprintf(format, args...)) }
		b.tail.take = func(l lines) error {
			for _, item := range input.Split(l.file, l.text, l.first) {
				b.read = append(b.read, string(item.Data))
			}
			return nil
		}
		fixture.Check(b.t, b.tail.load(filepath.Join(b.state, "old")))
	}
	fixture.Check(b.t, b.tail.poll(b.t.Context()))
}

func (b *bench) open(name string) *os.File {
	return fixture.Must(os.OpenFile(filepath.Join(b.home, name), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600))
}

func (b *bench) writeTo(file *os.File) {
	time.Sleep(15 * time.Millisecond) // so that the files' times tell their order
	for range 3 {
		line := string(fixture.Capsule(fmt.Sprint(len(b.written))).Sealed())
		b.written = append(b.written, line)
		fixture.Must(file.WriteString(line + "\n"))
	}
}

func (b *bench) write(name string) {
	file := b.open(name)
	defer file.Close()
	b.writeTo(file)
}

// sh runs a script in the agent's folder, with a number in $N.
func (b *bench) sh(script string, n int) {
	b.t.Helper()
	command := exec.CommandContext(b.t.Context(), "sh", "-ec", script)
	command.Dir, command.Env = b.home, append(os.Environ(), fmt.Sprint("N=", n))
	if output, err := command.CombinedOutput(); err != nil {
		b.t.Fatalf("%s: %v\n%s", script, err, output)
	}
}

// wantAll demands each line once, in order, and no fault.
func (b *bench) wantAll() {
	b.t.Helper()
	if !slices.Equal(b.read, b.written) || b.tail.faults() != nil || b.tail.interrupted {
		var order []int
		for _, line := range b.read {
			order = append(order, slices.Index(b.written, line))
		}
		b.t.Fatalf("of %d lines, read %v; warned %q", len(b.written), order, b.warnings)
	}
}

func logrotate(directives string) string {
	return `printf '%s/l.jsonl {\n rotate 20\n ` + strings.ReplaceAll(directives, ", ", `\n `) + `\n}\n' "$PWD" > conf; chmod 600 conf; logrotate -f -s status conf`
}

func TestRotationsLoseAndRepeatNothing(t *testing.T) {
	t.Parallel()
	for name, rotate := range map[string]string{
		"numbered":               `mv l.jsonl l.jsonl.$N`,
		"dated":                  `mv l.jsonl l-2027-01-0$N.jsonl`,
		"another name":           `mkdir -p old; mv l.jsonl old/day$N.txt`,
		"gzip":                   `gzip < l.jsonl > l.jsonl.$N.gz; rm l.jsonl`,
		"copied and truncated":   `cp l.jsonl l.jsonl.$N; : > l.jsonl`,
		"link moved on":          `[ -L l.jsonl ] || mv l.jsonl day0.jsonl; : > day$N.jsonl; ln -sf day$N.jsonl l.jsonl`,
		"replaced by its copy":   `cp l.jsonl new; mv new l.jsonl`,
		"backed up":              `cp l.jsonl l.jsonl.$N`,
		"logrotate":              logrotate("create"),
		"logrotate compress":     logrotate("nocreate, compress"),
		"logrotate delayed":      logrotate("create, compress, delaycompress"),
		"logrotate copytruncate": logrotate("copytruncate, compress"),
		"logrotate olddir":       logrotate("create, compress, olddir old, createolddir, extension .jsonl"),
	} {
		for _, stopped := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/stopped=%v", name, stopped), func(t *testing.T) {
				t.Parallel()
				if strings.HasPrefix(name, "logrotate") {
					fixture.Program(t, "logrotate")
				}
				b := newBench(t, "l.jsonl")
				b.sh(`echo '{"another":"agent"}' | tee l-b.jsonl l2.jsonl > l.jsonl.lock`, 0)
				b.write("l.jsonl")
				b.poll()
				n := 0
				// Polls find the ledger with lines and without, after one rotation and after two.
				for _, steps := range []string{"wrw", "wrwrw", "wr", "wrw", "r", "w", ""} {
					if stopped {
						b.stop()
					}
					for _, step := range steps {
						if step == 'w' {
							b.write("l.jsonl")
						} else {
							n++
							b.sh(rotate, n)
						}
					}
					b.poll()
					b.wantAll()
				}
			})
		}
	}
}

func TestANeighboursLedgerIsNoRotation(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"agent-$N-2027-01-05.jsonl", "old/agent-$N.jsonl.1", "old/agent-$N.jsonl", "agent-9$N.jsonl"} {
		b := newBench(t, "agent-1.jsonl")
		b.write("agent-1.jsonl")
		b.poll()
		b.stop()
		b.write("agent-1.jsonl")
		b.sh(`mkdir old; mv agent-1.jsonl `+name, 1)
		b.sh(`echo '{"another":"agent"}' | tee agent-2.jsonl agent-10.jsonl > `+name, 2)
		b.poll()
		b.wantAll()
	}
}

func TestAnOpenFileIsReadWhereverItGoes(t *testing.T) {
	t.Parallel()
	for _, rotate := range []string{`rm l.jsonl`, `mkdir -p a/b; mv l.jsonl a/b`, `mv l.jsonl l.jsonl.1`} {
		b := newBench(t, "l.jsonl")
		writer := b.open("l.jsonl")
		b.writeTo(writer)
		b.poll()
		b.writeTo(writer)
		b.sh(rotate, 0)
		b.write("l.jsonl")
		b.poll()
		b.writeTo(writer) // it has not noticed the rotation
		writer.Close()
		b.poll()
		b.wantAll()
	}
}

func TestALossIsNamed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		script, want   string
		empty, stopped bool
	}{
		{script: `: > l.jsonl`, want: "after line 3 is missing"},
		{script: `head -n 2 l.jsonl > l.jsonl.1; : > l.jsonl`, want: "after line 3 is missing"},
		{script: `rm l.jsonl`, stopped: true, want: "after line 3 is missing"},
		{script: `mkdir -p a/b; mv l.jsonl a/b`, stopped: true, want: "after line 3 is missing"},
		{script: `mkdir -p a/b; mv l.jsonl a/b`, stopped: true, empty: true, want: "after line 0 is missing"},
		{script: `gzip < l.jsonl | head -c 300 > l.jsonl.1.gz; rm l.jsonl`, stopped: true, want: "l.jsonl.1.gz cannot be unpacked"},
		{script: `mv l.jsonl l.jsonl.2; echo packed > l.jsonl.1.xz`, stopped: true, want: "l.jsonl.1.xz cannot be unpacked"},
	} {
		b := newBench(t, "l.jsonl")
		b.open("l.jsonl").Close()
		if !c.empty {
			b.write("l.jsonl")
		}
		b.poll()
		if c.stopped {
			b.stop()
		}
		b.write("l.jsonl")
		b.sh(c.script, 0)
		b.write("l.jsonl")
		b.poll()
		if faults := strings.Join(b.tail.faults(), "\n"); !strings.Contains(faults, c.want) || b.read[len(b.read)-1] != b.written[len(b.written)-1] {
			t.Errorf("%+v: read %d lines, with the faults %q", c, len(b.read), faults)
		}
	}
}

func TestEarlierRotationsAreNamedAndSkipped(t *testing.T) {
	t.Parallel()
	b := newBench(t, "l.jsonl")
	b.write("l.jsonl")
	b.sh(`echo '{}' > l.jsonl.2; touch -t 202001010000 l.jsonl.2; touch -t 202101010000 l.jsonl`, 0)
	b.poll()
	b.stop()
	b.sh(`mv l.jsonl l.jsonl.1`, 0)
	b.write("l.jsonl")
	b.poll()
	b.wantAll()
	if len(b.warnings) != 1 || !strings.Contains(b.warnings[0], "l.jsonl.2: it was rotated before") {
		t.Errorf("warned %q", b.warnings)
	}
}

func TestATornEndOfARotatedFileIsPassedOnOnce(t *testing.T) {
	t.Parallel()
	b := newBench(t, "l.jsonl")
	b.write("l.jsonl")
	b.sh(`printf '{"torn' >> l.jsonl`, 0)
	b.poll()
	b.wantAll()
	b.sh(`mv l.jsonl l.jsonl.1; touch -t 203701010000 l.jsonl.1`, 0)
	b.written = append(b.written, `{"torn`)
	for range 2 {
		b.poll()
		b.wantAll()
		b.stop()
	}
}

func TestAWriterThatKeepsItsOffset(t *testing.T) {
	t.Parallel()
	b := newBench(t, "l.jsonl")
	writer := fixture.Must(os.Create(b.path))
	defer writer.Close()
	for n := range 3 {
		b.writeTo(writer)
		b.poll()
		b.writeTo(writer)
		b.sh(`cp l.jsonl l.jsonl.$N; : > l.jsonl`, n)
	}
	b.poll()
	b.wantAll()
}

func TestSegmentsAreFollowedIntoTheArchive(t *testing.T) {
	t.Parallel()
	b := newBench(t, "books")
	b.sh(`mkdir -p books/segments/.archived; : > books/manifest.json`, 0)
	b.write("books/segments/seg-1.jsonl")
	b.sh(`printf '{"cut off by the SDK":1}' >> books/segments/seg-1.jsonl`, 0)
	b.poll()
	b.stop()
	b.sh(`cd books/segments; head -n 3 seg-1.jsonl > whole; mv whole seg-1.jsonl`, 0)
	for n := 1; n <= 3; n++ {
		b.write(fmt.Sprintf("books/segments/seg-%d.jsonl", n))
	}
	b.sh(`cd books/segments; mv seg-1.jsonl seg-2.jsonl .archived`, 0)
	b.poll()
	b.wantAll()

	b.stop()
	b.write("books/segments/seg-3.jsonl")
	b.sh(`mv books books.old; mkdir -p books/segments; : > books/manifest.json`, 0)
	b.write("books/segments/seg-1.jsonl")
	b.poll()
	b.wantAll()

	b.write("books/segments/seg-000003.jsonl")
	b.poll()
	if faults := b.tail.faults(); len(faults) != 1 || !strings.Contains(faults[0], "were removed unread") {
		t.Errorf("a missing segment gave %q", faults)
	}
}

func TestTheFirstReleasesPositionResumes(t *testing.T) {
	t.Parallel()
	b := newBench(t, "l.jsonl")
	b.write("l.jsonl")
	data := fixture.Must(os.ReadFile(b.path))
	old := fmt.Appendf(nil, `{"l.jsonl":{"offset":%d,"lines":3,"mark":"%x"}}`, len(data), sha256.Sum256(data[len(data)-1024:]))
	fixture.Check(t, os.WriteFile(filepath.Join(b.state, "old"), old, 0o600))
	b.write("l.jsonl")
	b.sh(`touch -t 202001010000 l.jsonl; mv l.jsonl l.jsonl.1`, 0)
	b.write("l.jsonl")
	b.written = b.written[3:]
	b.poll()
	b.wantAll()
}

func TestALedgerThatWasLastSeenWithoutContent(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ before, rotate string }{
		"absent, then moved below":       {`true`, `mkdir old; mv l.jsonl old/l.jsonl.1`},
		"empty, then moved below":        {`: > l.jsonl`, `mkdir old; mv l.jsonl old/l.jsonl.1`},
		"empty, then copied below":       {`: > l.jsonl`, `mkdir old; gzip < l.jsonl > old/l.jsonl.1.gz; : > l.jsonl`},
		"empty, then given another name": {`: > l.jsonl`, `mv l.jsonl archive.jsonl`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t, "l.jsonl")
			b.sh(test.before, 0)
			b.poll()
			b.stop()
			b.write("l.jsonl")
			b.sh(test.rotate+`; mkdir other; echo '{"another":"agent"}' | tee other/l.jsonl > other/l.jsonl.1`, 0)
			b.write("l.jsonl")
			b.poll()
			b.wantAll()
		})
	}
}

func TestAKillDoesNotHideALoss(t *testing.T) {
	t.Parallel()
	b := newBench(t, "l.jsonl")
	b.write("l.jsonl")
	b.poll()
	b.sh(`: > l.jsonl`, 0)
	b.poll()
	b.stop()
	if b.poll(); len(b.tail.faults()) != 1 || len(b.warnings) != 2 {
		t.Errorf("after a restart the faults are %q, and the warnings %q", b.tail.faults(), b.warnings)
	}
}
