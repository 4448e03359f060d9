// Package memory keeps and replays an agent's memory chain: what it was told,
// what was quarantined, and which of that drove each decision.
//
// A chain is JSON Lines. Only its roots and its entries' salted digests ever
// reach a log.
package memory

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The kinds of entry.
const (
	Write      = "write"
	Quarantine = "quarantine"
	Release    = "release"
	Decision   = "decision"
)

const (
	saltSize = 16
	// MaxEntrySize is the longest line of a chain, in bytes.
	MaxEntrySize = 1 << 20
	// linesAtOnce keeps all cores busy in a replay, in bounded memory.
	linesAtOnce = 4096
)

// Entry is one line of a chain.
type Entry struct {
	Seq    uint64 `json:"seq"`
	Salt   string `json:"salt"`
	Domain string `json:"domain,omitempty"` // on the first entry only
	Kind   string `json:"kind"`

	// A write.
	SourceClass   string `json:"source_class,omitempty"`
	ContentDigest string `json:"content_digest,omitempty"` // SHA-256, in hex
	Quarantined   bool   `json:"quarantined,omitzero"`
	// A quarantine or a release: the seq of a write.
	Write uint64 `json:"write,omitzero"`
	// A decision.
	ActionID     string   `json:"action_id,omitempty"`
	InfluencedBy []uint64 `json:"influenced_by,omitempty"`
}

// seal numbers and salts an entry, and returns its line.
func (e Entry) seal(seq uint64, domain string) ([]byte, error) {
	salt := make([]byte, saltSize)
	_, _ = rand.Read(salt) // documented never to fail
	e.Seq, e.Salt, e.Domain = seq, keys.EncodeBase64(salt), ""
	if seq == 1 {
		e.Domain = domain
	}
	line, err := jcs.Marshal(e)
	if len(line) >= MaxEntrySize {
		return nil, fmt.Errorf("the entry is larger than the limit of %d bytes", MaxEntrySize)
	}
	return append(line, '\n'), err
}

// parseEntry returns an entry and its digest. Its errors never quote the line,
// since they end up in reports.
func parseEntry(line []byte) (e Entry, digest keys.Digest, err error) {
	doc, err := jcs.Parse(line)
	if err != nil {
		return e, digest, errors.New("not strict JSON")
	}
	if digest, err = doc.Digest(); err != nil || len(doc.InexactNumbers()) > 0 {
		return e, digest, errors.New("a number is not an exact integer")
	} else if holdsNull(doc) || json.Unmarshal(line, &e, json.RejectUnknownMembers(true)) != nil {
		return e, digest, errors.New("a member is unknown or has the wrong type")
	} else if salt, err := keys.DecodeBase64(e.Salt); err != nil || len(salt) < saltSize {
		return e, digest, fmt.Errorf("salt must be the base64url of at least %d bytes", saltSize)
	}
	return e, digest, nil
}

// holdsNull finds what decoding would quietly turn into false, 0 or "absent".
func holdsNull(v *jcs.Value) bool {
	return v.Is(jcs.Null) || slices.ContainsFunc(v.Items, func(item jcs.Value) bool { return holdsNull(&item) })
}

// check applies the rules for the entry at seq. isWrite tells about earlier ones.
func (e *Entry) check(seq uint64, isWrite func(seq uint64) bool) error {
	_, hasDigest := keys.ParseHex64(e.ContentDigest)
	writes, decides := e.SourceClass != "" || e.ContentDigest != "" || e.Quarantined, e.ActionID != "" || e.InfluencedBy != nil
	switch {
	case e.Seq != seq:
		return fmt.Errorf("seq is %d, want %d", e.Seq, seq)
	case (e.Domain != "") != (seq == 1):
		return errors.New("the first entry, and no other, must name the domain")
	case e.Kind == Write:
		if e.SourceClass == "" || !hasDigest || decides || e.Write != 0 {
			return errors.New("a write has a source_class and a content_digest of 64 hex digits, and nothing of another kind")
		}
	case e.Kind == Quarantine || e.Kind == Release:
		if !isWrite(e.Write) || writes || decides {
			return fmt.Errorf("a %s names an earlier write, and nothing else", e.Kind)
		}
	case e.Kind == Decision:
		if e.ActionID == "" || writes || e.Write != 0 || slices.ContainsFunc(e.InfluencedBy, func(n uint64) bool { return !isWrite(n) }) {
			return errors.New("a decision has an action_id and names earlier writes, and nothing else")
		}
	default:
		return errors.New("kind must be write, quarantine, release or decision")
	}
	return nil
}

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

// decision records how many quarantined writes influenced it, at its time.
type decision struct {
	seq     uint64
	tainted int
}

// Chain is a replayed chain. It keeps digests and states, not entries.
type Chain struct {
	Domain string

	digests   []keys.Digest // of entry i+1
	roots     []keys.Digest // after entry i+1
	seqOfRoot map[keys.Digest]uint64
	states    []writeState
	decisions map[string][]decision
}

// NewChain returns an empty chain.
func NewChain(domain string) *Chain {
	return &Chain{Domain: domain, seqOfRoot: map[keys.Digest]uint64{}, decisions: map[string][]decision{}}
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
		d := decision{seq: e.Seq}
		for _, write := range e.InfluencedBy {
			if c.states[write-1] == quarantined {
				d.tainted++
			}
		}
		c.decisions[e.ActionID] = append(c.decisions[e.ActionID], d)
	}
	root := extend(c.Root(), digest)
	c.states, c.digests, c.roots = append(c.states, state), append(c.digests, digest), append(c.roots, root)
	c.seqOfRoot[root] = e.Seq
	return nil
}

// ErrInvalid marks a chain that was read and breaks the rules, as opposed to
// one that could not be read.
var ErrInvalid = errors.New("invalid memory chain")

// Replay reads a chain. With an error it also returns the entries before the
// fault, whose roots still hold.
func Replay(r io.Reader) (*Chain, error) {
	type parsed struct {
		number int
		line   []byte
		entry  Entry
		digest keys.Digest
		err    error
	}
	c, lines := NewChain(""), newScanner(bufio.NewReaderSize(r, 64<<10))
	var block []parsed
	for number, more := 0, true; more; block = block[:0] {
		for size := 0; size < MaxEntrySize && len(block) < linesAtOnce && more; size += len(lines.Bytes()) {
			more = lines.Scan()
			if number++; len(bytes.TrimSpace(lines.Bytes())) > 0 {
				block = append(block, parsed{number: number, line: bytes.Clone(lines.Bytes())})
			}
		}
		parallel.For(len(block), func(i int) { p := &block[i]; p.entry, p.digest, p.err = parseEntry(p.line) })
		for _, p := range block {
			if p.err == nil {
				p.err = c.apply(&p.entry, p.digest)
			}
			// A failed read cuts its last line short, which is not the chain's fault.
			if p.err != nil && lines.Err() == nil {
				return c, fmt.Errorf("%w: line %d: %w", ErrInvalid, p.number, p.err)
			} else if p.err != nil {
				break
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return c, fmt.Errorf("%w: a line is longer than the limit of %d bytes", ErrInvalid, MaxEntrySize)
	}
	return c, lines.Err()
}

func newScanner(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, MaxEntrySize)
	return lines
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

// Influence looks among the first seq entries for the decisions about an
// action. It returns their number, and how many of the writes that influenced
// the last one were quarantined at that moment.
func (c *Chain) Influence(actionID string, seq uint64) (decisions, tainted int) {
	for _, d := range c.decisions[actionID] {
		if d.seq <= seq {
			decisions, tainted = decisions+1, d.tainted
		}
	}
	return decisions, tainted
}
