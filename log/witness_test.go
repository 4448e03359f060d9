package log

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/witness"
)

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// testWitness is a witness's key, whose name is also its name in a policy.
type testWitness struct {
	note.Signer
	verifierKey string
}

func newWitness(name string) testWitness {
	private, public, _ := note.GenerateKey(rand.Reader, name)
	return testWitness{fixture.Must(formats.NewSignerForCosignatureV1(private)), fixture.Must(formats.VKeyToCosignatureV1(public))}
}

// at serves a handler, and returns the policy line that lists the witness there.
func (w testWitness) at(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return w.line(server.URL)
}

func (w testWitness) line(url string) string {
	return fmt.Sprintf("witness %s %s %s\n", w.Name(), w.verifierKey, url)
}

// cosign answers any request with a cosignature.
func (w testWitness) cosign(answer http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if parts := strings.Split(string(body), "\n\n"); len(parts) == 3 {
		signed := fixture.Must(note.Sign(&note.Note{Text: parts[1] + "\n"}, w))
		_, _ = answer.Write(signed[len(parts[1])+2:])
	}
}

func (w testWitness) after(delay time.Duration) http.HandlerFunc {
	return func(answer http.ResponseWriter, r *http.Request) {
		time.Sleep(delay)
		w.cosign(answer, r)
	}
}

func refuse(status int, body string) http.HandlerFunc {
	return func(answer http.ResponseWriter, _ *http.Request) {
		answer.WriteHeader(status)
		_, _ = io.WriteString(answer, body)
	}
}

func withPolicy(config Config, policy string) Config {
	config.Witnesses = fixture.Must(witness.Parse([]byte(policy)))
	return config
}

// logOfSize returns the configuration of a closed SQLite log, and its checkpoint.
func logOfSize(t *testing.T, config Config, name string, size int) (Config, string) {
	config = withOwnGuard(t, config)
	config.Database = filepath.Join(t.TempDir(), "log.db")
	l, closeLog := openLog(t, config)
	defer closeLog()
	return config, string(grow(t, l, name, size).Checkpoint)
}

// knowing is a witness that has cosigned a checkpoint, refuses all others, and serves it to monitors.
func knowing(checkpoint string) http.HandlerFunc {
	lines := strings.Split(checkpoint, "\n")
	return func(answer http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == fmt.Sprintf("/%x/checkpoint", sha256.Sum256([]byte(lines[0]))):
			_, _ = io.WriteString(answer, checkpoint)
		case bytes.HasPrefix(body, []byte("old "+lines[1]+"\n")):
			refuse(http.StatusUnprocessableEntity, "")(answer, r)
		default:
			refuse(http.StatusConflict, lines[1]+"\n")(answer, r)
		}
	}
}

func TestACheckpointThatTheLogSignedStopsARestoredLog(t *testing.T) {
	t.Parallel()
	sound, knower := newWitness("sound"), newWitness("knower")
	original, lost := logOfSize(t, newConfig(t, ""), "entry", 10)
	for name, test := range map[string]struct {
		history string
		size    int
		handler http.HandlerFunc
	}{
		"a shorter history":  {"entry", 5, knowing(lost)},
		"a rival as long":    {"rival", 10, knowing(lost)},
		"a longer rival":     {"rival", 20, knowing(lost)},
		"sent in the answer": {"entry", 5, refuse(http.StatusConflict, lost)},
		"a slow witness": {"entry", 5, func(answer http.ResponseWriter, r *http.Request) {
			time.Sleep(1200 * time.Millisecond)
			knowing(lost)(answer, r)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			restored, _ := logOfSize(t, original, test.history, test.size)
			policy := sound.at(t, sound.cosign) + knower.at(t, test.handler) + "quorum sound"
			if _, err := Open(t.Context(), withPolicy(restored, policy)); !errors.Is(err, ErrFork) {
				t.Fatalf("Open gave %v", err)
			}
			if _, err := Open(t.Context(), restored); !errors.Is(err, ErrFork) {
				t.Fatalf("without the witnesses, Open gave %v", err)
			}
			if test.history == "entry" { // the lost database is found again
				found, _ := logOfSize(t, original, "entry", 10)
				restored.Database = found.Database
				l, _ := openLog(t, restored)
				grow(t, l, "entry", 11)
			}
		})
	}
}

func TestEvidenceThatComesLateStillStopsTheLog(t *testing.T) {
	t.Parallel()
	original, lost := logOfSize(t, newConfig(t, ""), "entry", 10)
	restored, _ := logOfSize(t, original, "entry", 5)
	var up atomic.Bool
	l, _ := openLog(t, withPolicy(restored, newWitness("w").at(t, func(answer http.ResponseWriter, r *http.Request) {
		if up.Load() {
			knowing(lost)(answer, r)
		} else {
			answer.WriteHeader(http.StatusBadGateway)
		}
	})+"quorum w"))
	grow(t, l, "rival", 6)
	up.Store(true)
	eventually(t, "the log to halt", func() bool { return errors.Is(l.Ready(), ErrFork) })
	if _, err := l.Add(t.Context(), entry("new", 0))(); !errors.Is(err, ErrFork) {
		t.Errorf("Add gave %v", err)
	}
	if saved := fixture.Must(os.ReadFile(l.evidenceFile())); string(saved) != lost {
		t.Errorf("the evidence file holds %q", saved)
	}
}

func TestAStoredCheckpointFromALostHistoryStopsTheLog(t *testing.T) {
	t.Parallel()
	original, lost := logOfSize(t, newConfig(t, ""), "entry", 10)
	restored, _ := logOfSize(t, original, "entry", 5)
	l, closeLog := openLog(t, restored)
	tamper(t, l, fmt.Sprintf("INSERT INTO witnessed (size, checkpoint) VALUES (10, x'%x')", lost))
	closeLog()
	w := newWitness("w")
	if _, err := Open(t.Context(), withPolicy(restored, w.at(t, w.cosign)+"quorum w")); !errors.Is(err, ErrFork) {
		t.Errorf("Open gave %v", err)
	}
}

func TestNoWitnessStopsTheLogByItsWord(t *testing.T) {
	t.Parallel()
	_, forged := logOfSize(t, newConfig(t, ""), "entry", 10) // the same origin, another key
	original, earlier := logOfSize(t, newConfig(t, ""), "entry", 3)
	for name, test := range map[string]struct {
		handler  http.HandlerFunc
		disputes bool
	}{
		"a larger size":          {refuse(http.StatusConflict, "18446744073709551615\n"), true},
		"another root":           {refuse(http.StatusConflict, "5\n"), true},
		"a forged checkpoint":    {knowing(forged), true},
		"a true, old checkpoint": {knowing(earlier), true},
		"an unknown log":         {refuse(http.StatusNotFound, "99\n"), false},
		"noise":                  {refuse(http.StatusConflict, strings.Repeat("9", 1<<20)), false},
		"no cosignature":         {refuse(http.StatusOK, ""), false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config, _ := logOfSize(t, original, "entry", 5)
			w := newWitness("w")
			var reformed atomic.Bool
			l, _ := openLog(t, withPolicy(config, w.at(t, func(answer http.ResponseWriter, r *http.Request) {
				if reformed.Load() {
					w.cosign(answer, r)
				} else {
					test.handler(answer, r)
				}
			})+"quorum w"))
			if state := l.Witnesses(); (len(state.Disputing) == 1) != test.disputes || len(state.Failing) != 1 || state.Err == nil {
				t.Errorf("the state is %+v", state)
			}
			grow(t, l, "entry", 6)
			reformed.Store(true)
			eventually(t, "the alert to end", func() bool {
				state := l.Witnesses()
				return state.Size == 6 && len(state.Disputing)+len(state.Failing) == 0 && state.Err == nil
			})
		})
	}
}

func TestAWitnessThatHangsOnlyDelaysTheStart(t *testing.T) {
	t.Parallel()
	config, _ := logOfSize(t, newConfig(t, ""), "entry", 5)
	sound := newWitness("sound")
	hanging := newWitness("hanging").at(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.ReadAll(r.Body)
		<-r.Context().Done()
	})
	l, _ := openLog(t, withPolicy(config, hanging+sound.at(t, sound.cosign)+"group g any hanging sound\nquorum g"))
	grow(t, l, "entry", 6)
	eventually(t, "the next head to be cosigned", func() bool { return l.Witnesses().Size == 6 })
}

func TestEveryListedWitnessIsAskedAndKept(t *testing.T) {
	t.Parallel()
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		quick, slow, left, right := newWitness("quick"), newWitness("slow"), newWitness("left"), newWitness("right")
		var turn atomic.Int32
		shared := httptest.NewServer(http.HandlerFunc(func(answer http.ResponseWriter, r *http.Request) {
			[]testWitness{left, right}[turn.Add(1)%2].cosign(answer, r)
		}))
		t.Cleanup(shared.Close)
		lines := quick.at(t, quick.cosign) + slow.at(t, slow.after(1500*time.Millisecond)) + left.line(shared.URL) + right.line(shared.URL+"/")
		all := fixture.Must(witness.Parse([]byte(lines + "group g all quick slow left right\nquorum g")))
		config := withPolicy(newConfig(t, database), lines+"quorum quick")
		l, closeLog := openLog(t, config)
		config.Signer = nil
		reader, _ := openLog(t, withOwnGuard(t, config))
		grow(t, l, "entry", 1)
		for _, server := range []*Log{l, reader} {
			eventually(t, "all four cosignatures", func() bool {
				checkpoint, _ := server.Checkpoint(t.Context())
				return all.Satisfied(checkpoint)
			})
		}
		closeLog()
	})
}

func TestSlowWitnessesMeetTheQuorumOfALogThatKeepsGrowing(t *testing.T) {
	t.Parallel()
	quick, slow := newWitness("quick"), newWitness("slow")
	policy := quick.at(t, quick.cosign) + slow.at(t, slow.after(1500*time.Millisecond)) + "group g all quick slow\nquorum g"
	l, _ := openLog(t, withPolicy(newConfig(t, filepath.Join(t.TempDir(), "log.db")), policy))
	cosigned := map[uint64]bool{}
	eventually(t, "two cosigned heads", func() bool {
		grow(t, l, "entry", int(l.Snapshot().Size)+1)
		cosigned[l.Witnesses().Size] = true
		return len(cosigned) > 2
	})
}

func TestAnotherServersLaterHeadIsNoDispute(t *testing.T) {
	t.Parallel()
	config := newConfig(t, fixture.PostgresURL(t))
	other, _ := openLog(t, config)
	grow(t, other, "entry", 5)
	w := newWitness("w")
	var overtaken atomic.Bool
	l, _ := openLog(t, withPolicy(withOwnGuard(t, config), w.at(t, func(answer http.ResponseWriter, r *http.Request) {
		if overtaken.Swap(true) {
			w.cosign(answer, r)
			return
		}
		fixture.Must(other.Add(t.Context(), entry("entry", 5))())
		refuse(http.StatusConflict, "6\n")(answer, r)
	})+"quorum w"))
	if state := l.Witnesses(); len(state.Disputing)+len(state.Failing) > 0 || state.Err != nil {
		t.Errorf("the state is %+v", state)
	}
	eventually(t, "the later head to be cosigned", func() bool { return l.Witnesses().Size == 6 })
}
