package memory

import (
	"encoding/json/v2"
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// maxDigests keeps a root's statement under the size limit.
const maxDigests = 20_000

// Root is the payload of a memory root statement.
type Root struct {
	Domain    string       `json:"domain"`
	Seq       uint64       `json:"seq"`
	ChainRoot keys.Digest  `json:"chain_root"`
	Previous  *keys.Digest `json:"prev_chain_root,omitzero"` // nil on a domain's first
	// Digests are those of the entries since Previous. An opaque domain has none.
	Digests []keys.Digest `json:"entry_digests,omitzero"`
}

// NextRoot returns the payload that takes a log on from entry from, which
// must not be the last: to the chain's end, or as far as one statement can.
func (c *Chain) NextRoot(from uint64) Root {
	seq := min(c.Seq(), from+maxDigests)
	root := Root{Domain: c.Domain, Seq: seq, ChainRoot: c.RootAt(seq), Digests: slices.Clone(c.digests[from:seq])}
	if from > 0 {
		root.Previous = new(c.RootAt(from))
	}
	return root
}

// ParseRoot reads a payload and checks it against itself.
func ParseRoot(payload []byte) (*Root, error) {
	r := new(Root)
	if doc, err := jcs.Parse(payload); err != nil || holdsNull(doc) || json.Unmarshal(payload, r, json.RejectUnknownMembers(true)) != nil {
		return nil, finding.Errorf(finding.Memory, "memory_root_malformed", "want only domain, an integer seq, and chain_root, prev_chain_root and entry_digests in unpadded base64url")
	}
	count := uint64(len(r.Digests))
	switch {
	case r.Domain == "" || r.Seq == 0 || r.Seq > jcs.MaxSafeInteger || r.ChainRoot == keys.Digest{} || !r.IsOpaque() && count == 0:
		return nil, finding.Errorf(finding.Memory, "memory_root_malformed", "domain, seq, chain_root and entry_digests must not be empty")
	case r.IsOpaque():
	case r.Seq < count || (r.Previous == nil) != (r.Seq == count):
		return nil, finding.Errorf(finding.Memory, "memory_seq_mismatch", "seq %d does not fit %d digests", r.Seq, count)
	case r.Covered()[count-1] != r.ChainRoot:
		return nil, finding.Errorf(finding.Memory, "memory_digests_mismatch", "the entry digests do not lead to chain_root")
	}
	return r, nil
}

// IsOpaque reports whether the root comes without the digests that lead to it.
func (r *Root) IsOpaque() bool { return r.Digests == nil }

// Covered returns every root that the statement vouches for, in order.
func (r *Root) Covered() []keys.Digest {
	if r.IsOpaque() {
		return []keys.Digest{r.ChainRoot}
	}
	root := Genesis(r.Domain)
	if r.Previous != nil {
		root = *r.Previous
	}
	covered := make([]keys.Digest, len(r.Digests))
	for i, digest := range r.Digests {
		root = extend(root, digest)
		covered[i] = root
	}
	return covered
}

// Follows reports whether r continues a domain from its latest root. A domain
// that has none has seq 0.
func (r *Root) Follows(seq uint64, latest keys.Digest) bool {
	if seq == 0 || r.Previous == nil {
		return seq == 0 && r.Previous == nil
	}
	return *r.Previous == latest && r.Seq > seq && (r.IsOpaque() || r.Seq == seq+uint64(len(r.Digests)))
}
