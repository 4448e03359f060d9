package integration

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// class1Result is a Class 1 result in the layout of the public vectors.
type class1Result struct {
	OK       bool              `json:"ok"`
	ID       *string           `json:"capsule_id_recomputed"`
	Derived  map[string]string `json:"derived"`
	Findings []class1Finding   `json:"findings"`
}

type class1Finding struct {
	Check    any    `json:"check"`
	Severity string `json:"severity"`
	Code     string `json:"code"`
}

// class1Of leaves out the findings of the checks that have names.
func class1Of(r report) class1Result {
	result := class1Result{r.Checks["class1"] == "passed", r.CapsuleID, r.Derived, nil}
	for _, f := range r.Findings {
		if _, named := f.Check.(string); !named {
			result.Findings = append(result.Findings, class1Finding(f))
		}
	}
	return result
}

func (r class1Result) equal(other class1Result) bool {
	return r.OK == other.OK && reflect.DeepEqual(r.ID, other.ID) && maps.Equal(r.Derived, other.Derived) && fmt.Sprint(r.Findings) == fmt.Sprint(other.Findings)
}

func (r class1Result) String() string {
	return string(fixture.Must(json.Marshal(r, json.Deterministic(true))))
}

// eachVector calls run with each case's folder and its expected.json.
func eachVector[T any](t *testing.T, set string, run func(t *testing.T, folder string, want T)) {
	cases := fixture.Must(filepath.Glob(filepath.Join(fixture.Vectors(t, set), "*", "expected.json")))
	if len(cases) == 0 {
		t.Fatalf("%s has no vectors", set)
	}
	for _, path := range cases {
		t.Run(set+"/"+filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			var want T
			fixture.Check(t, json.Unmarshal(fixture.Must(os.ReadFile(path)), &want))
			run(t, filepath.Dir(path), want)
		})
	}
}

func TestCapsuleVectors(t *testing.T) {
	t.Parallel()
	type expected struct {
		class1Result
		Results []class1Result `json:"results"`
	}
	for _, set := range []string{"capsule-format2", "capsule-format4"} {
		eachVector(t, set, func(t *testing.T, folder string, want expected) {
			if want.Results == nil {
				want.Results = []class1Result{want.class1Result}
			}
			sh := newShell(t)
			o := sh.try(sh.command("logctl", "verify", "--json", filepath.Join(folder, "input.json")))
			reports, status := jsonLines[report](o), 0
			if len(reports) != len(want.Results) {
				t.Fatalf("%d reports, want %d\n%s", len(reports), len(want.Results), o.stderr)
			}
			for i, r := range reports {
				if got := class1Of(r); !got.equal(want.Results[i]) {
					t.Errorf("capsule %d:\n got %v\nwant %v", i, got, want.Results[i])
				} else if r.OK != got.OK {
					t.Logf("capsule %d passes Class 1 and fails another check: %v", i, r.Findings)
				}
				if !r.OK {
					status = 1
				}
			}
			if o.status != status {
				t.Errorf("exit %d, want %d", o.status, status)
			}
		})
	}
}

func TestReceiptVectors(t *testing.T) {
	t.Parallel()
	type expected struct {
		Headers struct {
			Receipt struct {
				VDS int `json:"vds"`
			} `json:"receipt"`
		} `json:"protected_header"`
		Entry     string `json:"leaf_entry"`
		Index     int    `json:"leaf_index"`
		Size      int    `json:"tree_size"`
		Signature bool   `json:"statement_signature_valid"`
		Receipt   bool   `json:"receipt_valid"`
	}
	type located struct {
		report
		Entry string `json:"entry_id"`
		Log   struct {
			Index int `json:"index"`
			Size  int `json:"tree_size"`
		} `json:"log"`
	}
	eachVector(t, "receipts", func(t *testing.T, folder string, want expected) {
		supported, status := want.Headers.Receipt.VDS == 1, 1
		if want.Receipt = want.Receipt && supported; want.Receipt && want.Signature {
			status = 0
		}
		in := func(name string) string { return filepath.Join(folder, name) }
		o := newShell(t).logctl(status, "verify", "--json", "--log-key", in("log-key.pub"), "--trust", in("issuer-key.pub"), "--receipt", in("receipt.cose"), in("statement.cose"))
		r, outcomes := jsonLines[located](o)[0], map[bool]string{true: "passed", false: "failed"}
		if r.Checks["signature"] != outcomes[want.Signature] || r.Checks["receipt"] != outcomes[want.Receipt] || r.Entry != want.Entry || len(r.Derived) > 0 {
			t.Errorf("got %s\nwant %+v", o.stdout, want)
		}
		if !supported {
			o.says(`"unsupported_vds"`)
		} else if want.Receipt && (r.Log.Index != want.Index || r.Log.Size != want.Size) {
			t.Errorf("logged at %+v, want %d of %d", r.Log, want.Index, want.Size)
		}
	})
}
