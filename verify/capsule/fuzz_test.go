package capsule_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"testing"

	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type (
	doc    = fixture.Doc
	object = fixture.Object
)

var (
	producer    = ed25519.NewKeyFromSeed(bytes.Repeat([]byte{9}, 32))
	producerKey = producer.Public().(ed25519.PublicKey)
	someID      = fixture.Digest("some capsule")
)

// codes writes each finding as check:code, and its severity unless that is error.
func codes(findings finding.List) (list []string) {
	for _, f := range findings {
		text := fmt.Sprintf("%s:%s", f.Check, f.Code)
		if f.Severity != finding.Error {
			text += ":" + string(f.Severity)
		}
		list = append(list, text)
	}
	return list
}

// envelope has go-cose make a Producer Envelope.
func envelope(id string) []byte {
	headers := cose.Headers{Protected: cose.ProtectedHeader{
		cose.HeaderLabelContentType: statement.TypeCapsuleID, cose.HeaderLabelKeyID: []byte(producerKey),
	}}
	return fixture.Must(cose.Sign1(nil, fixture.Must(cose.NewSigner(cose.AlgorithmEdDSA, producer)), headers, fixture.Must(hex.DecodeString(id)), nil))
}

func reference(kind, digest string) object {
	return object{"type": kind, "digest_alg": "SHA-256", "digest": digest}
}

func backfilled() doc {
	return fixture.Capsule("a").With("provenance_mode", object{
		"mode": "backfilled", "source_ref": reference("csv", "row-1"), "import_batch": "b1",
		"source_asserted_at": "2025-01-01T00:00:00Z", "imported_at": "2026-01-01T00:00:00Z",
	})
}

// format4ID computes an id with none of the package's code.
func format4ID(data []byte) string {
	var members map[string]jsontext.Value
	if json.Unmarshal(data, &members) != nil {
		return ""
	}
	for _, name := range []string{"capsule_id", "signature", "key_id"} {
		delete(members, name)
	}
	hashed := jsontext.Value(fixture.Must(json.Marshal(members)))
	if hashed.Canonicalize() != nil {
		return ""
	}
	digest := sha256.Sum256(hashed)
	return hex.EncodeToString(digest[:])
}

// FuzzCapsule reads its input as a capsule and as a Producer Envelope.
func FuzzCapsule(f *testing.F) {
	signed := fixture.Capsule("a")
	signed.With("signature", hex.EncodeToString(envelope(signed.ID()))).With("key_id", hex.EncodeToString(producerKey))
	for _, d := range []doc{
		signed, fixture.Capsule("a").Format2().After(someID, "confirms"), fixture.Capsule("a").Stopped("deferred").After(someID, "supersedes"),
		backfilled().With("references", []object{reference("agent-action-capsule", someID), {"retention": object{}, "log_coordinates": object{}}}),
		fixture.Capsule("a").With("cross_party", object{"initiator_ref": someID}).With(capsule.MemberProvenance, object{"authz_ref": "x"}),
	} {
		f.Add(d.Sealed())
	}
	genuine := envelope(someID)
	f.Add(genuine)

	f.Fuzz(func(t *testing.T, data []byte) {
		if key, failure := capsule.VerifyEnvelope(someID, data); failure == nil && producerKey.Equal(key.Key) && !bytes.Equal(data, genuine) {
			t.Fatal("an envelope that the producer never signed verifies")
		}
		c := capsule.Check(data)
		c.Producers(nil)
		switch {
		case c.Modes.Attestation == capsule.Anchored || c.Modes.Ledger == capsule.Anchored:
			t.Fatal("a capsule anchored itself")
		case c.Class1.Err() == nil && (c.ID == "" || c.ID != c.Recomputed):
			t.Fatalf("passed with id %q, recomputed %q", c.ID, c.Recomputed)
		case c.Format4 && c.Recomputed != "" && c.Recomputed != format4ID(data):
			t.Fatalf("id %s, want %s", c.Recomputed, format4ID(data))
		}
		if laidOut := jsontext.Value(bytes.Clone(data)); c.IsObject && laidOut.Indent(jsontext.ReorderRawObjects(true)) == nil {
			other := capsule.Check(laidOut)
			if other.Recomputed != c.Recomputed || !slices.Equal(codes(other.Class1), codes(c.Class1)) || !slices.Equal(codes(other.Profile), codes(c.Profile)) {
				t.Fatal("layout changed the result")
			}
			if capsule.CheckStore([]*capsule.Capsule{c, other}); c.Class1.Has("chain_check_store_level") {
				t.Fatal("the store-level checks did not run")
			}
		}
	})
}
