package main

import (
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"

	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type inspectCommand struct {
	Files []string `arg:"" sep:"none" name:"file" help:"Statements or receipts, or - for standard input."`
}

func (inspectCommand) Help() string { return "Example:\n\n  logctl inspect out/5f0c….cose" }

type inspectedStatement struct {
	File         string             `json:"file"`
	EntryID      receipts.Hash      `json:"entry_id"`
	ContentType  string             `json:"content_type"`
	Algorithm    string             `json:"alg"`
	KeyID        string             `json:"kid,omitempty"` // base64url
	Issuer       string             `json:"iss"`
	Subject      string             `json:"sub"`
	Claims       map[string]string  `json:"claims,omitempty"`
	Certificates []string           `json:"certificates,omitempty"`
	Envelopes    int                `json:"envelopes,omitzero"`
	Payload      []byte             `json:"payload"`
	Content      jsontext.Value     `json:"content,omitzero"` // the payload or the capsule, if it is JSON
	Receipts     []inspectedReceipt `json:"receipts"`
}

type inspectedReceipt struct {
	Unreadable   string           `json:"unreadable,omitempty"`
	Algorithm    string           `json:"alg,omitempty"`
	KeyID        string           `json:"kid,omitempty"`
	Issuer       string           `json:"iss,omitempty"`
	Subject      string           `json:"sub,omitempty"`
	IssuedAt     time.Time        `json:"iat,omitzero"`
	PreviousSize *uint64          `json:"previous_size,omitzero"`
	Proofs       []inspectedProof `json:"proofs,omitempty"`
	Checkpoint   string           `json:"checkpoint,omitempty"`
}

type inspectedProof struct {
	Size  uint64   `json:"tree_size"`
	Index *uint64  `json:"index,omitzero"`
	From  *uint64  `json:"from_size,omitzero"`
	Path  []string `json:"path"`
}

func (c inspectCommand) Run(g *globals) error {
	for _, path := range c.Files {
		data, err := input.ReadFile(path)
		if err == nil {
			err = inspect(g, path, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func inspect(g *globals, path string, data []byte) error {
	if receipts.Sniff(data) && g.JSON {
		return printJSON(g, inspectReceipt(data))
	} else if receipts.Sniff(data) {
		g.printf("Receipt %s (decoded, not verified)", path)
		inspectReceipt(data).print(g)
		return nil
	}
	s, err := statement.Parse(data)
	if err != nil {
		return fmt.Errorf("%s is neither a statement nor a receipt: %w", path, err)
	}
	i := inspectedStatement{
		File: path, EntryID: s.ID(), ContentType: s.ContentType, Algorithm: s.Algorithm.String(), KeyID: keys.EncodeBase64(s.KeyID),
		Issuer: s.Issuer, Subject: s.Subject, Claims: s.CapsuleClaims, Envelopes: len(s.Envelopes), Payload: s.Payload,
	}
	chain, _ := s.CertificateChain()
	for _, certificate := range chain {
		i.Certificates = append(i.Certificates, fmt.Sprintf("%v, issued by %v, until %s", certificate.Subject, certificate.Issuer, view.Time(certificate.NotAfter)))
	}
	if _, err := jcs.Parse(s.Body()); err == nil { // its depth limit bounds the indentation
		i.Content = slices.Clone(s.Body())
	}
	for _, receipt := range s.Receipts {
		i.Receipts = append(i.Receipts, inspectReceipt(receipt))
	}
	if g.JSON {
		return printJSON(g, i)
	}
	i.print(g)
	return nil
}

func (i inspectedStatement) print(g *globals) {
	g.printf("Statement %s (decoded, not verified)", i.File)
	g.terminal.Facts(view.Facts("entry id", i.EntryID.String(), "content type", i.ContentType, "algorithm", i.Algorithm, "kid", i.KeyID, "iss", i.Issuer, "sub", i.Subject))
	for _, name := range slices.Sorted(maps.Keys(i.Claims)) {
		g.terminal.Line("claim", view.Unknown, name+" = "+i.Claims[name])
	}
	for _, certificate := range i.Certificates {
		g.terminal.Line("certificate", view.Unknown, certificate)
	}
	if i.Envelopes > 0 {
		g.terminal.Line("envelopes", view.Unknown, fmt.Sprint(i.Envelopes))
	}
	payload := hex.EncodeToString(i.Payload)
	if notation, err := cbor.Diagnose(i.Payload); err == nil && strings.HasSuffix(i.ContentType, "cbor") {
		payload = notation
	} else if i.ContentType != statement.TypeCapsuleID && utf8.Valid(i.Payload) {
		payload = string(i.Payload)
	}
	if string(i.Content) != string(i.Payload) {
		g.terminal.Line("payload", view.Unknown, payload)
	}
	if i.Content.Indent(jsontext.WithIndentPrefix("  "), jsontext.WithIndent("  ")) == nil {
		fmt.Fprintf(g.out, "Content\n  %s\n", inert.Lines(string(i.Content)))
	}
	for _, receipt := range i.Receipts {
		g.printf("Receipt")
		receipt.print(g)
	}
}

func inspectReceipt(data []byte) inspectedReceipt {
	r, err := receipts.Parse(data)
	if err != nil {
		return inspectedReceipt{Unreadable: err.Error()}
	}
	i := inspectedReceipt{"", r.Algorithm.String(), keys.EncodeBase64(r.KeyID), r.Issuer, r.Subject, r.IssuedAt, r.PreviousSize, nil, string(r.Checkpoint)}
	inHex := func(path [][]byte) (nodes []string) {
		for _, node := range path {
			nodes = append(nodes, hex.EncodeToString(node))
		}
		return nodes
	}
	for _, p := range r.Inclusions {
		i.Proofs = append(i.Proofs, inspectedProof{Size: p.Size, Index: &p.Index, Path: inHex(p.Path)})
	}
	for _, p := range r.Consistency {
		i.Proofs = append(i.Proofs, inspectedProof{Size: p.To, From: &p.From, Path: inHex(p.Path)})
	}
	return i
}

func (i inspectedReceipt) print(g *globals) {
	g.terminal.Facts(view.Facts("unreadable", i.Unreadable, "log", i.Issuer, "sub", i.Subject, "signed", view.Time(i.IssuedAt), "algorithm", i.Algorithm, "kid", i.KeyID))
	if i.PreviousSize != nil {
		g.terminal.Line("previous head", view.Unknown, fmt.Sprint("size ", *i.PreviousSize))
	}
	for _, p := range i.Proofs {
		if p.Index != nil {
			g.terminal.Line("inclusion", view.Unknown, fmt.Sprintf("index %d in a tree of size %d", *p.Index, p.Size))
		} else {
			g.terminal.Line("consistency", view.Unknown, fmt.Sprintf("from size %d to size %d", *p.From, p.Size))
		}
		for _, node := range p.Path {
			g.terminal.Line("", view.Unknown, node)
		}
	}
	for line := range strings.Lines(i.Checkpoint) {
		g.terminal.Facts(view.Facts("checkpoint", strings.TrimSpace(line)))
	}
}
