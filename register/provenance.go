package register

import (
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func (c *Candidate) admitMemoryRoot(ctx context.Context, history index.View, r *index.Record) error {
	root := c.content.MemoryRoot
	if opaque := slices.Contains(c.policy.OpaqueDomains, root.Domain); opaque && !root.IsOpaque() {
		return finding.Errorf(finding.Memory, "memory_domain_opaque", "domain %q is opaque, so its roots have no entry_digests", root.Domain)
	} else if !opaque && root.IsOpaque() {
		return finding.Errorf(finding.Memory, "memory_digests_missing", "entry_digests is required, since domain %q is not opaque", root.Domain)
	}
	domain := KeyMemoryDomain.Key(root.Domain)
	tip, err := readTip(ctx, history, index.Query{All: [][]index.Key{{domain}}})
	if err != nil {
		return err
	} else if !root.Follows(tip.Size, tip.Root) {
		code := "memory_fork"
		if root.Seq < tip.Size {
			code = "memory_rollback"
		}
		if tip.Size == 0 {
			return &ConflictError{finding.Errorf(finding.Memory, code, "domain %q has no root yet, so its first must start at entry 1", root.Domain), tip}
		}
		return &ConflictError{finding.Errorf(finding.Memory, code, "the root does not continue from the latest of domain %q: seq %d, chain_root %v",
			root.Domain, tip.Size, keys.Digest(tip.Root)), tip}
	}
	r.Keys, r.Note = append(r.Keys, domain), strictcbor.Encode(Tip{Size: root.Seq, Root: root.ChainRoot})
	for _, covered := range root.Covered() {
		r.Keys = append(r.Keys, KeyMemoryRoot.Key(string(covered[:])))
	}
	return nil
}

// admitDelegation files a chain under the operators that both its root and its
// registrar speak for.
func (c *Candidate) admitDelegation(r *index.Record) error {
	chain, own := c.content.Chain, c.identity.Rights.Operators
	_, rootFor := c.policy.DelegationRoot(chain.Hops[0].IssuerKey)
	shared := policy.SharedOperators(own, rootFor)
	if len(shared) == 0 {
		return finding.Errorf(finding.Issuer, "operator_not_allowed", "the chain's root is pinned for none of this issuer's operators")
	}
	for _, operator := range shared {
		r.Keys = append(r.Keys, KeyOperator.Key(operator))
	}
	if r.Keys = append(r.Keys, KeyDelegation.Key(chain.Ref())); chain.Last().ActionID != "" {
		r.Keys = append(r.Keys, KeyAction.Key(chain.Last().ActionID))
	}
	return nil
}
