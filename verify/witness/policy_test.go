package witness_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/witness"
)

var _ verify.Quorum = (*witness.Policy)(nil)

// A verdict is the quorum's time in seconds, or one of these.
const (
	unmet     = -1
	metNoTime = 0
)

func verdict(t *testing.T, policy *witness.Policy, checkpoint []byte) int64 {
	t.Helper()
	satisfied := policy.Satisfied(checkpoint)
	at, dated := policy.QuorumTime(checkpoint)
	if dated == at.IsZero() || (dated && !satisfied) {
		t.Errorf("Satisfied gave %t, and QuorumTime %v, %t", satisfied, at, dated)
	}
	switch {
	case dated:
		return at.Unix()
	case satisfied:
		return metNoTime
	}
	return unmet
}

func TestQuorumAndItsTime(t *testing.T) {
	t.Parallel()
	const (
		twoOfThree = fourWitnesses + "group g 2 a b c\nquorum g\n"
		nested     = fourWitnesses + "group x all a b\ngroup y any c d\ngroup g any x y\nquorum g\n"
		otherHead  = "log.example\n8\n" + root + "\n"
	)
	for _, test := range []struct {
		name, policy string
		lines        []string
		want         int64
	}{
		{"no cosignature", twoOfThree, nil, unmet},
		{"one of two", twoOfThree, []string{a.at(10)}, unmet},
		{"two of two", twoOfThree, []string{a.at(20), c.at(10)}, 20},
		{"the second earliest of three", twoOfThree, []string{a.at(30), b.at(10), c.at(20)}, 20},
		{"a witness outside the quorum", twoOfThree, []string{a.at(10), d.at(10)}, unmet},
		{"an unlisted witness", twoOfThree, []string{otherLog.at(1), a.at(10), b.at(20)}, 20},
		{"the earlier group", nested, []string{a.at(10), b.at(40), c.at(50), d.at(30)}, 30},
		{"the only complete group", nested, []string{a.at(10), d.at(30)}, 30},

		{"a repeated line", twoOfThree, []string{a.at(10), a.at(10)}, unmet},
		{"one witness at two times", twoOfThree, []string{a.at(10), a.at(20)}, unmet},
		{"a witness's earliest line counts", twoOfThree, []string{a.at(30), a.at(10), a.at(40), b.at(20)}, 20},
		{"one key under another's name", twoOfThree, []string{a.at(10), a.renamed(b.name).at(10)}, unmet},
		{"a plain signature", twoOfThree, []string{a.at(10), b.sign(head)}, unmet},
		{"a cosignature of another head", twoOfThree, []string{a.at(10), b.cosign(otherHead, 10)}, unmet},
		{"a bad signature beside the quorum", twoOfThree, []string{a.at(10), b.at(10), b.cosign(otherHead, 5)}, unmet},
		{"a malformed line", twoOfThree, []string{a.at(10), b.at(10), "text\n"}, unmet},

		{"a needed cosignature with no time", twoOfThree, []string{a.at(10), b.at(0)}, metNoTime},
		{"a spare cosignature with no time", twoOfThree, []string{a.at(10), b.at(0), c.at(30)}, 30},
		{"the end of 9999", twoOfThree, []string{a.at(10), b.at(253402300799)}, 253402300799},
		{"a time that no date can show", twoOfThree, []string{a.at(10), b.at(math.MaxInt64)}, metNoTime},
		{"a needed time from 2^63 up", twoOfThree, []string{a.at(10), b.at(1 << 63)}, unmet},
		{"a spare time from 2^63 up", twoOfThree, []string{a.at(10), b.at(math.MaxUint64 - 1), c.at(30)}, 30},
	} {
		if got := verdict(t, parse(t, test.policy), checkpoint(test.lines...)); got != test.want {
			t.Errorf("%s: got %d, want %d", test.name, got, test.want)
		}
	}
}

func TestLogLines(t *testing.T) {
	t.Parallel()
	impostor := otherLog.renamed(theLog.name)
	for _, test := range []struct {
		name, logs, signatures string
		want                   bool
	}{
		{"no log line", "", theLog.sign(head), true},
		{"the listed log", "log $LOG", theLog.sign(head), true},
		{"one of two logs", "log $OTHER\nlog $LOG", theLog.sign(head), true},
		{"one of a log's two keys", "log " + impostor.logKey() + "\nlog $LOG", theLog.sign(head), true},
		{"an unlisted log", "log $OTHER", theLog.sign(head), false},
		{"no log's signature", "log $LOG", "", false},
		{"the origin, with another key", "log $LOG", impostor.sign(head), false},
		{"a listed key, for another origin", "log $OTHER", theLog.sign(head) + otherLog.sign(head), false},
		{"the log's signature of other text", "log $LOG", theLog.sign("text\n"), false},
	} {
		policy := parse(t, test.logs+"\nwitness a $A\nquorum a\n")
		if got := policy.Satisfied([]byte(head + "\n" + test.signatures + a.at(1))); got != test.want {
			t.Errorf("%s: got %t", test.name, got)
		}
	}
}

func TestALogIsNotItsOwnWitness(t *testing.T) {
	t.Parallel()
	for _, self := range []party{theLog, theLog.renamed("independent.example")} {
		policy := parse(t, "witness self "+self.witnessKey()+"\nwitness a $A\ngroup g any self a\nquorum g\n")
		if got := verdict(t, policy, checkpoint(self.at(10))); got != unmet {
			t.Errorf("%s alone: got %d", self.name, got)
		}
		if got := verdict(t, policy, checkpoint(self.at(10), a.at(20))); got != 20 {
			t.Errorf("%s and a real witness: got %d, want 20", self.name, got)
		}
	}
}

func TestMLDSAWitness(t *testing.T) {
	t.Parallel()
	private, public, err := formats.GenerateMLDSAKey("pq.example")
	fixture.Check(t, err)
	policy := parse(t, "log $LOG\nwitness pq "+public+"\nquorum pq\n")
	signer := fixture.Must(formats.NewSignerForCosignatureV1(private))
	cosignature := func(text string) string {
		return string(fixture.Must(note.Sign(&note.Note{Text: text}, signer))[len(text)+1:])
	}

	before := time.Now().Unix()
	got := verdict(t, policy, checkpoint(cosignature(head)))
	if got < before || got > time.Now().Unix() {
		t.Errorf("got %d, want about %d", got, before)
	}
	if policy.Satisfied(checkpoint(cosignature("log.example\n8\n" + root + "\n"))) {
		t.Error("a cosignature of another size was counted")
	}
}

func TestCheckLog(t *testing.T) {
	t.Parallel()
	key := fixture.Must(receipts.ParseLogKey([]byte(theLog.logKey())))
	for _, test := range []struct{ name, lines, want string }{
		{"no log line", "", ""},
		{"listed", "log $OTHER\nlog $LOG", ""},
		{"another log", "log $OTHER", "no log line lists this log"},
		{"its key, under another origin", "log " + theLog.renamed("x").logKey(), "no log line lists this log"},
		{"its origin, with another key", "log " + otherLog.renamed(theLog.name).logKey(), "no log line lists this log"},
		{"its key as a witness", "witness self " + theLog.renamed("x").witnessKey(), "line 3: this is the log's own key"},
	} {
		wantError(t, test.name, parse(t, "witness a $A\nquorum a\n"+test.lines).CheckLog(key), test.want)
	}
}

func TestEndpoints(t *testing.T) {
	t.Parallel()
	const witnesses = "witness a $A https://a.example/w\nwitness b $B\nwitness c $C http://c.example:81\n"
	endpoints, err := parse(t, witnesses+"group g any a b\nquorum g").Endpoints()
	fixture.Check(t, err)
	var got []string
	for _, endpoint := range endpoints {
		got = append(got, endpoint.Verifier.Name()+" "+endpoint.URL.String())
	}
	if want := []string{"a.example https://a.example/w", "c.example http://c.example:81"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}

	for lines, want := range map[string]string{
		"group g 2 a b c\nquorum g":              "",
		"group g all a b c\nquorum g":            "the witnesses that have URLs cannot meet the quorum; there is no URL on line 2",
		"witness d $D d.example\nquorum a":       "line 4: a witness's URL",
		"witness d $D ftp://d.example\nquorum a": "line 4: a witness's URL",
		"witness d $D https://:443\nquorum a":    "line 4: a witness's URL",
		"witness d $D https://%\nquorum a":       "line 4: a witness's URL",
	} {
		_, err := parse(t, witnesses+lines).Endpoints()
		wantError(t, lines, err, want)
	}
}

// twin is the slow, obvious reading of a witness or group. It counts members.
type twin struct {
	name      string
	threshold int
	members   []twin // nil for a witness
}

func (w twin) metBy(signers map[string]bool) bool {
	if w.members == nil {
		return signers[w.name]
	}
	met := 0
	for _, member := range w.members {
		if member.metBy(signers) {
			met++
		}
	}
	return met >= w.threshold
}

type cosigning struct {
	name    string
	seconds int64 // 0 for no time
}

// verdict lets the seconds pass, and stops at the first by which the quorum is met.
func (w twin) verdict(cosignings []cosigning, lastSecond int64) int64 {
	signers := make(map[string]bool)
	for now := int64(1); now <= lastSecond; now++ {
		for _, signed := range cosignings {
			if signed.seconds == now {
				signers[signed.name] = true
			}
		}
		if w.metBy(signers) {
			return now
		}
	}
	for _, signed := range cosignings {
		signers[signed.name] = true
	}
	if w.metBy(signers) {
		return metNoTime
	}
	return unmet
}

// randomPolicy puts the witnesses into groups, and those into groups, until one is left.
func randomPolicy(random *rand.Rand, witnesses []party) (string, twin) {
	var text strings.Builder
	var free []twin
	for _, w := range witnesses {
		fmt.Fprintf(&text, "witness %s %s\n", w.name, w.witnessKey())
		free = append(free, twin{name: w.name})
	}
	for n := 0; len(free) > 1; n++ {
		random.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
		size := 1 + random.IntN(min(len(free), 4))
		group := twin{fmt.Sprint("group", n), 1 + random.IntN(size), slices.Clone(free[:size])}
		fmt.Fprintf(&text, "group %s %d", group.name, group.threshold)
		for _, member := range group.members {
			text.WriteString(" " + member.name)
		}
		text.WriteString("\n")
		free = append(free[size:], group)
	}
	return text.String() + "quorum " + free[0].name, free[0]
}

func TestPolicyAgreesWithItsSlowTwin(t *testing.T) {
	t.Parallel()
	const lastSecond = 9
	random := rand.New(rand.NewPCG(1, 2))
	var parties []party
	for i := range 8 {
		parties = append(parties, newParty(fmt.Sprint("w", i)))
	}
	seen := make(map[int64]bool)
	for range 500 {
		text, quorum := randomPolicy(random, parties[:1+random.IntN(len(parties))])
		var cosignings []cosigning
		var lines []string
		for range random.IntN(14) {
			signer, seconds := parties[random.IntN(len(parties))], random.Int64N(lastSecond+1)
			cosignings = append(cosignings, cosigning{signer.name, seconds})
			lines = append(lines, signer.at(uint64(seconds)))
		}
		want := quorum.verdict(cosignings, lastSecond)
		if got := verdict(t, parse(t, text), checkpoint(lines...)); got != want {
			t.Fatalf("got %d, want %d for %v under:\n%s", got, want, cosignings, text)
		}
		seen[want] = true
	}
	if len(seen) != lastSecond+2 {
		t.Errorf("the cases reached only the verdicts %v", seen)
	}
}
