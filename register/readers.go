package register

import (
	"slices"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// CanRead reports whether a reader may see an entry's statement.
func CanRead(reader *policy.Reader, r *index.Record) bool {
	if reader.Everything || r.Has(PolicyKey) || r.Has(LogStatementKey) {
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
			if reader.ReadsAllOf(value) {
				return true
			}
		case keyTenant:
			if tenants++; slices.Contains(reader.Audits, value) {
				covered++
			}
		}
	}
	return tenants > 0 && covered == tenants
}

// ReadableKeys returns keys of which each entry that the reader can read has
// one, public ones aside. It returns nil if no such list exists.
func ReadableKeys(reader *policy.Reader) []index.Key {
	if reader.Everything || slices.Contains(reader.Writes, policy.Everyone) {
		return nil
	}
	keys := []index.Key{KeySigner.Key(string(reader.Key.Thumbprint[:]))}
	for _, operator := range reader.Writes {
		keys = append(keys, KeyOperator.Key(operator))
	}
	for _, operator := range reader.Audits {
		keys = append(keys, KeyOperator.Key(operator), keyTenant.Key(operator))
	}
	return keys
}
