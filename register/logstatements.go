package register

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Upgrade puts an older log under today's admission rules, by a statement of the
// log's own. A server calls it before it admits anything else.
func (r *Registrar) Upgrade(ctx context.Context, signer *receipts.Signer) error {
	_, inForce, err := r.Policy(ctx)
	if err != nil || inForce.Version == policy.Rules {
		return err
	}
	s, err := logstatement.Statement{Kind: logstatement.KindRules, Rules: policy.Rules}.Sign(signer)
	if err != nil {
		return err
	}
	failure := r.register(ctx, r.rules.Parse, [][]byte{s.Encode()})[0].Err
	// What counts is the result, which another server may have brought about.
	if _, inForce, err = r.Policy(ctx); err != nil || inForce.Version == policy.Rules {
		return err
	}
	return fmt.Errorf("moving the log to admission rules %d: %w", policy.Rules, cmp.Or(failure, errRulesNotIndexed))
}

var errRulesNotIndexed = errors.New("the rules statement is logged, but the index does not show it; `logserver reindex` rebuilds the index")

// parseSubmitted is Parse for what comes from outside.
func (r *Rules) parseSubmitted(data []byte) (*Candidate, error) {
	c, err := r.Parse(data)
	if err == nil && c.statement.ContentType == statement.TypeLog {
		return nil, finding.Errorf(finding.Issuer, "not_the_log", "only the log itself appends log statements")
	}
	return c, err
}

// judgeLogStatement is judge for the log's own voice, which no policy governs.
func (c *Candidate) judgeLogStatement() error {
	key := c.rules.key.Public
	if err := logstatement.CheckSigner(c.statement, c.rules.key); err != nil {
		return err
	}
	if err := c.readContent().Findings.Err(); err != nil {
		return err
	}
	c.identity = &policy.Identity{Key: key, Method: policy.ByLogKey}
	c.signedBy = key.Thumbprint
	c.RewindsTo = c.content.Log.After
	if c.Statement == nil {
		c.Statement = c.stored(key)
	}
	return nil
}

func (c *Candidate) admitLogStatement(position uint64, r *index.Record) error {
	if c.content.Log.Kind == logstatement.KindClock {
		return c.admitClock(position, r)
	}
	version := c.content.Log.Rules
	if version <= c.policy.Version {
		return finding.Errorf(CheckHistory, "rules_not_raised", "admission rules %d are in force already", c.policy.Version)
	}
	r.Keys = append(r.Keys, keyRules.Number(uint64(version)))
	return nil
}
