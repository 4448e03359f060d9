package statement

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Parse decodes a statement and drops the unprotected labels it does not know.
func Parse(data []byte) (*Statement, error) {
	s := new(Statement)
	if err := s.parse(data); err != nil {
		return nil, finding.Errorf(finding.Format, "statement_malformed", "%v", err)
	} else if s.Payload == nil {
		return nil, finding.Errorf(finding.Format, "payload_missing", "the payload is detached; attach it, or send a hash envelope")
	}
	return s, nil
}

func (s *Statement) parse(data []byte) (err error) {
	if s.message, err = sign1.Parse(data); err != nil {
		return err
	}
	var unprotected strictcbor.Map
	s.protected, unprotected, err = s.message.Headers(sign1.LabelAlgorithm, sign1.LabelCritical, sign1.LabelContentType,
		sign1.LabelKeyID, sign1.LabelClaims, labelX5Chain, labelX5T, labelHashAlg, labelPreimageType, labelLocation)
	if err != nil {
		return err
	}
	s.Payload, s.message.Unprotected = s.message.Payload, nil
	if err := s.parseHeader(); err != nil {
		return fmt.Errorf("protected header: %w", err)
	} else if err := s.parseCollateral(unprotected); err != nil {
		return fmt.Errorf("unprotected header: %w", err)
	}
	return nil
}

func (s *Statement) parseHeader() error {
	var algorithm int64
	var claims strictcbor.Map
	err := cmp.Or(
		strictcbor.Required(s.protected, sign1.LabelAlgorithm, &algorithm),
		strictcbor.Optional(s.protected, sign1.LabelKeyID, &s.KeyID),
		strictcbor.Optional(s.protected, sign1.LabelClaims, &claims),
		strictcbor.Optional(claims, sign1.ClaimIssuer, &s.Issuer),
		strictcbor.Optional(claims, sign1.ClaimSubject, &s.Subject),
		parseCertificates(s.protected, &s.Chain),
	)
	s.Algorithm, s.hasClaims = keys.Algorithm(algorithm), claims != nil

	var coapFormat uint64
	if strictcbor.Has(s.protected, labelHashAlg) {
		s.ContentType = TypeHashEnvelope
	} else if raw := strictcbor.Get(s.protected, sign1.LabelContentType); strictcbor.Is(raw, strictcbor.Unsigned) {
		err = cmp.Or(err, strictcbor.Decode(raw, &coapFormat))
		s.ContentType = strconv.FormatUint(coapFormat, 10)
	} else {
		err = cmp.Or(err, strictcbor.Optional(s.protected, sign1.LabelContentType, &s.ContentType))
	}

	for _, claim := range claims {
		if name := claim.Label.String(); strings.HasPrefix(name, "capsule_") {
			var value string
			err = cmp.Or(err, strictcbor.Required(claims, name, &value))
			if s.CapsuleClaims == nil {
				s.CapsuleClaims = map[string]string{}
			}
			s.CapsuleClaims[name] = value
		}
	}
	return err
}

func (s *Statement) parseCollateral(m strictcbor.Map) error {
	var keyText string
	if strictcbor.Optional(m, "issuer_key", &s.IssuerKey) != nil {
		if err := strictcbor.Required(m, "issuer_key", &keyText); err != nil {
			return errors.New("issuer_key must be a JWK, as bytes or text")
		}
		s.IssuerKey = []byte(keyText)
	}
	err := cmp.Or(
		strictcbor.Optional(m, "capsule", &s.Capsule),
		strictcbor.Optional(m, "envelopes", &s.Envelopes),
		strictcbor.Optional(m, "earlier_policies", &s.EarlierPolicies),
		strictcbor.Optional(m, "log_statements", &s.LogStatements),
		strictcbor.Optional(m, labelReceipts, &s.Receipts),
		parseCertificates(m, (*[][]byte)(&s.Certificates)),
	)
	if max(len(s.Envelopes), len(s.Receipts)) > maxCollateralItems {
		return fmt.Errorf("more than the limit of %d envelopes or receipts", maxCollateralItems)
	}
	return err
}

// CheckHeader applies the header rules of RFC 9943 and RFC 9995. Parse does
// not, so that a verifier can still read what other logs have admitted.
func (s *Statement) CheckHeader() error {
	fail := func(code, detail string) error { return finding.Errorf(finding.Format, code, "%s", detail) }
	switch {
	case keys.BaseAlgorithm(s.Algorithm) == 0:
		return fail("algorithm_unsupported", fmt.Sprintf("alg %d is none of EdDSA, Ed25519, ES256, ESP256, ES384, ESP384, PS256, PS384 and PS512", s.Algorithm))
	case !s.hasClaims && s.ContentType == TypeCapsuleID:
		return fail("bare_envelope", "this is a bare Producer Envelope, with no CWT claims; send a registration statement with the capsule as collateral")
	case s.Issuer == "" || s.Subject == "":
		return fail("claims_missing", "the protected header needs CWT claims (15) with text iss and sub")
	case len(s.Issuer) > maxIssuer:
		return fail("issuer_too_long", fmt.Sprintf("iss is longer than the limit of %d bytes", maxIssuer))
	case len(s.KeyID) == 0 && !s.NamesCertificate():
		return fail("key_not_named", "the protected header needs kid, x5chain or x5t")
	case strictcbor.Has(s.protected, labelReceipts):
		return fail("receipts_protected", "label 394 belongs in the unprotected map, where the receipt will go")
	case s.ContentType == TypeHashEnvelope:
		var algorithm int64
		err := strictcbor.Required(s.protected, labelHashAlg, &algorithm)
		size, known := map[int64]int{-16: 32, -43: 48, -44: 64}[algorithm]
		if err != nil || !known || len(s.Payload) != size || strictcbor.Has(s.protected, sign1.LabelContentType) {
			return fail("hash_envelope_malformed", "a hash envelope needs a SHA-256, SHA-384 or SHA-512 payload to match label 258, and no content type (3)")
		}
	}
	return nil
}
