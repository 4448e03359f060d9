package ingest

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestSaveLosesNoInlineEnvelope(t *testing.T) {
	t.Parallel()
	issuer, doc := &client.Issuer{Signer: fixture.Key()}, fixture.Capsule("pay")
	plain, _, err := issuer.SignCapsule(doc.Sealed())
	fixture.Check(t, err)
	withInline := func(key *keys.Signer, signed string) *statement.Statement {
		s := *plain
		envelope := fixture.Envelope(key, signed)
		keyID := key.Public.Key.(ed25519.PublicKey)
		s.Capsule = fmt.Appendf(nil, `{"signature":"%x","key_id":"%s",%s`, envelope, hex.EncodeToString(keyID), plain.Capsule[1:])
		return &s
	}
	first, second := withInline(fixture.Key(), doc.ID()), withInline(fixture.Key(), doc.ID())
	forged := withInline(fixture.Key(), fixture.Digest("another capsule"))
	altered, full := *first, *plain
	altered.Capsule = bytes.Replace(first.Capsule, []byte(`"pay"`), []byte(`"rob"`), 1)
	for range 16 {
		full.Envelopes = append(full.Envelopes, fixture.Envelope(fixture.Key(), doc.ID()))
	}
	oneMore := *plain
	oneMore.Envelopes = [][]byte{fixture.Envelope(fixture.Key(), doc.ID())}

	for name, c := range map[string]struct {
		old, fresh *statement.Statement
		producers  int
		aside      bool
	}{
		"then none":    {first, plain, 1, false},
		"none before":  {plain, first, 1, false},
		"then another": {first, second, 2, false},
		"forged":       {forged, first, 1, true},
		"altered":      {&altered, plain, 0, true},
		"no more room": {&full, &oneMore, 1, true},
	} {
		out := Folder(t.TempDir())
		fixture.Must(out.Save(c.old, doc.ID()))
		path := fixture.Must(out.Save(c.fresh, doc.ID()))
		saved := fixture.Must(os.ReadFile(path))
		content := verify.ReadContent(fixture.Must(statement.Parse(saved)))
		if content.Findings.Err() != nil || len(content.Producers) != c.producers {
			t.Errorf("%s: %d producers, and %v", name, len(content.Producers), content.Findings.Err())
		}
		aside := fixture.Must(filepath.Glob(path + ".*.old"))
		if c.aside != (aside != nil) || c.aside && !slices.Equal(fixture.Must(os.ReadFile(aside[0])), c.old.Encode()) {
			t.Errorf("%s: moved aside: %v", name, aside)
		}
		if fixture.Must(out.Save(c.fresh, doc.ID())); !slices.Equal(fixture.Must(os.ReadFile(path)), saved) {
			t.Errorf("%s: saving it again changed the file", name)
		}
	}
}
