package verify

import (
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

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
