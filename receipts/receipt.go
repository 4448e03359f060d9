package receipts

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/keys"
)

const (
	maxProofs   = 16
	maxTreeSize = 1 << 62
)

// MaxTime is the last second that RFC 3339 can write, as a Unix time.
const MaxTime = 253402300799

// ErrUnsupportedVDS reports a receipt for a kind of tree other than RFC 9162's.
var ErrUnsupportedVDS = errors.New("unsupported verifiable data structure")

// Receipt is a decoded receipt. Nothing in it has been verified.
type Receipt struct {
	Algorithm    keys.Algorithm
	KeyID        []byte
	Issuer       string
	Subject      string
	IssuedAt     time.Time // zero if absent
	PreviousSize *uint64   // of the head before this one; nil if absent
	Inclusions   []InclusionProof
	Consistency  []ConsistencyProof
	Checkpoint   []byte // a cosigned checkpoint that travels along

	message sign1.Message
}

// InclusionProof leads from an entry to the root of a tree.
type InclusionProof struct {
	Size, Index uint64
	Path        [][]byte
}

// ConsistencyProof shows that one tree extends another.
type ConsistencyProof struct {
	From, To uint64
	Path     [][]byte
}

// proof is the wire form of both kinds.
type proof struct {
	First, Second uint64
	Path          [][]byte
}

// Sniff reports whether data is a receipt of any kind, rather than a statement.
func Sniff(data []byte) bool {
	m, err := sign1.Parse(data)
	var protected strictcbor.Map
	return err == nil && strictcbor.Decode(m.Protected, &protected) == nil && strictcbor.Has(protected, labelVDS)
}

// Parse decodes a receipt from any log whose tree is RFC 9162's.
func Parse(data []byte) (_ *Receipt, err error) {
	r := new(Receipt)
	if r.message, err = sign1.Parse(data); err != nil {
		return nil, err
	}
	protected, unprotected, err := r.message.Headers(sign1.LabelAlgorithm, sign1.LabelCritical, sign1.LabelClaims, labelVDS)
	if err != nil {
		return nil, err
	}
	var vds, algorithm, issuedAt int64
	if err := strictcbor.Required(protected, labelVDS, &vds); err != nil {
		return nil, fmt.Errorf("not a receipt: %w", err)
	} else if vds != vdsRFC9162 {
		return nil, fmt.Errorf("%w: vds %d; only 1 (RFC9162_SHA256) is supported", ErrUnsupportedVDS, vds)
	}
	var claims, proofs strictcbor.Map
	if err := cmp.Or(
		strictcbor.Required(protected, sign1.LabelAlgorithm, &algorithm),
		strictcbor.Optional(protected, sign1.LabelKeyID, &r.KeyID),
		strictcbor.Optional(protected, sign1.LabelClaims, &claims),
		strictcbor.Optional(claims, sign1.ClaimIssuer, &r.Issuer),
		strictcbor.Optional(claims, sign1.ClaimSubject, &r.Subject),
		strictcbor.Optional(claims, sign1.ClaimIssuedAt, &issuedAt),
		strictcbor.Required(unprotected, labelProofs, &proofs),
		strictcbor.Optional(unprotected, labelCheckpoint, &r.Checkpoint),
	); err != nil {
		return nil, fmt.Errorf("receipt header: %w", err)
	}
	// Another log may mean something else by this claim, so a value that is no size is left unread.
	var previousSize uint64
	if strictcbor.Has(claims, claimPreviousSize) && strictcbor.Required(claims, claimPreviousSize, &previousSize) == nil {
		r.PreviousSize = &previousSize
	}
	r.Algorithm = keys.Algorithm(algorithm)
	if issuedAt < 0 || issuedAt > MaxTime {
		return nil, fmt.Errorf("receipt header: iat %d is not a time from 1970 to 9999", issuedAt)
	} else if issuedAt != 0 {
		r.IssuedAt = time.Unix(issuedAt, 0).UTC()
	}
	return r, cmp.Or(
		eachProof(proofs, inclusion, func(p proof) { r.Inclusions = append(r.Inclusions, InclusionProof{p.First, p.Second, p.Path}) }),
		eachProof(proofs, consistency, func(p proof) { r.Consistency = append(r.Consistency, ConsistencyProof{p.First, p.Second, p.Path}) }),
	)
}

func eachProof(proofs strictcbor.Map, kind int64, add func(proof)) error {
	var encoded [][]byte
	if err := strictcbor.Optional(proofs, kind, &encoded); err != nil {
		return fmt.Errorf("receipt proofs: %w", err)
	} else if len(encoded) > maxProofs {
		return fmt.Errorf("the receipt has more than the limit of %d proofs", maxProofs)
	}
	for _, data := range encoded {
		var parts []strictcbor.Raw
		var p proof
		if strictcbor.Decode(data, &parts) != nil || len(parts) != 3 ||
			cmp.Or(strictcbor.Decode(parts[0], &p.First), strictcbor.Decode(parts[1], &p.Second), strictcbor.Decode(parts[2], &p.Path)) != nil ||
			max(p.First, p.Second) >= maxTreeSize ||
			!AllHashes(p.Path) {
			return errors.New("a proof is not two numbers and a list of 32-byte hashes")
		}
		add(p)
	}
	return nil
}

// WithCheckpoint returns the receipt with a cosigned checkpoint attached.
func (r *Receipt) WithCheckpoint(checkpoint []byte) ([]byte, error) {
	var unprotected strictcbor.Map
	if err := strictcbor.Decode(r.message.Unprotected, &unprotected); err != nil {
		return nil, err
	}
	strictcbor.Set(&unprotected, labelCheckpoint, checkpoint)
	m := r.message
	m.Unprotected = strictcbor.Encode(unprotected)
	return m.Encode(), nil
}
