// Package fair shares a server's work and memory among its clients, so that
// none of them can shut out another.
//
// Clients are told apart by the keys that they prove and never by address,
// since all of them may come through one proxy.
package fair

import (
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Party names the clients that have one share between them.
type Party string

// Strangers are all those who have proved no key.
const Strangers Party = "strangers"

// Signer returns the party of an identity whose signature has been verified.
func Signer(id *policy.Identity) Party {
	if party, ok := tenant(id.Tenants); ok {
		return party
	}
	if len(id.Authorities) > 0 { // a CA can make any number of keys
		return holder(id.Authorities[len(id.Authorities)-1])
	}
	return holder(id.Key.Thumbprint)
}

// Reader returns the party of a reader whose token has been verified.
func Reader(reader *policy.Reader) Party {
	if party, ok := tenant(slices.Concat(reader.Writes, reader.Audits)); ok && !reader.Everything {
		return party
	}
	return holder(reader.Key.Thumbprint)
}

// tenant makes one party of all the keys that have the same operators. The empty
// operator and the wildcard do not count, since unrelated keys have them.
func tenant(operators []string) (_ Party, ok bool) {
	named := slices.DeleteFunc(slices.Clone(operators), func(operator string) bool {
		return operator == policy.NoTenant || operator == policy.Everyone
	})
	slices.Sort(named)
	return Party(fmt.Sprintf("operators %q", slices.Compact(named))), len(named) > 0
}

func holder(key keys.Digest) Party { return Party("key " + key.String()) }
