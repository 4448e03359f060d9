package receipts

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	merkle "github.com/transparency-dev/merkle/proof"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Inclusion is what a verified inclusion receipt proves.
type Inclusion struct {
	Tree
	Index uint64
	Path  [][]byte
	Time  time.Time // zero if the log gave none

	// Capsulelog is set when the receipt has this project's profile and names
	// the key's own origin. Such a log holds every ancestor of a capsule.
	Capsulelog bool
	// Checkpoint travelled with the receipt and has not been verified.
	Checkpoint []byte
	// PreviousSize is that of the head before. It is nil for another kind of
	// log, and for a head that was signed under admission rules 1.
	PreviousSize *uint64
}

// IsFirst reports whether the receipt is provably from the first head that
// covers its entry. Only then is Time the time of logging, and not just a bound on it.
func (i *Inclusion) IsFirst() bool {
	if i.PreviousSize != nil {
		return *i.PreviousSize <= i.Index
	}
	return i.Capsulelog && i.Index == i.Size-1 // no smaller tree holds the entry
}

// IsLater reports whether the receipt is provably not its entry's first.
func (i *Inclusion) IsLater() bool { return i.PreviousSize != nil && !i.IsFirst() }

// VerifyInclusion checks that receipt proves entry to be in a tree that k
// signed. The caller must have computed entry from the statement itself.
func (k *LogKey) VerifyInclusion(receipt, entry []byte) (*Inclusion, error) {
	r, err := Parse(receipt)
	if err != nil {
		return nil, err
	} else if r.message.Payload != nil {
		return nil, errors.New("an inclusion receipt must not carry its root as payload")
	}
	err = errors.New("the receipt holds no inclusion proof")
	leaf := Hasher.HashLeaf(entry)
	for _, p := range r.Inclusions {
		var root []byte
		if root, err = merkle.RootFromInclusionProof(paths, p.Index, p.Size, leaf, p.Path); err != nil {
			err = fmt.Errorf("the inclusion proof is malformed: %w", err)
			continue
		}
		tree := Tree{p.Size, Hash(root)}
		if err = k.verifyTree(r, tree); err == nil {
			ours := k.Origin != "" && r.Issuer == k.Origin && r.Subject == subject(p.Size)
			inclusion := &Inclusion{Tree: tree, Index: p.Index, Path: p.Path, Time: r.IssuedAt, Capsulelog: ours, Checkpoint: r.Checkpoint}
			if ours {
				inclusion.PreviousSize = r.PreviousSize
			}
			return inclusion, nil
		}
	}
	return nil, err
}

// VerifyConsistency checks that receipt proves a tree that k signed to extend
// old, which the caller already trusts, and returns that tree.
func (k *LogKey) VerifyConsistency(receipt []byte, old Tree) (Tree, error) {
	r, err := Parse(receipt)
	if err != nil {
		return Tree{}, err
	} else if len(r.Consistency) != 1 || r.Consistency[0].From != old.Size || old.Size == 0 {
		return Tree{}, fmt.Errorf("want a receipt with one consistency proof from size %d", old.Size)
	}
	p := r.Consistency[0]
	// A detached root has to come from the proof. The library reports the
	// root it computed when given a wrong one; the full check follows.
	root := r.message.Payload
	if root == nil {
		root = old.Root[:]
		if mismatch, ok := errors.AsType[merkle.RootMismatchError](verifyConsistency(old, p.To, root, p.Path)); ok {
			root = mismatch.CalculatedRoot
		}
	}
	if err := verifyConsistency(old, p.To, root, p.Path); err != nil {
		return Tree{}, fmt.Errorf("the tree of size %d does not extend the trusted one of size %d", p.To, old.Size)
	}
	tree := Tree{p.To, Hash(root)}
	return tree, k.verifyTree(r, tree)
}

// Extends checks a bare consistency proof from old to t.
func (t Tree) Extends(old Tree, path [][]byte) bool {
	return verifyConsistency(old, t.Size, t.Root[:], path) == nil
}

// Includes checks a bare inclusion proof.
func (t Tree) Includes(entry Hash, index uint64, path [][]byte) bool {
	return AllHashes(path) && merkle.VerifyInclusion(paths, index, t.Size, Hasher.HashLeaf(entry[:]), path, t.Root[:]) == nil
}

// AllHashes reports whether every node has the size of a Hash.
func AllHashes(path [][]byte) bool {
	return !slices.ContainsFunc(path, func(node []byte) bool { return len(node) != len(Hash{}) })
}

func verifyConsistency(old Tree, size uint64, root []byte, path [][]byte) error {
	// The library would hash nodes of any length, and two of those can stand
	// in for two true ones.
	if !AllHashes(path) {
		return errors.New("a node of the proof is not 32 bytes")
	}
	return merkle.VerifyConsistency(Hasher, old.Size, size, path, old.Root[:], root)
}

func (k *LogKey) verifyTree(r *Receipt, tree Tree) error {
	// A proof's size is not signed, and several sizes can share one path.
	if strings.HasPrefix(r.Subject, subjectPrefix) && r.Subject != subject(tree.Size) {
		return fmt.Errorf("the proof is for size %d but the log signed %.40q", tree.Size, r.Subject)
	}
	if !k.Public.Fits(r.Algorithm) {
		return fmt.Errorf("the receipt is signed with %s but the log key is for %v", keys.AlgorithmName(r.Algorithm), k.Public.Algorithm)
	}
	signed := sign1.ToBeSigned(r.message.Protected, tree.Root[:])
	seen := sha256.Sum256(append(signed[:len(signed):len(signed)], r.message.Signature...))
	if k.verified.Contains(seen) {
		return nil
	}
	if !k.Public.VerifyAs(r.Algorithm, signed, r.message.Signature) {
		return errors.New("the log key did not sign the root that the proof leads to: wrong entry, wrong log or altered receipt")
	}
	k.verified.Add(seen, struct{}{})
	return nil
}
