package statement

import (
	"bytes"
	"cmp"
	"crypto"
	_ "crypto/sha512" // for x5t
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
)

const maxCertificates = 8

// certificates is an x5chain (RFC 9360), where one certificate stands alone
// and several form an array.
type certificates [][]byte

func (c certificates) MarshalCBOR() ([]byte, error) {
	if len(c) == 1 {
		return strictcbor.Encode(c[0]), nil
	}
	return strictcbor.Encode([][]byte(c)), nil
}

// IsZero keeps an empty chain out of the unprotected map, where its label
// would clash with a protected chain.
func (c certificates) IsZero() bool { return len(c) == 0 }

func parseCertificates(m strictcbor.Map, chain *[][]byte) error {
	if strictcbor.Is(strictcbor.Get(m, labelX5Chain), strictcbor.Bytes) {
		*chain = make([][]byte, 1)
		return strictcbor.Required(m, labelX5Chain, &(*chain)[0])
	}
	err := strictcbor.Optional(m, labelX5Chain, chain)
	if len(*chain) > maxCertificates {
		return fmt.Errorf("x5chain is longer than the limit of %d certificates", maxCertificates)
	}
	return err
}

// NamesCertificate reports whether the signed header has x5chain or x5t.
func (s *Statement) NamesCertificate() bool {
	return strictcbor.Has(s.protected, labelX5Chain) || strictcbor.Has(s.protected, labelX5T)
}

// CertificateChain returns the chain that the signed header binds, leaf first.
// It is not checked against any root.
func (s *Statement) CertificateChain() ([]*x509.Certificate, error) {
	encoded := s.Chain
	if len(encoded) == 0 && strictcbor.Has(s.protected, labelX5T) {
		encoded = s.Certificates
	}
	if len(encoded) == 0 {
		return nil, errors.New("no certificate travels with the statement; add x5chain (33)")
	}
	if strictcbor.Has(s.protected, labelX5T) {
		var x5t []strictcbor.Raw
		var algorithm int64
		var want []byte
		if strictcbor.Required(s.protected, labelX5T, &x5t) != nil || len(x5t) != 2 ||
			cmp.Or(strictcbor.Decode(x5t[0], &algorithm), strictcbor.Decode(x5t[1], &want)) != nil {
			return nil, errors.New("x5t must be a hash algorithm and a digest")
		}
		hash, known := map[int64]crypto.Hash{-16: crypto.SHA256, -43: crypto.SHA384, -44: crypto.SHA512}[algorithm]
		if !known {
			return nil, fmt.Errorf("x5t uses hash %d, not SHA-256, SHA-384 or SHA-512", algorithm)
		}
		digest := hash.New()
		digest.Write(encoded[0])
		if !bytes.Equal(digest.Sum(nil), want) {
			return nil, errors.New("the leaf certificate does not match x5t")
		}
	}
	chain := make([]*x509.Certificate, len(encoded))
	for i, der := range encoded {
		var err error
		if chain[i], err = x509.ParseCertificate(der); err != nil {
			return nil, fmt.Errorf("certificate %d: %w", i+1, err)
		}
	}
	return chain, nil
}
