package keys

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

// The labels of a COSE_Key (RFC 9052, section 7) that all types share, and the curve's.
const (
	coseType       int64 = 1
	coseKeyID      int64 = 2
	coseOperations int64 = 4
	coseCurve      int64 = -1
)

// coseTypes gives each key type's name and members as a JWK has them. A COSE_Key
// is read by way of its JWK, so that both get the same checks. go-cose's own
// key type knows neither RSA nor RFC 9864's algorithms.
var coseTypes = map[int64]struct {
	name    string
	members map[int64]string
}{
	1: {"OKP", map[int64]string{-2: "x", -4: "d"}},
	2: {"EC", map[int64]string{-2: "x", -3: "y", -4: "d"}},
	3: {"RSA", map[int64]string{-1: "n", -2: "e", -3: "d", -4: "p", -5: "q", -6: "dp", -7: "dq", -8: "qi"}},
	4: {"oct", map[int64]string{-1: "k"}},
}

// readCOSE reads a COSE_Key or a COSE_KeySet.
func (r *reader) readCOSE(data []byte) error {
	set := []strictcbor.Raw{data}
	if strictcbor.Is(data, strictcbor.Array) && strictcbor.Decode(data, &set) != nil {
		return errors.New("not a COSE key set, or a damaged one")
	}
	for i, encoded := range set {
		r.part = fmt.Sprintf("COSE key %d", i+1)
		if err := r.readCOSEKey(encoded); err != nil {
			return fmt.Errorf("%s: %w", r.part, err)
		}
	}
	return nil
}

func (r *reader) readCOSEKey(encoded []byte) error {
	var key strictcbor.Map
	if strictcbor.Decode(encoded, &key) != nil || !strictcbor.Has(key, coseType) {
		return errors.New("it is damaged, or is no COSE key")
	}
	var number, curve int64
	_ = strictcbor.Required(key, coseType, &number) // a type that is named in text is none of ours
	keyType, known := coseTypes[number]
	if !known {
		return r.add(nil, unsupported(fmt.Sprintf("(COSE kty %d)", number)))
	}
	members := map[string]string{"kty": keyType.name}
	if strictcbor.Required(key, coseCurve, &curve) == nil {
		members["crv"] = cose.Curve(curve).String()
	}
	var value []byte
	if strictcbor.Required(key, coseKeyID, &value) == nil && utf8.Valid(value) {
		members["kid"] = string(value)
	}
	for label, name := range keyType.members {
		if strictcbor.Required(key, label, &value) == nil {
			members[name] = EncodeBase64(value)
		}
	}
	text, err := jcs.Marshal(members)
	if err != nil {
		return err
	}
	jwk, err := jcs.Parse(text)
	if err != nil {
		return err
	}
	return r.readJWK(jwk, checkCOSEOperations(key))
}

func checkCOSEOperations(key strictcbor.Map) error {
	isSigning := func(encoded strictcbor.Raw) bool {
		var operation int64
		return strictcbor.Decode(encoded, &operation) == nil && (cose.KeyOp(operation) == cose.KeyOpSign || cose.KeyOp(operation) == cose.KeyOpVerify)
	}
	var operations []strictcbor.Raw
	_ = strictcbor.Optional(key, coseOperations, &operations) // a malformed list allows nothing
	if strictcbor.Has(key, coseOperations) && !slices.ContainsFunc(operations, isSigning) {
		return errNoSigningOperation
	}
	return nil
}
