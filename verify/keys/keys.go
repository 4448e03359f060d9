// Package keys reads signing and verification keys, and refuses the ones that
// would weaken a check: small-order Ed25519 points, short RSA moduli, and
// public JWKs that carry private members.
//
// A key file may be PEM or DER as openssl writes them, OpenSSH's private or
// public form, a JWK or JWK set, a SPIFFE bundle, SPIRE's JSON, a COSE key or
// key set, a DID document, or an Ed25519 public key in hex.
package keys

import (
	"crypto"
	"crypto/ecdh"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/mldsa"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/big"

	"filippo.io/edwards25519"
	"github.com/veraison/go-cose"
)

// ThumbprintURN and a thumbprint make the iss of a signer that gives no name.
const ThumbprintURN = "urn:ietf:params:oauth:jwk-thumbprint:sha-256:"

// Public is a verification key that has passed the package's checks.
type Public struct {
	Key        crypto.PublicKey
	Algorithm  Algorithm // the one that it signs with
	Thumbprint Digest    // RFC 7638
	ID         string    // the JWK's kid, if it had one

	jwk      string // the required members, canonical
	verifier cose.Verifier
}

// NewPublic checks an Ed25519, P-256, P-384 or RSA key.
func NewPublic(key crypto.PublicKey) (_ *Public, err error) {
	p := &Public{Key: key}
	switch key := key.(type) {
	case ed25519.PublicKey:
		point, err := new(edwards25519.Point).SetBytes(key)
		if err != nil {
			return nil, errors.New("not an Ed25519 public key")
		}
		// Under a small-order key, one signature holds for many messages.
		if point.MultByCofactor(point).Equal(edwards25519.NewIdentityPoint()) == 1 {
			return nil, errors.New("the Ed25519 key has small order")
		}
		p.Algorithm, p.jwk = EdDSA, `{"crv":"Ed25519","kty":"OKP","x":"`+EncodeBase64(key)+`"}`
	case *ecdsa.PublicKey:
		p.Algorithm = map[elliptic.Curve]Algorithm{elliptic.P256(): ES256, elliptic.P384(): ES384}[key.Curve]
		point, err := key.Bytes()
		if p.Algorithm == 0 {
			return nil, unsupported(key.Params().Name)
		}
		if err != nil {
			return nil, errors.New("an EC key must be a point on P-256 or P-384")
		}
		x, y := point[1:1+len(point)/2], point[1+len(point)/2:]
		p.jwk = fmt.Sprintf(`{"crv":%q,"kty":"EC","x":%q,"y":%q}`, key.Params().Name, EncodeBase64(x), EncodeBase64(y))
	case *rsa.PublicKey:
		if bits := key.N.BitLen(); bits < 2048 || bits > 8192 {
			return nil, unsupported(fmt.Sprintf("RSA of %d bits", bits))
		} else if key.E < 3 || key.E%2 == 0 {
			return nil, errors.New("the RSA key's exponent must be odd and at least 3")
		}
		exponent := big.NewInt(int64(key.E)).Bytes()
		p.Algorithm, p.jwk = PS256, fmt.Sprintf(`{"e":%q,"kty":"RSA","n":%q}`, EncodeBase64(exponent), EncodeBase64(key.N.Bytes()))
	default:
		return nil, unsupportedType(key)
	}
	p.Thumbprint = sha256.Sum256([]byte(p.jwk))
	p.verifier, err = cose.NewVerifier(p.Algorithm, key)
	return p, err
}

// ErrUnsupported reports a key of a type or size that signs no statement.
var ErrUnsupported = errors.New("unsupported key type")

func unsupported(keyType string) error {
	return fmt.Errorf("%w %s: want Ed25519, P-256 or P-384, or RSA of 2048 to 8192 bits", ErrUnsupported, keyType)
}

func unsupportedType(key crypto.PublicKey) error {
	switch key.(type) {
	case *ecdh.PublicKey, *ecdh.PrivateKey:
		return unsupported("X25519")
	case *mldsa.PublicKey:
		return unsupported("ML-DSA")
	}
	return unsupported("(DSA, Ed448, or RSA-PSS in a certificate)")
}

// Verify reports whether signature, in COSE and JOSE form, is this key's over message.
func (p *Public) Verify(message, signature []byte) bool {
	return p.verifier.Verify(message, signature) == nil
}

// KeyIDs returns every kid that names this key: its raw thumbprint, its JWK's
// kid, and for Ed25519 the raw key.
func (p *Public) KeyIDs() []string {
	ids := []string{string(p.Thumbprint[:])}
	if p.ID != "" {
		ids = append(ids, p.ID)
	}
	if raw, ok := p.Key.(ed25519.PublicKey); ok {
		ids = append(ids, string(raw))
	}
	return ids
}

// Signer is a signing key, which may live in a KMS or on a token.
type Signer struct {
	Public *Public
	Key    crypto.Signer

	signer cose.Signer
}

// NewSigner wraps any signer whose public key NewPublic accepts.
func NewSigner(key crypto.Signer) (*Signer, error) {
	public, err := NewPublic(key.Public())
	if err != nil {
		return nil, err
	}
	signer, err := cose.NewSigner(public.Algorithm, key)
	return &Signer{Public: public, Key: key, signer: signer}, err
}

// Generate makes a new EdDSA or ES256 key.
func Generate(algorithm Algorithm) (_ *Signer, err error) {
	var key crypto.Signer
	switch algorithm {
	case EdDSA:
		_, key, err = ed25519.GenerateKey(rand.Reader)
	case ES256:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		err = fmt.Errorf("cannot generate a key for %v", algorithm)
	}
	if err != nil {
		return nil, err
	}
	return NewSigner(key)
}

// Sign returns a signature in COSE and JOSE form.
func (s *Signer) Sign(message []byte) ([]byte, error) { return s.signer.Sign(rand.Reader, message) }
