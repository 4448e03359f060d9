package memory_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
)

func TestRootIsAHashChainOverCanonicalEntries(t *testing.T) {
	t.Parallel()
	chain, file := build(write(false), write(false), decide("pay-1", 1))
	want := sha256.Sum256([]byte(domain))
	for line := range bytes.Lines(file) {
		digest := sha256.Sum256(bytes.TrimSpace(line))
		want = sha256.Sum256(slices.Concat(want[:], digest[:]))
	}
	respelled := strings.NewReplacer(`":`, `" : `, "\n", "\r\n\r\n").Replace(string(file))
	if replayed := fixture.Must(memory.Replay(strings.NewReader(respelled))); chain.Root() != want || replayed.Root() != want {
		t.Errorf("the root is %v, and %v when spelled otherwise; want %v", chain.Root(), replayed.Root(), keys.Digest(want))
	}
	if twin, _ := build(write(false)); twin.Root() == chain.RootAt(1) {
		t.Error("equal entries have equal digests, so they are not salted")
	}
}

func TestReplayRefusesBadEntriesWithoutQuotingThem(t *testing.T) {
	t.Parallel()
	const secret = "hush"
	_, good := build(write(false), decide("pay-1", 1))
	entry := func(members string) string { return `{"salt":"` + strings.Repeat("A", 22) + `",` + members + "}" }
	aWrite := `"kind":"write","source_class":"hush","content_digest":"` + fixture.Digest("x") + `"`
	replay := func(line string) (*memory.Chain, error) { return memory.Replay(strings.NewReader(string(good) + line)) }
	fixture.Must(replay(entry(`"seq":3,` + aWrite)))
	for name, line := range map[string]string{
		"not JSON":          secret,
		"gap":               entry(`"seq":4,` + aWrite),
		"float seq":         entry(`"seq":3.0,` + aWrite),
		"text seq":          entry(`"seq":"3",` + aWrite),
		"boolean reference": entry(`"seq":3,"kind":"release","write":true`),
		"null":              entry(`"seq":3,"quarantined":null,` + aWrite),
		"repeated member":   entry(`"seq":3,"source_class":"hush",` + aWrite),
		"unknown member":    entry(`"seq":3,"hush":1,` + aWrite),
		"second domain":     entry(`"seq":3,"domain":"hush",` + aWrite),
		"unknown kind":      entry(`"seq":3,"kind":"hush"`),
		"two kinds":         entry(`"seq":3,"action_id":"hush",` + aWrite),
		"bad digest":        entry(`"seq":3,"kind":"write","source_class":"a","content_digest":"hush"`),
		"not a write":       entry(`"seq":3,"kind":"quarantine","write":2`),
		"later write":       entry(`"seq":3,"kind":"decision","action_id":"hush","influenced_by":[4]`),
		"empty action":      entry(`"seq":3,"kind":"decision","action_id":"","influenced_by":[1]`),
		"null action":       entry(`"seq":3,"kind":"decision","action_id":null,"influenced_by":[1]`),
		"numeric action":    entry(`"seq":3,"kind":"decision","action_id":7,"influenced_by":[1]`),
		"short salt":        `{"salt":"hush","seq":3,` + aWrite + "}",
		"too long":          strings.Repeat(secret, memory.MaxEntrySize/4+1),
	} {
		if chain, err := replay(line); !errors.Is(err, memory.ErrInvalid) || strings.Contains(err.Error(), secret) || chain.Seq() != 2 {
			t.Errorf("%s: %v, after %d entries", name, err, chain.Seq())
		}
	}
}

func TestADecisionMayOmitItsActionID(t *testing.T) {
	t.Parallel()
	_, file := build(write(false), decide("", 1))
	path := filepath.Join(t.TempDir(), "memory.jsonl")
	fixture.Check(t, os.WriteFile(path, file, 0o600))
	fixture.Must(memory.AppendFile(path, domain, decide("")))
	if _, err := memory.AppendFile(path, domain, decide("", 2)); err == nil {
		t.Error("a decision passed as a write")
	}

	file = fixture.Must(os.ReadFile(path))
	if bytes.Contains(file, []byte("action_id")) {
		t.Errorf("the member is not omitted:\n%s", file)
	}
	if chain, err := memory.Replay(bytes.NewReader(file)); err != nil || chain.Seq() != 3 {
		t.Errorf("%d entries, %v", chain.Seq(), err)
	}
}

func TestAFailedReadIsNotAnInvalidChain(t *testing.T) {
	t.Parallel()
	_, file := build(write(false), write(false))
	chain, err := memory.Replay(io.MultiReader(bytes.NewReader(file[:len(file)-9]), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if !errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, memory.ErrInvalid) || chain.Seq() != 1 {
		t.Errorf("got %v, after %d entries", err, chain.Seq())
	}
}

// Random entries, some of them wrong, go to a Chain, to a file and to a plain model.
func TestChainAndFileAgreeWithAModel(t *testing.T) {
	t.Parallel()
	random, path := rand.New(rand.NewPCG(3, 3)), filepath.Join(t.TempDir(), "memory.jsonl")
	chain, _ := build(write(false))
	fixture.Must(memory.AppendFile(path, domain, write(false)))
	isQuarantined, wantTainted := map[uint64]bool{1: false}, map[string]int{}
	for i := range 250 {
		a, b := random.Uint64N(chain.Seq()+2), random.Uint64N(chain.Seq()+2)
		_, aIsWrite := isQuarantined[a]
		_, bIsWrite := isQuarantined[b]
		entry, valid := write(random.IntN(2) == 0), true
		switch random.IntN(4) {
		case 0:
			entry, valid = memory.Entry{Kind: []string{memory.Quarantine, memory.Release}[i%2], Write: a}, aIsWrite
		case 1, 2:
			entry, valid = decide(fmt.Sprint("pay-", i), a, b), aIsWrite && bIsWrite
		}
		_, err := chain.Append(entry)
		seq, fileErr := memory.AppendFile(path, "", entry)
		if (err == nil) != valid || (fileErr == nil) != valid || valid && seq != chain.Seq() {
			t.Fatalf("%+v: valid is %t, but the chain says %v, and the file %d, %v", entry, valid, err, seq, fileErr)
		}
		switch {
		case !valid:
		case entry.Kind == memory.Write:
			isQuarantined[seq] = entry.Quarantined
		case entry.Kind == memory.Decision:
			wantTainted[entry.ActionID] = len(slices.DeleteFunc([]uint64{a, b}, func(n uint64) bool { return !isQuarantined[n] }))
		default:
			isQuarantined[a] = entry.Kind == memory.Quarantine
		}
	}
	if len(wantTainted) < 10 {
		t.Fatalf("only %d decisions were made", len(wantTainted))
	}
	for _, c := range []*memory.Chain{chain, fixture.Must(memory.Replay(bytes.NewReader(fixture.Must(os.ReadFile(path)))))} {
		for action, want := range wantTainted {
			if decisions := c.Decisions(action, c.Seq()); len(decisions) != 1 || decisions[0].Quarantined != want {
				t.Fatalf("%s: the decisions are %+v, want one with %d quarantined writes", action, decisions, want)
			}
		}
	}
}

func TestAppendFileTakesFilesAsEditorsSaveThem(t *testing.T) {
	t.Parallel()
	_, file := build(write(false), write(true))
	text := string(file)
	for name, test := range map[string]struct{ content, domain, refusal string }{
		"no final newline": {content: strings.TrimSpace(text)},
		"Windows":          {content: "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n\r\n"), domain: domain},
		"torn":             {content: text[:len(text)-9], refusal: "not strict JSON"},
		"another domain":   {content: text, domain: "other", refusal: "holds domain"},
	} {
		path := filepath.Join(t.TempDir(), "memory.jsonl")
		fixture.Check(t, os.WriteFile(path, []byte(test.content), 0o600))
		seq, err := memory.AppendFile(path, test.domain, decide("pay-1", 1, 2))
		after := string(fixture.Must(os.ReadFile(path)))
		if test.refusal != "" {
			if !strings.Contains(fmt.Sprint(err), test.refusal) || after != test.content {
				t.Errorf("%s: got %v, want a refusal that changes nothing", name, err)
			}
		} else if chain, _ := memory.Replay(strings.NewReader(strings.TrimPrefix(after, "\uFEFF"))); err != nil || seq != 3 || chain.Seq() != 3 {
			t.Errorf("%s: seq %d, %v; %d entries replay", name, seq, err, chain.Seq())
		}
	}
}

func TestConcurrentAppendsMakeOneChain(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "memory.jsonl")
	var writers sync.WaitGroup
	for range 16 {
		writers.Go(func() { fixture.Must(memory.AppendFile(path, domain, write(false))) })
	}
	writers.Wait()
	if chain, err := memory.Replay(bytes.NewReader(fixture.Must(os.ReadFile(path)))); err != nil || chain.Seq() != 16 {
		t.Errorf("%d entries, %v", chain.Seq(), err)
	}
}

func TestParseRootRefusals(t *testing.T) {
	t.Parallel()
	chain, _ := build(write(false), write(false), write(false))
	good := chain.NextRoot(1)
	payload := func() fixture.Doc {
		return fixture.Doc{"domain": domain, "seq": 3, "chain_root": good.ChainRoot, "prev_chain_root": good.Previous, "entry_digests": good.Digests}
	}
	if covered := fixture.Must(memory.ParseRoot(payload().JSON())).Covered(); !slices.Equal(covered, []keys.Digest{chain.RootAt(2), chain.RootAt(3)}) {
		t.Errorf("the statement covers %v", covered)
	}
	for code, docs := range map[string][]fixture.Doc{
		"memory_root_malformed": {
			payload().With("seq", true), payload().With("seq", "3"), payload().With("seq", -3), payload().With("seq", jcs.MaxSafeInteger+1),
			payload().With("entry_digests", nil), payload().With("entry_digests", []string{}), payload().With("entries", "text"),
			payload().With("chain_root", good.ChainRoot.String()+"="), payload().Without("domain"),
		},
		"memory_seq_mismatch":     {payload().With("seq", 1), payload().With("seq", 2), payload().Without("prev_chain_root")},
		"memory_digests_mismatch": {payload().With("chain_root", chain.RootAt(2)), payload().With("entry_digests", good.Digests[1:])},
	} {
		for _, doc := range docs {
			if _, err := memory.ParseRoot(doc.JSON()); !strings.Contains(fmt.Sprint(err), code) {
				t.Errorf("%s: got %v, want %s", doc.JSON(), err, code)
			}
		}
	}
	if _, err := memory.ParseRoot(bytes.Replace(payload().JSON(), []byte(`"seq":3`), []byte(`"seq":3.0`), 1)); err == nil {
		t.Error("3.0 passed as a seq")
	}
}

func BenchmarkMillionEntries(b *testing.B) {
	const entries = 1_000_000
	chain, file := build(slices.Repeat([]memory.Entry{write(false)}, entries)...)
	path := filepath.Join(b.TempDir(), "memory.jsonl")
	fixture.Check(b, os.WriteFile(path, file, 0o600))
	fixture.Must(memory.AppendFile(path, domain, write(false))) // syncs what was just written
	b.Run("Replay", func(b *testing.B) {
		b.SetBytes(int64(len(file)))
		for b.Loop() {
			fixture.Must(memory.Replay(bytes.NewReader(file)))
		}
	})
	b.Run("Append", func(b *testing.B) {
		for b.Loop() {
			fixture.Must(chain.Append(decide("pay-1", 1, entries/2)))
		}
	})
	b.Run("AppendFile", func(b *testing.B) {
		for b.Loop() {
			fixture.Must(memory.AppendFile(path, domain, decide("pay-1", 1, entries/2)))
		}
	})
}
