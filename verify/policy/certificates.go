package policy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/x509bundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type certificateRoot struct {
	certificate *x509.Certificate
	grant       *Issuer
}

func (p *Policy) addRoot(root *x509.Certificate, grant *Issuer) error {
	if !root.IsCA {
		return errors.New("the root is not a CA certificate")
	}
	spiffe := len(grant.SPIFFERoot) > 0
	for _, pattern := range grant.Patterns {
		domain, _, _ := strings.Cut(strings.TrimPrefix(pattern, "spiffe://"), "/")
		if _, err := spiffeid.TrustDomainFromString(domain); isSPIFFE(pattern) != spiffe || spiffe && err != nil {
			return fmt.Errorf("iss pattern %.200q: a spiffe_root takes spiffe://DOMAIN/… patterns, and an x509_root takes none", pattern)
		}
	}
	p.roots[string(root.RawSubject)] = append(p.roots[string(root.RawSubject)], certificateRoot{root, grant})
	return nil
}

// rootsNamedIn returns the roots that a chain's certificates name as their issuers.
func (p *Policy) rootsNamedIn(chain []*x509.Certificate) (roots []certificateRoot) {
	for i, c := range chain {
		if !slices.ContainsFunc(chain[:i], func(earlier *x509.Certificate) bool { return slices.Equal(earlier.RawIssuer, c.RawIssuer) }) {
			roots = append(roots, p.roots[string(c.RawIssuer)]...)
		}
	}
	return roots
}

func (p *Policy) identifyCertificate(s *statement.Statement, at time.Time, rules int) (*Identity, error) {
	chain, key, err := CertifiedKey(s)
	if err != nil {
		return nil, err
	}
	id := &Identity{Key: key, Method: CertificateMethod(s.Issuer)}
	err = finding.Errorf(finding.Issuer, "certificate_untrusted", "the certificate leads to no root that the policy has for this kind of iss")
	trusted := false
	for _, root := range p.rootsNamedIn(chain) {
		if (len(root.grant.SPIFFERoot) > 0) != (id.Method == BySPIFFE) {
			continue
		}
		path, problem := VerifyCertificates(chain, root.certificate, s.Issuer, at, rules)
		if problem != nil {
			err = problem
			continue
		}
		trusted = true
		id.add(root.grant, s)
		id.Tenants = id.Rights.Operators
		for _, c := range path {
			if c.NotBefore.After(id.notBefore) {
				id.notBefore = c.NotBefore
			}
			if id.notAfter.IsZero() || c.NotAfter.Before(id.notAfter) {
				id.notAfter = c.NotAfter
			}
		}
		id.Authorities = append(id.Authorities, Authorities(path)...)
	}
	if !trusted {
		return nil, err
	}
	id.Revoked = p.revoked[key.Thumbprint] || slices.ContainsFunc(id.Authorities, p.IsRevoked)
	return id, nil
}

// Authorities returns the keys of the CAs on a path. Revoking one of them
// revokes everything under it.
func Authorities(path []*x509.Certificate) (thumbprints []keys.Digest) {
	for _, ca := range path[1:] {
		if key, err := keys.NewPublic(ca.PublicKey); err == nil {
			thumbprints = append(thumbprints, key.Thumbprint)
		}
	}
	return thumbprints
}

// CertificateMethod returns the one way in which a certificate can vouch for issuer.
func CertificateMethod(issuer string) string {
	if isSPIFFE(issuer) {
		return BySPIFFE
	}
	return ByCertificate
}

// CertifiedKey returns the chain that a statement binds, and its leaf's key.
func CertifiedKey(s *statement.Statement) (chain []*x509.Certificate, key *keys.Public, err error) {
	if chain, err = s.CertificateChain(); err == nil {
		key, err = keys.NewPublic(chain[0].PublicKey)
	}
	if err != nil {
		return nil, nil, finding.Errorf(finding.Issuer, "certificate_malformed", "%v", err)
	}
	return chain, key, nil
}

// VerifyCertificates checks that chain leads to root at the given time, and
// that its leaf names issuer. It fetches nothing. It returns the path it found.
func VerifyCertificates(chain []*x509.Certificate, root *x509.Certificate, issuer string, at time.Time, rules int) ([]*x509.Certificate, error) {
	leaf := chain[0]
	var paths [][]*x509.Certificate
	var named bool
	var err error
	if claimed, notSPIFFE := spiffeid.FromString(issuer); notSPIFFE == nil {
		var id spiffeid.ID
		if id, err = x509svid.IDFromCert(leaf); err == nil {
			bundle := x509bundle.FromX509Authorities(id.TrustDomain(), []*x509.Certificate{root})
			_, paths, err = x509svid.Verify(chain, bundle, x509svid.WithTime(at))
		}
		named = id == claimed
	} else {
		options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
		options.Roots.AddCert(root)
		for _, c := range chain[1:] {
			options.Intermediates.AddCert(c)
		}
		paths, err = leaf.Verify(options)
		if strings.HasPrefix(issuer, "did:x509:") { // its conditions decide, whatever the leaf calls itself
			named = err == nil && matchesDID(issuer, paths[0])
		} else {
			named = !isSPIFFE(issuer) && slices.Contains(leafNames(leaf), issuer)
		}
	}
	invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
	switch {
	case isInvalid && invalid.Reason == x509.Expired:
		return nil, finding.Errorf(finding.Issuer, "certificate_expired", "%v", err)
	case err != nil:
		return nil, finding.Errorf(finding.Issuer, "certificate_untrusted", "%v", err)
	case leaf.KeyUsage != 0 && leaf.KeyUsage&x509.KeyUsageDigitalSignature == 0:
		return nil, finding.Errorf(finding.Issuer, "certificate_untrusted", "the leaf certificate's key usage forbids signing")
	case !named:
		return nil, finding.Errorf(finding.Issuer, "certificate_issuer_mismatch", "the leaf certificate does not name iss %.200q", issuer)
	}
	// crypto/x509 holds the alternative names to the constraints, but not the common name.
	name := leaf.Subject.CommonName
	byCommonName := issuer == name || didNamesCommonName(issuer)
	if rules < Rules2 || !byCommonName || slices.Contains(alternativeNames(leaf), name) {
		return paths[0], nil
	}
	for _, path := range paths {
		if !slices.ContainsFunc(path[1:], func(ca *x509.Certificate) bool { return !permitsCommonName(ca, name) }) {
			return path, nil
		}
	}
	return nil, finding.Errorf(finding.Issuer, "certificate_name_not_permitted", "the common name %.200q is outside the name constraints of its CA", name)
}

// leafNames returns the iss values that a certificate vouches for, the most
// specific first.
func leafNames(leaf *x509.Certificate) []string {
	return append(alternativeNames(leaf), leaf.Subject.CommonName)
}

func alternativeNames(leaf *x509.Certificate) []string {
	return slices.Concat(uris(leaf), leaf.DNSNames, leaf.EmailAddresses)
}

// DefaultIssuer returns the iss to sign with under a certificate.
func DefaultIssuer(leaf *x509.Certificate) string { return leafNames(leaf)[0] }

func uris(leaf *x509.Certificate) (names []string) {
	for _, uri := range leaf.URIs {
		names = append(names, uri.String())
	}
	return names
}
