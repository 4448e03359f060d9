package verify

import (
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Status is the outcome of one check. NotRun never counts as Passed.
type Status string

// The outcomes.
const (
	Passed Status = "passed"
	Failed Status = "failed"
	NotRun Status = "not_run"
)

// The values of Derived.Belief.
const (
	BeliefClean       = "clean"
	BeliefQuarantined = "quarantined"
)

// The values of Report.Agent.
const (
	AgentBound   = "bound"        // what is trusted ties the name to the signer's key
	AgentClaimed = "signers_word" // nothing does
)

// Report is the result of verifying one capsule, statement or chain.
type Report struct {
	// OK means that no check failed. It does not mean that every check ran.
	OK bool `json:"ok"`
	// Altered means that the file was changed after it was sealed or signed. No
	// answer is drawn from it.
	Altered bool `json:"altered,omitzero"`
	// CapsuleID is recomputed from the content; nil if it could not be.
	CapsuleID *string                  `json:"capsule_id"`
	Derived   Derived                  `json:"derived"`
	Checks    map[finding.Check]Status `json:"checks"`
	Findings  finding.List             `json:"findings"`

	EntryID     receipts.Hash `json:"entry_id,omitzero"`
	ContentType string        `json:"content_type,omitempty"`
	Signer      *Signer       `json:"signer,omitzero"` // once the signature has passed
	Log         *Logged       `json:"log,omitzero"`    // once a receipt has passed
	// Agent says what stands behind a capsule's developer, if it has one.
	Agent string `json:"agent,omitempty"`
	// WitnessedBy is the time by which the demanded quorum had cosigned.
	WitnessedBy time.Time  `json:"witnessed_by,omitzero"`
	Times       *Times     `json:"time,omitzero"`      // of a capsule that is logged
	Authority   *Authority `json:"authority,omitzero"` // once a delegation chain has passed

	Statement *statement.Statement `json:"-"` // nil for bare JSON
	Content   *Content             `json:"-"` // never nil

	places   places
	identity *policy.Identity // the signer, where a policy allowed it
	// The things that serve only one action, and that this capsule laid claim to.
	grant, decision singleUse
	unresolved      bool // it dispatched under a chain that is not at hand
}

// Derived holds what the verifier worked out for itself.
type Derived struct {
	capsule.Modes
	MemoryMode   string `json:"memory_mode,omitempty"`
	MemoryDomain string `json:"memory_domain,omitempty"`
	// Belief comes from replaying the memory chain, whatever the capsule claims.
	Belief       string `json:"belief,omitempty"`
	TraceVerdict string `json:"trace_verdict,omitempty"`
	Misbehaviour string `json:"misbehaviour,omitempty"`
}

// Signer is who signed a statement. Unless the issuer check passed, Issuer is
// only that key's own word.
type Signer struct {
	Issuer string      `json:"iss"`
	Key    keys.Digest `json:"key"`
	Method string      `json:"method,omitempty"` // how the key is tied to Issuer
}

// Logged is a statement's proven place in a log.
type Logged struct {
	Origin string    `json:"origin,omitempty"`
	Index  uint64    `json:"index"`
	Size   uint64    `json:"tree_size"`
	Time   time.Time `json:"time,omitzero"`
	// DisputedTime is the receipt's, if the log has said that it is wrong. Time is then when it said so.
	DisputedTime time.Time `json:"disputed_time,omitzero"`

	Inclusion *receipts.Inclusion `json:"-"`
}

// Authority is what a delegation chain grants.
type Authority struct {
	Ref       string    `json:"authz_ref"`
	Root      string    `json:"root"`
	Subject   string    `json:"subject"`
	Hops      int       `json:"hops"`
	Scopes    []string  `json:"scopes"`
	ExpiresAt time.Time `json:"expires_at"`
	// TimeProven is set by PB-1 when a receipt shows that the chain was in force.
	TimeProven bool `json:"time_proven,omitzero"`
	// Standing means that the chain is bound to no one action.
	Standing  bool   `json:"standing,omitzero"`
	ActionID  string `json:"action_id,omitempty"`
	ActionHop *int   `json:"action_id_hop,omitzero"` // the hop that set ActionID, from 0
}

func newReport(content *Content, checks ...finding.Check) *Report {
	r := &Report{OK: true, Content: content, Checks: make(map[finding.Check]Status, 16)}
	for _, check := range checks {
		r.Checks[check] = NotRun
	}
	return r
}

// ran records a check that ran, and its findings. A failure stays a failure.
func (r *Report) ran(check finding.Check, findings ...finding.Finding) {
	if r.Checks[check] != Failed {
		r.Checks[check] = Passed
	}
	r.add(findings...)
}

// add records findings. Each error fails the check that it names.
func (r *Report) add(findings ...finding.Finding) {
	for _, f := range findings {
		if f.Severity == finding.Error {
			r.OK, r.Checks[f.Check.Group()] = false, Failed
		}
	}
	r.Findings = append(r.Findings, findings...)
}

func (r *Report) fail(check finding.Check, code, format string, args ...any) {
	r.add(*finding.Errorf(check, code, format, args...))
}

// notRun records why a check could not be settled. A failure stays a failure.
func (r *Report) notRun(check finding.Check, code, format string, args ...any) {
	if r.Checks[check] != Failed {
		r.Checks[check] = NotRun
	}
	r.Findings.Note(check, code, format, args...)
}

// conclude passes a check of a capsule's evidence that found nothing wrong, and
// reports whether it did.
func (r *Report) conclude(check finding.Check) bool {
	switch {
	case r.failed(check):
	case r.failed(finding.Issuer, finding.Receipt):
		r.notRun(check, "capsule_in_doubt", "the capsule's issuer or receipt check failed, so evidence cannot speak for it")
	default:
		r.ran(check)
	}
	return r.Passed(check)
}

// Passed reports whether every one of the checks ran and passed.
func (r *Report) Passed(checks ...finding.Check) bool {
	for _, check := range checks {
		if r.Checks[check] != Passed {
			return false
		}
	}
	return true
}

// failed reports whether any of the checks failed.
func (r *Report) failed(checks ...finding.Check) bool {
	return slices.ContainsFunc(checks, func(check finding.Check) bool { return r.Checks[check] == Failed })
}

// Void reports whether the capsule's content counts for nothing: it was
// altered, or cannot be matched to its id or its signature.
func (r *Report) Void() bool {
	return r.Altered || r.failed(finding.Signature) || r.CapsuleID == nil
}

// Doubtful reports whether the signer or the receipt was rejected. Evidence can
// still tell against such a capsule, but not for it.
func (r *Report) Doubtful() bool {
	return r.failed(finding.Issuer) || r.failed(finding.Receipt) && r.Findings.Has("receipt_invalid")
}

// Anchored reports whether both of a capsule's own modes are anchored.
func (r *Report) Anchored() bool {
	return r.Derived.Ledger == capsule.Anchored && r.Derived.Attestation == capsule.Anchored
}

// Require fails the report unless a demand is met: "anchored",
// "memory-anchored", or the name of a check that must have run and passed.
func (r *Report) Require(demand string) {
	met := r.Passed(finding.Check(demand))
	switch demand {
	case "anchored":
		met = r.Anchored()
	case "memory-anchored":
		met = r.Derived.MemoryMode == capsule.Anchored
	}
	if r.ran(finding.Require); !met {
		r.fail(finding.Require, "requirement_not_met", "%s is required, and was not shown", demand)
	}
}
