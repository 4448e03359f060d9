package verify

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// ErrUnresolved is what Verifier.Resolve returns, possibly wrapped, when it
// cannot reach the evidence. PB-1 is then not run.
var ErrUnresolved = errors.New("the reference could not be resolved")

// Delegation verifies a delegation chain on its own.
func (v *Verifier) Delegation(data []byte) *Report {
	r := newReport(new(Content), finding.Delegation, finding.Receipt)
	chain, err := delegation.Parse(data)
	if r.add(asFindings(finding.Delegation, err)...); err == nil {
		r.Content.Chain = chain
		v.checkChain(r, chain)
	}
	return r
}

// anyRoot lets every trusted key be a root. That is enough to say who
// delegated what, though not that an operator's action was permitted.
type anyRoot struct{ *Trust }

func (t anyRoot) DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string) {
	if key, operators := t.Trust.DelegationRoot(thumbprint); key != nil || len(t.delegationRoots) > 0 {
		return key, operators
	}
	return t.key(thumbprint), nil
}

func (v *Verifier) checkChain(r *Report, chain *delegation.Chain) {
	if r.Statement != nil && v.Trust.isEmpty() && len(v.Trust.delegationRoots) == 0 {
		// The receipt can still be judged; the chain cannot, short of a broken link.
		r.Checks[finding.Delegation] = NotRun
		r.add(chain.CheckLinks()...)
		return
	}
	_, findings := chain.Verify(anyRoot{&v.Trust})
	if r.ran(finding.Delegation, findings...); r.Passed(finding.Delegation) {
		r.Authority = describeAuthority(chain)
	}
}

func describeAuthority(chain *delegation.Chain) *Authority {
	last := chain.Last()
	a := &Authority{
		Ref: chain.Ref(), Root: chain.Hops[0].Issuer, Subject: last.Subject, Hops: len(chain.Hops),
		Scopes: last.Scopes, ExpiresAt: time.Unix(min(last.ExpiresAt, receipts.MaxTime), 0).UTC(), ActionID: last.ActionID,
	}
	if hop := slices.IndexFunc(chain.Hops, func(h delegation.Hop) bool { return h.ActionID != "" }); hop >= 0 {
		a.ActionHop = &hop
	}
	return a
}

// checkAuthority is PB-1: the authority that the capsule names covers this very action.
func (v *Verifier) checkAuthority(ctx context.Context, r *Report, c *capsule.Capsule) {
	notRun := func(code string, why error) { r.Findings.Note(finding.PB1, code, "%v", why) }
	fail := func(code, format string, args ...any) { r.fail(finding.PB1, code, format, args...) }
	ref := c.Extension.AuthzRef
	if !strings.HasPrefix(ref, "sha256:") {
		if v.Resolve == nil {
			notRun("authority_unresolved", errors.New("authz_ref names no delegation chain, and no resolver was given"))
		} else if err := v.Resolve(ctx, c); errors.Is(err, ErrUnresolved) {
			notRun("authority_unresolved", err)
		} else {
			r.ran(finding.PB1, asFindings(finding.PB1, err)...)
		}
		return
	}

	chain, err := v.findChain(ctx, ref)
	if err != nil {
		if slices.ContainsFunc(v.Chains, func(other *delegation.Chain) bool { return other.Last().ActionID == c.ActionID }) {
			fail("authz_ref_mismatch", "the chain given for this action is not the one that authz_ref names")
		} else {
			notRun("authority_unresolved", err)
		}
		return
	}
	operators, findings := chain.Verify(&v.Trust)
	pinsRoots := len(v.Trust.delegationRoots) > 0 || v.Trust.policy != nil
	if !pinsRoots {
		findings = chain.CheckLinks()
	}
	for _, f := range findings {
		fail(f.Code, "%s", f.Detail)
	}
	last := chain.Last()
	if last.ActionID == "" || last.ActionID != c.ActionID {
		fail("authority_action_mismatch", "the chain is not bound to action %.200q", c.ActionID)
	}
	if last.Subject != c.Developer {
		fail("authority_subject_mismatch", "the chain empowers %.200q, not %.200q", last.Subject, c.Developer)
	}
	if c.EffectType != "" && !slices.Contains(last.Scopes, c.EffectType) {
		fail("authority_scope_missing", "the chain does not grant %.200q", c.EffectType)
	}
	if at, ok := c.Time(); !ok || at.Unix() < last.IssuedAt || at.Unix() >= last.ExpiresAt {
		fail("authority_not_in_force", "the chain was not in force at the capsule's timestamp")
	}
	if !pinsRoots {
		notRun("authority_root_unknown", errors.New("no delegation root is pinned, so nothing says who may grant authority"))
		return
	} else if !findings.Has("root_key_unpinned") && !policy.Covers(operators, c.Operator) {
		fail("authority_operator_mismatch", "the chain's root is not pinned for operator %.200q", c.Operator)
	}
	if r.ran(finding.PB1); r.Passed(finding.PB1) {
		r.Authority = describeAuthority(chain)
	}
}

func (v *Verifier) findChain(ctx context.Context, ref string) (*delegation.Chain, error) {
	if i := slices.IndexFunc(v.Chains, func(c *delegation.Chain) bool { return c.Ref() == ref }); i >= 0 {
		return v.Chains[i], nil
	} else if v.FetchChain == nil {
		return nil, errors.New("the delegation chain that authz_ref names was not given")
	}
	chain, err := v.FetchChain(ctx, ref)
	if err == nil && chain.Ref() != ref {
		err = errors.New("the chain that was fetched is not the one that authz_ref names")
	}
	return chain, err
}
