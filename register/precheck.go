package register

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Parsed JSON can be 32 times its text. So statements past smallStatement take
// turns, of which a sender has the weight of one statement of the largest size.
const smallStatement = 32 << 10

func newLargeChecks() *fair.Turns {
	return fair.NewTurns(2*statement.MaxSize, statement.MaxSize, 20*time.Second)
}

// precheck runs before the queue, so that what is refused here costs the
// sequencer nothing.
func (b *Batch) precheck(ctx context.Context, s *submission) {
	if s.undecided() && !s.checked {
		inForce, err := b.registrar.rules.Policy(ctx, b.registrar.Log.Snapshot().Index())
		if err != nil {
			s.err = err
			return
		}
		b.check(ctx, s, inForce)
	}
	if !s.refused() {
		return
	}
	// Another server may have just logged the policy that allows this.
	latest, err := b.latestPolicy()
	if err != nil {
		s.err = err
		return
	}
	if s.policy == nil || latest == nil || !latest.sameAs(s.policy) {
		b.check(ctx, s, latest)
	}
	// Or the statement itself, before the policy that bars it.
	if s.refused() {
		b.answerRepeat(ctx, s)
	}
}

// check judges a statement that is not in the log, under one policy.
func (b *Batch) check(ctx context.Context, s *submission, inForce *InForce) {
	s.checked = true
	// Anyone can turn the ECDSA signature of a public policy into another, and
	// that must not get its payload parsed.
	if s.IsPolicy() && inForce != nil {
		s.err = s.authenticate(inForce)
		b.refuseResigned(ctx, s)
		if s.err != nil {
			return
		}
	}
	s.err = b.checkInTurn(ctx, s, inForce)
	b.refuseResigned(ctx, s)
}

// refuseResigned looks for the statement's content under another signature. It
// takes a verified signature, or anyone could probe for content.
func (b *Batch) refuseResigned(ctx context.Context, s *submission) {
	if s.signer() == nil {
		return
	}
	first, err := b.registrar.Log.Snapshot().PositionOfContent(ctx, s.Content)
	if errors.Is(err, log.ErrNotFound) {
		return
	}
	if err != nil {
		s.err = err
		return
	}
	s.contentSeen = true
	s.err = cmp.Or[error](s.err, &log.ResignedError{First: first})
}

// takeTurn comes before parsing a payload of some size.
func (b *Batch) takeTurn(ctx context.Context, size int) (end func(), err error) {
	if size <= smallStatement {
		return func() {}, nil
	}
	return b.registrar.largeChecks.Take(ctx, b.Sender, size)
}

func (b *Batch) checkInTurn(ctx context.Context, s *submission, inForce *InForce) error {
	end, err := b.takeTurn(ctx, len(s.data))
	if err != nil {
		return err
	}
	defer end()
	err = s.Check(inForce, time.Now())
	if err == nil && s.IsPolicy() {
		err = s.checkOrigin()
	}
	if err != nil {
		return s.keepOnly(err)
	}
	if checked := s.content.Capsule; checked != nil {
		checked.Class1, checked.Profile = nil, nil // warnings, of which there can be megabytes
	}
	return nil
}

// checkOrigin refuses another log's policy. That is public too, and its admin may be ours.
func (c *Candidate) checkOrigin() error {
	named, origin := c.content.Policy.Origin, c.rules.key.Origin
	if named != origin {
		return finding.Errorf(finding.Policy, codeOtherLog, "the policy is for %.200q, and this log is %q", named, origin)
	}
	return nil
}

const codeOtherLog = "origin_mismatch"

// keepOnly drops what was parsed of a refused statement, so that a batch does not
// pile it up. It returns a copy of the refusal, which may point into a long list.
func (c *Candidate) keepOnly(refusal error) error {
	if f, ok := errors.AsType[*finding.Finding](refusal); ok {
		refusal = new(*f)
	}
	c.content, c.checkErr = nil, refusal
	return refusal
}
