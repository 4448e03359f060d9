package verify

import (
	"encoding/json/v2"
	"errors"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

// The kinds of misbehaviour that Evidence can show.
const (
	Fork     = "fork"
	Rollback = "rollback"
)

// Evidence is two heads, both signed by one log, that an honest log would
// never have shown in this order.
type Evidence struct {
	Misbehaviour string     `json:"misbehaviour"`
	First        SignedTree `json:"first"` // in the order that the auditor saw them
	Second       SignedTree `json:"second"`
	// Prefix is the root that the larger tree had at the smaller one's size,
	// and Proof shows that. Trees of equal size need neither.
	Prefix receipts.Hash `json:"prefix_root,omitzero"`
	Proof  [][]byte      `json:"consistency_proof,omitempty"`
}

// SignedTree is a checkpoint, or a receipt with the entry that it is for.
type SignedTree struct {
	Checkpoint string        `json:"checkpoint,omitempty"`
	Receipt    []byte        `json:"receipt,omitempty"`
	Entry      receipts.Hash `json:"entry_id,omitzero"`
}

// Open verifies the log's signature and returns the tree.
func (s SignedTree) Open(key *receipts.LogKey) (receipts.Tree, error) {
	if s.Checkpoint != "" {
		return key.OpenCheckpoint([]byte(s.Checkpoint))
	}
	inclusion, err := key.VerifyInclusion(s.Receipt, s.Entry[:])
	if err != nil {
		return receipts.Tree{}, err
	} else if !inclusion.Capsulelog {
		return receipts.Tree{}, errors.New("the receipt does not sign its tree's size, so it is no evidence")
	}
	return inclusion.Tree, nil
}

// SniffEvidence reports whether a JSON value looks like Evidence.
func SniffEvidence(v *jcs.Value) bool { return v.Get("misbehaviour") != nil && v.Get("first") != nil }

// Evidence verifies an auditor's evidence. The report is OK when the evidence
// holds, which is to say that the log misbehaved.
func (v *Verifier) Evidence(data []byte) *Report {
	r := newReport(new(Content), finding.Signature, finding.Fork)
	var e Evidence
	if err := json.Unmarshal(data, &e, json.RejectUnknownMembers(true)); err != nil {
		r.fail(finding.Format, "evidence_malformed", "%v", err)
		return r
	}
	var first, second receipts.Tree
	err := errors.New("checking evidence takes the log's key")
	for _, key := range v.LogKeys {
		if first, err = e.First.Open(key); err == nil {
			if second, err = e.Second.Open(key); err == nil {
				break
			}
		}
	}
	if r.ran(finding.Signature, asFindings(finding.Signature, err)...); err != nil {
		return r
	}
	smaller, larger := first, second
	if second.Size < first.Size {
		smaller, larger = second, first
	}
	prefix := larger
	if smaller.Size < larger.Size {
		prefix = receipts.Tree{Size: smaller.Size, Root: e.Prefix}
	}
	switch {
	case smaller.Size > 0 && larger.Extends(prefix, e.Proof) && prefix != smaller:
		r.Derived.Misbehaviour = Fork
		r.ran(finding.Fork)
		r.Findings.Note(finding.Fork, "fork_proven", "the log signed two histories: its trees of size %d and %d disagree", first.Size, second.Size)
	case second.Size < first.Size && e.Misbehaviour == Rollback:
		r.Derived.Misbehaviour = Rollback
		r.Findings.Warn(finding.Fork, "rollback_reported", "the log signed sizes %d and %d; that it served the smaller one later is the auditor's word", first.Size, second.Size)
	default:
		r.fail(finding.Fork, "fork_not_proven", "nothing here shows that the two trees disagree")
	}
	return r
}
