package trace

import (
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The verdicts on a chain, the gravest first.
const (
	ProvenanceInvalid    = "provenance-invalid"
	AuthorizationInvalid = "authorization-invalid"
	Unverifiable         = "unverifiable"
	Verified             = "verified"
)

const maxSkew = 5 * time.Minute

// Context is what the verifier knows and the records cannot say.
type Context struct {
	// Leaf is the digest of the record to start from. It may be left out when
	// only one record is nobody's parent.
	Leaf string `json:"leaf"`
	// Now is the time of verification, in Unix seconds; 0 means the present.
	Now int64 `json:"now"`
	// MaxAge bounds the leaf's age in seconds; 0 means 24 hours.
	MaxAge int64 `json:"max_age"`
	// MaxDepth bounds the number of links; nil means 32.
	MaxDepth *int `json:"max_depth"`
	// Algorithms are those that a link may use; nil means sha256 and sha384.
	Algorithms []string `json:"supported_digest_algorithms"`
	// Lattice lists the data classes, least sensitive first.
	Lattice     []string              `json:"data_class_lattice"`
	Roots       []*keys.Public        `json:"trusted_root_keys"`
	Credentials map[string]Credential `json:"credentials"`
}

// Credential lets a holder act for an issuer. Its window includes both ends.
type Credential struct {
	Issuer    string `json:"issuer"`
	Holder    string `json:"holder"`
	NotBefore int64  `json:"not_before"`
	NotAfter  int64  `json:"not_after"`
	// HolderKey pins the holder. Without it, any key can claim the holder's name.
	HolderKey *keys.Public `json:"holder_key"`
}

// Result is the verdict on a chain.
type Result struct {
	Verdict  string
	Path     []*Record // leaf first, as far as it could be followed
	Findings finding.List
}

func (r *Result) fail(verdict, code, format string, args ...any) {
	order := []string{ProvenanceInvalid, AuthorizationInvalid, Unverifiable, Verified}
	if slices.Index(order, verdict) < slices.Index(order, r.Verdict) {
		r.Verdict = verdict
	}
	r.Findings.Fail(finding.Trace, code, format, args...)
}

// Verify walks from the leaf to a pinned root through records, which are in
// any order. A single record is a chain with no links.
func Verify(records []*Record, c Context) *Result {
	r := &Result{Verdict: Verified}
	byDigest := map[string]*Record{}
	for _, record := range records {
		for _, digest := range record.digests {
			byDigest[digest] = record
		}
	}
	record := c.leaf(records, byDigest)
	if record == nil {
		r.fail(ProvenanceInvalid, "leaf_not_found", "no single record is the leaf; name it in the context")
		return r
	}
	c.checkAge(r, record)
	// Digests cannot form a cycle, so the walk ends.
	for record != nil {
		r.Path = append(r.Path, record)
		if !record.signature {
			r.fail(ProvenanceInvalid, "record_signature_invalid", "the record of %.200q is not signed by its cnf.jwk", record.Subject)
		}
		algorithm, _, _ := strings.Cut(record.Parent, ":")
		parent := byDigest[record.Parent]
		switch {
		case record.Parent == "":
			if !slices.ContainsFunc(c.Roots, func(key *keys.Public) bool { return key != nil && key.Thumbprint == record.Key.Thumbprint }) {
				r.fail(ProvenanceInvalid, "root_key_untrusted", "key %v is not pinned", record.Key.Thumbprint)
			}
		case c.Algorithms != nil && !slices.Contains(c.Algorithms, algorithm):
			r.fail(Unverifiable, "digest_algorithm_unsupported", "a link uses %s", algorithm)
			parent = nil
		case parent == nil:
			r.fail(ProvenanceInvalid, "parent_not_found", "no record has digest %s", record.Parent)
		default:
			c.checkLink(r, record, parent)
		}
		record = parent
	}
	maxDepth := 32
	if c.MaxDepth != nil {
		maxDepth = *c.MaxDepth
	}
	if links := len(r.Path) - 1; links > maxDepth {
		r.fail(AuthorizationInvalid, "depth_exceeded", "the chain has %d links, more than the limit of %d", links, maxDepth)
	}
	return r
}

func (c *Context) leaf(records []*Record, byDigest map[string]*Record) *Record {
	if c.Leaf != "" {
		return byDigest[c.Leaf]
	}
	isParent := map[*Record]bool{}
	for _, record := range records {
		isParent[byDigest[record.Parent]] = true
	}
	leaves := slices.DeleteFunc(slices.Clone(records), func(record *Record) bool {
		isCopy := byDigest[record.digests[0]] != record
		return isCopy || isParent[record]
	})
	if len(leaves) != 1 {
		return nil
	}
	return leaves[0]
}

func (c *Context) checkAge(r *Result, leaf *Record) {
	now, maxAge := c.Now, c.MaxAge
	if now == 0 {
		now = time.Now().Unix()
	}
	if maxAge == 0 {
		maxAge = 24 * 60 * 60
	}
	if age := now - leaf.IssuedAt; age > maxAge {
		r.fail(ProvenanceInvalid, "record_stale", "the record is %d seconds old, more than the limit of %d", age, maxAge)
	} else if age < -int64(maxSkew.Seconds()) {
		r.fail(ProvenanceInvalid, "record_from_future", "the record is dated %d seconds ahead", -age)
	}
}

func (c *Context) checkLink(r *Result, child, parent *Record) {
	fail := func(code, detail string) {
		r.fail(AuthorizationInvalid, code, "credential %.200q of %.200q: %s", child.Credential, child.Subject, detail)
	}
	own, inherited := slices.Index(c.Lattice, child.DataClass), slices.Index(c.Lattice, parent.DataClass)
	if child.DataClass != parent.DataClass && (own < 0 || own > inherited) {
		fail("data_class_widened", "the data class is not within its parent's")
	}
	credential, known := c.Credentials[child.Credential]
	if !known {
		fail("credential_unknown", "not in the context")
		return
	}
	if credential.Issuer != parent.Subject {
		fail("credential_issuer_mismatch", "not issued by the parent's subject")
	}
	if credential.Holder != child.Subject {
		fail("credential_holder_mismatch", "held by somebody else")
	}
	if child.IssuedAt < credential.NotBefore || child.IssuedAt > credential.NotAfter {
		fail("credential_window", "not in force at the record's iat")
	}
	if credential.HolderKey == nil {
		r.Findings.Warn(finding.Trace, "holder_key_unpinned", "credential %.200q has no holder_key, so any key could have signed as its holder", child.Credential)
	} else if credential.HolderKey.Thumbprint != child.Key.Thumbprint {
		fail("credential_key_mismatch", "pinned to another key")
	}
}
