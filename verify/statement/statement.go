// Package statement reads and writes SCITT Signed Statements (RFC 9943).
package statement

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The content types that have rules of their own.
const (
	TypeCapsule    = "application/agent-action-capsule+json"
	TypeCapsuleID  = "application/agent-action-capsule-id"
	TypeOutcome    = "application/agent-action-capsule-outcome+json"
	TypeMemoryRoot = "application/vnd.capsulelog.memory-root+json"
	TypeDelegation = "application/vnd.capsulelog.delegation+json"
	TypePolicy     = "application/vnd.capsulelog.policy+json"
	TypeLedger     = "application/cll-checkpoint+cbor"

	// TypeHashEnvelope stands for RFC 9995 hash envelopes, which have no
	// content type of their own.
	TypeHashEnvelope = "hash-envelope"
)

// Size limits of a statement with its collateral, in bytes.
const (
	MaxSize       = 1 << 20
	MaxPolicySize = 8 << 20
)

const (
	labelX5Chain      int64 = 33
	labelX5T          int64 = 34
	labelHashAlg      int64 = 258
	labelPreimageType int64 = 259
	labelLocation     int64 = 260
	labelReceipts     int64 = 394

	maxCollateralItems = 16
	maxIssuer          = 8192
)

// Header is the signed header of a statement.
type Header struct {
	Algorithm   keys.Algorithm
	ContentType string
	KeyID       []byte
	Issuer      string
	Subject     string
	// CapsuleClaims are the CWT claims whose names start with "capsule_".
	CapsuleClaims map[string]string
	// Chain is a protected x5chain in DER, leaf first.
	Chain [][]byte
}

// Collateral travels in the unprotected map. Anyone on the way can change it,
// so it counts only where signed content binds it.
type Collateral struct {
	Capsule   []byte   `cbor:"capsule,omitempty"`
	Envelopes [][]byte `cbor:"envelopes,omitempty"`
	IssuerKey []byte   `cbor:"issuer_key,omitempty"` // a public JWK
	// Certificates is an unprotected x5chain, bound by a protected x5t.
	Certificates certificates `cbor:"33,keyasint,omitzero"`
	Receipts     [][]byte     `cbor:"394,keyasint,omitempty"`
}

// Statement is a decoded statement. Parsing verifies nothing. Only changes to
// Collateral show in Encode.
type Statement struct {
	Header
	Collateral
	Payload []byte

	message   sign1.Message
	protected strictcbor.Map
	hasClaims bool
}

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
	case s.Algorithm != keys.EdDSA && s.Algorithm != keys.ES256 && s.Algorithm != keys.ES384 && s.Algorithm != keys.PS256:
		return fail("algorithm_unsupported", fmt.Sprintf("alg %d is none of EdDSA, ES256, ES384 and PS256", s.Algorithm))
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

// ID returns the entry id: the SHA-256 of the statement without its
// unprotected map. This is the leaf that a receipt proves.
func (s *Statement) ID() receipts.Hash { return sha256.Sum256(s.message.Encode()) }

// ContentID identifies what was signed, whichever valid signature it carries.
func (s *Statement) ContentID() receipts.Hash {
	return sha256.Sum256(sign1.ToBeSigned(s.message.Protected, s.message.Payload))
}

// Verify checks the signature under key.
func (s *Statement) Verify(key *keys.Public) error {
	if s.Algorithm != key.Algorithm {
		return finding.Errorf(finding.Signature, "algorithm_mismatch", "the statement names %v but its key is for %v", s.Algorithm, key.Algorithm)
	} else if !key.Verify(sign1.ToBeSigned(s.message.Protected, s.message.Payload), s.message.Signature) {
		return finding.Errorf(finding.Signature, "signature_invalid", "the signature does not verify under key %v", key.Thumbprint)
	}
	return nil
}

// Signature returns the signature's bytes.
func (s *Statement) Signature() []byte { return s.message.Signature }

// WithSignature returns a copy of the statement under another signature.
func (s *Statement) WithSignature(signature []byte) *Statement {
	other := *s
	other.message.Signature = signature
	return &other
}

// Encode returns the statement with its collateral.
func (s *Statement) Encode() []byte {
	m := s.message
	m.Unprotected = strictcbor.Encode(&s.Collateral)
	return m.Encode()
}

// Sign makes a statement. The header's algorithm comes from the key, and so
// does its kid unless the header has one, or a certificate chain.
func Sign(signer *keys.Signer, h Header, payload []byte) (*Statement, error) {
	var claims strictcbor.Map
	strictcbor.Set(&claims, sign1.ClaimIssuer, h.Issuer)
	strictcbor.Set(&claims, sign1.ClaimSubject, h.Subject)
	for name, value := range h.CapsuleClaims {
		strictcbor.Set(&claims, name, value)
	}
	s := &Statement{hasClaims: true}
	strictcbor.Set(&s.protected, sign1.LabelAlgorithm, signer.Public.Algorithm)
	strictcbor.Set(&s.protected, sign1.LabelContentType, h.ContentType)
	strictcbor.Set(&s.protected, sign1.LabelClaims, claims)
	if len(h.Chain) > 0 {
		strictcbor.Set(&s.protected, labelX5Chain, certificates(h.Chain))
	} else if h.KeyID == nil {
		h.KeyID, s.IssuerKey = signer.Public.Thumbprint[:], signer.Public.JWK()
	}
	if h.KeyID != nil {
		strictcbor.Set(&s.protected, sign1.LabelKeyID, h.KeyID)
	}
	h.Algorithm = signer.Public.Algorithm
	message, err := sign1.Sign(signer, strictcbor.Encode(s.protected), payload)
	s.Header, s.message, s.Payload = h, message, message.Payload
	return s, err
}
