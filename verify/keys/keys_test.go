package keys_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func TestBase64HasOneSpelling(t *testing.T) {
	t.Parallel()
	text := keys.EncodeBase64(bytes.Repeat([]byte{0xfb}, 64))
	var accepted int
	for last := range 128 {
		if raw, err := keys.DecodeBase64(text[:85] + string(rune(last))); err == nil && raw[63] == 0xfb {
			accepted++
		}
	}
	if accepted != 1 {
		t.Errorf("a signature has %d spellings", accepted)
	}
	for _, other := range []string{text + "==", text + "\n", text[:4] + "\r\n" + text[4:], " " + text, strings.ReplaceAll(text, "-", "+")} {
		if _, err := keys.DecodeBase64(other); !errors.Is(err, keys.ErrBase64) {
			t.Errorf("%q: %v", other, err)
		}
	}
}

func TestEveryFormGivesTheSameKey(t *testing.T) {
	t.Parallel()
	for algorithm, key := range map[keys.Algorithm]crypto.Signer{
		keys.EdDSA: fixture.Key().Key,
		keys.ES256: fixture.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)),
		keys.ES384: fixture.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)),
		keys.PS256: fixture.Must(rsa.GenerateKey(rand.Reader, 2048)),
	} {
		jwk := jose.JSONWebKey{Key: key.Public(), KeyID: "k", Use: "sig"}
		thumbprint, encoded := fixture.Must(jwk.Thumbprint(crypto.SHA256)), fixture.Must(jwk.MarshalJSON())
		for _, private := range [][]byte{privatePEM(key), fixture.Must(jose.JSONWebKey{Key: key}.MarshalJSON())} {
			signature := fixture.Must(fixture.Must(keys.ParseSigner(private)).Sign([]byte("message")))
			for _, form := range [][]byte{publicPEM(key.Public()), encoded, fmt.Appendf(nil, `{"keys":[%s]}`, encoded)} {
				public := fixture.Must(keys.ParsePublic(form))
				if public.Algorithm != algorithm || !bytes.Equal(public.Thumbprint[:], thumbprint) {
					t.Errorf("%s: algorithm %v, thumbprint %v", form, public.Algorithm, public.Thumbprint)
				} else if !public.Verify([]byte("message"), signature) || public.Verify([]byte("massage"), signature) || public.Verify([]byte("message"), signature[1:]) {
					t.Errorf("%s verifies the wrong things", form)
				}
			}
		}
	}
}

func TestPrivateMembersAreRefusedAndNeverEchoed(t *testing.T) {
	t.Parallel()
	const secret = "c2VjcmV0LXNlY3JldA"
	key := fixture.Key()
	jwk := string(key.Public.JWK())
	bundles := []string{string(slices.Concat(publicPEM(key.Public.Key), privatePEM(key.Key)))}
	for _, member := range []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k"} {
		private := fmt.Sprintf(`{%q:%q,`, member, secret)
		bundles = append(bundles, private+jwk[1:], `{"keys":[`+jwk+`,`+private+jwk[1:]+`]}`, private+`"keys":[`+jwk+`]}`)
	}
	for _, bundle := range bundles {
		if _, err := keys.ParseBundle([]byte(bundle)); !errors.Is(err, keys.ErrPrivateMember) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s: %v", bundle, err)
		}
	}
	broken := []byte(`{"kty":"OKP","d":"` + secret + `\q"}`)
	_, notPublic := keys.ParseBundle(broken)
	_, notPrivate := keys.ParseSigner(broken)
	if notPublic == nil || notPrivate == nil || strings.Contains(notPublic.Error()+notPrivate.Error(), secret[:6]) {
		t.Errorf("broken JSON: %v, %v", notPublic, notPrivate)
	}
}

func TestWeakAndMalformedKeysAreRefused(t *testing.T) {
	t.Parallel()
	okp := func(x []byte) string { return `{"kty":"OKP","crv":"Ed25519","x":"` + keys.EncodeBase64(x) + `"}` }
	modulus := func(size int, e string) string {
		return `{"kty":"RSA","e":"` + e + `","n":"` + keys.EncodeBase64(bytes.Repeat([]byte{0xff}, size)) + `"}`
	}
	good, coordinate := fixture.Key().Public.Key.(ed25519.PublicKey), keys.EncodeBase64(bytes.Repeat([]byte{1}, 32))
	for input, want := range map[string]string{
		okp(good[:31]): "not an Ed25519 public key",
		okp(append([]byte{1}, make([]byte, 31)...)):                                               "small order",
		okp(make([]byte, 32)):                                                                     "small order",
		"ee" + strings.Repeat("ff", 30) + "7f":                                                    "small order", // the identity, unreduced
		strings.Replace(okp(good), `"}`, `="}`, 1):                                                "base64url",
		strings.Replace(okp(good), `"x"`, `"X"`, 1):                                               "missing",
		strings.Replace(okp(good), "Ed255", "X255", 1):                                            "unsupported",
		`{"kid":1,` + okp(good)[1:]:                                                               "kid",
		`{"x":"",` + okp(good)[1:]:                                                                "invalid JSON",
		`{"kty":"EC","crv":"P-256","x":"` + coordinate + `","y":"` + coordinate + `"}`:            "not on curve",
		string(publicPEM(fixture.Must(ecdsa.GenerateKey(elliptic.P521(), rand.Reader)).Public())): "P-256 or P-384",
		modulus(128, "AQAB"):                                                                      "1024 bits",
		modulus(2048, "AQAB"):                                                                     "16384 bits",
		modulus(256, "AQ"):                                                                        "exponent",
		`{"keys":[]}`:                                                                             "no public key",
		hex.EncodeToString(good[:31]):                                                             "no public key",
		`{"keys":[` + okp(good) + `,` + okp(good) + `]}`:                                          "several",
	} {
		if _, err := keys.ParsePublic([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.100s: got %v, want %q", input, err, want)
		}
	}
}

func TestPrivateKeyMustMatchItsPublicHalf(t *testing.T) {
	t.Parallel()
	key := fixture.Must(keys.Generate(keys.ES256)).Key.(*ecdsa.PrivateKey)
	other := fixture.Must(keys.Generate(keys.ES256)).Public.JWK()
	if _, err := keys.ParseSigner(fmt.Appendf(nil, `{"d":%q,%s`, keys.EncodeBase64(fixture.Must(key.Bytes())), other[1:])); err == nil {
		t.Error("accepted")
	}
}
