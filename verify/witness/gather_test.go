package witness_test

import (
	"math"
	"strings"
	"testing"
)

func TestAddCosignatures(t *testing.T) {
	policy := parse(t, "log $LOG\n"+fourWitnesses+"quorum a")
	stranger := newParty("stranger.example")
	for name, test := range map[string]struct{ answer, added string }{
		"two witnesses":          {b.at(2) + c.at(3), b.at(2) + c.at(3)},
		"one that is there":      {a.at(9), ""},
		"one witness twice":      {b.at(2) + b.at(3), b.at(2)},
		"an unlisted key":        {stranger.at(2) + b.at(2), b.at(2)},
		"the log's own line":     {theLog.sign(head), ""},
		"another text":           {b.cosign("other\n", 2) + c.at(3), c.at(3)},
		"an impossible time":     {b.at(math.MaxUint64), ""},
		"noise around a line":    {"\n\n\x00\xff\n— b.example AA==\n" + c.at(3) + "—", c.at(3)},
		"no newline":             {strings.TrimSuffix(b.at(2), "\n"), ""},
		"a whole checkpoint":     {string(checkpoint(d.at(4))), d.at(4)},
		"a text of its own make": {"\n" + b.cosign(string(checkpoint(a.at(1))), 2), ""},
	} {
		got := policy.AddCosignatures(checkpoint(a.at(1)), []byte(test.answer))
		if want := checkpoint(a.at(1), test.added); string(got) != string(want) || !policy.Satisfied(got) {
			t.Errorf("%s: got\n%s\nwant\n%s", name, got, want)
		}
	}
}
