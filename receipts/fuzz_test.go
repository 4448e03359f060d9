package receipts_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
)

const origin = "log.example/test"

var signedAt = time.Date(2026, 12, 1, 10, 0, 0, 0, time.UTC)

// memoryLog signs merkle's reference tree. Its key follows from its seed.
type memoryLog struct {
	*receipts.Signer
	leaves *testonly.Tree
}

func entry(index uint64) []byte {
	digest := sha256.Sum256(fmt.Append(nil, index))
	return digest[:]
}

func newLog(seed byte, size uint64) memoryLog {
	private, _, _ := note.GenerateKey(rand.NewChaCha8([32]byte{seed}), origin)
	l := memoryLog{fixture.Must(receipts.ParseSigner([]byte(private))), testonly.New(rfc6962.DefaultHasher)}
	for i := range size {
		l.leaves.AppendData(entry(i))
	}
	return l
}

func (l memoryLog) tree(size uint64) receipts.Tree {
	return receipts.Tree{Size: size, Root: receipts.Hash(l.leaves.HashAt(size))}
}

func (l memoryLog) inclusion(index, size uint64) []byte {
	head := l.SignHead(l.tree(size), 0, signedAt)
	return head.InclusionReceipt(index, fixture.Must(l.leaves.InclusionProof(index, size)))
}

func (l memoryLog) consistency(from, to uint64) []byte {
	head := l.SignHead(l.tree(to), 0, signedAt)
	return head.ConsistencyReceipt(from, fixture.Must(l.leaves.ConsistencyProof(from, to)))
}

func (l memoryLog) checkpoint(size uint64) []byte {
	root := l.tree(size).Root
	return fixture.Must(note.Sign(&note.Note{Text: fmt.Sprintf("%s\n%d\n%s\n", origin, size, base64.StdEncoding.EncodeToString(root[:]))}, l.Checkpoints()))
}

// FuzzReceipt has the log sign one tree. Whatever verifies must name that tree.
func FuzzReceipt(f *testing.F) {
	l := newLog(1, 11)
	f.Add(l.inclusion(4, 11))
	f.Add(l.inclusion(10, 11))
	f.Add(l.consistency(3, 11))
	f.Add(fixture.Must(fixture.Must(receipts.Parse(l.inclusion(4, 11))).WithCheckpoint(l.checkpoint(11))))
	f.Add(l.checkpoint(11))
	f.Add([]byte(l.Key.String()))
	signed, old := l.tree(11), l.tree(3)

	f.Fuzz(func(t *testing.T, data []byte) {
		if got, err := l.Key.VerifyInclusion(data, entry(4)); err == nil && (got.Tree != signed || got.Index != 4 || !got.Time.Equal(signedAt)) {
			t.Fatalf("a receipt proves %+v", got)
		}
		if _, err := l.Key.VerifyInclusion(data, entry(11)); err == nil {
			t.Fatal("a receipt proves an entry that was never logged")
		}
		if got, err := l.Key.VerifyConsistency(data, old); err == nil && got != signed {
			t.Fatalf("a consistency receipt leads to %+v", got)
		}
		if got, err := l.Key.OpenCheckpoint(data); err == nil && got != signed {
			t.Fatalf("a checkpoint names %+v", got)
		}
		if key, err := receipts.ParseLogKey(data); err == nil && key.Public.Thumbprint != l.Key.Public.Thumbprint {
			if _, err := key.VerifyInclusion(l.inclusion(4, 11), entry(4)); err == nil {
				t.Fatalf("key %v accepts another log's receipt", key)
			}
		}
	})
}
