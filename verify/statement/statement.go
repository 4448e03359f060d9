// Package statement reads and writes SCITT Signed Statements (RFC 9943).
package statement

import (
	"crypto/sha256"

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
	TypeLog        = "application/vnd.capsulelog.log-statement+json"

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
	// EarlierPolicies travel with a policy, whose "previous" chain binds them.
	EarlierPolicies [][]byte `cbor:"earlier_policies,omitempty"`
	// LogStatements travel with a policy too. Each has the log's signature and a receipt.
	LogStatements [][]byte `cbor:"log_statements,omitempty"`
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

// ID returns the entry id: the SHA-256 of the statement without its
// unprotected map. This is the leaf that a receipt proves.
func (s *Statement) ID() receipts.Hash { return sha256.Sum256(s.message.Encode()) }

// ContentID identifies what was signed, whichever valid signature it carries.
func (s *Statement) ContentID() receipts.Hash {
	return sha256.Sum256(sign1.ToBeSigned(s.message.Protected, s.message.Payload))
}

// Verify checks the signature under key.
func (s *Statement) Verify(key *keys.Public) error {
	if !key.Fits(s.Algorithm) {
		return finding.Errorf(finding.Signature, "algorithm_mismatch", "the statement names %s but its key is for %v", keys.AlgorithmName(s.Algorithm), key.Algorithm)
	}
	if !key.VerifyAs(s.Algorithm, sign1.ToBeSigned(s.message.Protected, s.message.Payload), s.message.Signature) {
		return finding.Errorf(finding.Signature, "signature_invalid", "the signature does not verify under key %v", key.Thumbprint)
	}
	return nil
}

// Body returns what the statement is about: its payload, or the attached capsule
// that the payload names. Nothing here shows that it is that capsule.
func (s *Statement) Body() []byte {
	if s.ContentType == TypeCapsuleID {
		return s.Capsule
	}
	return s.Payload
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
