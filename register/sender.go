package register

import (
	"context"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// senderOf returns the party that a statement speaks for. A signature shows who
// sent a statement only while that is new: once it is logged, others have it too.
func (b *Batch) senderOf(ctx context.Context, s *submission) fair.Party {
	if s.err != nil {
		return fair.Strangers
	}
	repeat := s.wait != nil
	if repeat && s.IsPolicy() {
		return fair.Strangers
	}
	inForce, err := b.registrar.rules.Policy(ctx, b.registrar.Log.Snapshot().Index())
	if err != nil || inForce == nil {
		return fair.Strangers
	}
	switch {
	case repeat:
		_ = s.authenticate(inForce) // a repeat is answered even if this fails
	case len(s.data) <= smallStatement:
		b.check(ctx, s, inForce) // all at once, so that the usual request does nothing twice
	default:
		s.err = s.authenticate(inForce)
		b.refuseResigned(ctx, s)
	}
	switch signer := s.signer(); {
	case signer == nil, signer.Revoked, s.contentSeen && s.IsPolicy():
		return fair.Strangers
	case repeat, s.contentSeen:
		return "repeats for " + fair.Signer(signer)
	default:
		return fair.Signer(signer)
	}
}

// authenticate is the part of Check that reads no payload. A later Check does
// not verify the signature again.
func (c *Candidate) authenticate(inForce *InForce) (err error) {
	c.policy = nil // no verdict stands
	c.identity, err = inForce.Identify(c.statement, time.Now(), inForce.version())
	if err != nil {
		return err
	}
	return c.checkSignature()
}

// checkSignature checks that the identity signed the statement, and is not revoked.
func (c *Candidate) checkSignature() error {
	key := c.identity.Key
	if c.signedBy != key.Thumbprint {
		c.signedBy, c.signatureErr = key.Thumbprint, c.statement.Verify(key)
	}
	if c.signatureErr != nil {
		return c.signatureErr
	}
	if c.identity.Revoked {
		return finding.Errorf(finding.Issuer, "key_revoked", "key %v is revoked", key.Thumbprint)
	}
	return nil
}

// signer returns the identity whose signature has been verified, or nil.
func (c *Candidate) signer() *policy.Identity {
	if c == nil || c.signatureErr != nil {
		return nil
	}
	return c.identity
}

// answerable returns who answers for a refusal, or nil. It names nobody for what
// others can make of a logged statement, or of another log's policy.
func (s *submission) answerable(err error) *policy.Identity {
	if _, resigned := errors.AsType[*log.ResignedError](err); resigned || s.contentSeen {
		return nil
	}
	f, failedCheck := errors.AsType[*finding.Finding](err)
	if failedCheck && f.Code != codeOtherLog || errors.Is(err, ErrRateLimited) {
		return s.signer()
	}
	return nil
}
