package verify

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Trust is the set of issuers that a verifier accepts. The zero value is empty,
// and with it the issuer check does not run.
type Trust struct {
	keys    []*keys.Public
	byKeyID map[string]*keys.Public
	keyIDs  map[keys.Digest][]string
	roots   []*x509.Certificate

	logs     map[string]*history              // by origin
	disputes map[string]logstatement.Disputes // by origin
	// longHistory is set if some log's policies cannot all stay parsed.
	longHistory bool

	delegationRoots map[keys.Digest]policy.Scoped
	revoked         map[string]bool
}

// AddTrust reads a file of things to trust: keys and CA certificates as package
// keys reads them, a logged policy statement with all that it carries, or a log
// statement. Set LogKeys first: with them, a policy must carry a receipt.
func (v *Verifier) AddTrust(ctx context.Context, data []byte) error {
	if sign1.Sniff(data) {
		return v.addPolicyFile(ctx, data)
	}
	bundle, err := keys.ParseBundle(data)
	if err != nil {
		return err
	}
	for _, certificate := range bundle.Certificates {
		if certificate.IsCA {
			v.Trust.roots = append(v.Trust.roots, certificate)
		} else if key, err := keys.NewPublic(certificate.PublicKey); err != nil {
			return err
		} else {
			bundle.Keys = append(bundle.Keys, key)
		}
	}
	for _, key := range bundle.Keys {
		if err := v.Trust.AddKey(key); err != nil {
			return err
		}
	}
	return nil
}

// AddKey trusts a key as an issuer under any name, and as a delegate.
func (t *Trust) AddKey(key *keys.Public) error {
	if t.byKeyID == nil {
		t.byKeyID, t.keyIDs = map[string]*keys.Public{}, map[keys.Digest][]string{}
	}
	for _, id := range key.KeyIDs() {
		if other := t.byKeyID[id]; other != nil && other.Thumbprint != key.Thumbprint {
			return fmt.Errorf("keys %v and %v answer to the same kid", other.Thumbprint, key.Thumbprint)
		}
		t.byKeyID[id], t.keyIDs[key.Thumbprint] = key, append(t.keyIDs[key.Thumbprint], id)
	}
	t.keys = append(t.keys, key)
	return nil
}

// AddDelegationRoot trusts a key to grant authority for an operator's actions.
// AddKey does not, or every trusted agent could authorise itself.
func (t *Trust) AddDelegationRoot(key *keys.Public, operator string) {
	if t.delegationRoots == nil {
		t.delegationRoots = map[keys.Digest]policy.Scoped{}
	}
	t.delegationRoots[key.Thumbprint] = policy.Scoped{Key: key, Operators: append(t.delegationRoots[key.Thumbprint].Operators, operator)}
}

// Revoke distrusts keys, each named by its base64url thumbprint or its JWK's kid.
func (t *Trust) Revoke(names ...string) {
	if t.revoked == nil {
		t.revoked = map[string]bool{}
	}
	for _, name := range names {
		t.revoked[name] = true
	}
}

func (t *Trust) isEmpty() bool { return len(t.keys)+len(t.roots) == 0 && len(t.logs) == 0 }

// key returns the trusted key with a thumbprint, or nil.
func (t *Trust) key(thumbprint keys.Digest) *keys.Public {
	if key := t.byKeyID[string(thumbprint[:])]; key != nil && key.Thumbprint == thumbprint {
		return key
	}
	return nil
}

// isListed reports whether Revoke named a key, by any of the kids that it has here.
func (t trustAt) isListed(thumbprint keys.Digest) bool {
	if len(t.revoked) == 0 {
		return false
	}
	names := append([]string{thumbprint.String()}, t.keyIDs[thumbprint]...)
	for _, p := range slices.Concat(t.policies, t.newest) {
		names = append(names, p.KeyIDs(thumbprint)...)
	}
	if root := t.delegationRoots[thumbprint].Key; root != nil && root.ID != "" {
		names = append(names, root.ID)
	}
	return slices.ContainsFunc(names, func(name string) bool { return t.revoked[name] })
}

// listsCertificateOf reports whether Revoke named one of a statement's
// certificates by the bytes of its SHA-256 fingerprint.
func (t *Trust) listsCertificateOf(s *statement.Statement) bool {
	if len(t.revoked) == 0 || !s.NamesCertificate() {
		return false
	}
	chain, _ := s.CertificateChain() // a malformed one vouches for nobody
	return slices.ContainsFunc(chain, func(c *x509.Certificate) bool {
		fingerprint := sha256.Sum256(c.Raw)
		return t.revoked[string(fingerprint[:])]
	})
}
