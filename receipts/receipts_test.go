package receipts_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/veraison/go-cose"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

type labels = map[any]any

func TestEverySmallTree(t *testing.T) {
	t.Parallel()
	l := newLog(1, 18)
	for size := uint64(1); size <= 18; size++ {
		for i := range size {
			receipt := l.inclusion(i, size)
			got := fixture.Must(l.Key.VerifyInclusion(receipt, entry(i)))
			if got.Tree != l.tree(size) || got.Index != i || !got.Capsulelog || !got.Time.Equal(signedAt) {
				t.Errorf("%d of %d: %+v", i, size, got)
			} else if _, err := l.Key.VerifyInclusion(receipt, entry(i+1)); err == nil {
				t.Errorf("%d of %d proves its neighbour", i, size)
			}
			old := l.tree(i + 1)
			if tree, err := l.Key.VerifyConsistency(l.consistency(old.Size, size), old); err != nil || tree != l.tree(size) {
				t.Errorf("%d to %d: %v", old.Size, size, err)
			}
			old.Root[0] ^= 1
			if _, err := l.Key.VerifyConsistency(l.consistency(old.Size, size), old); err == nil {
				t.Errorf("%d to %d extends a fork", old.Size, size)
			}
		}
	}
}

func TestGoCOSEVerifiesOurReceipt(t *testing.T) {
	t.Parallel()
	l := newLog(1, 1)
	var m cose.Sign1Message
	fixture.Check(t, m.UnmarshalCBOR(l.inclusion(0, 1)))
	claims, proofs := m.Headers.Protected[int64(15)].(labels), m.Headers.Unprotected[int64(396)].(labels)[int64(-1)].([]any)
	if m.Payload != nil || len(m.Headers.Protected) != 4 || m.Headers.Protected[int64(395)] != int64(1) ||
		!maps.Equal(claims, labels{int64(1): origin, int64(2): "tree/1", int64(6): signedAt.Unix(), "previous_size": int64(0)}) {
		t.Errorf("payload %x, header %v", m.Payload, m.Headers.Protected)
	} else if len(proofs) != 1 || string(proofs[0].([]byte)) != "\x83\x01\x00\x80" {
		t.Errorf("a one-leaf proof is %x, want [1, 0, []]", proofs)
	}
	var published cose.Key
	fixture.Check(t, published.UnmarshalCBOR(l.Key.COSEKey()))
	m.Payload = l.leaves.Hash()
	if fixture.Check(t, m.Verify(nil, fixture.Must(published.Verifier()))); !bytes.Equal(published.ID, m.Headers.Protected[int64(4)].([]byte)) {
		t.Error("the receipt's kid is not the published key's")
	}
}

func TestNoBitOfAReceiptIsSpare(t *testing.T) {
	t.Parallel()
	l := newLog(1, 5)
	inclusion, consistency := l.inclusion(2, 5), l.consistency(3, 5)
	for _, c := range []struct {
		receipt []byte
		check   func([]byte) error
	}{
		{inclusion, func(r []byte) error { _, err := l.Key.VerifyInclusion(r, entry(2)); return err }},
		{consistency, func(r []byte) error { _, err := l.Key.VerifyConsistency(r, l.tree(3)); return err }},
	} {
		fixture.Check(t, c.check(c.receipt)) // which also fills the key's cache of signatures
		for bit := range 8 * len(c.receipt) {
			flipped := slices.Clone(c.receipt)
			if flipped[bit/8] ^= 1 << (bit % 8); c.check(flipped) == nil {
				t.Errorf("verifies with bit %d flipped", bit)
			}
		}
	}
	_, asInclusion := l.Key.VerifyInclusion(consistency, entry(2))
	_, asConsistency := l.Key.VerifyConsistency(inclusion, l.tree(3))
	_, fromElsewhere := l.Key.VerifyConsistency(consistency, l.tree(2))
	_, underAnotherKey := newLog(2, 0).Key.VerifyConsistency(consistency, l.tree(3))
	if errs := []error{asInclusion, asConsistency, fromElsewhere, underAnotherKey}; slices.Contains(errs, nil) {
		t.Errorf("a receipt proves something else: %v", errs)
	}
}

// foreign has go-cose make the receipt of entry 2 of 5, as another log would.
func foreign(l memoryLog, key *keys.Signer, protected cose.ProtectedHeader, edit func(*cose.Sign1Message)) []byte {
	proof := fixture.Must(cbor.Marshal([]any{5, 2, fixture.Must(l.leaves.InclusionProof(2, 5))}))
	m := cose.Sign1Message{Payload: l.leaves.HashAt(5), Headers: cose.Headers{
		Protected: protected, Unprotected: cose.UnprotectedHeader{int64(396): labels{-1: [][]byte{proof}}},
	}}
	fixture.Must(0, m.Sign(rand.Reader, nil, fixture.Must(cose.NewSigner(key.Public.Algorithm, key.Key))))
	m.Payload = nil
	edit(&m)
	return fixture.Must(m.MarshalCBOR())
}

func unchanged(*cose.Sign1Message) {}

func TestOtherLogs(t *testing.T) {
	t.Parallel()
	l := newLog(1, 5)
	for _, key := range []*keys.Signer{
		fixture.Key(), fixture.Must(keys.Generate(keys.ES256)), fixture.Must(keys.NewSigner(fixture.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)))),
	} {
		forms := [][]byte{key.Public.JWK(), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(key.Public.Key))})}
		if key.Public.Algorithm == keys.EdDSA {
			forms = append(forms, []byte(fixture.Must(note.NewEd25519VerifierKey("other.example", key.Public.Key.(ed25519.PublicKey)))))
		}
		// The second header poses as a capsulelog's, of an origin that is not pinned.
		for _, protected := range []cose.ProtectedHeader{{int64(395): 1}, {int64(395): 1, int64(15): labels{1: origin, 2: "tree/5"}, int64(-65537): "extra"}} {
			receipt := foreign(l, key, protected, unchanged)
			for _, form := range forms {
				got, err := fixture.Must(receipts.ParseLogKey(form)).VerifyInclusion(receipt, entry(2))
				if err != nil || got.Tree != l.tree(5) || got.Capsulelog {
					t.Errorf("%s: %+v, %v", form, got, err)
				}
			}
			if _, err := l.Key.VerifyInclusion(receipt, entry(2)); err == nil {
				t.Errorf("%v verifies under another log's key", key.Public.Algorithm)
			}
		}
	}
}

func TestRefusedReceipts(t *testing.T) {
	t.Parallel()
	l, key := newLog(1, 5), fixture.Key()
	logKey, path := fixture.Must(receipts.ParseLogKey(key.Public.JWK())), fixture.Must(l.leaves.InclusionProof(2, 5))
	signed := func(protected cose.ProtectedHeader) []byte { return foreign(l, key, protected, unchanged) }
	edited := func(edit func(*cose.Sign1Message)) []byte {
		return foreign(l, key, cose.ProtectedHeader{int64(395): 1}, edit)
	}
	withProofs := func(copies int, proof ...any) []byte {
		return edited(func(m *cose.Sign1Message) {
			m.Headers.Unprotected[int64(396)] = labels{-1: slices.Repeat([][]byte{fixture.Must(cbor.Marshal(proof))}, copies)}
		})
	}
	for _, c := range []struct {
		receipt []byte
		want    string
	}{
		{signed(cose.ProtectedHeader{int64(395): 2}), receipts.ErrUnsupportedVDS.Error()},
		{foreign(l, key, cose.ProtectedHeader{}, func(m *cose.Sign1Message) { m.Headers.Unprotected[int64(395)] = 1 }), "not a receipt"},
		{signed(cose.ProtectedHeader{int64(395): 1, int64(2): []any{int64(99)}, int64(99): 1}), "critical"},
		{signed(cose.ProtectedHeader{int64(395): 1, int64(15): labels{2: "tree/6"}}), "the log signed"},
		{signed(cose.ProtectedHeader{int64(395): 1, int64(15): labels{6: int64(1) << 60}}), "iat"},
		{edited(func(m *cose.Sign1Message) { m.Payload = l.leaves.Hash() }), "payload"},
		{withProofs(0), "no inclusion proof"},
		{withProofs(17, 5, 2, path), "limit of 16"},
		{withProofs(1, 5, 5, path), "malformed"},
		{withProofs(1, 5, 2, path[1:]), "malformed"},
		{withProofs(1, 5, 3, path), "did not sign"},
		{withProofs(1, 5, -1, path), "two numbers"},
		{withProofs(1, 1, 0, nil), "two numbers"},
		{withProofs(1, 5, 2, [][]byte{path[0][1:], path[1], path[2]}), "32-byte"},
	} {
		if _, err := logKey.VerifyInclusion(c.receipt, entry(2)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestConsistencyWithAnAttachedRoot(t *testing.T) {
	t.Parallel()
	l := newLog(1, 5)
	m := fixture.Must(sign1.Parse(l.consistency(3, 5)))
	for root, valid := range map[string]bool{string(l.leaves.Hash()): true, string(l.leaves.HashAt(3)): false, "short": false, "": false} {
		m.Payload = []byte(root)
		if _, err := l.Key.VerifyConsistency(m.Encode(), l.tree(3)); (err == nil) != valid {
			t.Errorf("root %x: %v", root, err)
		}
	}
}

func TestLogKeyFiles(t *testing.T) {
	t.Parallel()
	private := fixture.Must(receipts.GenerateKey(origin))
	if _, err := receipts.ParseLogKey(private); !errors.Is(err, keys.ErrPrivateMember) || strings.Contains(err.Error(), string(private[len(private)-20:])) {
		t.Errorf("a private key as a log key: %v", err)
	}
	if _, err := receipts.ParseLogKey([]byte(fixture.Must(note.NewEd25519VerifierKey(origin, make([]byte, 32))))); err == nil {
		t.Error("a small-order verifier key was accepted")
	}
	for _, bad := range []string{"", "a b", "a+b", "é", strings.Repeat("a", receipts.MaxOrigin+1)} {
		if _, err := receipts.GenerateKey(bad); err == nil {
			t.Errorf("origin %q was accepted", bad)
		}
	}
}
