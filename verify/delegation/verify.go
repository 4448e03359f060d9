package delegation

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Pins are the keys that a verifier trusts. A log's policy is one.
type Pins interface {
	// DelegationRoot returns a pinned root and the operators that it speaks for, or nil.
	DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string)
	IsDelegate(thumbprint keys.Digest) bool
	IsRevoked(thumbprint keys.Digest) bool
}

// Verify checks a chain against pins, and returns the operators that its root
// speaks for. It reads no clock: whether the chain was in force is a question
// about an action.
func (c *Chain) Verify(pins Pins) (operators []string, f finding.List) {
	// Revocation is looked up only for pinned keys: a key that nobody pinned
	// is on no list, and must not pass for that.
	pinned := func(i int, thumbprint keys.Digest, isPinned bool, code string) {
		if !isPinned {
			f.Fail(finding.Delegation, code, "hop %d: key %v is not pinned", i, thumbprint)
		} else if pins.IsRevoked(thumbprint) {
			f.Fail(finding.Delegation, "key_revoked", "hop %d: key %v is revoked", i, thumbprint)
		}
	}
	if root := &c.Hops[0]; root.ParentHash == "" {
		var key *keys.Public
		key, operators = pins.DelegationRoot(root.IssuerKey)
		pinned(0, root.IssuerKey, key != nil, "root_key_unpinned")
		if key != nil && !root.isSignedBy(key) {
			f.Fail(finding.Delegation, "hop_signature_invalid", "hop 0 is not signed by the root key that it names")
		}
	}
	f = append(f, c.CheckLinks()...)
	for i, hop := range c.Hops {
		thumbprint := hop.Confirmation.Key.Thumbprint
		pinned(i, thumbprint, pins.IsDelegate(thumbprint), "key_unpinned")
	}
	return operators, f
}

// CheckLinks applies the rules that need no trusted key: each hop against the
// one before it.
func (c *Chain) CheckLinks() (f finding.List) {
	for i := range c.Hops {
		hop := &c.Hops[i]
		fail := func(code, detail string) { f.Fail(finding.Delegation, code, "hop %d %s", i, detail) }
		if hop.ExpiresAt <= hop.IssuedAt {
			fail("window_empty", "expires before it is issued")
		}
		// at is where the hop's true parent stands, or -1.
		at := slices.IndexFunc(c.Hops, func(other Hop) bool { return other.digest == hop.ParentHash })
		switch isRoot := hop.ParentHash == ""; {
		case i == 0 && isRoot:
			continue
		case isRoot || at >= 0 && at != i-1:
			fail("hop_reordered", "is out of order")
			continue
		case at < 0 && (i == 0 || hop.Issuer != c.Hops[i-1].Subject):
			fail("hop_missing", "follows a hop that is not in the chain")
			continue
		case at < 0:
			fail("parent_hash_mismatch", "was issued under another hop than the one before it")
		}
		parent := &c.Hops[i-1]
		if hop.Issuer != parent.Subject {
			fail("issuer_mismatch", "has an issuer other than its parent's subject")
		}
		if !hop.isSignedBy(parent.Confirmation.Key) {
			fail("hop_signature_invalid", "is not signed by its parent's key")
		}
		granted := make(map[string]bool, len(parent.Scopes))
		for _, scope := range parent.Scopes {
			granted[scope] = true
		}
		if slices.ContainsFunc(hop.Scopes, func(scope string) bool { return !granted[scope] }) {
			fail("scope_widened", "grants a scope that its parent does not have")
		}
		if parent.ActionID != "" && hop.ActionID != parent.ActionID {
			fail("action_id_changed", "does not repeat its parent's action_id")
		}
		if hop.IssuedAt < parent.IssuedAt {
			fail("issued_at_earlier", "is issued before its parent")
		}
		if hop.ExpiresAt > parent.ExpiresAt {
			fail("expires_at_later", "expires after its parent")
		}
	}
	return f
}
