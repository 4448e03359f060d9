package main

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/internal/view"
)

// inspectedMessage is a COSE_Sign1 that the log reads as neither a statement nor
// a receipt. Its labels and their values are in CBOR's diagnostic notation.
type inspectedMessage struct {
	File        string             `json:"file"`
	Unreadable  string             `json:"unreadable"` // why the log does not read it
	Protected   map[string]string  `json:"protected"`
	Unprotected map[string]string  `json:"unprotected"`
	Detached    bool               `json:"detached,omitzero"`
	Payload     []byte             `json:"payload,omitzero"`
	Content     jsontext.Value     `json:"content,omitzero"`
	Signature   []byte             `json:"signature"`
	Receipts    []inspectedReceipt `json:"receipts,omitempty"`

	contentType string
}

// inspectMessage shows any COSE_Sign1 of RFC 9052, whose framing and headers may
// take forms that the log's own strict parser refuses.
func inspectMessage(g *globals, path string, data []byte, unreadable string) error {
	m, err := decodeMessage(data)
	if err != nil {
		if named := input.RefusePackage(path, data); named != nil {
			return named
		}
		return fmt.Errorf("%s is neither a statement nor a receipt, nor any other COSE_Sign1: %w", path, err)
	}
	m.File, m.Unreadable = path, unreadable
	if g.JSON {
		return printJSON(g, m)
	}
	m.print(g)
	return nil
}

// The tags that may come before the array, in order: self-described CBOR, CWT and COSE_Sign1.
var messageTags = []uint64{55799, 61, 18}

// maxNesting is far beyond any real header, and keeps the decoder's stack small.
const maxNesting = 1024

func decodeMessage(data []byte) (*inspectedMessage, error) {
	decoder, err := cbor.DecOptions{DupMapKey: cbor.DupMapKeyEnforcedAPF, MaxNestedLevels: maxNesting}.DecMode()
	if err != nil {
		return nil, err
	}
	if err := decoder.Wellformed(data); err != nil && strictcbor.Is(data, strictcbor.Tag) {
		return nil, err // a message that was cut short, or has more after it
	}
	for _, number := range messageTags {
		var tag cbor.RawTag
		if decoder.Unmarshal(data, &tag) == nil && tag.Number == number {
			data = tag.Content
		}
	}
	// The decoder would look through the tag of a COSE_Mac0, which has the same shape.
	if !strictcbor.Is(data, strictcbor.Array) {
		return nil, errors.New("want a CBOR array, alone or under tag 18")
	}
	var parts struct {
		_           struct{} `cbor:",toarray"`
		Protected   []byte
		Unprotected header
		Payload     []byte
		Signature   []byte
	}
	const wanted = "want a protected header, an unprotected one, a payload and a signature"
	if err := decoder.Unmarshal(data, &parts); err != nil {
		return nil, shapeError(err, wanted)
	}
	if parts.Protected == nil || parts.Unprotected == nil || parts.Signature == nil { // only the payload may be null
		return nil, errors.New(wanted)
	}
	var protected header
	if len(parts.Protected) > 0 {
		if err := decoder.Unmarshal(parts.Protected, &protected); err != nil {
			return nil, shapeError(err, "the protected header is no map of labels")
		}
	}
	m := &inspectedMessage{
		Protected: protected.notation(), Unprotected: parts.Unprotected.notation(),
		Detached: parts.Payload == nil, Payload: parts.Payload, Content: asJSON(parts.Payload), Signature: parts.Signature,
	}
	// A value of another type is still shown, in its header.
	var attached [][]byte
	_ = decoder.Unmarshal(protected[labelContentType], &m.contentType)
	_ = decoder.Unmarshal(parts.Unprotected[labelReceipts], &attached)
	for _, receipt := range attached {
		m.Receipts = append(m.Receipts, inspectReceipt(receipt))
	}
	return m, nil
}

// shapeError words the decoder's errors that would name Go types.
func shapeError(err error, wanted string) error {
	if _, ok := errors.AsType[*cbor.UnmarshalTypeError](err); ok {
		return errors.New(wanted)
	}
	return err
}

func (m *inspectedMessage) print(g *globals) {
	g.printf("COSE_Sign1 %s (decoded, not verified)", m.File)
	g.terminal.Line("unreadable", view.Unknown, "to the log: "+m.Unreadable)
	printHeader(g, "protected", m.Protected)
	printHeader(g, "unprotected", m.Unprotected)
	g.terminal.Line("signature", view.Unknown, hex.EncodeToString(m.Signature))
	if m.Detached {
		g.terminal.Line("payload", view.Unknown, "detached")
	} else {
		printPayload(g, m.contentType, m.Payload, m.Content)
	}
	for _, receipt := range m.Receipts {
		g.printf("Receipt")
		receipt.print(g)
	}
}

func printHeader(g *globals, bucket string, members map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(members)) {
		g.terminal.Line(bucket, view.Unknown, name+": "+members[name])
	}
}

// header holds encoded values by their labels.
type header map[label]cbor.RawMessage

func (h header) notation() map[string]string {
	members := make(map[string]string, len(h))
	for name, value := range h {
		members[string(name)] = diagnose(value)
	}
	return members
}

// label is an integer or a text, in diagnostic notation.
type label string

const (
	labelContentType label = "3"
	labelReceipts    label = "394"
)

func (l *label) UnmarshalCBOR(data []byte) error {
	*l = label(diagnose(data))
	return nil
}

// diagnose gives the encoding of an item that has no notation, such as text that is not UTF-8.
func diagnose(item []byte) string {
	notation, err := cbor.Diagnose(item)
	if err != nil {
		return fmt.Sprintf("/ encoded / h'%x'", item)
	}
	return notation
}
