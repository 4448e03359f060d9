// Package memory keeps and replays an agent's memory chain: what it was told,
// what was quarantined, and which of that drove each decision.
//
// A chain is JSON Lines. Only its roots and its entries' salted digests ever
// reach a log.
package memory

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/capsulelog/capsulelog/verify/keys"
)

// Genesis returns a domain's root before its first entry.
func Genesis(domain string) keys.Digest { return sha256.Sum256([]byte(domain)) }

func extend(root, digest keys.Digest) keys.Digest {
	var pair [64]byte
	copy(pair[copy(pair[:], root[:]):], digest[:])
	return sha256.Sum256(pair[:])
}

type writeState byte

const (
	notAWrite writeState = iota
	trusted
	quarantined
)

// Belief is what stood behind a decision, at its time.
type Belief struct {
	Seq         uint64 // of the decision
	Writes      int
	Quarantined int // how many of the writes
	// Unnamed marks a decision with no action_id. It belongs to the capsule
	// whose memory_chain_root is the root right after it.
	Unnamed bool
}

// Chain is a replayed chain. It keeps digests and states, not entries.
type Chain struct {
	Domain string

	digests   []keys.Digest // of entry i+1
	roots     []keys.Digest // after entry i+1
	seqOfRoot map[keys.Digest]uint64
	states    []writeState
	decisions map[string][]Belief // by action id, in order; the unnamed ones under ""
}

// NewChain returns an empty chain.
func NewChain(domain string) *Chain {
	return &Chain{Domain: domain, seqOfRoot: map[keys.Digest]uint64{}, decisions: map[string][]Belief{}}
}

// Append adds an entry, filling in its seq and salt, and returns the line for
// the caller to store.
func (c *Chain) Append(e Entry) ([]byte, error) {
	line, err := e.seal(c.Seq()+1, c.Domain)
	if err != nil {
		return nil, err
	}
	e, digest, err := parseEntry(line)
	if err != nil {
		return nil, err
	}
	if err := c.apply(&e, digest); err != nil {
		return nil, err
	}
	return line, nil
}

func (c *Chain) apply(e *Entry, digest keys.Digest) error {
	isWrite := func(seq uint64) bool { return seq >= 1 && seq <= c.Seq() && c.states[seq-1] != notAWrite }
	if err := e.check(c.Seq()+1, isWrite); err != nil {
		return err
	} else if e.Seq == 1 {
		c.Domain = e.Domain
	}
	state := notAWrite
	switch e.Kind {
	case Write:
		if state = trusted; e.Quarantined {
			state = quarantined
		}
	case Quarantine:
		c.states[e.Write-1] = quarantined
	case Release:
		c.states[e.Write-1] = trusted
	case Decision:
		d := Belief{Seq: e.Seq, Writes: len(e.InfluencedBy), Unnamed: e.ActionID == ""}
		for _, write := range e.InfluencedBy {
			if c.states[write-1] == quarantined {
				d.Quarantined++
			}
		}
		c.decisions[e.ActionID] = append(c.decisions[e.ActionID], d)
	}
	root := extend(c.Root(), digest)
	c.states, c.digests, c.roots = append(c.states, state), append(c.digests, digest), append(c.roots, root)
	c.seqOfRoot[root] = e.Seq
	return nil
}

// Seq returns the number of entries.
func (c *Chain) Seq() uint64 { return uint64(len(c.digests)) }

// Root returns the root after the last entry.
func (c *Chain) Root() keys.Digest { return c.RootAt(c.Seq()) }

// RootAt returns the root after seq entries, which the chain must have.
func (c *Chain) RootAt(seq uint64) keys.Digest {
	if seq == 0 {
		return Genesis(c.Domain)
	}
	return c.roots[seq-1]
}

// Reaches returns the seq at which the chain has the given root.
func (c *Chain) Reaches(root keys.Digest) (seq uint64, ok bool) {
	seq, ok = c.seqOfRoot[root]
	return seq, ok
}

// Decisions returns those that belong to an action whose capsule names the root at seq.
func (c *Chain) Decisions(actionID string, seq uint64) []Belief {
	bySeq := func(d Belief, seq uint64) int { return cmp.Compare(d.Seq, seq) }
	var found []Belief
	if actionID != "" {
		named := c.decisions[actionID]
		end, _ := slices.BinarySearchFunc(named, seq+1, bySeq)
		found = slices.Clip(named[:end])
	}
	unnamed := c.decisions[""]
	if i, ok := slices.BinarySearchFunc(unnamed, seq, bySeq); ok {
		found = append(found, unnamed[i])
	}
	return found
}
