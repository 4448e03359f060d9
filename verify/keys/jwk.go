package keys

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rsa"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// ErrPrivateMember reports private key material where only public keys belong.
var ErrPrivateMember = errors.New("holds a private key")

var privateMembers = []string{"d", "p", "q", "dp", "dq", "qi", "oth", "k"}

// ParseJWK reads a public JWK. Unknown public members are allowed.
func ParseJWK(data []byte) (*Public, error) {
	v, err := jcs.Parse(data)
	if err != nil {
		return nil, errors.New("not a JWK: invalid JSON") // the parser's message could quote a secret
	}
	return FromJWK(v)
}

// FromJWK is ParseJWK for JSON that is already parsed.
func FromJWK(jwk *jcs.Value) (*Public, error) {
	if !jwk.Is(jcs.Object) {
		return nil, errors.New("a JWK must be a JSON object")
	}
	for _, name := range privateMembers {
		if jwk.Get(name) != nil {
			return nil, fmt.Errorf("the JWK %w (member %q); use its public half", ErrPrivateMember, name)
		}
	}
	if kid := jwk.Get("kid"); kid != nil && !kid.Is(jcs.String) {
		return nil, errors.New("the JWK's kid must be a string")
	}
	key, err := decodeKey(jwk)
	if err != nil {
		return nil, err
	}
	public, err := NewPublic(key)
	if err != nil {
		return nil, err
	}
	public.ID = jwk.Get("kid").Str()
	return public, nil
}

// FaultCode returns the code of the finding for an error of FromJWK.
func FaultCode(err error) string {
	switch {
	case errors.Is(err, ErrPrivateMember):
		return "jwk_private_member"
	case errors.Is(err, ErrBase64):
		return "base64url_invalid"
	}
	return "jwk_invalid"
}

func decodeKey(jwk *jcs.Value) (_ crypto.PublicKey, err error) {
	member := func(name string) []byte {
		b, problem := DecodeBase64(jwk.Get(name).Str())
		if problem == nil && len(b) == 0 {
			problem = errors.New("missing")
		}
		if problem != nil {
			err = fmt.Errorf("the JWK's member %q is %w", name, problem)
		}
		return b
	}
	kty, crv := jwk.Get("kty").Str(), jwk.Get("crv").Str()
	switch {
	case kty == "OKP" && crv == "Ed25519":
		x := member("x")
		return ed25519.PublicKey(x), err
	case kty == "EC" && (crv == "P-256" || crv == "P-384"):
		x, y := member("x"), member("y")
		if err != nil {
			return nil, err
		} else if len(x) != len(y) {
			return nil, errors.New("the JWK's x and y differ in length")
		}
		curve := map[string]elliptic.Curve{"P-256": elliptic.P256(), "P-384": elliptic.P384()}[crv]
		return ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{4}, x, y))
	case kty == "RSA":
		n, e := member("n"), member("e")
		if err != nil {
			return nil, err
		} else if n[0] == 0 || e[0] == 0 || len(e) > 3 {
			return nil, errors.New("the JWK's n or e has a leading zero or is too long")
		}
		return &rsa.PublicKey{N: new(big.Int).SetBytes(n), E: int(new(big.Int).SetBytes(e).Int64())}, nil
	}
	return nil, unsupported(fmt.Sprintf("(kty %.20q, crv %.20q)", kty, crv))
}

// JWK returns the key's required members in canonical form.
func (p *Public) JWK() []byte { return []byte(p.jwk) }

// MarshalJSON writes the JWK, with its kid if it had one.
func (p *Public) MarshalJSON() ([]byte, error) {
	if p.ID == "" {
		return p.JWK(), nil
	}
	b, err := jsontext.AppendQuote([]byte(`{"kid":`), p.ID)
	return append(append(b, ','), p.jwk[1:]...), err
}

// recentJWKs spares the check of a key's point, which is most of the cost of a
// policy. Each policy repeats nearly all the keys of the one before.
var recentJWKs, _ = lru.New[string, *Public](1 << 14) // fails only for a size of 0

// maxRecentJWK bounds that cache's memory, and leaves room for an elliptic key with a kid.
const maxRecentJWK = 256

// UnmarshalJSON reads a public JWK.
func (p *Public) UnmarshalJSON(data []byte) error {
	if known, ok := recentJWKs.Get(string(data)); ok {
		*p = *known
		return nil
	}
	parsed, err := ParseJWK(data)
	if err != nil {
		return err
	}
	if len(data) <= maxRecentJWK {
		parsed.ID = strings.Clone(parsed.ID) // or it would keep its document in memory
		recentJWKs.Add(string(data), parsed)
	}
	*p = *parsed
	return nil
}

// PrivateJWK returns the secret key as a JWK.
func (s *Signer) PrivateJWK() ([]byte, error) { return jose.JSONWebKey{Key: s.Key}.MarshalJSON() }
