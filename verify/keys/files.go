package keys

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
)

// Bundle is the content of a file of public keys.
type Bundle struct {
	Keys         []*Public
	Certificates []*x509.Certificate
	// Skipped are the keys that are not for signing statements, or not supported.
	Skipped []SkippedKey
}

// SkippedKey is something that a Bundle leaves out. Its String says what, and why.
type SkippedKey struct {
	Key *Public // nil if its type is not supported

	description string
}

func (s SkippedKey) String() string { return s.description }

// ParseBundle reads a file of public keys and certificates, in any of the forms
// that the package comment lists. One private key anywhere in it refuses the
// whole bundle, and so does having nothing that can be used.
func ParseBundle(data []byte) (*Bundle, error) {
	r := new(reader)
	if err := r.read(data); err != nil {
		return &r.Bundle, err
	}
	if len(r.Keys)+len(r.Certificates) == 0 {
		return &r.Bundle, r.lacks("public key")
	}
	return &r.Bundle, nil
}

// ParsePublic reads a file that holds exactly one public key or certificate.
func ParsePublic(data []byte) (*Public, error) {
	b, err := ParseBundle(data)
	if err != nil {
		return nil, err
	}
	switch {
	case len(b.Keys)+len(b.Certificates) > 1, len(b.Certificates) > 0 && len(b.Skipped) > 0:
		return nil, errors.New("holds several keys, want one")
	case len(b.Keys) == 1:
		return b.Keys[0], nil
	}
	return NewPublic(b.Certificates[0].PublicKey)
}

// ParsePublicHalf is ParsePublic that also takes a private key's file.
func ParsePublicHalf(data []byte) (*Public, error) {
	key, err := ParsePublic(data)
	if !errors.Is(err, ErrPrivateMember) {
		return key, err
	}
	signer, err := ParseSigner(data)
	if err != nil {
		return nil, err
	}
	// A certificate for another key leaves it unclear which is meant.
	if _, err := ParseChain(data, signer.Public.Key); errors.Is(err, errOtherKey) {
		return nil, errors.New("holds a private key and another key's certificate, want one key")
	}
	return signer.Public, nil
}

// ParseAll returns every key in a file, to distrust it: public, private or in a
// certificate, and whatever its use. It skips only what can sign no statement.
func ParseAll(data []byte) (*Bundle, error) {
	r, err := readWithSecrets(data)
	if err != nil {
		return nil, err
	}
	all := &Bundle{Keys: r.Keys}
	for _, skipped := range r.Skipped {
		if skipped.Key == nil {
			all.Skipped = append(all.Skipped, skipped)
		} else {
			all.Keys = append(all.Keys, skipped.Key)
		}
	}
	var others []crypto.PublicKey
	for _, secret := range r.secrets {
		others = append(others, secret.Public())
	}
	for _, certificate := range r.Certificates {
		others = append(others, certificate.PublicKey)
	}
	for _, other := range others {
		key, err := NewPublic(other)
		if err != nil { // not skipped, since a CA with such a key can still vouch for others
			return nil, err
		}
		all.Keys = append(all.Keys, key)
	}
	if len(all.Keys) == 0 {
		return nil, r.lacks("key")
	}
	return all, nil
}

// ParsePrivate reads a file that holds one private key, which may be of a type
// that only TLS can use. Its errors never quote the secret.
func ParsePrivate(data []byte) (crypto.Signer, error) {
	r, err := readWithSecrets(data)
	switch {
	case err != nil:
		return nil, err
	case len(r.secrets) == 0:
		return nil, r.lacks("private key")
	case len(r.secrets) > 1:
		return nil, errors.New("holds several private keys, want one")
	}
	return r.secrets[0], nil
}

// ParseSigner is ParsePrivate for a key that signs statements.
func ParseSigner(data []byte) (*Signer, error) {
	key, err := ParsePrivate(data)
	if err != nil {
		return nil, err
	}
	s, err := NewSigner(key)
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

var errOtherKey = errors.New("the certificates are not for the signing key")

// ParseChain reads the certificates of a key, and puts its own first. The file
// may hold the private key as well.
func ParseChain(data []byte, key crypto.PublicKey) ([]*x509.Certificate, error) {
	r, err := readWithSecrets(data)
	if err != nil {
		return nil, err
	}
	chain := slices.Concat(r.Certificates, r.attached)
	if len(chain) == 0 {
		return nil, r.lacks("certificate")
	}
	leaf := slices.IndexFunc(chain, func(c *x509.Certificate) bool {
		certified, ok := c.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
		return ok && certified.Equal(key)
	})
	if leaf < 0 {
		return nil, errOtherKey
	}
	return slices.Concat(chain[leaf:leaf+1], chain[:leaf], chain[leaf+1:]), nil
}

// ErrUnknownForm reports a file in which nothing looks like a key.
var ErrUnknownForm = errors.New("want PEM, DER, a JWK or JWK set, an OpenSSH key, a COSE key, a DID document, or an Ed25519 public key in 64 hex digits")

// lacks says what a file holds in place of what was wanted.
func (r *reader) lacks(wanted string) error {
	var instead string
	switch {
	case len(r.secrets) > 0:
		instead = "it holds a private key"
	case len(r.Certificates) > 0:
		instead = "it holds a certificate"
	case len(r.Keys) > 0:
		instead = "it holds a public key"
	case len(r.Skipped) > 0:
		instead = fmt.Sprint("skipped ", r.Skipped)
	default:
		return fmt.Errorf("no %s found: %w", wanted, ErrUnknownForm)
	}
	return fmt.Errorf("no %s found: %s", wanted, instead)
}
