// Package testca issues certificates for tests.
package testca

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Holder is a key with its certificates, from its own up to the root.
type Holder struct {
	Key   crypto.Signer
	Chain []*x509.Certificate
}

// NewRoot returns a self-signed CA.
func NewRoot(name string) *Holder { return new(Holder).CA(name) }

// CA issues an intermediate.
func (h *Holder) CA(name string) *Holder {
	return h.Issue(NewKey(), x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, KeyUsage: x509.KeyUsageCertSign,
		NotBefore: time.Now().Add(-72 * time.Hour), NotAfter: time.Now().Add(72 * time.Hour),
	})
}

// Leaf issues a certificate for a URI, such as a SPIFFE id.
func (h *Holder) Leaf(uri string) *Holder { return h.Issue(NewKey(), Template(uri)) }

// Template describes a leaf for a URI, valid for an hour either side of now.
func Template(uri string) x509.Certificate {
	return x509.Certificate{
		Subject: pkix.Name{CommonName: "build agent"}, URIs: []*url.URL{fixture.Must(url.Parse(uri))}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
}

// NewKey returns a P-256 key.
func NewKey() crypto.Signer { return fixture.Must(keys.Generate(keys.ES256)).Key }

// Issue certifies a key. The zero Holder lets the key sign for itself.
func (h *Holder) Issue(key crypto.Signer, template x509.Certificate) *Holder {
	template.BasicConstraintsValid = true
	parent, parentKey := &template, key
	if h.Key != nil {
		parent, parentKey = h.Chain[0], h.Key
	}
	der := fixture.Must(x509.CreateCertificate(rand.Reader, &template, parent, key.Public(), parentKey))
	return &Holder{key, append([]*x509.Certificate{fixture.Must(x509.ParseCertificate(der))}, h.Chain...)}
}

// ChainPEM returns the certificates.
func (h *Holder) ChainPEM() (text []byte) {
	for _, c := range h.Chain {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

// KeyPEM returns the private key.
func (h *Holder) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: fixture.Must(x509.MarshalPKCS8PrivateKey(h.Key))})
}
