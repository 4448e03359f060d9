// Package sign1 is the COSE_Sign1 framing (RFC 9052) that statements, receipts
// and envelopes share. It keeps the protected header as the bytes that were
// signed.
package sign1

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Header labels, and the labels of claims within LabelClaims.
const (
	LabelAlgorithm   int64 = 1
	LabelCritical    int64 = 2
	LabelContentType int64 = 3
	LabelKeyID       int64 = 4
	LabelClaims      int64 = 15

	ClaimIssuer   int64 = 1
	ClaimSubject  int64 = 2
	ClaimIssuedAt int64 = 6
)

const (
	tag18    = 0xd2
	arrayOf4 = 0x84
	emptyMap = 0xa0
	null     = 0xf6
)

// Message is a COSE_Sign1.
type Message struct {
	Protected   []byte         // an encoded map
	Unprotected strictcbor.Raw // an encoded map; nil is the empty one
	Payload     []byte         // nil when detached
	Signature   []byte
}

// Sniff reports whether data starts as a tagged COSE_Sign1 does.
func Sniff(data []byte) bool { return len(data) >= 2 && data[0] == tag18 && data[1] == arrayOf4 }

// Parse reads a tagged message. Its framing must be in shortest form, so that
// a message has one encoding and therefore one hash.
func Parse(data []byte) (m Message, err error) {
	if !Sniff(data) {
		return m, errors.New("not a tagged COSE_Sign1 message")
	}
	var parts []strictcbor.Raw
	if err := strictcbor.Decode(data[1:], &parts); err != nil {
		return m, err
	}
	m.Unprotected = parts[1]
	err = cmp.Or(strictcbor.Decode(parts[0], &m.Protected), strictcbor.Decode(parts[3], &m.Signature))
	if parts[2][0] != null {
		err = cmp.Or(err, strictcbor.Decode(parts[2], &m.Payload))
	}
	if err != nil {
		return m, fmt.Errorf("a part of the COSE_Sign1 message is %w", err)
	} else if m.size() != len(data) {
		return m, errors.New("a length in the COSE_Sign1 message is not in its shortest form")
	}
	return m, nil
}

// Headers decodes both header maps. It refuses a label that is in both, and a
// critical label that is not among those understood.
func (m Message) Headers(understood ...int64) (protected, unprotected strictcbor.Map, err error) {
	if err := strictcbor.Decode(m.Protected, &protected); err != nil {
		return nil, nil, fmt.Errorf("protected header: %w", err)
	} else if err := strictcbor.Decode(m.Unprotected, &unprotected); err != nil {
		return nil, nil, fmt.Errorf("unprotected header: %w", err)
	}
	if label, found := strictcbor.Shared(protected, unprotected); found {
		return nil, nil, fmt.Errorf("label %v is both protected and unprotected", label)
	}
	var critical []strictcbor.Raw
	if err := strictcbor.Optional(protected, LabelCritical, &critical); err != nil {
		return nil, nil, fmt.Errorf("protected header: %w", err)
	} else if strictcbor.Has(unprotected, LabelCritical) || strictcbor.Has(protected, LabelCritical) && len(critical) == 0 {
		return nil, nil, errors.New("crit (2) must be protected, and must list a label")
	}
	for _, raw := range critical {
		var label int64
		if strictcbor.Decode(raw, &label) != nil || !slices.Contains(understood, label) {
			return nil, nil, errors.New("the header marks as critical a label that is not understood")
		} else if !strictcbor.Has(protected, label) {
			return nil, nil, fmt.Errorf("critical label %d is not in the protected header", label)
		}
	}
	return protected, unprotected, nil
}

// Encode returns the tagged message.
func (m Message) Encode() []byte {
	b := make([]byte, 0, m.size())
	b = strictcbor.AppendBytes(append(b, tag18, arrayOf4), m.Protected)
	if m.Unprotected == nil {
		b = append(b, emptyMap)
	}
	b = append(b, m.Unprotected...)
	if m.Payload == nil {
		b = append(b, null)
	} else {
		b = strictcbor.AppendBytes(b, m.Payload)
	}
	return strictcbor.AppendBytes(b, m.Signature)
}

// size returns the length of the shortest encoding.
func (m Message) size() int {
	size := 2 + max(len(m.Unprotected), 1)
	for _, part := range [][]byte{m.Protected, m.Payload, m.Signature} {
		size += len(strictcbor.AppendHead(make([]byte, 0, 9), strictcbor.Bytes, uint64(len(part)))) + len(part)
	}
	return size
}

// ToBeSigned returns the bytes that the signature covers.
func ToBeSigned(protected, payload []byte) []byte {
	b := append(make([]byte, 0, len(protected)+len(payload)+24), "\x84\x6aSignature1"...)
	for _, part := range [][]byte{protected, nil, payload} { // nil: there is no external data
		b = strictcbor.AppendBytes(b, part)
	}
	return b
}

// Sign returns a message with an attached payload.
func Sign(signer *keys.Signer, protected, payload []byte) (Message, error) {
	signature, err := signer.Sign(ToBeSigned(protected, payload))
	return Message{Protected: protected, Payload: append([]byte{}, payload...), Signature: signature}, err
}
