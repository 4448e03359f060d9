package trace_test

import (
	"bytes"
	"crypto/sha512"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/trace"
)

func errorCodes(r *verify.Report) (codes []string) {
	for _, f := range r.Findings {
		if f.Severity == finding.Error && !slices.Contains(codes, f.Code) {
			codes = append(codes, f.Code)
		}
	}
	return codes
}

func TestPublishedVectors(t *testing.T) {
	t.Parallel()
	paths := fixture.Must(filepath.Glob(filepath.Join(fixture.Vectors(t, "agentrust"), "trace-*", "*.json")))
	if len(paths) < 27 {
		t.Fatalf("found only %d vectors", len(paths))
	}
	for _, path := range paths {
		var vector struct {
			Key      *keys.Public     `json:"trusted_key"`
			Record   jsontext.Value   `json:"record"`
			Records  []jsontext.Value `json:"records"`
			Context  trace.Context    `json:"context"`
			Expected struct {
				Outcome        string   `json:"outcome"`
				Classification string   `json:"classification"`
				Codes          []string `json:"codes"`
			} `json:"expected"`
		}
		fixture.Check(t, json.Unmarshal(fixture.Must(os.ReadFile(path)), &vector))
		var records [][]byte
		for _, record := range vector.Records {
			records = append(records, record)
		}
		if vector.Key != nil {
			records, vector.Context = [][]byte{vector.Record}, trace.Context{Now: 1_785_000_000, Roots: []*keys.Public{vector.Key}}
		}
		r, want := new(verify.Verifier).Trace(records, vector.Context), vector.Expected
		if r.Derived.TraceVerdict != want.Outcome+want.Classification || !slices.Equal(errorCodes(r), want.Codes) {
			t.Errorf("%s: got %s %v, want %+v", filepath.Base(path), r.Derived.TraceVerdict, r.Findings, want)
		}
	}
}

// family is a root, its child and its grandchild, with a context that fits them.
type family struct {
	verify.Verifier
	context trace.Context
	signers [3]*keys.Signer
	docs    [3]fixture.Doc
	sha384  bool
}

func newFamily() *family {
	f := &family{context: trace.Context{Now: now, Lattice: []string{"public", "internal", "secret"}, Credentials: map[string]trace.Credential{}}}
	for i := range f.docs {
		f.signers[i] = fixture.Key()
		f.docs[i] = record(fmt.Sprint(i), f.signers[i])
		f.context.Credentials[fmt.Sprint(i)] = trace.Credential{
			Issuer: fmt.Sprint("did:example:", i-1), Holder: fmt.Sprint("did:example:", i), NotBefore: now, NotAfter: now, HolderKey: f.signers[i].Public,
		}
	}
	f.context.Roots = []*keys.Public{f.signers[0].Public}
	return f
}

func (f *family) records() (records [][]byte) {
	for i, doc := range f.docs {
		if i > 0 {
			link := "sha256:" + fixture.Digest(string(records[i-1]))
			if f.sha384 {
				link = fmt.Sprintf("sha384:%x", sha512.Sum384(records[i-1]))
			}
			doc.With("delegation", fixture.Object{"parent_record_hash": link, "credential_id": fmt.Sprint(i)})
		}
		records = append(records, fixture.Must(jcs.Marshal(sign(doc, f.signers[i]))))
	}
	return records
}

func (f *family) credential(edit func(*trace.Credential)) {
	c := f.context.Credentials["2"]
	edit(&c)
	f.context.Credentials["2"] = c
}

func TestChainRules(t *testing.T) {
	t.Parallel()
	const provenance, authorization = trace.ProvenanceInvalid, trace.AuthorizationInvalid
	for i, test := range []struct {
		verdict, code string
		edit          func(f *family)
	}{
		{trace.Verified, "", func(*family) {}},
		{trace.Verified, "", func(f *family) { f.sha384 = true }},
		{trace.Verified, "", func(f *family) { f.docs[2].With("data_class", "public") }},
		{trace.Verified, "", func(f *family) { f.context.Now += 24 * 3600 }},
		{trace.Verified, "", func(f *family) { f.context.Now -= 300 }},
		{provenance, "record_stale", func(f *family) { f.context.Now += 24*3600 + 1 }},
		{provenance, "record_from_future", func(f *family) { f.context.Now -= 301 }},
		{provenance, "record_signature_invalid", func(f *family) { f.signers[0] = fixture.Key() }},
		{provenance, "record_signature_invalid", func(f *family) { f.signers[1] = fixture.Key() }},
		{provenance, "record_signature_invalid", func(f *family) { f.signers[2] = fixture.Key() }},
		{provenance, "root_key_untrusted", func(f *family) { f.context.Roots[0] = f.signers[1].Public }},
		{provenance, "parent_not_found", func(f *family) {
			f.docs[0].With("delegation", fixture.Object{"parent_record_hash": someDigest, "credential_id": "0"})
		}},
		{provenance, "leaf_not_found", func(f *family) { f.context.Leaf = someDigest }},
		{provenance, "key_revoked", func(f *family) { f.Trust.Revoke(f.signers[1].Public.Thumbprint.String()) }},
		{provenance, "key_revoked", func(f *family) {
			pinned := *f.signers[2].Public
			pinned.ID = "stolen"
			f.credential(func(c *trace.Credential) { c.HolderKey = &pinned })
			f.Trust.Revoke("stolen")
		}},
		{provenance, "record_malformed", func(f *family) { f.docs[2].With("extra", 1) }},
		{provenance, "record_malformed", func(f *family) { f.docs[2].Without("model") }},
		{provenance, "record_malformed", func(f *family) { f.docs[2].With("iat", true) }},
		{provenance, "record_malformed", func(f *family) { f.docs[2].With("iat", now+0.5) }},
		{provenance, "record_malformed", func(f *family) { f.docs[2].With("eat_profile", "another") }},
		{provenance, "jwk_private_member", func(f *family) { f.docs[2].With("cnf/jwk", jsontext.Value(fixture.Must(f.signers[2].PrivateJWK()))) }},
		{provenance, "base64url_invalid", func(f *family) {
			f.docs[2].With("cnf/jwk", fixture.Object{"kty": "OKP", "crv": "Ed25519", "x": keys.Digest{1}.String() + "="})
		}},
		{authorization, "depth_exceeded", func(f *family) { f.context.MaxDepth = new(1) }},
		{authorization, "data_class_widened", func(f *family) { f.docs[2].With("data_class", "secret") }},
		{authorization, "data_class_widened", func(f *family) { f.docs[2].With("data_class", "unlisted") }},
		{authorization, "credential_unknown", func(f *family) { delete(f.context.Credentials, "1") }},
		{authorization, "credential_issuer_mismatch", func(f *family) { f.credential(func(c *trace.Credential) { c.Issuer = c.Holder }) }},
		{authorization, "credential_holder_mismatch", func(f *family) { f.credential(func(c *trace.Credential) { c.Holder = c.Issuer }) }},
		{authorization, "credential_window", func(f *family) { f.credential(func(c *trace.Credential) { c.NotBefore++ }) }},
		{authorization, "credential_window", func(f *family) { f.credential(func(c *trace.Credential) { c.NotAfter-- }) }},
		{authorization, "credential_key_mismatch", func(f *family) { f.credential(func(c *trace.Credential) { c.HolderKey = fixture.Key().Public }) }},
		{trace.Unverifiable, "digest_algorithm_unsupported", func(f *family) { f.sha384, f.context.Algorithms = true, []string{"sha256"} }},
	} {
		f := newFamily()
		test.edit(f)
		r := f.Trace(f.records(), f.context)
		if r.Derived.TraceVerdict != test.verdict || fmt.Sprint(errorCodes(r)) != "["+test.code+"]" || r.OK != (test.code == "") {
			t.Errorf("case %d: got %s %v, want %s %s", i, r.Derived.TraceVerdict, r.Findings, test.verdict, test.code)
		}
	}
}

func TestWhatWasNotCheckedIsSaid(t *testing.T) {
	t.Parallel()
	f := newFamily()
	f.credential(func(c *trace.Credential) { c.HolderKey = nil })
	if r := f.Trace(f.records(), f.context); !r.OK || r.Checks[finding.Revocation] != verify.NotRun || !r.Findings.Has("holder_key_unpinned") {
		t.Errorf("got %v %v", r.Checks, r.Findings)
	}
	f.Trust.Revoke("somebody else")
	if r := f.Trace(f.records(), f.context); !r.Passed(finding.Trace, finding.Revocation) {
		t.Errorf("with a revocation list: %v", r.Checks)
	}
}

func TestOrderDoesNotMatterAndEveryByteDoes(t *testing.T) {
	t.Parallel()
	f, random := newFamily(), rand.New(rand.NewPCG(9, 9))
	good := f.records()
	for range 200 {
		records := append(slices.Clone(good), good[random.IntN(3)])
		random.Shuffle(len(records), func(i, j int) { records[i], records[j] = records[j], records[i] })
		if r := f.Trace(records, f.context); !r.OK {
			t.Fatalf("shuffled, with a copy: %v", r.Findings)
		}
		records, i := slices.Clone(good), random.IntN(3)
		records[i] = bytes.Clone(records[i])
		if records[i][random.IntN(len(records[i]))] ^= 1 << random.IntN(8); f.Trace(records, f.context).OK {
			t.Fatalf("passed with a byte changed: %s", records[i])
		}
	}
}
