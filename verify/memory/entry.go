package memory

import (
	"crypto/rand"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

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
	// A decision. One that is made before its action has an id omits ActionID.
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
	} else if e.ActionID == "" && doc.Get("action_id") != nil {
		return e, digest, errors.New("action_id must not be empty")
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
		if writes || e.Write != 0 || slices.ContainsFunc(e.InfluencedBy, func(n uint64) bool { return !isWrite(n) }) {
			return errors.New("a decision names earlier writes and perhaps an action_id, and nothing else")
		}
	default:
		return errors.New("kind must be write, quarantine, release or decision")
	}
	return nil
}
