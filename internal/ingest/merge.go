package ingest

import (
	"bytes"
	"encoding/hex"
	"slices"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// merge joins the collateral of two copies of one statement. The result always
// has all of fresh's, and whole reports whether it has all of old's too.
func merge(old, fresh *statement.Statement) (merged *statement.Statement, whole bool) {
	merged = new(*fresh)
	merged.Receipts = union(old.Receipts, fresh.Receipts)
	merged.Envelopes = union(old.Envelopes, fresh.Envelopes)
	whole = mergeCapsule(merged, old.Capsule)
	if merged.IssuerKey == nil {
		merged.IssuerKey = old.IssuerKey
	}
	if merged.Certificates == nil {
		merged.Certificates = old.Certificates
	}
	if merged.EarlierPolicies == nil {
		merged.EarlierPolicies = old.EarlierPolicies
	}
	// A statement has room for only so many receipts and envelopes.
	if _, err := statement.Parse(merged.Encode()); err != nil {
		return fresh, false
	}
	sameKey := old.IssuerKey == nil || bytes.Equal(old.IssuerKey, merged.IssuerKey)
	return merged, whole && sameKey && holdsAll(merged.Certificates, old.Certificates) && holdsAll(merged.EarlierPolicies, old.EarlierPolicies)
}

// mergeCapsule reports whether s now has all that an earlier copy of its capsule
// had. Copies may differ in the inline Producer Envelope, which the id leaves out.
func mergeCapsule(s *statement.Statement, earlier []byte) (whole bool) {
	if earlier == nil || bytes.Equal(earlier, s.Capsule) {
		return true
	}
	old, fresh := readInline(earlier), readInline(s.Capsule)
	switch {
	case old.rest == nil || !bytes.Equal(old.rest, fresh.rest):
		return false
	case !old.present || old.signature == fresh.signature && old.keyID == fresh.keyID:
		return true
	case !old.sound: // it would make the file fail
		return false
	case !fresh.present:
		s.Capsule = earlier
		return true
	case fresh.envelope != nil:
		s.Capsule, s.Envelopes = earlier, union(s.Envelopes, [][]byte{fresh.envelope})
		return true
	case old.envelope != nil:
		s.Envelopes = union(s.Envelopes, [][]byte{old.envelope})
		return true
	}
	return false
}

// inline is a capsule's signature and key_id, apart from the rest of it.
type inline struct {
	rest             []byte // canonical; nil if the capsule is not JSON
	signature, keyID string
	present, sound   bool
	envelope         []byte // set if the signature is a valid Producer Envelope
}

func readInline(data []byte) (in inline) {
	doc, _ := jcs.Parse(data)
	if !doc.Is(jcs.Object) {
		return in
	}
	in.rest, _ = doc.Without("signature", "key_id").Canonical()
	signature, keyID := doc.Get("signature"), doc.Get("key_id")
	in.signature, in.keyID, in.present = signature.Str(), keyID.Str(), signature != nil || keyID != nil
	producers, findings := capsule.CheckValue(doc).Producers(nil)
	in.sound = findings.Err() == nil
	if len(producers) > 0 {
		in.envelope, _ = hex.DecodeString(in.signature) // Producers has decoded it
	}
	return in
}

func union(list, more [][]byte) [][]byte {
	list = slices.Clip(list)
	for _, item := range more {
		if !slices.ContainsFunc(list, func(other []byte) bool { return bytes.Equal(other, item) }) {
			list = append(list, item)
		}
	}
	return list
}

func holdsAll(list, items [][]byte) bool { return len(union(list, items)) == len(list) }
