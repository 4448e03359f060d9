package register_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fxamacker/cbor/v2"
	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// laterAlgorithm is one that came with rules 2, with a key that it fits.
type laterAlgorithm struct {
	id, signsAs keys.Algorithm // go-cose knows only the second
	key         *keys.Signer
}

func laterAlgorithms() []laterAlgorithm {
	signer := func(key crypto.Signer, err error) *keys.Signer {
		return fixture.Must(keys.NewSigner(fixture.Must(key, err)))
	}
	modulus := signer(rsa.GenerateKey(rand.Reader, 2048))
	return []laterAlgorithm{
		{-19, keys.EdDSA, fixture.Key()},
		{-9, keys.ES256, signer(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))},
		{-51, keys.ES384, signer(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))},
		{-38, cose.AlgorithmPS384, modulus},
		{-39, cose.AlgorithmPS512, modulus},
	}
}

// sign makes a message whose header names an algorithm, which need not be a.id.
func (a laterAlgorithm) sign(named keys.Algorithm, header map[int]any, payload []byte) sign1.Message {
	header[1] = named
	protected := fixture.Must(cbor.Marshal(header))
	signature := fixture.Must(fixture.Must(cose.NewSigner(a.signsAs, a.key.Key)).Sign(rand.Reader, sign1.ToBeSigned(protected, payload)))
	return sign1.Message{Protected: protected, Payload: payload, Signature: signature}
}

func (a laterAlgorithm) statement(named keys.Algorithm) *statement.Statement {
	header := map[int]any{3: "text/plain", 4: a.key.Public.Thumbprint[:], 15: map[int]string{1: "builder", 2: "thing"}}
	return fixture.Must(statement.Parse(a.sign(named, header, fmt.Append(nil, a.id)).Encode()))
}

func TestLaterAlgorithmsAreAdmittedFromRules2(t *testing.T) {
	t.Parallel()
	l, algorithms := testlog.StartUnderRules1(t, ""), laterAlgorithms()
	for _, a := range algorithms {
		l.Edit(func(d *policy.Document) {
			d.AddIssuer(policy.Issuer{Key: a.key.Public, Patterns: []string{"builder"}, ContentTypes: []string{"text/plain"}})
		})
		wantCode(t, fmt.Sprint(a.id, " under rules 1"), l.Refusal(a.statement(a.id)), "algorithm_unsupported")
	}
	l.Stop()
	l = testlog.Open(t, l.Folder)
	for _, a := range algorithms {
		for _, named := range algorithms {
			want := "algorithm_mismatch"
			if named.id == a.id {
				want = ""
			} else if named.key == a.key {
				want = "signature_invalid"
			}
			wantCode(t, fmt.Sprint(a.id, " named ", named.id), l.Refusal(a.statement(named.id)), want)
		}
	}
	size := l.Size()
	l.Stop()
	if replayed := fixture.Must(register.Reindex(t.Context(), fixture.Must(l.Folder.Writer()))); replayed != size {
		t.Errorf("replayed %d entries of %d", replayed, size)
	}
}

func TestLaterAlgorithmsInReceipts(t *testing.T) {
	t.Parallel()
	algorithms, entry := laterAlgorithms(), []byte("entry")
	proofs := map[int]map[int][][]byte{396: {-1: {fixture.Must(cbor.Marshal([]any{1, 0, [][]byte{}}))}}}
	for _, a := range algorithms {
		for _, named := range algorithms {
			receipt := a.sign(named.id, map[int]any{395: 1}, receipts.Hasher.HashLeaf(entry))
			receipt.Payload, receipt.Unprotected = nil, fixture.Must(cbor.Marshal(proofs))
			if _, err := receipts.NewLogKey(a.key.Public).VerifyInclusion(receipt.Encode(), entry); (err == nil) != (named.id == a.id) {
				t.Errorf("%d named %d: %v", a.id, named.id, err)
			}
		}
	}
}

func TestLaterAlgorithmsInTokens(t *testing.T) {
	t.Parallel()
	names, now := []string{"Ed25519", "ESP256", "ESP384", "PS384", "PS512"}, time.Now()
	for i, a := range laterAlgorithms() {
		p := fixture.Must(policy.New(policy.Document{Rules: policy.Rules, Origin: "log.example", Admins: []*keys.Public{a.key.Public}}))
		for _, name := range names {
			signed := keys.EncodeBase64(fmt.Appendf(nil, `{"alg":%q,"kid":"%v"}`, name, a.key.Public.Thumbprint)) + "." +
				keys.EncodeBase64(fmt.Appendf(nil, `{"aud":"log.example","exp":%d}`, now.Unix()+60))
			signature := fixture.Must(fixture.Must(cose.NewSigner(a.signsAs, a.key.Key)).Sign(rand.Reader, []byte(signed)))
			if _, err := wire.CheckToken(signed+"."+keys.EncodeBase64(signature), p, now); (err == nil) != (slices.Index(names, name) == i) {
				t.Errorf("%d named %s: %v", a.id, name, err)
			}
		}
	}
}
