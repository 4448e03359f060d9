package policy

import (
	"slices"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// LedgerRestart lets a producer's ledger begin again, from the place of the
// first policy that lists it. The checkpoints before that stay in the log.
type LedgerRestart struct {
	Ledger string      `json:"ledger"`
	Key    keys.Digest `json:"key"`
	// After only tells one restart of a ledger from the next. It is an earlier policy's entry id.
	After receipts.Hash `json:"after"`
}

// RestartLedger replaces any earlier restart of the same ledger and key.
func (d *Document) RestartLedger(restart LedgerRestart) {
	same := func(other LedgerRestart) bool { return other.Ledger == restart.Ledger && other.Key == restart.Key }
	d.RestartedLedgers = append(slices.DeleteFunc(slices.Clone(d.RestartedLedgers), same), restart)
}

// LedgerKeys returns the keys that may post a ledger's checkpoints, and are not revoked.
func (p *Policy) LedgerKeys(ledger string) (found []keys.Digest) {
	for _, grant := range p.Issuers {
		if slices.Contains(grant.Ledgers, ledger) && !p.revoked[grant.Key.Thumbprint] {
			found = union(found, []keys.Digest{grant.Key.Thumbprint})
		}
	}
	return found
}
