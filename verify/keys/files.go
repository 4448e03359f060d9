package keys

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// Bundle is the content of a file of public keys.
type Bundle struct {
	Keys         []*Public
	Certificates []*x509.Certificate
	// Skipped are the JWKs that are not for signing statements.
	Skipped []SkippedKey
}

// SkippedKey is a JWK that a Bundle leaves out. Its String says which, and why.
type SkippedKey struct {
	Key *Public // nil if its type is not supported

	description string
}

func (s SkippedKey) String() string { return s.description }

// ParseBundle reads a JWK, a JWK set, a SPIFFE bundle, PEM public keys and
// certificates, or an Ed25519 key in hex. One private key anywhere in it refuses
// the whole bundle, and so does having nothing that can be used.
func ParseBundle(data []byte) (*Bundle, error) {
	data = bytes.TrimSpace(data)
	b := new(Bundle)
	var err error
	if raw, notHex := hex.DecodeString(string(data)); notHex == nil && len(raw) == ed25519.PublicKeySize {
		err = b.add(NewPublic(ed25519.PublicKey(raw)))
	} else if bytes.HasPrefix(data, []byte("{")) {
		err = b.addJWKs(data)
	} else {
		err = b.addPEM(data)
	}
	switch {
	case err != nil, len(b.Keys)+len(b.Certificates) > 0:
		return b, err
	case len(b.Skipped) > 0:
		return b, fmt.Errorf("no key for signatures found: skipped %v", b.Skipped)
	}
	return b, errors.New("no public key found: want a JWK, a JWK set, PEM, or 64 hex digits")
}

// ParsePublic reads a file that holds exactly one public key or certificate.
func ParsePublic(data []byte) (*Public, error) {
	b, err := ParseBundle(data)
	switch {
	case err != nil:
		return nil, err
	case len(b.Keys)+len(b.Certificates) > 1, len(b.Certificates) > 0 && len(b.Skipped) > 0:
		return nil, errors.New("holds several keys, want one")
	case len(b.Keys) == 1:
		return b.Keys[0], nil
	}
	return NewPublic(b.Certificates[0].PublicKey)
}

func (b *Bundle) add(key *Public, err error) error {
	b.Keys = append(b.Keys, key)
	return err
}

func (b *Bundle) addJWKs(data []byte) error {
	doc, err := jcs.Parse(data)
	if err != nil {
		return b.add(ParseJWK(data)) // for its error, which quotes no secret
	}
	if doc.Get("keys") == nil {
		return b.addJWK(doc, "the key", false)
	}
	if _, err := FromJWK(doc); errors.Is(err, ErrPrivateMember) {
		return err
	}
	isSPIFFE := isSPIFFEBundle(doc)
	for i, jwk := range doc.Get("keys").Elements() {
		name := fmt.Sprintf("key %d", i+1)
		if err := b.addJWK(&jwk, name, isSPIFFE); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (b *Bundle) addJWK(jwk *jcs.Value, name string, inSPIFFEBundle bool) error {
	key, err := FromJWK(jwk)
	if errors.Is(err, ErrPrivateMember) {
		return err
	}
	use := jwk.Get("use").Str()
	if use == "x509-svid" {
		root, err := spiffeRoot(jwk)
		if err != nil {
			return err
		}
		b.Certificates = append(b.Certificates, root)
		return nil
	}
	unfit := CheckUse(jwk)
	if inSPIFFEBundle {
		unfit = fmt.Errorf("its use is %.40q, and only a SPIFFE bundle's x509-svid roots are trusted", use)
	}
	if unfit == nil {
		return b.add(key, err)
	}
	if kid := jwk.Get("kid").Str(); kid != "" {
		name += fmt.Sprintf(" (kid %.80q)", kid)
	}
	b.Skipped = append(b.Skipped, SkippedKey{key, fmt.Sprintf("%s: %v", name, unfit)})
	return nil
}

func (b *Bundle) addPEM(data []byte) error {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		switch {
		case strings.Contains(block.Type, "PRIVATE"):
			return fmt.Errorf("the PEM file %w; use its public half", ErrPrivateMember)
		case block.Type == "CERTIFICATE":
			certificate, err := x509.ParseCertificate(block.Bytes)
			if err != nil {
				return err
			}
			b.Certificates = append(b.Certificates, certificate)
		default:
			key, err := x509.ParsePKIXPublicKey(block.Bytes)
			if err != nil {
				return fmt.Errorf("PEM block %.40q: %w", block.Type, err)
			}
			if err := b.add(NewPublic(key)); err != nil {
				return err
			}
		}
	}
	return nil
}

// ParseSigner reads a private key as a JWK or as unencrypted PEM. Its errors
// never quote the secret.
func ParseSigner(data []byte) (*Signer, error) {
	if jwk, err := jcs.Parse(data); err == nil {
		if err := CheckUse(jwk); err != nil {
			return nil, fmt.Errorf("the key is not for signatures: %w", err)
		}
	}
	key, err := parsePrivate(bytes.TrimSpace(data))
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, errors.New("no private key found: want a private JWK or an unencrypted PEM private key")
	}
	s, err := NewSigner(signer)
	if err != nil {
		return nil, err
	}
	// A JWK states its public half, and nothing else ties that to the secret.
	probe := []byte("capsulelog key check")
	if signature, err := s.Sign(probe); err != nil || !s.Public.Verify(probe, signature) {
		return nil, errors.New("the private key does not match its public half")
	}
	return s, nil
}

func parsePrivate(data []byte) (crypto.PrivateKey, error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		switch block.Type {
		case "PRIVATE KEY":
			return x509.ParsePKCS8PrivateKey(block.Bytes)
		case "EC PRIVATE KEY":
			return x509.ParseECPrivateKey(block.Bytes)
		case "RSA PRIVATE KEY":
			return x509.ParsePKCS1PrivateKey(block.Bytes)
		}
	}
	var jwk jose.JSONWebKey
	err := jwk.UnmarshalJSON(data)
	return jwk.Key, err
}
