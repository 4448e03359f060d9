// Package delegation makes and checks chains of delegated authority. A chain
// is a JSON array of signed hops, root first, in which authority only narrows.
package delegation

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// MaxHops is the longest chain.
const MaxHops = 32

// Hop passes authority from an issuer to a subject. Times are Unix seconds.
type Hop struct {
	Issuer       string       `json:"issuer"`
	IssuerKey    keys.Digest  `json:"issuer_key,omitzero"` // on the root only
	Subject      string       `json:"subject"`
	Confirmation Confirmation `json:"cnf"`
	Scopes       []string     `json:"granted_scopes"`
	IssuedAt     int64        `json:"issued_at"`
	ExpiresAt    int64        `json:"expires_at"`
	ParentHash   string       `json:"parent_record_hash,omitempty"`
	ActionID     string       `json:"action_id,omitempty"`
	Signature    string       `json:"signature,omitempty"`

	digest    string // of the whole hop, in hex
	signed    []byte
	signature []byte
	// signer is a key under which the signature has held. Many capsules name one chain.
	signer *atomic.Pointer[keys.Public]
}

func (h *Hop) isSignedBy(key *keys.Public) bool {
	if known := h.signer.Load(); known != nil && known.Thumbprint == key.Thumbprint {
		return true
	}
	valid := key.Verify(h.signed, h.signature)
	if valid {
		h.signer.Store(key)
	}
	return valid
}

// Confirmation holds the subject's key.
type Confirmation struct {
	Key *keys.Public `json:"jwk"`
}

// Chain is a well-formed chain. It is trusted only once Verify finds nothing.
type Chain struct {
	Hops []Hop

	text string // the parsed form can be 32 times as large
	ref  string
}

// Last returns the hop that holds the delegated authority.
func (c *Chain) Last() *Hop { return &c.Hops[len(c.Hops)-1] }

// Ref returns the authz_ref by which a capsule names the chain.
func (c *Chain) Ref() string { return c.ref }

// ActionHop returns the index of the hop that bound the chain to one action, or
// -1 for a standing authority.
func (c *Chain) ActionHop() int {
	return slices.IndexFunc(c.Hops, func(h Hop) bool { return h.ActionID != "" })
}

// Keys returns the thumbprints of the root's key and of each subject's.
func (c *Chain) Keys() []keys.Digest {
	thumbprints := []keys.Digest{c.Hops[0].IssuerKey}
	for _, hop := range c.Hops {
		thumbprints = append(thumbprints, hop.Confirmation.Key.Thumbprint)
	}
	return thumbprints
}

// ContentID identifies what a hop's issuer signed, whichever valid signature it carries.
func (h *Hop) ContentID() [32]byte { return sha256.Sum256(h.signed) }

// Encode returns the chain as canonical JSON.
func (c *Chain) Encode() ([]byte, error) {
	doc, err := jcs.Parse([]byte(c.text))
	if err != nil {
		return nil, err
	}
	return doc.Canonical()
}

// Sniff reports whether a JSON value looks like a hop.
func Sniff(v *jcs.Value) bool { return v.Get("granted_scopes") != nil }

func failure(code, format string, args ...any) *finding.Finding {
	return finding.Errorf(finding.Delegation, code, format, args...)
}

// Parse checks the form of a chain. Its error is a *finding.Finding.
func Parse(data []byte) (*Chain, error) {
	doc, err := jcs.Parse(data)
	switch {
	case err != nil:
		return nil, failure("chain_malformed", "%v", err)
	case !doc.Is(jcs.Array):
		return nil, failure("chain_malformed", "a delegation chain must be a JSON array")
	case len(doc.Items) == 0:
		return nil, failure("chain_empty", "the chain has no hops")
	case len(doc.Items) > MaxHops:
		return nil, failure("chain_too_long", "the chain has %d hops, more than the limit of %d", len(doc.Items), MaxHops)
	}
	c := &Chain{Hops: make([]Hop, len(doc.Items)), text: string(data)}
	for i := range c.Hops {
		if f := c.Hops[i].parse(&doc.Items[i]); f != nil {
			return nil, failure(f.Code, "hop %d: %s", i, f.Detail)
		}
	}
	c.ref = "sha256:" + c.Last().digest
	return c, nil
}

func (h *Hop) parse(v *jcs.Value) *finding.Finding {
	*h = Hop{
		Issuer: v.Get("issuer").Str(), Subject: v.Get("subject").Str(), Signature: v.Get("signature").Str(),
		ParentHash: v.Get("parent_record_hash").Str(), ActionID: v.Get("action_id").Str(),
	}
	scopes := v.Get("granted_scopes")
	if h.Issuer == "" || h.Subject == "" || h.Signature == "" || !scopes.Is(jcs.Array) {
		return failure("hop_malformed", "issuer, subject and signature must be text, and granted_scopes an array")
	}
	for _, scope := range scopes.Items {
		h.Scopes = append(h.Scopes, scope.Str())
	}
	_, hashOK := keys.ParseHex64(h.ParentHash)
	if slices.Contains(h.Scopes, "") || v.Get("action_id") != nil && h.ActionID == "" || v.Get("parent_record_hash") != nil && !hashOK {
		return failure("hop_malformed", "scopes and action_id must be text, and parent_record_hash 64 lowercase hex digits")
	}
	var issuedOK, expiresOK bool
	h.IssuedAt, issuedOK = v.Get("issued_at").Int()
	if h.ExpiresAt, expiresOK = v.Get("expires_at").Int(); !issuedOK || !expiresOK {
		return failure("time_not_integer", "issued_at and expires_at must be spelled as integers")
	} else if len(v.InexactNumbers()) > 0 {
		return failure("number_not_integer", "every number must be an integer within ±(2^53-1)")
	}

	var err error
	if h.Confirmation.Key, err = keys.FromJWK(v.Get("cnf").Get("jwk")); err != nil {
		return failure(keys.FaultCode(err), "cnf.jwk: %v", err)
	}
	if h.signature, err = keys.DecodeBase64(h.Signature); err != nil {
		return failure("base64url_invalid", "signature is %v", err)
	}
	if thumbprint := v.Get("issuer_key"); thumbprint != nil {
		if h.IssuerKey, err = keys.ParseDigest(thumbprint.Str()); err != nil {
			return failure("base64url_invalid", "issuer_key must be a thumbprint: %v", err)
		}
	}
	digest, err := v.Digest()
	if err == nil {
		h.digest = hex.EncodeToString(digest[:])
		h.signer = new(atomic.Pointer[keys.Public])
		h.signed, err = v.Without("signature").Canonical()
	}
	if err != nil {
		return failure("hop_malformed", "%v", err)
	}
	return nil
}

// Extend signs hop and returns parent with it appended, or a new chain if
// parent is nil. It fills in the link to the parent, and refuses a hop that
// Verify would.
func Extend(parent *Chain, signer *keys.Signer, hop Hop) (*Chain, error) {
	doc := &jcs.Value{Kind: jcs.Array}
	if hop.Signature = ""; parent == nil {
		hop.IssuerKey = signer.Public.Thumbprint
	} else {
		last := parent.Last()
		if last.Confirmation.Key.Thumbprint != signer.Public.Thumbprint {
			return nil, errors.New("only the key in the last hop's cnf can extend the chain")
		}
		hop.Issuer, hop.ParentHash = last.Subject, last.digest
		var err error
		if doc, err = jcs.Parse([]byte(parent.text)); err != nil {
			return nil, err
		}
	}
	unsigned, err := jcs.Marshal(hop)
	if err != nil {
		return nil, err
	}
	signature, err := signer.Sign(unsigned)
	if err != nil {
		return nil, err
	}
	hop.Signature = keys.EncodeBase64(signature)
	signed, err := jcs.Marshal(hop)
	if err != nil {
		return nil, err
	}
	value, err := jcs.Parse(signed)
	if err != nil {
		return nil, err
	}
	doc.Items = append(doc.Items, *value)
	encoded, err := doc.Canonical()
	if err != nil {
		return nil, err
	}
	c, err := Parse(encoded)
	if err != nil {
		return nil, err
	}
	return c, c.CheckLinks().Err()
}
