// Package receipts makes and verifies RFC 9942 receipts over RFC 9162 Merkle
// trees, and the C2SP checkpoints that name the same trees.
package receipts

import (
	"crypto/ed25519"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"time"

	formats "github.com/transparency-dev/formats/log"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/keys"
)

const (
	labelVDS    int64 = 395
	labelProofs int64 = 396
	inclusion   int64 = -1
	consistency int64 = -2
	vdsRFC9162  int64 = 1

	// labelCheckpoint carries a cosigned checkpoint in a receipt's unprotected map.
	labelCheckpoint = "checkpoint"
	subjectPrefix   = "tree/"
	// claimPreviousSize is the size of the head before, which tells an entry's
	// first receipt from its later ones.
	claimPreviousSize = "previous_size"
)

// Hash is an entry id or a node of the tree. Its text form is hex.
type Hash [32]byte

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText implements encoding.TextMarshaler.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (h *Hash) UnmarshalText(text []byte) error {
	parsed, ok := keys.ParseHex64(string(text))
	if !ok {
		return errors.New("want 64 lowercase hex digits")
	}
	*h = parsed
	return nil
}

// Tree names one state of a log.
type Tree struct {
	Size uint64
	Root Hash
}

// Head is a tree that the log has signed. Every receipt at this size carries
// the same header and signature, so the header says nothing of any one entry.
type Head struct {
	Tree
	Time      time.Time // whole seconds
	Protected []byte
	Signature []byte
}

type protectedHeader struct {
	Algorithm keys.Algorithm `cbor:"1,keyasint"`
	KeyID     []byte         `cbor:"4,keyasint"`
	Claims    claims         `cbor:"15,keyasint"`
	VDS       int64          `cbor:"395,keyasint"`
}

type claims struct {
	Issuer   string `cbor:"1,keyasint"`
	Subject  string `cbor:"2,keyasint"`
	IssuedAt int64  `cbor:"6,keyasint"`
	Previous uint64 `cbor:"previous_size"`
}

func subject(size uint64) string { return subjectPrefix + strconv.FormatUint(size, 10) }

// SignHead signs a tree as the successor of the head of previousSize.
func (s *Signer) SignHead(tree Tree, previousSize uint64, at time.Time) Head {
	protected := strictcbor.Encode(protectedHeader{keys.EdDSA, s.keyID, claims{s.Key.Origin, subject(tree.Size), at.Unix(), previousSize}, vdsRFC9162})
	signature := ed25519.Sign(s.private, sign1.ToBeSigned(protected, tree.Root[:]))
	return Head{tree, time.Unix(at.Unix(), 0).UTC(), protected, signature}
}

// InclusionReceipt returns the receipt for the entry at index, given its path.
func (h *Head) InclusionReceipt(index uint64, path [][]byte) []byte {
	return h.receipt(inclusion, proof{h.Size, index, path})
}

// ConsistencyReceipt returns the receipt that h extends the tree of size from.
func (h *Head) ConsistencyReceipt(from uint64, path [][]byte) []byte {
	return h.receipt(consistency, proof{from, h.Size, path})
}

// receipt has the unprotected map {396: {kind: [bstr .cbor [first, second, path]]}}.
// Every answer carries one, so it is spelled out rather than reflected on.
func (h *Head) receipt(kind int64, p proof) []byte {
	encoded := make([]byte, 0, 24+len(p.Path)*(2+len(Hash{})))
	encoded = strictcbor.AppendHead(encoded, strictcbor.Array, 3)
	encoded = strictcbor.AppendHead(encoded, strictcbor.Unsigned, p.First)
	encoded = strictcbor.AppendHead(encoded, strictcbor.Unsigned, p.Second)
	encoded = strictcbor.AppendHead(encoded, strictcbor.Array, uint64(len(p.Path)))
	for _, node := range p.Path {
		encoded = strictcbor.AppendBytes(encoded, node)
	}
	header := make([]byte, 0, 12+len(encoded))
	header = strictcbor.AppendHead(strictcbor.AppendHead(header, strictcbor.Mapping, 1), strictcbor.Unsigned, uint64(labelProofs))
	header = strictcbor.AppendHead(strictcbor.AppendHead(header, strictcbor.Mapping, 1), strictcbor.Negative, uint64(-1-kind))
	header = strictcbor.AppendBytes(strictcbor.AppendHead(header, strictcbor.Array, 1), encoded)
	return sign1.Message{Protected: h.Protected, Unprotected: header, Signature: h.Signature}.Encode()
}

// OpenCheckpoint verifies a C2SP checkpoint and returns the tree that it names.
func (k *LogKey) OpenCheckpoint(checkpoint []byte) (Tree, error) {
	if k.verifier == nil {
		return Tree{}, errors.New("checking a checkpoint takes the log's verifier key (log.vkey), which names its origin")
	}
	parsed, _, _, err := formats.ParseCheckpoint(checkpoint, k.Origin, k.verifier)
	if err != nil {
		return Tree{}, fmt.Errorf("not a checkpoint signed by %s: %w", k.Origin, err)
	} else if len(parsed.Hash) != len(Hash{}) || parsed.Size >= maxTreeSize {
		return Tree{}, errors.New("the checkpoint's size or root is malformed")
	}
	return Tree{parsed.Size, Hash(parsed.Hash)}, nil
}
