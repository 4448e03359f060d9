package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// lineEnd is how a checkpoint's lines may end after mail or an editor.
var lineEnd = regexp.MustCompile(`[ \t]*(\r\n|\r|\n)`)

// ReadHeads returns the heads that a log signed in a file: a statement with its
// receipts, a checkpoint, or another auditor's state.
func ReadHeads(ctx context.Context, path string, key *receipts.LogKey) ([]Head, error) {
	data, err := files.Parse(path, func(data []byte) ([]byte, error) { return data, nil })
	if err != nil {
		return nil, err
	} else if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		head, _, err := loadState(path, key)
		return []Head{head}, err
	} else if !sign1.Sniff(data) {
		checkpoint := append(lineEnd.ReplaceAll(bytes.TrimSpace(data), []byte("\n")), '\n')
		tree, err := key.OpenCheckpoint(checkpoint)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return []Head{{Name: path, Signed: verify.SignedTree{Checkpoint: string(checkpoint)}, Tree: tree}}, nil
	}
	s, err := statement.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s has no receipt from this log: %w", path, err)
	}
	var heads []Head
	failure := errors.New("the statement carries none")
	for _, leaf := range verify.Leaves(s) {
		for _, receipt := range s.Receipts {
			receipt = bytes.Clone(receipt) // or it would keep the whole file in memory
			var inclusion *receipts.Inclusion
			if inclusion, failure = key.VerifyInclusion(receipt, leaf[:]); failure == nil {
				heads = append(heads, Head{Name: path, Signed: verify.SignedTree{Receipt: receipt, Entry: leaf}, Tree: inclusion.Tree, index: new(inclusion.Index)})
			}
		}
	}
	if heads == nil {
		return nil, fmt.Errorf("%s has no receipt from this log: %w", path, failure)
	}
	return heads, ctx.Err()
}

// checkOthers checks that heads seen earlier belong to the present history.
func (a *Auditor) checkOthers(ctx context.Context, present Head, others []Head) error {
	prefix := ranges.NewEmptyRange(0)
	for _, other := range slices.SortedFunc(slices.Values(others), func(a, b Head) int { return cmp.Compare(a.Tree.Size, b.Tree.Size) }) {
		if other.Tree.Size > present.Tree.Size {
			// The checkpoint may only be waiting for its witnesses.
			later, err := a.Client.Extension(ctx, present.Tree, other.Tree.Size)
			if err == nil && later == other.Tree {
				continue
			} else if client.IsTransient(err) || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			// A mirror proves nothing beyond its checkpoint, and may simply be older.
			if _, err := a.Client.Extension(ctx, present.Tree, 0); client.IsNotFound(err) {
				return fmt.Errorf("this copy of the log ends at size %d, before %s", present.Tree.Size, other.Name)
			}
		} else if err := extendRange(prefix, present.leaves, other.Tree.Size); err != nil {
			return err
		} else if treeOf(prefix) == other.Tree {
			continue
		}
		return cmp.Or(a.compare(other, present), damagedLeaves(present))
	}
	return nil
}

func damagedLeaves(h Head) error {
	return fmt.Errorf("%s is damaged; delete it, and the next audit fetches it again", h.leaves)
}

// compare returns a *Misbehaviour, and writes its evidence, if the later head
// is seen not to extend the earlier one.
func (a *Auditor) compare(earlier, later Head) error {
	for _, h := range []*Head{&earlier, &later} {
		if !h.hasLeaves() {
			h.leaves = ""
		}
	}
	smaller, larger := earlier, later
	if later.Tree.Size < earlier.Tree.Size {
		smaller, larger = later, earlier
	}
	evidence := verify.Evidence{First: earlier.Signed, Second: later.Signed}
	forked := smaller.Tree.Size == larger.Tree.Size && smaller.Tree != larger.Tree
	if smaller.Tree.Size < larger.Tree.Size && larger.leaves != "" {
		prefix, path, err := larger.prefix(smaller.Tree.Size)
		if err != nil {
			return err
		}
		evidence.Prefix, evidence.Proof, forked = prefix.Root, path, prefix != smaller.Tree
	}

	m := new(Misbehaviour)
	switch {
	case forked:
		evidence.Misbehaviour, m.Index = verify.Fork, firstChange(earlier, later)
		m.Detail = fmt.Sprintf("fork: %s (size %d) and %s (size %d) are different histories", earlier.Name, earlier.Tree.Size, later.Name, later.Tree.Size)
	case later.Tree.Size < earlier.Tree.Size:
		evidence.Misbehaviour, m.Index = verify.Rollback, cmp.Or(firstChange(earlier, later), &later.Tree.Size)
		m.Detail = fmt.Sprintf("rollback: %s has size %d, and the log now shows only %d entries", earlier.Name, earlier.Tree.Size, later.Tree.Size)
	default:
		return nil
	}
	m.Evidence = fmt.Sprintf("%s.evidence-%.8s-%.8s.json", a.StateFile, earlier.Tree.Root.String(), later.Tree.Root.String())
	data, err := json.Marshal(evidence, jsontext.WithIndent("  "))
	if err == nil {
		err = files.Replace(m.Evidence, append(data, '\n'), 0o644, true)
	}
	if err != nil {
		m.Evidence = ""
	}
	return errors.Join(m, err)
}

// firstChange returns the first index at which two histories are known to differ.
func firstChange(earlier, later Head) (index *uint64) {
	if later.leaves == "" {
		return nil
	} else if at := earlier.index; at != nil && *at < later.Tree.Size {
		if id, err := readLeaves(later.leaves, *at, *at+1); err == nil && receipts.Hash(id) != earlier.Signed.Entry {
			return at
		}
	}
	if earlier.leaves == "" {
		return nil
	}
	_ = eachLeaves(earlier.leaves, 0, min(earlier.Tree.Size, later.Tree.Size), func(first uint64, ids []byte) error {
		theirs, err := readLeaves(later.leaves, first, first+uint64(len(ids)/hashSize))
		if i, differ := firstDifference(ids, theirs); differ {
			index, err = new(first+i), io.EOF
		}
		return err
	})
	return index
}
