package keys

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mr-tron/base58"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// otherRelationships are the purposes, beside assertionMethod, that a DID document can give a key.
var otherRelationships = []string{"authentication", "keyAgreement", "capabilityInvocation", "capabilityDelegation"}

// readDID takes the keys that a DID document lists under assertionMethod, or
// all of them if it gives no key any purpose.
func (r *reader) readDID(doc *jcs.Value) error {
	absolute := func(id *jcs.Value) string {
		if strings.HasPrefix(id.Str(), "#") {
			return doc.Get("id").Str() + id.Str()
		}
		return id.Str()
	}
	methods := slices.Clone(doc.Get("verificationMethod").Elements())
	var asserting []string
	for _, entry := range doc.Get("assertionMethod").Elements() {
		id := &entry
		if entry.Is(jcs.Object) { // a method of its own, and not a reference
			methods, id = append(methods, entry), entry.Get("id")
		}
		asserting = append(asserting, absolute(id))
	}
	hasPurposes := doc.Get("assertionMethod") != nil || slices.ContainsFunc(otherRelationships, func(name string) bool { return doc.Get(name) != nil })
	for _, method := range methods {
		r.part = fmt.Sprintf("method %.120q", method.Get("id").Str())
		var unfit error
		if hasPurposes && !slices.Contains(asserting, absolute(method.Get("id"))) {
			unfit = errors.New("the DID document does not list it under assertionMethod")
		}
		if err := r.readMethod(&method, unfit); err != nil {
			return fmt.Errorf("%s: %w", r.part, err)
		}
	}
	return nil
}

func (r *reader) readMethod(method *jcs.Value, unfit error) error {
	if method.Get("privateKeyJwk") != nil || method.Get("privateKeyMultibase") != nil || method.Get("secretKeyMultibase") != nil {
		return errSecret
	}
	if jwk := method.Get("publicKeyJwk"); jwk != nil {
		return r.readJWK(jwk, unfit)
	}
	key, err := base58Key(method)
	if unfit != nil {
		r.skip(key, unfit)
		return nil
	}
	return r.add(key, err)
}

// base58Key reads the two spellings that only Ed25519 keys commonly have.
func base58Key(method *jcs.Value) (*Public, error) {
	const multicodecEd25519 = "\xed\x01"
	if text, isBase58 := strings.CutPrefix(method.Get("publicKeyMultibase").Str(), "z"); isBase58 {
		typed, _ := base58.Decode(text)
		if raw, ok := bytes.CutPrefix(typed, []byte(multicodecEd25519)); ok {
			return NewPublic(ed25519.PublicKey(raw))
		}
	}
	methodType := method.Get("type").Str()
	if methodType != "Ed25519VerificationKey2018" {
		return nil, fmt.Errorf("%w %.40q: want publicKeyJwk, or Ed25519 in base58", ErrUnsupported, methodType)
	}
	raw, _ := base58.Decode(method.Get("publicKeyBase58").Str())
	return NewPublic(ed25519.PublicKey(raw))
}
