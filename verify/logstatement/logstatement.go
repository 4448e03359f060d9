// Package logstatement reads and writes what a log says in its own voice:
// statements that its key signs, with its origin as iss.
package logstatement

import (
	"encoding/json/v2"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// The kinds of log statement.
const (
	// KindRules raises the admission rules for every later entry.
	KindRules = "rules"
	// KindClock disputes the times of the heads between a size and itself.
	KindClock = "clock"
)

// Statement is the payload of a log statement. Its sub repeats Kind.
type Statement struct {
	Kind  string `json:"kind"`
	Rules int    `json:"rules,omitzero"`
	// After is the size of the last head that a clock statement leaves undisputed.
	After *uint64 `json:"after,omitzero"`
	// At is when that was said. It tells two corrections from the same size apart.
	At time.Time `json:"at,omitzero"`
}

// Parse reads a log statement, without checking who signed it.
func Parse(s *statement.Statement) (*Statement, error) {
	said := new(Statement)
	err := json.Unmarshal(s.Payload, said, json.RejectUnknownMembers(true))
	isRules := said.Kind == KindRules && said.After == nil && said.At.IsZero()
	isClock := said.Kind == KindClock && said.After != nil && said.Rules == 0
	if err != nil || !isRules && !isClock || s.Subject != said.Kind {
		return nil, finding.Errorf(finding.LogStatement, "log_statement_unknown", "this program knows no such log statement; a newer one may")
	}
	if isRules && (said.Rules < policy.Rules2 || said.Rules > policy.Rules) {
		return nil, finding.Errorf(finding.LogStatement, "rules_unknown", "the statement names admission rules %d; this program knows up to %d", said.Rules, policy.Rules)
	}
	return said, nil
}

// Sign returns the statement as the log says it. Signing it again gives the
// same bytes, so servers that start together log it once.
func (said Statement) Sign(log *receipts.Signer) (*statement.Statement, error) {
	payload, err := jcs.Marshal(said)
	if err != nil {
		return nil, err
	}
	signer, err := log.Statements()
	if err != nil {
		return nil, err
	}
	return statement.Sign(signer, statement.Header{ContentType: statement.TypeLog, Issuer: log.Key.Origin, Subject: said.Kind}, payload)
}

// CheckSigner checks that a log made a statement, under its own name.
func CheckSigner(s *statement.Statement, log *receipts.LogKey) error {
	if s.Verify(log.Public) != nil || log.Origin != "" && s.Issuer != log.Origin {
		return finding.Errorf(finding.Issuer, "not_the_log", "a log statement must be signed by the log's key, with its origin as iss")
	}
	return nil
}
