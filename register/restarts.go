package register

import (
	"context"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Restart is a ledger's restart, by the policy at an index.
type Restart struct {
	Index  uint64      `json:"index"`
	Ledger string      `json:"ledger"`
	Key    keys.Digest `json:"key"`
}

// Restarts returns all of them among the entries in view, even those that no policy lists any more.
func Restarts(ctx context.Context, history index.View) (restarts []Restart, err error) {
	for r, err := range history.Scan(ctx, index.Query{All: [][]index.Key{{keyRestart.Key("")}}}) {
		if err != nil {
			return nil, err
		}
		for _, value := range r.Values(keyRestart) {
			restart := Restart{Index: r.Position}
			if n := copy(restart.Key[:], value); n > 0 {
				restart.Ledger = value[n:]
				restarts = append(restarts, restart)
			}
		}
	}
	return restarts, nil
}

func restartKey(signer keys.Digest, ledger string) index.Key {
	return keyRestart.Key(string(signer[:]) + ledger)
}

// newRestarts returns the keys for the restarts that a policy lists and the one in force does not.
func (c *Candidate) newRestarts() (added []index.Key) {
	known := map[policy.LedgerRestart]bool{}
	if c.policy != nil {
		for _, restart := range c.policy.RestartedLedgers {
			known[restart] = true
		}
	}
	for _, restart := range c.content.Policy.RestartedLedgers {
		if !known[restart] {
			known[restart] = true
			added = append(added, restartKey(restart.Key, restart.Ledger))
		}
	}
	if added == nil {
		return nil
	}
	return append(added, keyRestart.Key(""))
}

// ownRestarts returns keys of which each restart of the candidate's ledger has one.
func (c *Candidate) ownRestarts(ledger string) (own []index.Key) {
	for _, signer := range c.policy.Line(c.signedBy) {
		own = append(own, restartKey(signer, ledger))
	}
	return own
}
