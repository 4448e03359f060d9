package keys_test

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/veraison/go-cose"
	"golang.org/x/crypto/ssh"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func publicPEM(key crypto.PublicKey) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(key))})
}

func privatePEM(key crypto.Signer) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: fixture.Must(x509.MarshalPKCS8PrivateKey(key))})
}

func FuzzKeys(f *testing.F) {
	secret := bytes.Repeat([]byte{7}, 32)
	edwards := ed25519.NewKeyFromSeed(secret)
	for _, key := range []crypto.Signer{edwards, fixture.Must(ecdsa.ParseRawPrivateKey(elliptic.P256(), secret))} {
		signer := fixture.Must(keys.NewSigner(key))
		f.Add(signer.Public.JWK())
		f.Add([]byte(`{"keys":[` + string(signer.Public.JWK()) + `]}`))
		f.Add(fixture.Must(signer.PrivateJWK()))
		f.Add(publicPEM(key.Public()))
		f.Add(fixture.Must(x509.MarshalPKIXPublicKey(key.Public())))
		f.Add(fixture.Must(x509.MarshalPKCS8PrivateKey(key)))
		f.Add(ssh.MarshalAuthorizedKey(fixture.Must(ssh.NewPublicKey(key.Public()))))
		f.Add(pem.EncodeToMemory(fixture.Must(ssh.MarshalPrivateKey(key, ""))))
		f.Add(fixture.Must(fixture.Must(cose.NewKeyFromPublic(key.Public())).MarshalCBOR()))
		f.Add([]byte(`{"id":"did:web:a","verificationMethod":[{"id":"#1","publicKeyJwk":` + string(signer.Public.JWK()) + `}]}`))
		f.Add(privatePEM(key))
		f.Add([]byte(signer.Public.Thumbprint.String()))
	}
	f.Add([]byte(hex.EncodeToString(edwards[32:])))
	f.Add([]byte(`{"kty":"RSA","e":"AQAB","n":"` + keys.EncodeBase64(bytes.Repeat([]byte{0xff}, 256)) + `"}`))

	f.Fuzz(func(t *testing.T, data []byte) {
		if raw, err := keys.DecodeBase64(string(data)); err == nil && keys.EncodeBase64(raw) != string(data) {
			t.Fatalf("%q is a second spelling of %x", data, raw)
		}
		signer, notPrivate := keys.ParseSigner(data)
		if notPrivate == nil && !signer.Public.Verify(data, fixture.Must(signer.Sign(data))) {
			t.Fatal("an accepted private key makes signatures that do not verify")
		}
		bundle, err := keys.ParseBundle(data)
		if err != nil {
			return
		} else if notPrivate == nil {
			t.Fatal("a file with a private key was accepted as public")
		}
		for _, key := range bundle.Keys {
			want, err := (&jose.JSONWebKey{Key: key.Key}).Thumbprint(crypto.SHA256)
			if err != nil || !bytes.Equal(want, key.Thumbprint[:]) {
				t.Fatalf("thumbprint %x, but go-jose gives %x, %v", key.Thumbprint[:], want, err)
			}
			again, err := keys.ParseJWK(fixture.Must(key.MarshalJSON()))
			if err != nil || again.Thumbprint != key.Thumbprint || again.ID != key.ID {
				t.Fatalf("the key does not survive its own JWK: %v", err)
			}
		}
	})
}
