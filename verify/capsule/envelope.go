package capsule

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"slices"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

const maxEnvelopeSize = 4096

// VerifyEnvelope checks a Producer Envelope over a capsule id and returns the
// key that signed it. Whether to trust that key is the caller's question.
func VerifyEnvelope(capsuleID string, envelope []byte) (*keys.Public, *finding.Finding) {
	fail := func(code, detail string) (*keys.Public, *finding.Finding) {
		return nil, finding.Errorf(finding.Profile, code, "Producer Envelope: %s", detail)
	}
	id, ok := keys.ParseHex64(capsuleID)
	if !ok {
		return fail("capsule_id_malformed", "the capsule id is not 64 lowercase hex digits")
	} else if len(envelope) > maxEnvelopeSize {
		return fail("envelope_too_large", "larger than the limit of 4096 bytes")
	}
	m, err := sign1.Parse(envelope)
	header, ok := envelopeHeader(m.Protected)
	if err != nil || !ok || m.Payload == nil || string(m.Unprotected) != "\xa0" {
		return fail("envelope_malformed", "not a strictly encoded COSE_Sign1 with an attached payload and an empty unprotected map")
	}
	var algorithm int64
	var contentType string
	var kid []byte
	switch {
	case strictcbor.Required(header, sign1.LabelAlgorithm, &algorithm) != nil || keys.Algorithm(algorithm) != keys.EdDSA:
		return fail("envelope_algorithm_mismatch", "alg must be -8")
	case strictcbor.Required(header, sign1.LabelContentType, &contentType) != nil || contentType != statement.TypeCapsuleID:
		return fail("envelope_content_type_mismatch", "the content type must be "+statement.TypeCapsuleID)
	case strictcbor.Required(header, sign1.LabelKeyID, &kid) != nil || len(kid) != ed25519.PublicKeySize:
		return fail("envelope_kid_invalid", "kid must be the raw 32-byte public key")
	case len(header) != 3:
		return fail("envelope_protected_headers_invalid", "only alg, content type and kid may be protected")
	case !bytes.Equal(m.Payload, id[:]):
		return fail("envelope_payload_mismatch", "it signs another capsule id")
	}
	key, err := keys.NewPublic(ed25519.PublicKey(kid))
	if err != nil || !key.Verify(sign1.ToBeSigned(m.Protected, m.Payload), m.Signature) {
		return fail("envelope_signature_invalid", "the signature does not verify")
	}
	return key, nil
}

// envelopeHeader decodes a map with integer labels, no tags, and every item in
// its shortest form. The order of the labels is free.
func envelopeHeader(protected []byte) (header strictcbor.Map, ok bool) {
	if strictcbor.Decode(protected, &header) != nil {
		return nil, false
	}
	return header, !slices.ContainsFunc(header, func(m strictcbor.Member) bool { return m.Label.IsText() }) && strictcbor.IsShortest(protected)
}

// localSignature is format 4's signature and key_id, which the id leaves out.
type localSignature struct {
	present          bool
	signature, keyID string
}

func (k *checker) readLocalSignature() {
	signature, keyID := k.doc.Get("signature"), k.doc.Get("key_id")
	k.local = localSignature{k.Format4 && (signature != nil || keyID != nil), signature.Str(), keyID.Str()}
}

// Producers verifies the envelope inside the capsule, if any, and those that
// travel beside it. It returns the keys of the ones that hold.
func (c *Capsule) Producers(envelopes [][]byte) (producers []*keys.Public, f finding.List) {
	verify := func(envelope []byte) *keys.Public {
		key, failure := VerifyEnvelope(c.ID, envelope)
		if failure != nil {
			f = append(f, *failure)
		} else {
			producers = append(producers, key)
		}
		return key
	}
	for _, envelope := range envelopes {
		verify(envelope)
	}
	if !c.local.present {
		return producers, f
	}
	signature, notHex := hex.DecodeString(c.local.signature)
	rawKey, keyNotHex := hex.DecodeString(c.local.keyID)
	if notHex != nil || keyNotHex != nil || len(signature) == 0 || len(rawKey) != ed25519.PublicKeySize {
		f.Fail(finding.Profile, "envelope_malformed", "signature and key_id must be the hex of a Producer Envelope and of its key")
	} else if c.isBareSignature(signature, rawKey) {
		f.Warn(finding.Profile, "envelope_is_bare_signature", "signature is a plain Ed25519 signature, not a Producer Envelope, so it stands for nobody")
	} else if key := verify(signature); key != nil && !ed25519.PublicKey(rawKey).Equal(key.Key) {
		producers = producers[:len(producers)-1]
		f.Fail(finding.Profile, "envelope_kid_invalid", "key_id is not the key that signed the Producer Envelope")
	}
	return producers, f
}

// isBareSignature recognises what the SDK writes with a custom signer.
func (c *Capsule) isBareSignature(signature, rawKey []byte) bool {
	if len(signature) != ed25519.SignatureSize {
		return false
	}
	id, _ := keys.ParseHex64(c.ID)
	key, err := keys.NewPublic(ed25519.PublicKey(rawKey))
	return err == nil && key.Verify(id[:], signature)
}
