package input

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestPackagesAreNamedAndHideNoCapsule(t *testing.T) {
	t.Parallel()
	const capsule = `{"format_version":"4"}`
	const envelope = `{"capsule":` + capsule + `,"disclosures":{"agent_input":0.5}}`
	for text, name := range map[string]string{
		`{"records":[` + capsule + `],"bundle_kind":"evidence-bundle/v2"}`:  "evidence bundle",
		"\ufeff{\r\n \"bundle_version\": \"2\"\r\n}":                        "evidence bundle",
		`{"bundle_version":"2","x":"` + strings.Repeat("x", maxItem) + `"}`: "evidence bundle",
		envelope:                              "disclosure envelope",
		envelope + "\n" + envelope:            "disclosure envelope",
		"[" + envelope + "," + envelope + "]": "disclosure envelope",
		envelope + "\n" + capsule:             "",
		`{"format_version":"4","bundle_kind":"","capsule":{}}`: "",
		`{"capsule":"a"}`: "",
	} {
		path := filepath.Join(t.TempDir(), "a.json")
		fixture.Check(t, os.WriteFile(path, []byte(text), 0o600))
		_, readErr := Group{path}.Read()
		for _, err := range []error{readErr, RefusePackage(path, []byte(text))} {
			if (err == nil) != (name == "") || err != nil && !strings.Contains(err.Error(), name) {
				t.Errorf("%.80s: got %v, want %q", text, err, name)
			}
		}
	}
}
