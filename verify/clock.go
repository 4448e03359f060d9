package verify

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/logstatement"
)

// AddLogStatement takes note of what one of the LogKeys has said and logged. From
// then on, a time that a clock statement disputes proves nothing.
func (v *Verifier) AddLogStatement(ctx context.Context, data []byte) error {
	if len(v.LogKeys) == 0 {
		return errors.New("a log statement counts only with its log's verifier key")
	}
	var refusal error
	// One key at a time, so that the log that signed it is the one that logged it.
	for _, key := range v.LogKeys {
		r := (&Verifier{LogKeys: []*receipts.LogKey{key}}).Statement(ctx, data)
		if refusal = r.Findings.Err(); refusal != nil {
			continue
		}
		if !r.Passed(finding.LogStatement, finding.Issuer, finding.Receipt) {
			return errors.New("not a log statement")
		}
		if after := r.Content.Log.After; after != nil {
			if v.Trust.disputes == nil {
				v.Trust.disputes = map[string]logstatement.Disputes{}
			}
			dispute := logstatement.Dispute{After: *after, Index: r.Log.Index, Size: r.Log.Size, Time: r.Log.Time}
			v.Trust.disputes[key.Origin] = v.Trust.disputes[key.Origin].With(dispute)
		}
		return nil
	}
	return refusal
}

// placeOf is where and when a receipt puts its entry, for all that its log has said since.
func (t *Trust) placeOf(inclusion *receipts.Inclusion, key *receipts.LogKey) place {
	p := placeOf(inclusion, key)
	if by, disputed := t.disputes[key.Origin].TimeOf(inclusion.Size, inclusion.Time); disputed {
		p.disputed, p.time, p.first = inclusion.Time, by, false
	}
	return p
}
