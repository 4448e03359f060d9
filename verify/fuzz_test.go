package verify_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/v2"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"github.com/veraison/go-cose"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// laxLog gives a receipt for anything, so that only the verifier stands between
// a bad statement and "anchored". Its key follows from its seed.
type laxLog struct {
	*receipts.Signer
	leaves *testonly.Tree
}

func newLaxLog(seed byte, origin string) laxLog {
	private, _, _ := note.GenerateKey(rand.NewChaCha8([32]byte{seed}), origin)
	l := laxLog{fixture.Must(receipts.ParseSigner([]byte(private))), testonly.New(rfc6962.DefaultHasher)}
	l.leaves.AppendData([]byte("0"), []byte("1"), []byte("2"), []byte("3"))
	return l
}

func (l laxLog) head() *receipts.Head {
	return new(l.SignHead(receipts.Tree{Size: l.leaves.Size(), Root: receipts.Hash(l.leaves.Hash())}, l.leaves.Size()-2, time.Unix(1796119200, 0)))
}

// add logs a statement, with another entry after it, and attaches its receipt.
func (l laxLog) add(s *statement.Statement) *statement.Statement {
	id, index := s.ID(), l.leaves.Size()
	l.leaves.AppendData(id[:], []byte("next"))
	s.Receipts = append(s.Receipts, l.head().InclusionReceipt(index, fixture.Must(l.leaves.InclusionProof(index, l.leaves.Size()))))
	return s
}

func (l laxLog) verifier() *verify.Verifier {
	return &verify.Verifier{LogKeys: []*receipts.LogKey{l.Key}}
}

func seededKey(seed byte) *keys.Signer {
	return fixture.Must(keys.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, 32))))
}

func signDoc(key *keys.Signer, d fixture.Doc) *statement.Statement {
	s, _, err := (&client.Issuer{Signer: key}).SignCapsule(d.Sealed())
	return fixture.Must(s, err)
}

func claimsAnchored(r *verify.Report) bool {
	return r.Derived.Attestation == capsule.Anchored || r.Derived.Ledger == capsule.Anchored
}

// FuzzStatement logs a few statements. Nothing else may come out anchored.
func FuzzStatement(f *testing.F) {
	l, key := newLaxLog(1, "log.example"), seededKey(1)
	logged := map[receipts.Hash]string{}
	for _, d := range []fixture.Doc{fixture.Capsule("a"), fixture.Capsule("b").Format2().After(fixture.Digest("parent"), "confirms")} {
		s := l.add(signDoc(key, d))
		logged[s.ID()] = d.ID()
		f.Add(s.Encode())
	}
	for _, h := range []statement.Header{
		{ContentType: statement.TypeOutcome, CapsuleClaims: map[string]string{capsule.ClaimStatementType: "outcome"}},
		{ContentType: "text/plain", Chain: [][]byte{{1}, {2}}},
	} {
		f.Add(l.add(fixture.Must(statement.Sign(key, h, []byte(`{}`)))).Encode())
	}
	v := l.verifier()

	f.Fuzz(func(t *testing.T, data []byte) {
		r := v.Statement(t.Context(), data)
		if claimsAnchored(r) && (r.CapsuleID == nil || logged[r.EntryID] != *r.CapsuleID) {
			t.Fatal("a capsule that was never logged is anchored")
		} else if r.OK != (r.Findings.Err() == nil) {
			t.Fatalf("ok is %v, with findings %v", r.OK, r.Findings)
		} else if _, err := json.Marshal(r); err != nil {
			t.Fatalf("the report cannot be written: %v", err)
		} else if r.Statement == nil {
			return
		}
		encoded := r.Statement.Encode()
		again, err := statement.Parse(encoded)
		if err != nil || again.ID() != r.Statement.ID() || !bytes.Equal(again.Encode(), encoded) {
			t.Fatalf("the statement does not survive encoding: %v", err)
		}
		var other cose.Sign1Message
		if other.UnmarshalCBOR(data) == nil && (!bytes.Equal(other.Payload, again.Payload) || !bytes.Equal(other.Signature, again.Signature())) {
			t.Fatal("go-cose reads another payload or signature")
		}
	})
}
