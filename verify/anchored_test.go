package verify_test

import (
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	witnessnote "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/verify/witness"
)

var someParent = fixture.Digest("parent")

func childCapsule() fixture.Doc { return fixture.Capsule("a").After(someParent, "confirms") }

// wantRefusal checks that a report fails with a code, and anchors nothing.
func wantRefusal(t *testing.T, name string, r *verify.Report, code string) {
	t.Helper()
	if r.OK || claimsAnchored(r) || !r.Findings.Has(code) {
		t.Errorf("%s: want %s, got ok %v, %+v, %v", name, code, r.OK, r.Derived.Modes, r.Findings)
	}
}

func TestAnchoredTakesAReceiptUnderAGivenKey(t *testing.T) {
	t.Parallel()
	l, key := newLaxLog(1, "log.example"), seededKey(1)
	unnamed := &verify.Verifier{LogKeys: []*receipts.LogKey{fixture.Must(receipts.ParseLogKey(l.Key.Public.JWK()))}}
	several := &verify.Verifier{LogKeys: []*receipts.LogKey{newLaxLog(3, "third.example").Key, l.Key}}
	for i, d := range []fixture.Doc{fixture.Capsule("a"), childCapsule(), fixture.Capsule("a").Format2(), childCapsule().Format2()} {
		data := l.add(newLaxLog(2, "other.example").add(signDoc(key, d))).Encode()
		if r := several.Statement(t.Context(), data); !r.OK || !r.Anchored() || *r.CapsuleID != d.ID() || r.Checks[finding.Issuer] != verify.NotRun {
			t.Errorf("capsule %d: %+v", i, r)
		}
		if r := new(verify.Verifier).Statement(t.Context(), data); claimsAnchored(r) || r.Checks[finding.Receipt] != verify.NotRun {
			t.Errorf("capsule %d with no log key: %+v", i, r)
		}
		// A key with no origin does not show that the log holds the ancestors.
		if r := unnamed.Statement(t.Context(), data); !r.OK || r.Derived.Attestation != capsule.Anchored || r.Anchored() != (d["chain"] == nil) {
			t.Errorf("capsule %d under a JWK: %+v", i, r)
		}
	}
}

func TestNeverAnchored(t *testing.T) {
	t.Parallel()
	l, key := newLaxLog(1, "log.example"), seededKey(1)
	type edit = func(*statement.Statement)
	logged := func(d fixture.Doc, change edit) *statement.Statement {
		s := l.add(signDoc(key, d))
		change(s)
		return s
	}
	withProof := func(change func(*receipts.InclusionProof)) *statement.Statement {
		return logged(childCapsule(), func(s *statement.Statement) {
			head, proof := l.head(), fixture.Must(receipts.Parse(s.Receipts[0])).Inclusions[0]
			change(&proof)
			head.Size = proof.Size
			s.Receipts[0] = head.InclusionReceipt(proof.Index, proof.Path)
		})
	}
	// unchecked logs a payload under the header of a valid statement of d.
	unchecked := func(d fixture.Doc, contentType string, payload, collateral []byte) *statement.Statement {
		h := signDoc(key, d).Header
		h.ContentType, h.KeyID = contentType, nil
		s := fixture.Must(statement.Sign(key, h, payload))
		s.Capsule = collateral
		return l.add(s)
	}
	rawID := func(d fixture.Doc) []byte { return fixture.Must(hex.DecodeString(d.ID())) }
	child, old := childCapsule(), childCapsule().Format2()
	swapped := childCapsule().Format2().After(fixture.Digest("another parent"), "confirms")
	failing := childCapsule().With("disposition/verdict_class", "blocked")
	boasting := childCapsule().With("assurance/ledger_mode", "anchored").With("assurance/attestation_mode", "anchored")
	if swapped.ID() != old.ID() {
		t.Fatal("a format 2 id must not cover its chain")
	}

	for name, c := range map[string]struct {
		statement *statement.Statement
		code      string
	}{
		"no receipt":           {signDoc(key, child), "receipt_missing"},
		"the producer's claim": {signDoc(key, boasting), "receipt_missing"},
		"another entry's":      {logged(child, func(s *statement.Statement) { s.Receipts = l.add(signDoc(key, fixture.Capsule("b"))).Receipts }), "receipt_invalid"},
		"another log's":        {newLaxLog(2, "log.example").add(signDoc(key, child)), "receipt_invalid"},
		"changed path":         {withProof(func(p *receipts.InclusionProof) { slices.Reverse(p.Path) }), "receipt_invalid"},
		"changed index":        {withProof(func(p *receipts.InclusionProof) { p.Index++ }), "receipt_invalid"},
		"changed size":         {withProof(func(p *receipts.InclusionProof) { p.Size++ }), "receipt_invalid"},
		"edited, same id": {logged(child, func(s *statement.Statement) {
			s.Capsule = childCapsule().With("operator", "x").With("capsule_id", child.ID()).JSON()
		}), "capsule_id_mismatch"},
		"another valid capsule":  {logged(child, func(s *statement.Statement) { s.Capsule = fixture.Capsule("b").Sealed() }), "capsule_not_signed"},
		"no capsule":             {logged(child, func(s *statement.Statement) { s.Capsule = nil }), "capsule_missing"},
		"a bad envelope":         {logged(child, func(s *statement.Statement) { s.Envelopes = [][]byte{{0}} }), "envelope_malformed"},
		"chain swapped":          {logged(swapped, func(s *statement.Statement) { s.Receipts = l.add(signDoc(key, old)).Receipts }), "receipt_invalid"},
		"chain swapped, by id":   {unchecked(old, statement.TypeCapsuleID, rawID(old), swapped.Sealed()), "capsule_not_signed"},
		"fails Class 1":          {unchecked(child, statement.TypeCapsuleID, rawID(failing), failing.Sealed()), "verdict_effect_conflict"},
		"fails the profile":      {l.add(signDoc(key, childCapsule().With("disposition/human_disposed", true))), "false_human_claim"},
		"another action's sub":   {unchecked(fixture.Capsule("b").Format2(), statement.TypeCapsule, old.Sealed(), nil), "header_subject_mismatch"},
		"logged, badly signed":   {l.add(signDoc(key, child).WithSignature(make([]byte, 64))), "signature_invalid"},
		"a private key attached": {logged(child, func(s *statement.Statement) { s.IssuerKey = fixture.Must(key.PrivateJWK()) }), "issuer_key_invalid"},
	} {
		wantRefusal(t, name, l.verifier().Statement(t.Context(), c.statement.Encode()), c.code)
	}
	bare := l.verifier().Capsule(t.Context(), boasting.Sealed())
	if !bare.OK || claimsAnchored(bare) || bare.Checks[finding.Receipt] != verify.NotRun || !bare.Findings.Has("bare_json") {
		t.Errorf("bare JSON: %+v", bare)
	}
	bare.Require("anchored")
	wantRefusal(t, "bare JSON that must be anchored", bare, "requirement_not_met")
	witnessed := l.verifier()
	witnessed.Witnesses = new(witness.Policy)
	wantRefusal(t, "bare JSON that must be witnessed", witnessed.Capsule(t.Context(), boasting.Sealed()), "quorum_not_met")

	// These are sound statements, but show nothing about a capsule.
	for name, s := range map[string]*statement.Statement{
		"as plain JSON":     unchecked(old, "application/json", old.Sealed(), nil),
		"as an outcome":     unchecked(old, statement.TypeOutcome, old.Sealed(), nil),
		"beside other data": unchecked(child, "application/octet-stream", rawID(child), child.Sealed()),
		"with no key":       logged(child, func(s *statement.Statement) { s.IssuerKey = nil }),
		"with another key":  logged(child, func(s *statement.Statement) { s.IssuerKey = seededKey(2).Public.JWK() }),
	} {
		r := l.verifier().Statement(t.Context(), s.Encode())
		r.Require("anchored")
		if wantRefusal(t, name, r, "requirement_not_met"); !r.Passed(finding.Receipt) {
			t.Errorf("%s: %v", name, r.Findings)
		}
	}
}

// TestNoBitFlipVerifies flips each bit of a statement's signed parts and of its
// receipt. The capsule that travels beside a signed id is bound as well.
func TestNoBitFlipVerifies(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]*keys.Signer{"format 4": fixture.Must(keys.Generate(keys.ES256)), "format 2": seededKey(1)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l, d := newLaxLog(1, "log.example"), childCapsule().Stopped("denied").Without("model_attestation", "constraints")
			if name == "format 2" {
				d.Format2()
			}
			v, s := l.verifier(), l.add(signDoc(key, d))
			fixture.Check(t, v.Trust.AddKey(key.Public))
			s.IssuerKey = nil
			data := s.Encode()
			if r := v.Statement(t.Context(), data); !r.OK || !r.Anchored() {
				t.Fatalf("before any flip: %v", r.Findings)
			}
			for bit := range 8 * len(data) {
				flipped := slices.Clone(data)
				flipped[bit/8] ^= 1 << (bit % 8)
				if r := v.Statement(t.Context(), flipped); r.OK || claimsAnchored(r) {
					t.Errorf("verifies with bit %d of byte %d flipped", bit%8, bit/8)
				}
			}
		})
	}
}

func TestWitnessQuorum(t *testing.T) {
	t.Parallel()
	l, impostor := newLaxLog(1, "log.example"), newLaxLog(2, "log.example")
	var witnesses []note.Signer
	var policy string
	for i := range byte(3) {
		private, public, _ := note.GenerateKey(rand.NewChaCha8([32]byte{9, i}), fmt.Sprint("witness", i))
		witnesses = append(witnesses, fixture.Must(witnessnote.NewSignerForCosignatureV1(private)))
		policy += fmt.Sprintf("witness w%d %s http://127.0.0.1/%d\n", i, public, i)
	}
	v := l.verifier()
	v.Witnesses = fixture.Must(witness.Parse([]byte(policy + "group two 2 w0 w1 w2\nquorum two\n")))

	s := l.add(signDoc(seededKey(1), childCapsule()))
	receipt, tree := fixture.Must(receipts.Parse(s.Receipts[0])), l.head().Tree
	wantRefusal(t, "no checkpoint", v.Parsed(t.Context(), s), "quorum_not_met")
	cosigned := func(origin string, tree receipts.Tree, signers ...note.Signer) *verify.Report {
		text := fmt.Sprintf("%s\n%d\n%s\n", origin, tree.Size, base64.StdEncoding.EncodeToString(tree.Root[:]))
		s.Receipts[0] = fixture.Must(receipt.WithCheckpoint(fixture.Must(note.Sign(&note.Note{Text: text}, signers...))))
		return v.Parsed(t.Context(), s)
	}
	quorum := []note.Signer{l.Checkpoints(), witnesses[0], witnesses[2]}
	if r := cosigned("log.example", tree, quorum...); !r.OK || !r.Anchored() || !r.Passed(finding.Witnesses) || time.Since(r.WitnessedBy).Abs() > time.Hour {
		t.Errorf("a met quorum: %v", r.Findings)
	}
	for name, r := range map[string]*verify.Report{
		"too few":           cosigned("log.example", tree, quorum[:2]...),
		"one witness twice": cosigned("log.example", tree, quorum[0], quorum[1], quorum[1]),
		"not the log's":     cosigned("log.example", tree, impostor.Checkpoints(), quorum[1], quorum[2]),
		"another origin":    cosigned("other.example", tree, quorum...),
		"another size":      cosigned("log.example", receipts.Tree{Size: tree.Size + 1, Root: tree.Root}, quorum...),
		"another root":      cosigned("log.example", receipts.Tree{Size: tree.Size}, quorum...),
	} {
		wantRefusal(t, name, r, "quorum_not_met")
	}
}

// Several sizes can share one path, so only a signed size makes a receipt a head.
func TestAReceiptIsEvidenceOnlyWithItsSizeSigned(t *testing.T) {
	t.Parallel()
	l := newLaxLog(1, "log.example")
	s := l.add(signDoc(seededKey(1), fixture.Capsule("a")))
	signed := verify.SignedTree{Receipt: s.Receipts[0], Entry: s.ID()}
	if tree, err := signed.Open(l.Key); err != nil || tree != l.head().Tree {
		t.Errorf("got %v, %v", tree, err)
	}
	if _, err := signed.Open(fixture.Must(receipts.ParseLogKey(l.Key.Public.JWK()))); err == nil {
		t.Error("it opened under a key that is not known to be a capsulelog's")
	}
}
