package ledger_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/ledger"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// twin is a Merkle Mountain Range that keeps every node and computes no position.
type twin struct {
	size  uint64
	peaks []*twinNode
}

type twinNode struct {
	hash        []byte
	height      int
	left, right *twinNode
}

func hash(parts ...[]byte) []byte {
	sum := sha256.Sum256(slices.Concat(parts...))
	return sum[:]
}

func grow(from twin, label string, entries int) twin {
	size, peaks := from.size, slices.Clone(from.peaks)
	for range entries {
		peaks, size = append(peaks, &twinNode{hash: hash([]byte{0}, hash(fmt.Append(nil, label, size)))}), size+1
		for n := len(peaks); n > 1 && peaks[n-2].height == peaks[n-1].height; n = len(peaks) {
			left, right := peaks[n-2], peaks[n-1]
			size++
			peaks = append(peaks[:n-2], &twinNode{hash(binary.BigEndian.AppendUint64(nil, size), left.hash, right.hash), left.height + 1, left, right})
		}
	}
	return twin{size, peaks}
}

func (m twin) hashes() (hashes [][]byte) {
	for _, peak := range m.peaks {
		hashes = append(hashes, peak.hash)
	}
	return hashes
}

func (m twin) tree() receipts.Tree {
	hashes := m.hashes()
	for n := len(hashes); n > 1; n-- {
		hashes[n-2] = hash(hashes[n-1], hashes[n-2])
	}
	return receipts.Tree{Size: m.size, Root: receipts.Hash(hashes[0])}
}

// siblings searches the whole mountain for a node, and returns nil if it is not there.
func siblings(top, wanted *twinNode) [][]byte {
	if top == wanted {
		return [][]byte{}
	} else if top.left == nil {
		return nil
	} else if path := siblings(top.left, wanted); path != nil {
		return append(path, top.right.hash)
	} else if path := siblings(top.right, wanted); path != nil {
		return append(path, top.left.hash)
	}
	return nil
}

func claims(old, grown twin) (payload, proof fixture.Object) {
	payload = fixture.Object{
		"kind": "cll-checkpoint", "issued_at": "2026-12-01T09:30:00Z", "log_size": grown.size,
		"commitment": strictcbor.Encode(grown.hashes()), "prev_size": old.size, "prev_commitment": []byte{},
	}
	if old.size == 0 {
		return payload, nil
	}
	var witness [][][]byte
	for _, peak := range old.peaks {
		for _, top := range grown.peaks {
			if path := siblings(top, peak); path != nil {
				witness = append(witness, path)
			}
		}
	}
	proof = fixture.Object{"size_a": old.size, "size_b": grown.size, "old_peaks": old.hashes(), "new_peaks": grown.hashes(), "witness": witness}
	payload["prev_commitment"], payload["consistency_proof"] = strictcbor.Encode(old.hashes()), proof
	return payload, proof
}

var signer = fixture.Key()

func checkpoint(payload []byte) *statement.Statement {
	header := statement.Header{ContentType: statement.TypeLedger, KeyID: signer.Public.Key.(ed25519.PublicKey), Issuer: "books", Subject: "books"}
	return &statement.Statement{Header: header, Payload: payload}
}

func code(_ *ledger.Checkpoint, err error) string {
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f.Code
	}
	return fmt.Sprint(err)
}

func TestEveryGrowthAgreesWithTheTwin(t *testing.T) {
	t.Parallel()
	for before := range 34 {
		for added := range 34 {
			old := grow(twin{}, "entry", before)
			grown := grow(old, "entry", added)
			if grown.size == 0 {
				continue
			}
			payload, _ := claims(old, grown)
			c, err := ledger.Parse(checkpoint(strictcbor.Encode(payload)))
			if err != nil || !c.Proven || c.Tree != grown.tree() || before > 0 && c.Previous != old.tree() {
				t.Fatalf("%d entries and %d more: %+v, %v", before, added, c, err)
			}
		}
	}
}

func TestDamagedProofsFail(t *testing.T) {
	t.Parallel()
	for before := 1; before < 16; before++ {
		for added := 1; added < 10; added++ {
			old := grow(twin{}, "entry", before)
			grown := grow(old, "entry", added)
			payload, proof := claims(old, grown)
			refused := func(what string) {
				if got := code(ledger.Parse(checkpoint(strictcbor.Encode(payload)))); got != "consistency_proof_invalid" {
					t.Fatalf("%d entries and %d more, %s: %s", before, added, what, got)
				}
			}
			witness := proof["witness"].([][][]byte)
			for i, path := range witness {
				for _, sibling := range path {
					sibling[7] ^= 1
					refused("a flipped bit")
					sibling[7] ^= 1
				}
				witness[i] = append(slices.Clip(path), hash())
				refused("a longer path")
				if len(path) > 0 {
					witness[i] = path[1:]
					refused("a shorter path")
				}
				witness[i] = path
			}
			for name, wrong := range (fixture.Object{
				"size_a": old.size + 1, "size_b": grown.size + 1, "witness": witness[1:], "old_peaks": grown.hashes(), "new_peaks": old.hashes(),
			}) {
				right := proof[name]
				proof[name] = wrong
				refused("a wrong " + name)
				proof[name] = right
			}
			fork := grow(twin{}, "other", before).hashes()
			payload["prev_commitment"], proof["old_peaks"] = strictcbor.Encode(fork), fork
			refused("another history")
		}
	}
}

func TestMalformedCheckpoints(t *testing.T) {
	t.Parallel()
	old := grow(twin{}, "entry", 3)
	grown := grow(old, "entry", 2)
	for name, change := range map[string]fixture.Object{
		"another kind":             {"kind": "mmr_checkpoint"},
		"a size that no range has": {"log_size": 9},
		"a size of zero":           {"log_size": 0, "commitment": strictcbor.Encode([][]byte{})},
		"a huge size":              {"log_size": uint64(1<<64 - 1)},
		"a negative size":          {"prev_size": -1},
		"too few peaks":            {"commitment": strictcbor.Encode(grown.hashes()[1:])},
		"a short peak":             {"commitment": strictcbor.Encode([][]byte{hash(), {1}})},
		"no time":                  {"issued_at": "today"},
		"first, with a past":       {"prev_size": 0},
		"a past with no peaks":     {"prev_commitment": []byte{}},
	} {
		payload, _ := claims(old, grown)
		for member, value := range change {
			payload[member] = value
		}
		if got := code(ledger.Parse(checkpoint(strictcbor.Encode(payload)))); got != "checkpoint_malformed" {
			t.Errorf("%s: %s", name, got)
		}
	}

	payload, _ := claims(old, grown)
	delete(payload, "consistency_proof")
	s := checkpoint(strictcbor.Encode(payload))
	if c, err := ledger.Parse(s); err != nil || c.Proven {
		t.Errorf("without a proof: %+v, %v", c, err)
	}
	for subject, want := range map[string]string{"books#8": "<nil>", "books#7": "checkpoint_malformed", "other": "checkpoint_malformed"} {
		if s.Subject = subject; code(ledger.Parse(s)) != want {
			t.Errorf("sub %s: want %s", subject, want)
		}
	}
	if s.Subject, s.KeyID = "books", s.KeyID[1:]; code(ledger.Parse(s)) != "checkpoint_malformed" {
		t.Error("a kid of 31 bytes passed")
	}
}

// The values are those of checkpointed-local-log's conformance vectors.
func TestStampKnownAnswer(t *testing.T) {
	t.Parallel()
	const key = "ea4a6c63e29c520abef5507b132ec5f9954776aebebe7b92421eea691446d22c"
	root := fixture.Must(hex.DecodeString("f7b19d3f831d2cddfe91865465a8beb649e4bf16c3aa2fde7378e7ee2e215694"))
	c := ledger.Checkpoint{
		ID: "asg-cll-conformance-log", Key: fixture.Must(keys.ParsePublic([]byte(key))),
		IssuedAt: "2026-01-01T00:00:00Z", Tree: receipts.Tree{Size: 3, Root: receipts.Hash(root)},
	}
	if got := c.StampID().String(); got != "539e71e6fcd580f48ad4c53f4283998802565b6d9f6aa5c1517bb15e2dcf90d0" {
		t.Errorf("the stamp's entry is %s", got)
	}

	c.ID, c.Previous = "é\"\\\n\x01\x7f/<😀", receipts.Tree{Size: 1}
	digested := `{"key_id":"` + key + `","kind":"mmr_checkpoint","log_id":"\u00e9\"\\\n\u0001\u007f/<\ud83d\ude00","mmr_size":3,"prev_root":"` +
		strings.Repeat("0", 64) + `","prev_size":1,"root":"` + hex.EncodeToString(root) + `","timestamp":"2026-01-01T00:00:00Z","v":1}`
	if c.StampID() != receipts.Hash(hash(hash([]byte(digested)))) {
		t.Error("an id that needs escapes has another digest")
	}
}

// FuzzCheckpoint holds that no proof leads from a state of one ledger to a state of another.
func FuzzCheckpoint(f *testing.F) {
	owner := map[receipts.Tree]string{}
	for _, label := range []string{"one", "another"} {
		for before := range 8 {
			old := grow(twin{}, label, before)
			grown := grow(old, label, 1+before%3)
			if owner[grown.tree()] = label; before > 0 {
				owner[old.tree()] = label
			}
			payload, _ := claims(old, grown)
			f.Add(strictcbor.Encode(payload))
		}
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		c, err := ledger.Parse(checkpoint(payload))
		if err != nil {
			if got := code(c, err); got != "checkpoint_malformed" && got != "consistency_proof_invalid" {
				t.Fatalf("an error without a code: %v", err)
			}
			return
		}
		from, to := owner[c.Previous], owner[c.Tree]
		if c.StampID() == (receipts.Hash{}) || c.Tree.Size == 0 || c.Proven && (c.Previous.Size > c.Tree.Size || from != "" && to != "" && from != to) {
			t.Fatalf("accepted %+v", c)
		}
	})
}
