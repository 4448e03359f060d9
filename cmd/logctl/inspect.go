package main

import (
	"context"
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
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type inspectCommand struct {
	Files []string `arg:"" sep:"none" name:"file" help:"Statements, receipts or other COSE_Sign1 messages, or - for standard input."`
}

func (inspectCommand) Help() string { return "Example:\n\n  logctl inspect out/5f0c….cose" }

type inspectedStatement struct {
	File         string             `json:"file"`
	EntryID      receipts.Hash      `json:"entry_id"`
	OtherEntryID receipts.Hash      `json:"other_entry_id,omitzero"` // of a ledger checkpoint that was sent to POST /entries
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

func (c inspectCommand) Run(ctx context.Context, g *globals) error {
	for _, path := range c.Files {
		data, err := input.ReadFile(path)
		if err == nil {
			err = inspect(ctx, g, path, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func inspect(ctx context.Context, g *globals, path string, data []byte) error {
	if receipts.Sniff(data) {
		receipt := inspectReceipt(data)
		if receipt.Unreadable != "" {
			return inspectMessage(g, path, data, receipt.Unreadable)
		}
		if g.JSON {
			return printJSON(g, receipt)
		}
		g.printf("Receipt %s (decoded, not verified)", path)
		receipt.print(g)
		return nil
	}
	s, err := statement.Parse(data)
	if err != nil {
		return inspectMessage(g, path, data, err.Error())
	}
	i := inspectedStatement{
		File: path, ContentType: s.ContentType, Algorithm: keys.AlgorithmName(s.Algorithm), KeyID: keys.EncodeBase64(s.KeyID),
		Issuer: s.Issuer, Subject: s.Subject, Claims: s.CapsuleClaims, Envelopes: len(s.Envelopes), Payload: s.Payload, Content: asJSON(s.Body()),
	}
	if i.EntryID, i.OtherEntryID, err = entryIDs(ctx, g, s); err != nil {
		return err
	}
	chain, _ := s.CertificateChain()
	for _, certificate := range chain {
		i.Certificates = append(i.Certificates, fmt.Sprintf("%v, issued by %v, until %s", certificate.Subject, certificate.Issuer, view.Time(certificate.NotAfter)))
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

// entryIDs returns the id that a log knows a statement by. A ledger checkpoint's
// depends on the route that it took, which only a receipt under --log-key shows.
// Without one it gets both: first that of POST /checkpoints, the SDKs' default.
func entryIDs(ctx context.Context, g *globals, s *statement.Statement) (id, other receipts.Hash, err error) {
	leaves := verify.Leaves(s)
	if len(leaves) == 1 {
		return leaves[0], other, nil
	}
	logKeys, err := g.logKeys()
	if err != nil {
		return id, other, err
	}
	verifier := verify.Verifier{LogKeys: logKeys}
	if r := verifier.Parsed(ctx, s); r.Log != nil {
		return r.EntryID, other, nil
	}
	return leaves[1], leaves[0], nil
}

func (i inspectedStatement) print(g *globals) {
	g.printf("Statement %s (decoded, not verified)", i.File)
	g.terminal.Line("entry id", view.Unknown, i.EntryID.String())
	if i.OtherEntryID != (receipts.Hash{}) {
		g.terminal.Line("or", view.Unknown, i.OtherEntryID.String()+", if it was sent by logctl register or to a scrapi+ URL")
	}
	g.terminal.Facts(view.Facts("content type", i.ContentType, "algorithm", i.Algorithm, "kid", i.KeyID, "iss", i.Issuer, "sub", i.Subject))
	for _, name := range slices.Sorted(maps.Keys(i.Claims)) {
		g.terminal.Line("claim", view.Unknown, name+" = "+i.Claims[name])
	}
	for _, certificate := range i.Certificates {
		g.terminal.Line("certificate", view.Unknown, certificate)
	}
	if i.Envelopes > 0 {
		g.terminal.Line("envelopes", view.Unknown, fmt.Sprint(i.Envelopes))
	}
	printPayload(g, i.ContentType, i.Payload, i.Content)
	for _, receipt := range i.Receipts {
		g.printf("Receipt")
		receipt.print(g)
	}
}

// printPayload shows a payload as CBOR, text or hex, and the JSON that it is or names.
func printPayload(g *globals, contentType string, payload []byte, content jsontext.Value) {
	text := hex.EncodeToString(payload)
	if notation, err := cbor.Diagnose(payload); err == nil && strings.HasSuffix(contentType, "cbor") {
		text = notation
	} else if contentType != statement.TypeCapsuleID && utf8.Valid(payload) {
		text = string(payload)
	}
	if string(content) != string(payload) {
		g.terminal.Line("payload", view.Unknown, text)
	}
	if content.Indent(jsontext.WithIndentPrefix("  "), jsontext.WithIndent("  ")) == nil {
		fmt.Fprintf(g.out, "Content\n  %s\n", inert.Lines(string(content)))
	}
}

// asJSON returns a copy of data if it is JSON, whose depth limit then bounds the indentation.
func asJSON(data []byte) jsontext.Value {
	if _, err := jcs.Parse(data); err != nil {
		return nil
	}
	return slices.Clone(data)
}

func inspectReceipt(data []byte) inspectedReceipt {
	r, err := receipts.Parse(data)
	if err != nil {
		return inspectedReceipt{Unreadable: err.Error()}
	}
	i := inspectedReceipt{"", keys.AlgorithmName(r.Algorithm), keys.EncodeBase64(r.KeyID), r.Issuer, r.Subject, r.IssuedAt, r.PreviousSize, nil, string(r.Checkpoint)}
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
