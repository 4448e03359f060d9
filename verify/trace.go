package verify

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/trace"
)

// Trace verifies one TRACE record, or the records of one chain in any order.
// The keys in Trust count as roots beside those of the context.
func (v *Verifier) Trace(encoded [][]byte, context trace.Context) *Report {
	r := newReport(new(Content), finding.Trace, finding.Revocation)
	records := make([]*trace.Record, len(encoded))
	for i, data := range encoded {
		var err error
		records[i], err = trace.Parse(data)
		r.add(asFindings(finding.Trace, err)...)
	}
	if r.Derived.TraceVerdict = trace.ProvenanceInvalid; !r.OK {
		return r
	}
	context.Roots = slices.Concat(context.Roots, v.Trust.keys)
	result := trace.Verify(records, context)
	r.ran(finding.Trace, result.Findings...)
	r.Derived.TraceVerdict = result.Verdict
	if unused := len(records) - len(result.Path); r.OK && unused > 0 {
		r.Findings.Warn(finding.Trace, "records_not_checked", "%d records are not on the path from the leaf, and were not checked", unused)
	}
	if !r.OK || v.Trust.revoked == nil && len(v.Trust.logs) == 0 {
		return r
	}
	r.ran(finding.Revocation)
	for _, record := range result.Path {
		// The kid that counts is the pinned key's: a thief would change the record's.
		known := append([]*keys.Public{record.Key, context.Credentials[record.Credential].HolderKey}, context.Roots...)
		listedByKid := slices.ContainsFunc(known, func(key *keys.Public) bool {
			return key != nil && key.Thumbprint == record.Key.Thumbprint && key.ID != "" && v.Trust.revoked[key.ID]
		})
		if listedByKid || v.Trust.now().IsRevoked(record.Key.Thumbprint) {
			r.Derived.TraceVerdict = trace.ProvenanceInvalid
			r.fail(finding.Revocation, "key_revoked", "key %v is revoked", record.Key.Thumbprint)
		}
	}
	return r
}
