package register

import (
	"slices"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// The keys that admission gives an entry, for later admissions and for
// searches. The letters are part of the stored format.
const (
	KeyKind     index.Kind = 't' // one of verify's kinds
	KeyIssuer   index.Kind = 'i'
	KeySigner   index.Kind = 's' // raw thumbprint
	KeyOperator index.Kind = 'o'
	// KeyTenant, on an entry with no operator, lists those that its signer wrote for.
	KeyTenant index.Kind = 'w'

	// KeyCapsule holds the raw id on a capsule's first entry, which children
	// link to. KeyCopy holds it on later statements of the same capsule.
	KeyCapsule    index.Kind = 'c'
	KeyCopy       index.Kind = 'C'
	KeyAction     index.Kind = 'a'
	KeyDeveloper  index.Kind = 'd'
	KeyVerdict    index.Kind = 'v'
	KeyEffect     index.Kind = 'e'
	KeyParent     index.Kind = 'p' // the parent's position
	KeyOpen       index.Kind = 'O' // no value; the verdict awaits a closure
	KeyRival      index.Kind = 'R' // no value; an earlier capsule superseded the same parent
	keySupersedes index.Kind = 'S' // the parent's position, on the one that won

	KeyMemoryDomain index.Kind = 'm'
	KeyMemoryRoot   index.Kind = 'r' // raw; one for each root that the statement covers
	KeyDelegation   index.Kind = 'g' // the chain's authz_ref
	keyLedgerTip    index.Kind = 'l' // the ledger's id, on checkpoints that advanced it
	keyLedgerStamp  index.Kind = 'L'
	keyFirstSeen    index.Kind = 'F' // no value; the ledger had no earlier checkpoint
)

// PolicyKey finds the policy statements.
var PolicyKey = KeyKind.Key(verify.KindPolicy)

// CanRead reports whether a reader may see an entry's statement.
func CanRead(reader *policy.Reader, r *index.Record) bool {
	if reader.Everything || r.Has(PolicyKey) {
		return true
	}
	tenants, covered := 0, 0
	for _, key := range r.Keys {
		switch value := string(key[1:]); index.Kind(key[0]) {
		case KeySigner:
			if value == string(reader.Key.Thumbprint[:]) {
				return true
			}
		case KeyOperator:
			if policy.Covers(reader.Writes, value) || policy.Covers(reader.Audits, value) {
				return true
			}
		case KeyTenant:
			if tenants++; slices.Contains(reader.Audits, value) {
				covered++
			}
		}
	}
	return tenants > 0 && covered == tenants
}

// ReadableKeys returns keys of which each entry that the reader can read has
// one, policies aside. It returns nil if no such list exists.
func ReadableKeys(reader *policy.Reader) []index.Key {
	if reader.Everything || slices.Contains(reader.Writes, policy.Everyone) {
		return nil
	}
	keys := []index.Key{KeySigner.Key(string(reader.Key.Thumbprint[:]))}
	for _, operator := range reader.Writes {
		keys = append(keys, KeyOperator.Key(operator))
	}
	for _, operator := range reader.Audits {
		keys = append(keys, KeyOperator.Key(operator), KeyTenant.Key(operator))
	}
	return keys
}
