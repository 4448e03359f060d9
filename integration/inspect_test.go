package integration

import (
	"encoding/hex"
	"net/http"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestInspectShowsAnyCOSESign1(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	write := func(spacedHex string) string {
		return sh.write("m.cose", fixture.Must(hex.DecodeString(strings.ReplaceAll(spacedHex, " ", ""))))
	}
	const alg, hello, signature = " 43a10127 ", " 4568656c6c6f ", " 42abcd"
	for name, c := range map[string]struct{ message, shows string }{
		"a detached payload":    {"d284" + alg + "a0 f6" + signature, "payload       detached"},
		"its own critical":      {"d284 4aa30127 02816176 617601 a0" + hello + signature, `2: ["v"]`},
		"no tag":                {"84" + alg + "a0" + hello + signature, "1: -8"},
		"a CWT's tag":           {"d83d d284" + alg + "a0" + hello + signature, "hello"},
		"no protected header":   {"d284 40 a10126" + hello + signature, "unprotected   1: -7"},
		"a text algorithm":      {"d284 44a1016178 a0" + hello + signature, `1: "x"`},
		"indefinite lengths":    {"d29f" + alg + "bf044101ff 5f" + hello + "ff" + signature + "ff", "hello"},
		"a long length":         {"d284" + alg + "a0 580568656c6c6f" + signature, "hello"},
		"another kind of tree":  {"d284 47a20127 19018b02 a0 f6" + signature, "395: 2"},
		"an attached receipt":   {"d284" + alg + "a1 19018a 8141ff f6" + signature, "Receipt"},
		"active characters":     {"84" + alg + "a1 611b 63e280ae 411b" + signature, `"\u001b": "\u202e"`},
		"text that is no UTF-8": {"84" + alg + "a1 05 61ff" + hello + signature, "h'61ff'"},
	} {
		if o := sh.logctl(0, "inspect", write(c.message)).says(c.shows, "not verified", "abcd"); strings.ContainsAny(o.stdout, "\x1b\u202e") {
			t.Errorf("%s: active characters in %q", name, o.stdout)
		}
		sh.logctl(0, "inspect", "--json", "m.cose").says(`"unreadable":`, `"signature":"q80="`)
	}
	for message, says := range map[string]string{
		"d184" + alg + "a0" + hello + signature:         "tag 18", // a COSE_Mac0
		"d283" + alg + "a0" + hello:                     "a signature",
		"d284" + alg + "a0" + hello + "f6":              "a signature",
		"84 01020304":                                   "a signature",
		"d284 4101 a0" + hello + signature:              "no map",
		"d284" + alg + "a204400440" + hello + signature: "duplicate",
		"d284" + alg + "a0" + hello + "42ab":            "EOF",
		"d284" + alg + "a0" + hello + signature + "00":  "extraneous",
		"": "COSE_Sign1",
	} {
		sh.logctl(2, "inspect", write(message)).says(says)
	}
}

func TestInspectGivesACheckpointTheIDThatReceiptFinds(t *testing.T) {
	t.Parallel()
	type ids struct {
		Entry string `json:"entry_id"`
		Other string `json:"other_entry_id"`
	}
	s := newShell(t).serve("data")
	refused := jsonLines[sdkCheckpoint](producerScript(s.with("CAPSULE_WITNESS=on", "CAPSULE_WITNESS_URL="+s.url), "sdk_witness.py", logKeyInHex(s), "1", "1"))
	enrollProducer(s, "--key", "capsule-ledger.signing_key.pem", "--ledger", "capsule-ledger")
	for i, route := range []struct {
		path   string
		status int
	}{{"/checkpoints", http.StatusOK}, {"/entries", http.StatusCreated}} {
		wantPostAnswer(s, route.path, refused[i].bytes(), route.status)
		file := s.write("checkpoint.cose", refused[i].bytes())
		either := jsonLines[ids](s.logctl(0, "inspect", "--json", file))[0]
		s.logctl(0, "inspect", file).says(either.Entry, either.Other)
		id := []string{either.Entry, either.Other}[i]
		s.logctl(0, "receipt", id)

		s.logctl(0, "receipt", "--json", file).says(id)
		if settled := jsonLines[ids](s.logctl(0, "inspect", "--json", file))[0]; settled != (ids{Entry: id}) {
			t.Errorf("with its receipt from %s: %+v, want %s alone", route.path, settled, id)
		}
	}
}
