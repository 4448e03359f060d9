package register

import (
	"bytes"
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// An entry's id does not cover its Producer Envelopes. Whoever sends a statement
// first must not decide which of them the log keeps, so a repeat can add its own.

// keepEnvelopes adds a repeat's envelopes to the entry at a position. One that
// would not be admitted today adds nothing.
func (b *Batch) keepEnvelopes(ctx context.Context, s *submission, position uint64) error {
	r, c, sent := b.registrar, s.Candidate, s.statement
	if verify.KindOf(sent.ContentType) != verify.KindCapsule || len(sent.Envelopes) == 0 && !bytes.Contains(sent.Capsule, []byte(`"signature"`)) {
		return nil
	}
	snapshot := r.Log.Snapshot()
	stored, err := snapshot.Entry(ctx, position)
	if err != nil {
		return err
	}
	logged, err := statement.Parse(stored.Statement)
	if err != nil || bytes.Equal(logged.Capsule, sent.Capsule) && slices.EqualFunc(logged.Envelopes, sent.Envelopes, bytes.Equal) {
		return err
	}
	end, err := b.takeTurn(ctx, max(len(s.data), len(stored.Statement)))
	if err != nil {
		return err
	}
	defer end()
	defer func() { c.content = nil }() // or a batch of repeats would pile them up
	inForce, err := r.rules.Policy(ctx, snapshot.Index())
	if err != nil || c.Check(inForce, r.Log.Now()) != nil {
		return err
	}
	// Only a real addition takes the write lock, under which the entry is read again.
	if amended, err := c.withOwnEnvelopes(stored.Statement); amended == nil {
		return err
	}
	return r.Log.Amend(ctx, position, c.withOwnEnvelopes)
}

// withOwnEnvelopes returns a logged statement with the candidate's envelopes too,
// or nil if it would gain none. Where room is short, keys that the policy
// knows push the others out, so that a relay cannot fill it up first.
func (c *Candidate) withOwnEnvelopes(stored []byte) ([]byte, error) {
	logged, err := statement.Parse(stored)
	if err != nil {
		return nil, err
	}
	cp := c.content.Capsule
	had := addEnvelopes(nil, cp.ID, logged)
	all := addEnvelopes(had, cp.ID, c.statement)
	if len(all) == len(had) {
		return nil, nil
	}
	if amended := fitEnvelopes(logged, logged.Capsule, all); amended != nil {
		return amended, nil
	}
	known := func(e envelope) bool {
		return c.policy.MayProduce(e.key, cp.Operator, cp.Developer) || c.policy.IsDelegate(e.key)
	}
	if !slices.ContainsFunc(all[len(had):], known) {
		return nil, nil
	}
	all = slices.DeleteFunc(all, func(e envelope) bool { return !known(e) })
	if amended := fitEnvelopes(logged, logged.Capsule, all); amended != nil {
		return amended, nil
	}
	return fitEnvelopes(logged, c.statement.Capsule, all), nil // the logged capsule may be padded
}

type envelope struct {
	key  keys.Digest
	data []byte
}

// addEnvelopes adds a statement's valid envelopes to a list, which has one for each key.
func addEnvelopes(list []envelope, capsuleID string, s *statement.Statement) []envelope {
	list = slices.Clone(list)
	for _, data := range append(slices.Clip(s.Envelopes), capsule.Check(s.Body()).InlineEnvelope()) {
		key, invalid := capsule.VerifyEnvelope(capsuleID, data)
		if invalid == nil && !slices.ContainsFunc(list, func(e envelope) bool { return e.key == key.Thumbprint }) {
			list = append(list, envelope{key.Thumbprint, data})
		}
	}
	return list
}

// fitEnvelopes encodes a statement with a capsule and some envelopes, or returns nil if a replay would refuse that.
func fitEnvelopes(logged *statement.Statement, attached []byte, envelopes []envelope) []byte {
	s := *logged
	if s.Envelopes = nil; s.ContentType == statement.TypeCapsuleID {
		s.Capsule = attached
	}
	inline := capsule.Check(s.Body()).InlineEnvelope()
	for _, e := range envelopes {
		if !bytes.Equal(e.data, inline) {
			s.Envelopes = append(s.Envelopes, e.data)
		}
	}
	encoded := s.Encode()
	if _, err := statement.Parse(encoded); err != nil || len(encoded) > statement.MaxSize {
		return nil
	}
	return encoded
}
