package register

import (
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify"
)

// The keys that admission gives an entry, for later admissions and for
// searches. The letters are part of the stored format.
const (
	KeyKind     index.Kind = 't' // one of verify's kinds
	KeyIssuer   index.Kind = 'i'
	KeySigner   index.Kind = 's' // raw thumbprint
	KeyOperator index.Kind = 'o'
	// keyTenant, on an entry with no operator, lists those that its signer wrote for.
	keyTenant index.Kind = 'w'

	// KeyCapsule holds the raw id on a capsule's first entry, which children
	// link to. KeyCopy holds it on later statements of the same capsule.
	KeyCapsule    index.Kind = 'c'
	KeyCopy       index.Kind = 'C'
	KeyAction     index.Kind = 'a'
	KeyDeveloper  index.Kind = 'd'
	KeyVerdict    index.Kind = 'v'
	KeyEffect     index.Kind = 'e'
	KeyParent     index.Kind = 'p' // the parent's position
	KeyOpen       index.Kind = 'O' // no value; the verdict awaits a closure, which closes the first entry
	KeyRival      index.Kind = 'R' // no value; an earlier capsule superseded the same parent
	keySupersedes index.Kind = 'S' // the parent's position, on the one that won

	KeyMemoryDomain index.Kind = 'm'
	KeyMemoryRoot   index.Kind = 'r' // raw; one for each root that the statement covers
	KeyDelegation   index.Kind = 'g' // the chain's authz_ref
	keyLedgerTip    index.Kind = 'l' // the ledger's id, on checkpoints that advanced it
	keyLedgerStamp  index.Kind = 'L'
	keyFirstSeen    index.Kind = 'F' // no value; the ledger had no earlier checkpoint

	keyRules index.Kind = 'V' // the version, on an entry that raised the admission rules
	keyClock index.Kind = 'K' // no value; a clock statement, whose note is the size that it names
	// keyRestart has a raw thumbprint and a ledger's id, on a policy that restarts
	// that ledger. Such a policy also has it with no value.
	keyRestart index.Kind = 'N'
)

// The keys that find the public entries.
var (
	PolicyKey       = KeyKind.Key(verify.KindPolicy)
	LogStatementKey = KeyKind.Key(verify.KindLog)
)
