package register

import (
	"bytes"
	"cmp"
	"context"
	"runtime"
	"time"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/ledger"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// CheckHistory names the rules about earlier entries that only a log can apply.
const CheckHistory finding.Check = "history"

// Candidate is a statement on its way into a log. Check does the costly work
// before the queue; the transaction settles the rest, and repeats only what
// another policy or time could change. Refusals are *finding.Finding.
type Candidate struct {
	log.Entry

	rules     *Rules
	statement *statement.Statement

	// The costly results, which a Check under another policy can use again.
	content      *verify.Content
	signedBy     keys.Digest
	signatureErr error

	// The last Check.
	policy   *InForce
	identity *policy.Identity
	checkErr error
}

// Parse reads a statement and checks its size and its header.
func (r *Rules) Parse(data []byte) (*Candidate, error) {
	s, err := statement.Parse(data)
	if limit := sizeLimit(s); len(data) > limit {
		return nil, TooLarge(limit)
	} else if err != nil {
		return nil, err
	} else if err := s.CheckHeader(); err != nil {
		return nil, err
	}
	c := &Candidate{rules: r, statement: s}
	c.Entry = log.Entry{ID: s.ID(), Content: s.ContentID(), Admit: c.admit, Vouch: c.vouch}
	return c, nil
}

func sizeLimit(s *statement.Statement) int {
	if s != nil && s.ContentType == statement.TypePolicy {
		return statement.MaxPolicySize
	}
	return statement.MaxSize
}

// TooLarge is the refusal of input past a limit in bytes.
func TooLarge(limit int) error {
	return finding.Errorf(finding.Format, "too_large", "larger than the limit of %d MiB", limit>>20)
}

// parseStamped is Parse for POST /checkpoints.
func (r *Rules) parseStamped(data []byte) (*Candidate, error) {
	c, err := r.Parse(data)
	if err == nil {
		err = c.useStampLeaf()
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// useStampLeaf gives a ledger checkpoint the leaf that POST /checkpoints promises.
func (c *Candidate) useStampLeaf() error {
	if c.statement.ContentType != statement.TypeLedger {
		return finding.Errorf(finding.Format, "content_type_mismatch", "want a statement of type %s", statement.TypeLedger)
	}
	checkpoint, err := ledger.Parse(c.statement)
	if checkpoint == nil {
		return err
	}
	c.ID = checkpoint.StampID()
	c.Content = c.ID
	// This leaf does not cover the signature, so a forgery would pass as a repeat.
	return c.statement.Verify(checkpoint.Key)
}

// IsPolicy reports whether the statement is a policy.
func (c *Candidate) IsPolicy() bool { return c.statement.ContentType == statement.TypePolicy }

// Check applies every rule that needs no earlier entry. The first time that all
// pass, it sets Statement to what the log will store.
func (c *Candidate) Check(inForce *InForce, at time.Time) error {
	c.policy, c.identity = inForce, nil
	c.checkErr = c.judge(at)
	return c.checkErr
}

func (c *Candidate) judge(at time.Time) (err error) {
	s := c.statement
	// Rules 1 know only the one algorithm that each key signs with.
	if !c.underRules2() && s.Algorithm != keys.BaseAlgorithm(s.Algorithm) {
		return finding.Errorf(finding.Format, "algorithm_unsupported", "alg %d is not admitted under rules 1", s.Algorithm)
	}
	var p *policy.Policy
	if c.policy != nil {
		p = c.policy.Policy
	} else if p = c.readContent().Policy; p == nil { // entry 0 names its own admins
		return finding.Errorf(finding.Policy, "policy_missing", "a log's first entry must be a valid policy")
	}
	if s.ContentType == statement.TypeLog {
		return c.judgeLogStatement()
	}
	if c.identity, err = p.Identify(s, at, c.policy.version()); err != nil {
		return err
	}
	// Only a caller that holds a statement by an enrolled key gets past here,
	// so only it can make the server parse a payload.
	if err := c.checkSignature(); err != nil {
		return err
	}
	key := c.identity.Key
	content := c.readContent()
	// A checkpoint's wrong proof is left to admitLedger, which can name the tip.
	if err := content.Findings.Err(); err != nil && content.Ledger == nil {
		return err
	}
	if c.underRules2() {
		if err := cmp.Or(statement.CheckSpelling(s.ContentType), content.CheckSubject(s)); err != nil {
			return err
		}
	} else if content.Capsule != nil && content.Capsule.NamesJCSN {
		return finding.Errorf("1", "unsupported_format_version", "rules 1 admit no format 2 capsule that has a canonicalization_id")
	}
	if err := p.Authorize(c.identity, s, content.Scope()); err != nil {
		return err
	}
	if content.Chain != nil {
		if _, findings := content.Chain.Verify(p); findings.Err() != nil {
			return findings.Err()
		}
	}
	// A malformed issuer_key would be dropped, but it may be a private one, and its sender should know.
	if !bytes.Equal(s.IssuerKey, key.JWK()) {
		if _, err := verify.CollateralKey(s); err != nil {
			return err
		}
	}
	if c.Statement == nil {
		c.Statement = c.stored(key)
	}
	return nil
}

func (c *Candidate) underRules2() bool { return c.policy.version() >= policy.Rules2 }

// ownEntries returns keys of which each entry by the same producer has one. A
// producer is a key with those that it replaces, or the name in a certificate.
func (c *Candidate) ownEntries() (own []index.Key) {
	for _, key := range c.policy.Line(c.signedBy) {
		own = append(own, KeySigner.Key(string(key[:])))
	}
	if c.identity.Method != policy.ByPinnedKey {
		own = append(own, KeyIssuer.Key(c.statement.Issuer))
	}
	return own
}

// largeParses bounds memory, since parsed JSON can be many times its text.
var largeParses = make(chan struct{}, runtime.GOMAXPROCS(0))

func (c *Candidate) readContent() *verify.Content {
	if c.content == nil {
		if len(c.statement.Payload)+len(c.statement.Capsule) > 32<<10 {
			largeParses <- struct{}{}
			defer func() { <-largeParses }()
		}
		if c.content = verify.ReadContent(c.statement); c.content.Findings.Err() == nil {
			c.content.Findings = nil
		}
	}
	return c.content
}

// stored returns the statement with only the collateral that was checked, and
// the signer's key, so that it verifies on its own.
func (c *Candidate) stored(key *keys.Public) []byte {
	s := *c.statement
	s.Collateral = statement.Collateral{}
	if s.ContentType == statement.TypeCapsuleID {
		s.Capsule = c.statement.Capsule
	}
	if c.content.Capsule != nil {
		s.Envelopes = c.statement.Envelopes
	}
	if s.NamesCertificate() && s.Chain == nil {
		s.Certificates = c.statement.Certificates
	}
	if bytes.Equal(s.KeyID, key.Thumbprint[:]) {
		s.IssuerKey = key.JWK()
	}
	encoded := s.Encode()
	if len(encoded) > sizeLimit(&s) { // with the key, a replay would refuse it as too large
		s.IssuerKey = nil
		return s.Encode()
	}
	return encoded
}

// vouch gives Check's verdict under the policy and the time at the entry's position.
func (c *Candidate) vouch(ctx context.Context, history index.View, at time.Time) error {
	inForce, err := c.rules.Policy(ctx, history)
	if err != nil {
		return err
	}
	samePolicy := inForce != nil && c.policy != nil && inForce.sameAs(c.policy)
	if !samePolicy || c.identity != nil && !c.identity.ValidAt(at) {
		_ = c.Check(inForce, at)
	}
	return c.checkErr
}

// admit runs in the transaction.
func (c *Candidate) admit(ctx context.Context, history index.View, at time.Time) (*index.Record, error) {
	err := c.vouch(ctx, history, at)
	if err != nil {
		return nil, err
	}
	s, kind := c.statement, verify.KindOf(c.statement.ContentType)
	r := &index.Record{Time: at.UnixMicro(), Keys: make([]index.Key, 0, 14)}
	r.Keys = append(r.Keys, KeyKind.Key(kind), KeyIssuer.Key(s.Issuer), KeySigner.Key(string(c.signedBy[:])))
	switch kind {
	case verify.KindCapsule:
		return r, c.admitCapsule(ctx, history, r)
	case verify.KindOutcome:
		return r, c.admitOutcome(ctx, history, r)
	case verify.KindDelegation:
		return r, c.admitDelegation(r)
	case verify.KindPolicy:
		return r, c.admitPolicy(ctx, history, r)
	case verify.KindLog:
		return r, c.admitLogStatement(history.Size(), r)
	case verify.KindMemoryRoot:
		err = c.admitMemoryRoot(ctx, history, r)
	case verify.KindLedger:
		err = c.admitLedger(ctx, history, r)
	}
	for _, operator := range c.identity.Tenants {
		r.Keys = append(r.Keys, keyTenant.Key(operator))
	}
	return r, err
}
