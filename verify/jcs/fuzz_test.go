package jcs_test

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"testing"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// agreesWithJSONText holds Parse and Canonical to another implementation, which
// differs only in having no depth limit and in repairing numbers.
func agreesWithJSONText(t *testing.T, data []byte) {
	t.Helper()
	other := jsontext.Value(bytes.Clone(data))
	v, err := jcs.Parse(data)
	switch {
	case errors.Is(err, jcs.ErrTooDeep):
		return
	case (err == nil) != other.IsValid():
		t.Fatalf("Parse(%q) = %v, but jsontext says valid = %v", data, err, other.IsValid())
	case err != nil:
		return
	}
	canonical, err := v.Canonical()
	if err != nil {
		if len(v.InexactNumbers()) == 0 {
			t.Fatalf("Canonical(%q) = %v, with no inexact number", data, err)
		}
		return
	}
	if err := other.Canonicalize(); err != nil || !bytes.Equal(canonical, other) {
		t.Fatalf("Canonical(%q) = %q, but jsontext gives %q, %v", data, canonical, other, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		`{"b":[1,-0,2.50,1e21,null,true],"a":{"":"\u00e9\n\ud83d\ude00"}}`, `{"\uff01":1,"😀":2}`,
		`{"a":1,"\u0061":2}`, `"\ud800"`, `9007199254740992`, `1e400`, `[[[]]] x`, `{"a"}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(agreesWithJSONText)
}
