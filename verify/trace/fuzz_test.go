package trace_test

import (
	"errors"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/trace"
)

const now = 1_790_000_000

var someDigest = "sha256:" + fixture.Digest("anything")

// record returns an unsigned record with only the required members.
func record(subject string, key *keys.Signer) fixture.Doc {
	return fixture.Doc{
		"eat_profile": trace.Profile, "iat": now, "subject": "did:example:" + subject, "data_class": "internal",
		"cnf":              fixture.Object{"jwk": key.Public},
		"model":            fixture.Object{"provider": "example", "model_id": "example-model-1"},
		"runtime":          fixture.Object{"platform": "software-only", "measurement": someDigest},
		"policy":           fixture.Object{"bundle_hash": someDigest, "enforcement_mode": "enforce"},
		"build_provenance": fixture.Object{"slsa_level": 1, "digest": someDigest},
		"appraisal":        fixture.Object{"status": "none", "verifier": "urn:example:verifier"},
	}
}

func sign(doc fixture.Doc, key *keys.Signer) fixture.Doc {
	unsigned := fixture.Must(jcs.Marshal(doc.Without("signature")))
	return doc.With("signature", keys.EncodeBase64(fixture.Must(key.Sign(unsigned))))
}

func FuzzTrace(f *testing.F) {
	key := fixture.Key()
	f.Add(sign(record("root", key), key).JSON())
	f.Add(sign(record("child", key).With("delegation", fixture.Object{"parent_record_hash": someDigest, "credential_id": "c"}).
		With("references", []fixture.Object{{"rel": "a", "id": "b", "resolver": "c"}}).
		With("origin", fixture.Object{"kind": "log-import", "producer": "p"}), key).JSON())
	f.Fuzz(func(t *testing.T, data []byte) {
		r, err := trace.Parse(data)
		if _, isFinding := errors.AsType[*finding.Finding](err); isFinding {
			return
		}
		fixture.Check(t, err)
		if _, err := trace.Parse(fixture.Must(fixture.Must(jcs.Parse(data)).Canonical())); err != nil {
			t.Fatalf("the canonical form of a record is refused: %v", err)
		}
		if result := trace.Verify([]*trace.Record{r}, trace.Context{Now: r.IssuedAt}); result.Verdict == trace.Verified {
			t.Fatal("a record passed with no key pinned")
		}
	})
}
