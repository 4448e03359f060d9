package verify

import (
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// checkSigner runs the signature and issuer checks. The receipt check comes
// first, because policies and certificates are judged at the place of logging.
func (t trustAt) checkSigner(r *Report) {
	s := r.Statement
	key, err := t.signingKey(r)
	if err != nil { // a bad signature has no issuer to judge
		r.add(asFindings(finding.Signature, err)...)
		r.Altered = r.Altered || key != nil
		return
	}
	if key == nil {
		r.Findings.Warn(finding.Signature, "signing_key_unknown", "the signature was not checked, since no key was given and none travels with the statement")
	} else {
		r.ran(finding.Signature)
		r.Signer = &Signer{Issuer: s.Issuer, Key: key.Thumbprint}
	}
	switch {
	case key != nil && (t.isListed(key.Thumbprint) || len(s.KeyID) > 0 && t.revoked[string(s.KeyID)]):
		r.fail(finding.Issuer, "key_revoked", "key %v is revoked", key.Thumbprint)
	case key != nil && t.listsCertificateOf(s):
		r.fail(finding.Issuer, "key_revoked", "a certificate of key %v is revoked", key.Thumbprint)
	case t.isEmpty():
	case key == nil:
		r.fail(finding.Issuer, "key_untrusted", "the statement names no trusted key")
	default:
		t.checkIssuer(r, key)
	}
}

// checkIssuer judges a certificate at the time of logging, or now if nothing was logged.
func (t trustAt) checkIssuer(r *Report, key *keys.Public) {
	earliest, logged := r.places.earliest()
	if !logged {
		earliest.time = time.Now()
	}
	refusal := asFindings(finding.Issuer, t.authorize(r, key, earliest.time))
	if refusal.Has("certificate_expired") && !earliest.disputed.IsZero() && t.authorize(r, key, earliest.disputed) == nil {
		r.identity, r.Signer.Method = nil, ""
		r.notRun(finding.Issuer, "time_disputed", "the certificate was valid at the receipt's time, but the log has said that this time is wrong")
		return
	}
	r.ran(finding.Issuer, refusal...)
}

// checkLogSigner is checkSigner for a log statement, which only a trusted log can make.
func (v *Verifier) checkLogSigner(r *Report) {
	new(Trust).now().checkSigner(r)
	if len(v.LogKeys) == 0 {
		return
	}
	var err error
	for _, key := range v.LogKeys {
		if err = logstatement.CheckSigner(r.Statement, key); err == nil {
			r.Signer = &Signer{Issuer: r.Statement.Issuer, Key: key.Public.Thumbprint, Method: policy.ByLogKey}
			break
		}
	}
	r.ran(finding.Issuer, asFindings(finding.Issuer, err)...)
}

// signingKey returns the key under which the signature holds. It returns
// neither a key nor an error if there is no key to try, and both if the
// statement names a key that did not sign it.
func (t trustAt) signingKey(r *Report) (*keys.Public, error) {
	s := r.Statement
	key := t.byKeyID[string(s.KeyID)]
	for _, p := range t.policies {
		key = cmp.Or(key, p.Key(s.KeyID))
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

// authorize checks that the key may have signed the statement, and records how it is tied to its iss.
func (t trustAt) authorize(r *Report, key *keys.Public, at time.Time) error {
	method, authorities, err := t.vouchDirectly(r.Statement, key, at)
	trustedDirectly := err == nil
	// A policy is asked even then, for what it knows of agents and tenants.
	for _, p := range t.policies {
		id, refusal := identify(p, r, key, at)
		if refusal == nil {
			method, authorities, err = id.Method, id.Authorities, nil
			r.identity = id
			break
		}
		if !trustedDirectly {
			err = refusal
		}
	}
	if err != nil {
		return err
	}
	for _, thumbprint := range append(slices.Clip(authorities), key.Thumbprint) {
		if t.IsRevoked(thumbprint) {
			return finding.Errorf(finding.Issuer, "key_revoked", "key %v is revoked, and no receipt shows that the statement was logged earlier", thumbprint)
		}
		if t.isRevokedByNow(thumbprint) {
			r.Findings.Note(finding.Issuer, "key_revoked_later", "key %v is revoked in a policy that was logged after this statement", thumbprint)
		}
	}
	r.Signer.Method = method
	return nil
}

// vouchDirectly looks among the trusted keys and roots, which no policy limits.
func (t *Trust) vouchDirectly(s *statement.Statement, key *keys.Public, at time.Time) (method string, authorities []keys.Digest, err error) {
	if t.key(key.Thumbprint) != nil {
		return policy.ByPinnedKey, nil, nil
	}
	err = finding.Errorf(finding.Issuer, "key_untrusted", "key %v is not trusted", key.Thumbprint)
	if len(t.roots) == 0 {
		return "", nil, err
	}
	if chain, malformed := s.CertificateChain(); malformed == nil {
		for _, root := range t.roots {
			var path []*x509.Certificate
			if path, err = policy.VerifyCertificates(chain, root, s.Issuer, at, policy.Rules); err == nil {
				return policy.CertificateMethod(s.Issuer), policy.Authorities(path), nil
			}
		}
	}
	return "", nil, err
}

// identify returns who signed a statement, if a policy lets them. Revocations are the caller's.
func identify(p *policy.Policy, r *Report, key *keys.Public, at time.Time) (*policy.Identity, error) {
	id, err := p.Identify(r.Statement, at, policy.Rules)
	if err != nil {
		return nil, err
	}
	if id.Key.Thumbprint != key.Thumbprint {
		return nil, finding.Errorf(finding.Issuer, "key_untrusted", "the policy has another key under this kid")
	}
	return id, p.Authorize(id, r.Statement, r.Content.Scope())
}

// agentStanding says whether anything but the signer's word ties a capsule to its agent.
func agentStanding(r *Report, c *capsule.Capsule) string {
	switch {
	case c.Developer == "":
		return ""
	case !r.Passed(finding.Issuer):
		return AgentClaimed
	case r.identity != nil && r.identity.SpeaksFor(c.Operator, c.Developer, r.Signer.Issuer):
		return AgentBound
	case r.identity == nil && r.Signer.Issuer == c.Developer:
		return AgentBound
	}
	return AgentClaimed
}

// checkProducers says what a capsule's envelopes stand for. No receipt dates an
// envelope, so a revocation counts whenever it came.
func (t trustAt) checkProducers(r *Report) {
	if len(r.Content.Producers) == 0 {
		return
	}
	c := r.Content.Capsule
	r.Checks[finding.Producer] = NotRun
	for _, key := range r.Content.Producers {
		trusted := t.key(key.Thumbprint) != nil ||
			slices.ContainsFunc(t.policies, func(p *policy.Policy) bool { return p.MayProduce(key.Thumbprint, c.Operator, c.Developer) })
		standing := "it is not trusted, so it stands for nobody"
		if trusted && !t.isRevokedByNow(key.Thumbprint) && r.Passed(finding.Class1) {
			standing = "it is trusted"
			r.ran(finding.Producer)
		}
		if r.Statement != nil {
			r.Findings.Note(finding.Producer, "envelope_not_logged", "a receipt does not cover the Producer Envelope by key %v; %s", key.Thumbprint, standing)
		}
	}
}
