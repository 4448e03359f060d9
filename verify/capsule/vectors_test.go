package capsule_test

import (
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
)

// The capsule vectors run through logctl, in integration/vectors_test.go.
func TestEnvelopeVectors(t *testing.T) {
	t.Parallel()
	cases := fixture.Must(filepath.Glob(filepath.Join(fixture.Vectors(t, "producer-envelope"), "*", "envelope.cose")))
	if len(cases) == 0 {
		t.Fatal("no vectors")
	}
	for _, path := range cases {
		var vector struct {
			ID    string   `json:"capsule_id"`
			OK    bool     `json:"ok"`
			Codes []string `json:"finding_codes"`
			Key   string   `json:"public_key_hex"`
		}
		for _, name := range []string{"input.json", "expected.json"} {
			fixture.Check(t, json.Unmarshal(fixture.Must(os.ReadFile(filepath.Join(filepath.Dir(path), name))), &vector))
		}
		key, failure := capsule.VerifyEnvelope(vector.ID, fixture.Must(os.ReadFile(path)))
		if failure != nil && (vector.OK || !slices.Equal(vector.Codes, []string{failure.Code})) {
			t.Errorf("%s: got %v, want %v", path, failure, vector.Codes)
		} else if failure == nil && (!vector.OK || hex.EncodeToString(key.Key.(ed25519.PublicKey)) != vector.Key) {
			t.Errorf("%s: passed under key %v, want %+v", path, key.Thumbprint, vector)
		}
	}
}
