package client

import (
	"context"
	"errors"
	"net/url"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// ErrNoMatch reports a search for one entry that found none that the reader may read.
var ErrNoMatch = errors.New("the log shows this reader no such entry")

// findOne returns the newest match.
func (c *Client) findOne(ctx context.Context, filters url.Values) (*verify.Report, error) {
	filters.Set("order", "newest")
	filters.Set("limit", "1")
	hits, _, err := c.Search(ctx, filters, "")
	if err != nil {
		return nil, err
	}
	if len(hits) == 0 {
		return nil, ErrNoMatch
	}
	return hits[0].Report, nil
}

// Delegation returns the registered chain that an authz_ref names. It fits
// verify.Verifier.FetchChain.
func (c *Client) Delegation(ctx context.Context, ref string) (*delegation.Chain, error) {
	r, err := c.findOne(ctx, url.Values{"authz_ref": {ref}})
	if err != nil {
		return nil, err
	}
	return r.Content.Chain, nil
}

// MemoryRoot returns the newest memory root statement in a domain, or that
// covers a root. Either may be left zero.
func (c *Client) MemoryRoot(ctx context.Context, domain string, root keys.Digest) (*verify.Report, error) {
	filters := url.Values{"kind": {verify.KindMemoryRoot}}
	if domain != "" {
		filters.Set("memory_domain", domain)
	}
	if root != (keys.Digest{}) {
		filters.Set("memory_root", root.String())
	}
	return c.findOne(ctx, filters)
}

// RegisterMemory brings the log's roots of a domain up to the end of a chain,
// in as many statements as that takes, and returns them. It returns none if
// the log is there already.
func (c *Client) RegisterMemory(ctx context.Context, issuer *Issuer, chain *memory.Chain) (logged []*statement.Statement, err error) {
	if chain.Seq() == 0 {
		return nil, errors.New("the memory chain is empty")
	}
	// A search saves sending old digests again. Without it, the log's refusal
	// names its latest root.
	var from, latestSeq uint64
	if c.Reader != nil {
		if latest, err := c.MemoryRoot(ctx, chain.Domain, keys.Digest{}); err == nil {
			from, _ = chain.Reaches(latest.Content.MemoryRoot.ChainRoot)
			latestSeq = latest.Content.MemoryRoot.Seq
		}
	}
	logged, err = c.RegisterMemoryFrom(ctx, issuer, chain, from)
	// A chain that was cut back to a logged root gives only repeats, and a log
	// answers those with their first receipts.
	if err == nil && latestSeq > chain.Seq() {
		return nil, finding.Errorf(finding.Memory, "memory_rollback", "the chain ends at seq %d, but the log has domain %q up to seq %d", chain.Seq(), chain.Domain, latestSeq)
	}
	return logged, err
}

// RegisterMemoryFrom is RegisterMemory for a caller who knows that the log has
// the chain up to seq from, at least.
func (c *Client) RegisterMemoryFrom(ctx context.Context, issuer *Issuer, chain *memory.Chain, from uint64) (logged []*statement.Statement, err error) {
	most := chain.Seq() // entries in one statement
	for from < chain.Seq() {
		root := chain.NextRoot(from)
		if uint64(len(root.Digests)) > most {
			root.Seq, root.ChainRoot, root.Digests = from+most, chain.RootAt(from+most), root.Digests[:most]
		}
		s, err := issuer.SignMemoryRoot(root)
		if err != nil {
			return logged, err
		}
		s, err = c.Register(ctx, s)
		if isTooLarge(err) && len(root.Digests) > 1 {
			most = uint64(len(root.Digests) / 2)
			continue
		}
		if p, ok := errors.AsType[*wire.Problem](err); ok && len(p.LatestRoot) == len(keys.Digest{}) {
			if seq, ok := chain.Reaches(keys.Digest(p.LatestRoot)); ok && seq > from {
				from = seq
				continue
			}
		}
		if err != nil {
			return logged, err
		}
		logged, from = append(logged, s), root.Seq
	}
	return logged, nil
}
