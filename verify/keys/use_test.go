package keys_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func withMembers(jwk []byte, members string) []byte {
	return fmt.Appendf(nil, "{%s,%s", members, jwk[1:])
}

func TestAKeyFileHonoursUseAndKeyOps(t *testing.T) {
	t.Parallel()
	signer, other := fixture.Key(), fixture.Key().Public
	for members, signs := range map[string]bool{
		`"use":"sig"`: true, `"key_ops":["verify"]`: true, `"key_ops":["sign"]`: true,
		`"use":"enc"`: false, `"use":1`: false, `"key_ops":["deriveKey"]`: false, `"key_ops":[]`: false, `"use":"sig","key_ops":["encrypt"]`: false,
	} {
		jwk := withMembers(signer.Public.JWK(), members)
		if _, err := keys.ParsePublic(jwk); (err == nil) != signs {
			t.Errorf("%s alone: %v", members, err)
		}
		if _, err := keys.ParseSigner(withMembers(fixture.Must(signer.PrivateJWK()), members)); (err == nil) != signs {
			t.Errorf("%s in a private key: %v", members, err)
		}
		if _, err := keys.ParseJWK(jwk); err != nil {
			t.Errorf("%s in a statement: %v", members, err)
		}
		bundle := fixture.Must(keys.ParseBundle(fmt.Appendf(nil, `{"keys":[%s,%s]}`, other.JWK(), jwk)))
		if len(bundle.Keys)+len(bundle.Skipped) != 2 || (len(bundle.Skipped) == 0) != signs {
			t.Errorf("%s in a set: %d keys, skipped %v", members, len(bundle.Keys), bundle.Skipped)
		}
	}
}

func TestASPIFFEBundleGivesOnlyRoots(t *testing.T) {
	t.Parallel()
	entry := func(certificate *x509.Certificate) []byte {
		return fixture.Must(jose.JSONWebKey{Key: certificate.PublicKey, Use: "x509-svid", Certificates: []*x509.Certificate{certificate}}.MarshalJSON())
	}
	root, signer := testca.NewRoot("root"), fixture.Key()
	tokens := withMembers(signer.Public.JWK(), `"use":"jwt-svid","kid":"tokens"`)
	data := fmt.Appendf(nil, `{"keys":[%s,%s,%s,{"use":"later-svid","kty":"new"}]}`, entry(root.Chain[0]), tokens, signer.Public.JWK())
	bundle := fixture.Must(keys.ParseBundle(data))
	if len(bundle.Keys) != 0 || len(bundle.Certificates) != 1 || !bundle.Certificates[0].Equal(root.Chain[0]) || len(bundle.Skipped) != 3 {
		t.Fatalf("got %+v", bundle)
	}
	if name := bundle.Skipped[0].String(); !strings.HasPrefix(name, `key 2 (kid "tokens")`) {
		t.Errorf("the skipped key is named %s", name)
	}
	if _, err := keys.ParsePublic(data); err == nil {
		t.Error("the bundle passed for one key")
	}
	for name, only := range map[string][]byte{
		"a token key":    tokens,
		"a leaf":         entry(root.Leaf("spiffe://example.org/a").Chain[0]),
		"no certificate": withMembers(signer.Public.JWK(), `"use":"x509-svid"`),
		"no use":         signer.Public.JWK(),
	} {
		if _, err := keys.ParseBundle(fmt.Appendf(nil, `{"spiffe_sequence":1,"keys":[%s]}`, only)); err == nil {
			t.Errorf("a bundle with only %s was accepted", name)
		}
	}
	secret := withMembers(fixture.Must(signer.PrivateJWK()), `"use":"jwt-svid"`)
	if _, err := keys.ParseBundle(fmt.Appendf(nil, `{"keys":[%s,%s]}`, entry(root.Chain[0]), secret)); !errors.Is(err, keys.ErrPrivateMember) {
		t.Errorf("with a private key: %v", err)
	}
}
