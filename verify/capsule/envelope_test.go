package capsule_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestEnvelopeFindings(t *testing.T) {
	t.Parallel()
	id := fixture.Must(hex.DecodeString(someID))
	alg, contentType, kid := "\x01\x27", "\x03\x78\x23"+statement.TypeCapsuleID, "\x04\x58\x20"+string(producerKey)
	message := func(protected string) sign1.Message {
		return sign1.Message{Protected: []byte(protected), Payload: id, Signature: ed25519.Sign(producer, sign1.ToBeSigned([]byte(protected), id))}
	}
	signed := func(protected string) []byte { return message(protected).Encode() }
	edited := func(edit func(*sign1.Message)) []byte {
		m := message("\xa3" + alg + contentType + kid)
		edit(&m)
		return m.Encode()
	}
	valid, identity := envelope(someID), append([]byte{1}, make([]byte, 31)...)

	for want, envelopes := range map[string][][]byte{
		"":                   {valid, signed("\xa3" + kid + alg + contentType)},
		"envelope_too_large": {make([]byte, 4097)},
		"envelope_malformed": {
			nil, valid[1:], append(slices.Clone(valid), 0), slices.Concat([]byte{0xd8, 18}, valid[1:]), signed(""), signed("\x80"),
			signed("\xa3\x01\x38\x07" + contentType + kid), signed("\xbf" + alg + contentType + kid + "\xff"),
			signed("\xa4" + alg + alg + contentType + kid), signed("\xa3" + alg + contentType + kid + "\x00"),
			signed("\xa4" + alg + contentType + kid + "\x61x\x00"), signed("\xa4" + alg + contentType + kid + "\x05\xc1\x00"),
			signed("\xa4" + alg + contentType + kid + "\x05\xfa\x3f\x80\x00\x00"), signed("\xa3\x01\xd9\xd9\xf7\x27" + contentType + kid),
			edited(func(m *sign1.Message) { m.Unprotected = []byte("\xa1\x05\x00") }), edited(func(m *sign1.Message) { m.Payload = nil }),
		},
		"envelope_algorithm_mismatch":        {signed("\xa3\x01\x26" + contentType + kid), signed("\xa2" + contentType + kid), signed("\xa3\x01\xf9\xc8\x00" + contentType + kid)},
		"envelope_content_type_mismatch":     {signed("\xa3" + alg + "\x03\x61x" + kid), signed("\xa2" + alg + kid)},
		"envelope_kid_invalid":               {signed("\xa3" + alg + contentType + "\x04\x58\x1f" + string(producerKey[:31])), signed("\xa2" + alg + contentType)},
		"envelope_protected_headers_invalid": {signed("\xa4" + alg + contentType + kid + "\x0f\xa0"), signed("\xa4" + alg + contentType + kid + "\x05\xf6")},
		"envelope_payload_mismatch":          {envelope(fixture.Digest("other")), edited(func(m *sign1.Message) { m.Payload = []byte(someID) })},
		"envelope_signature_invalid": {
			edited(func(m *sign1.Message) { m.Signature = m.Signature[:63] }),
			// Under the identity point, this signature holds for any message.
			edited(func(m *sign1.Message) {
				m.Protected, m.Signature = bytes.Replace(m.Protected, producerKey, identity, 1), slices.Concat(identity, make([]byte, 32))
			}),
		},
	} {
		for i, data := range envelopes {
			key, failure := capsule.VerifyEnvelope(someID, data)
			if want == "" && (failure != nil || !producerKey.Equal(key.Key)) || want != "" && (failure == nil || failure.Code != want || key != nil) {
				t.Errorf("%q, case %d: got %v", want, i, failure)
			}
		}
	}
	if _, failure := capsule.VerifyEnvelope(strings.ToUpper(someID), valid); failure == nil || failure.Code != "capsule_id_malformed" {
		t.Errorf("upper-case id: %v", failure)
	}
	for bit := range 8 * len(valid) {
		flipped := slices.Clone(valid)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, failure := capsule.VerifyEnvelope(someID, flipped); failure == nil {
			t.Errorf("verifies with bit %d flipped", bit)
		}
	}
}

func TestLocalSignature(t *testing.T) {
	t.Parallel()
	id := base().ID()
	for name, c := range map[string]struct {
		signature, key []byte
		producers      int
		want           string
	}{
		"envelope":          {envelope(id), producerKey, 1, ""},
		"another capsule's": {envelope(someID), producerKey, 0, "profile:envelope_payload_mismatch"},
		"another key_id":    {envelope(id), make([]byte, 32), 0, "profile:envelope_kid_invalid"},
		"no key_id":         {envelope(id), nil, 0, "profile:envelope_malformed"},
		"plain signature":   {ed25519.Sign(producer, fixture.Must(hex.DecodeString(id))), producerKey, 0, "profile:envelope_is_bare_signature:warning"},
		"junk":              {make([]byte, 64), producerKey, 0, "profile:envelope_malformed"},
	} {
		checked := capsule.Check(base().With("signature", hex.EncodeToString(c.signature)).With("key_id", hex.EncodeToString(c.key)).Sealed())
		producers, findings := checked.Producers(nil)
		if wantCodes(t, name, findings, c.want); len(producers) != c.producers || checked.Class1 != nil {
			t.Errorf("%s: %d producers, Class 1 %v", name, len(producers), checked.Class1)
		}
	}
}
