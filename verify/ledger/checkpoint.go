// Package ledger checks the signed checkpoints by which the capsule SDKs
// anchor a producer's own ledger, a Merkle Mountain Range.
package ledger

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Checkpoint is a ledger's state, and the earlier state that it provably extends.
type Checkpoint struct {
	ID       string
	Key      *keys.Public // the kid itself; not yet known to be the ledger's
	IssuedAt string
	// Sizes count nodes, not entries. Previous is zero on a first checkpoint.
	Tree, Previous receipts.Tree
	// Proven is false when the checkpoint names a predecessor without a valid proof.
	Proven bool
}

// Parse reads a checkpoint and checks its consistency proof, but not its
// signature. When only the proof is wrong, it returns the checkpoint as well as
// the error, so that a log can answer with the state that it last accepted.
func Parse(s *statement.Statement) (*Checkpoint, error) {
	c := &Checkpoint{ID: s.Issuer}
	if err := c.parse(s); errors.Is(err, errProof) {
		return c, finding.Errorf(finding.Ledger, "consistency_proof_invalid", "%v", err)
	} else if err != nil {
		return nil, finding.Errorf(finding.Ledger, "checkpoint_malformed", "%v", err)
	}
	return c, nil
}

var errProof = errors.New("the consistency proof does not lead from prev_commitment to commitment")

func (c *Checkpoint) parse(s *statement.Statement) (err error) {
	var m, proof strictcbor.Map
	var kind string
	var commitment, previous []byte
	var cadence int64
	if err := strictcbor.Decode(s.Payload, &m); err != nil {
		return err
	} else if err := cmp.Or(
		strictcbor.Required(m, "kind", &kind), strictcbor.Required(m, "issued_at", &c.IssuedAt),
		strictcbor.Required(m, "log_size", &c.Tree.Size), strictcbor.Required(m, "commitment", &commitment),
		strictcbor.Required(m, "prev_size", &c.Previous.Size), strictcbor.Optional(m, "prev_commitment", &previous),
		strictcbor.Optional(m, "cadence", &cadence), strictcbor.Optional(m, "consistency_proof", &proof),
	); err != nil {
		return err
	}
	if c.Key, err = keys.NewPublic(ed25519.PublicKey(s.KeyID)); err != nil || s.NamesCertificate() {
		return errors.New("kid must be the raw Ed25519 key")
	} else if kind != "cll-checkpoint" {
		return errors.New(`kind must be "cll-checkpoint"`)
	} else if s.Subject != c.ID && s.Subject != fmt.Sprintf("%s#%d", c.ID, c.Tree.Size) {
		return errors.New("sub must be the ledger's id, alone or with #size")
	} else if _, err := time.Parse(time.RFC3339, c.IssuedAt); err != nil {
		return errors.New("issued_at must be RFC 3339")
	}
	peaks, err := parsePeaks(commitment, &c.Tree)
	if err != nil {
		return fmt.Errorf("commitment: %w", err)
	}
	if c.Previous.Size == 0 {
		if c.Proven = len(previous) == 0 && proof == nil; !c.Proven {
			return errors.New("a first checkpoint has neither prev_commitment nor a proof")
		}
		return nil
	}
	oldPeaks, err := parsePeaks(previous, &c.Previous)
	if err != nil {
		return fmt.Errorf("prev_commitment: %w", err)
	}
	if c.Proven = proof != nil && c.proves(proof, oldPeaks, peaks); proof != nil && !c.Proven {
		return errProof
	}
	return nil
}

// parsePeaks reads a commitment and sets the tree's root from it.
func parsePeaks(commitment []byte, tree *receipts.Tree) (peaks [][]byte, err error) {
	if err := strictcbor.Decode(commitment, &peaks); err != nil {
		return nil, err
	} else if len(peaks) == 0 || len(peaks) != len(mountains(tree.Size)) || !receipts.AllHashes(peaks) {
		return nil, fmt.Errorf("these are not the peaks of a range of %d nodes", tree.Size)
	}
	tree.Root = bag(peaks)
	return peaks, nil
}

func (c *Checkpoint) proves(proof strictcbor.Map, oldPeaks, newPeaks [][]byte) bool {
	var from, to uint64
	var claimedOld, claimedNew [][]byte
	var witness []strictcbor.Raw
	if cmp.Or(
		strictcbor.Required(proof, "size_a", &from), strictcbor.Required(proof, "old_peaks", &claimedOld),
		strictcbor.Required(proof, "size_b", &to), strictcbor.Required(proof, "new_peaks", &claimedNew),
		strictcbor.Required(proof, "witness", &witness),
	) != nil || from != c.Previous.Size || to != c.Tree.Size || from > to || len(witness) != len(oldPeaks) ||
		!slices.EqualFunc(claimedOld, oldPeaks, slices.Equal) || !slices.EqualFunc(claimedNew, newPeaks, slices.Equal) {
		return false
	}
	grown := mountains(to)
	for i, old := range mountains(from) {
		var siblings [][]byte
		at := slices.IndexFunc(grown, func(m node) bool { return m.position >= old.position })
		if strictcbor.Decode(witness[i], &siblings) != nil || !receipts.AllHashes(siblings) ||
			!slices.Equal(climb(old, oldPeaks[i], grown[at], siblings), newPeaks[at]) {
			return false
		}
	}
	return true
}

// StampID returns the leaf that the SDKs expect from POST /checkpoints: a hash
// of the checkpoint's digest, where POST /entries hashes the statement.
func (c *Checkpoint) StampID() receipts.Hash {
	previous := ""
	if c.Previous.Size > 0 {
		previous = c.Previous.Root.String()
	}
	key, _ := c.Key.Key.(ed25519.PublicKey)
	digest := sha256.Sum256(fmt.Appendf(nil,
		`{"key_id":"%s","kind":"mmr_checkpoint","log_id":"%s","mmr_size":%d,"prev_root":"%s","prev_size":%d,"root":"%v","timestamp":"%s","v":1}`,
		hex.EncodeToString(key), escapeASCII(c.ID), c.Tree.Size, previous, c.Previous.Size, c.Tree.Root, escapeASCII(c.IssuedAt)))
	return sha256.Sum256(digest[:])
}

// escapeASCII escapes text as Python's json module does, which the digest is defined by.
func escapeASCII(text string) string {
	var b strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", rune(unit)); i >= 0 {
			b.WriteString(`\` + `"\bfnrt`[i:i+1])
		} else if unit < ' ' || unit > '~' {
			fmt.Fprintf(&b, `\u%04x`, unit)
		} else {
			b.WriteByte(byte(unit))
		}
	}
	return b.String()
}
