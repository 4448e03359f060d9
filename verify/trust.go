package verify

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Trust is the set of issuers that a verifier accepts. The zero value is empty,
// and with it the issuer check does not run.
type Trust struct {
	keys    []*keys.Public
	byKeyID map[string]*keys.Public
	roots   []*x509.Certificate

	policy      *policy.Policy
	policyPlace *Logged // nil unless the policy's own receipt was verified

	delegationRoots map[keys.Digest]policy.Scoped
	revoked         map[string]bool
}

// AddTrust reads a file of things to trust: a JWK, a JWK set, PEM keys and CA
// certificates, or a logged policy statement. Set LogKeys first: with them, a
// policy must carry a receipt.
func (v *Verifier) AddTrust(ctx context.Context, data []byte) error {
	if sign1.Sniff(data) {
		r := (&Verifier{LogKeys: v.LogKeys}).Statement(ctx, data)
		if err := r.Findings.Err(); err != nil {
			return err
		} else if r.Content.Policy == nil {
			return errors.New("the statement is not a policy")
		} else if v.Trust.policy != nil {
			return errors.New("only one policy can be trusted at a time")
		}
		v.Trust.SetPolicy(r.Content.Policy)
		v.Trust.policyPlace = r.Log
		return nil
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

// SetPolicy trusts the issuers, roots and revocations of a log's policy.
func (t *Trust) SetPolicy(p *policy.Policy) { t.policy, t.policyPlace = p, nil }

// AddKey trusts a key as an issuer under any name, and as a delegate.
func (t *Trust) AddKey(key *keys.Public) error {
	if t.byKeyID == nil {
		t.byKeyID = map[string]*keys.Public{}
	}
	for _, id := range key.KeyIDs() {
		if other := t.byKeyID[id]; other != nil && other.Thumbprint != key.Thumbprint {
			return fmt.Errorf("keys %v and %v answer to the same kid", other.Thumbprint, key.Thumbprint)
		}
		t.byKeyID[id] = key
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

func (t *Trust) isEmpty() bool { return len(t.keys)+len(t.roots) == 0 && t.policy == nil }

// key returns the trusted key with a thumbprint, or nil.
func (t *Trust) key(thumbprint keys.Digest) *keys.Public {
	if key := t.byKeyID[string(thumbprint[:])]; key != nil && key.Thumbprint == thumbprint {
		return key
	}
	return nil
}

// IsRevoked implements delegation.Pins.
func (t *Trust) IsRevoked(thumbprint keys.Digest) bool {
	return t.isListed(thumbprint) || t.policy != nil && t.policy.IsRevoked(thumbprint)
}

func (t *Trust) isListed(thumbprint keys.Digest) bool {
	is := func(key *keys.Public) bool { return key != nil && key.Thumbprint == thumbprint }
	// One key can have several kids, so each name is resolved to its key.
	for name := range t.revoked {
		if is(t.byKeyID[name]) || t.policy != nil && is(t.policy.Key([]byte(name))) {
			return true
		}
	}
	root := t.delegationRoots[thumbprint].Key
	return len(t.revoked) > 0 && t.revoked[thumbprint.String()] || root != nil && root.ID != "" && t.revoked[root.ID]
}

// IsDelegate implements delegation.Pins.
func (t *Trust) IsDelegate(thumbprint keys.Digest) bool {
	return t.key(thumbprint) != nil || t.delegationRoots[thumbprint].Key != nil || t.policy != nil && t.policy.IsDelegate(thumbprint)
}

// DelegationRoot implements delegation.Pins.
func (t *Trust) DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string) {
	root := t.delegationRoots[thumbprint]
	if t.policy != nil {
		key, operators := t.policy.DelegationRoot(thumbprint)
		return cmp.Or(root.Key, key), slices.Concat(root.Operators, operators)
	}
	return root.Key, root.Operators
}

// checkSigner runs the signature and issuer checks. The receipt check comes
// first, because certificates are judged at the time of logging.
func (t *Trust) checkSigner(r *Report) {
	s := r.Statement
	key, err := t.signingKey(r)
	if key == nil && err == nil {
		r.Findings.Warn(finding.Signature, "signing_key_unknown", "the signature was not checked, since no key was given and none travels with the statement")
	} else if r.ran(finding.Signature, asFindings(finding.Signature, err)...); err == nil {
		r.Signer = &Signer{Issuer: s.Issuer, Key: key.Thumbprint}
	}
	switch {
	case err != nil: // a bad signature has no issuer to judge
	case key != nil && t.isListed(key.Thumbprint):
		r.fail(finding.Issuer, "key_revoked", "key %v is revoked", key.Thumbprint)
	case t.isEmpty():
	case key == nil:
		r.fail(finding.Issuer, "key_untrusted", "the statement names no trusted key")
	default:
		r.Signer.Method, err = t.authorize(r, key)
		r.ran(finding.Issuer, asFindings(finding.Issuer, err)...)
	}
}

// signingKey returns the key under which the signature holds. It returns
// neither a key nor an error if there is no key to try.
func (t *Trust) signingKey(r *Report) (*keys.Public, error) {
	s := r.Statement
	key := t.byKeyID[string(s.KeyID)]
	if key == nil && t.policy != nil {
		key = t.policy.Key(s.KeyID)
	}
	switch {
	case s.NamesCertificate():
		_, key, _ = policy.CertifiedKey(s) // without a chain, a trusted key may still fit
	case key == nil && r.Content.Ledger != nil:
		key = r.Content.Ledger.Key
	case key == nil:
		var err error
		if key, err = CollateralKey(s); err != nil {
			return nil, err
		}
	}
	if key != nil {
		return key, s.Verify(key)
	} else if len(t.keys) == 0 {
		return nil, nil
	}
	// Other producers choose their own kids, and a PEM file has none.
	if i := slices.IndexFunc(t.keys, func(key *keys.Public) bool { return s.Verify(key) == nil }); i >= 0 {
		return t.keys[i], nil
	}
	return nil, finding.Errorf(finding.Signature, "signature_invalid", "the signature verifies under none of the trusted keys")
}

// CollateralKey returns the key in a statement's issuer_key if the signed kid
// is its thumbprint, and otherwise nil.
func CollateralKey(s *statement.Statement) (*keys.Public, error) {
	if s.IssuerKey == nil {
		return nil, nil
	}
	key, err := keys.ParseJWK(s.IssuerKey)
	if err != nil {
		return nil, finding.Errorf(finding.Signature, "issuer_key_invalid", "collateral issuer_key: %v", err)
	} else if string(key.Thumbprint[:]) != string(s.KeyID) {
		return nil, nil
	}
	return key, nil
}

// authorize returns how the key is tied to the statement's iss.
func (t *Trust) authorize(r *Report, key *keys.Public) (method string, err error) {
	s, at := r.Statement, time.Now()
	if r.Log != nil && !r.Log.Time.IsZero() {
		at = r.Log.Time
	}
	if t.key(key.Thumbprint) != nil && (t.policy == nil || !t.policy.IsRevoked(key.Thumbprint)) {
		return policy.ByPinnedKey, nil
	}
	err = finding.Errorf(finding.Issuer, "key_untrusted", "key %v is not trusted", key.Thumbprint)
	if chain, malformed := s.CertificateChain(); malformed == nil {
		for _, root := range t.roots {
			if _, err = policy.VerifyCertificates(chain, root, s.Issuer, at); err == nil && !t.IsRevoked(key.Thumbprint) {
				return policy.CertificateMethod(s.Issuer), nil
			}
		}
	}
	if t.policy == nil {
		return "", err
	}
	id, err := t.policy.Identify(s, at)
	if err != nil {
		return "", err
	} else if id.Key.Thumbprint != key.Thumbprint {
		return "", finding.Errorf(finding.Issuer, "key_untrusted", "the policy has another key under this kid")
	}
	if id.Revoked {
		if !r.Log.precedes(t.policyPlace) {
			return "", finding.Errorf(finding.Issuer, "key_revoked", "key %v is revoked, and no receipt shows that the statement was logged earlier", key.Thumbprint)
		}
		r.Findings.Note(finding.Issuer, "key_revoked_later", "the key is revoked in a policy that was logged after this statement")
	}
	return id.Method, t.policy.Authorize(id, s, r.Content.Scope())
}

// checkProducers says what a capsule's envelopes stand for.
func (t *Trust) checkProducers(r *Report) {
	if len(r.Content.Producers) == 0 {
		return
	}
	r.Checks[finding.Producer] = NotRun
	for _, key := range r.Content.Producers {
		trusted := t.key(key.Thumbprint) != nil
		if t.policy != nil && !trusted {
			reader := t.policy.Reader(key.Thumbprint)
			trusted = reader != nil && policy.Covers(reader.Writes, r.Content.Capsule.Operator)
		}
		standing := "it is not trusted, so it stands for nobody"
		if trusted && !t.IsRevoked(key.Thumbprint) && r.Passed(finding.Class1) {
			standing = "it is trusted"
			r.ran(finding.Producer)
		}
		if r.Statement != nil {
			r.Findings.Note(finding.Producer, "envelope_not_logged", "a receipt does not cover the Producer Envelope by key %v; %s", key.Thumbprint, standing)
		}
	}
}
