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
		v.Trust.now().checkChain(r, chain)
	}
	return r
}

// anyRoot lets every trusted key be a root. That is enough to say who
// delegated what, though not that an operator's action was permitted.
type anyRoot struct{ trustAt }

func (t anyRoot) DelegationRoot(thumbprint keys.Digest) (*keys.Public, []string) {
	if key, operators := t.trustAt.DelegationRoot(thumbprint); key != nil || len(t.delegationRoots) > 0 {
		return key, operators
	}
	return t.key(thumbprint), nil
}

func (t trustAt) checkChain(r *Report, chain *delegation.Chain) {
	if r.Statement != nil && t.isEmpty() && len(t.delegationRoots) == 0 {
		// The receipt can still be judged; the chain cannot, short of a broken link.
		r.Checks[finding.Delegation] = NotRun
		r.add(chain.CheckLinks()...)
		return
	}
	_, findings := chain.Verify(anyRoot{t})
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
	if hop := chain.ActionHop(); hop >= 0 {
		a.ActionHop = &hop
	} else {
		a.Standing = true
	}
	return a
}

// checkAuthority is PB-1: the authority that the capsule names covers this very
// action, by this very signer, at a time when it was in force.
func (v *Verifier) checkAuthority(ctx context.Context, r *Report, c *capsule.Capsule) {
	if !strings.HasPrefix(c.Extension.AuthzRef, "sha256:") {
		v.resolveAuthority(ctx, r, c)
		return
	}
	chain, err := v.findChain(ctx, c.Extension.AuthzRef)
	if err != nil {
		r.unresolved = c.Dispatches()
		forThisAction := func(other *delegation.Chain) bool { return c.ActionID != "" && other.Last().ActionID == c.ActionID }
		if slices.ContainsFunc(v.Chains, forThisAction) {
			r.fail(finding.PB1, "authz_ref_mismatch", "the chain given for this action is not the one that authz_ref names")
		} else {
			r.notRun(finding.PB1, "authority_unresolved", "%v", err)
		}
		return
	}
	// All the statements of a capsule are one action. The holder stood behind it only once it had signed.
	action := v.Seen.with(r)
	signedAt, held := v.Trust.now().checkHolder(r, action, chain.Last().Confirmation.Key)
	trust, err := v.Trust.at(signedAt)
	if err != nil {
		r.fail(finding.PB1, "policy_unreadable", "the policy at this capsule's place: %v", err)
		return
	}
	// Each part may fail the check, or leave it unsettled.
	granted := trust.checkGrantor(r, c, chain)
	hop := chain.ActionHop()
	claims := hop >= 0 && c.Dispatches() && chain.Last().ActionID == c.ActionID && !r.failed(finding.PB1)
	if claims {
		// The hop that names the action is the grant, and its holder can add any number
		// of others below it. A dispatch uses it up even if it then does not fit.
		r.grant = singleUse{id: chain.Hops[hop].ContentID(), madeAt: signedAt}
		if held {
			r.grant.title = asHolder
		}
	}
	fits := checkFit(r, c, chain.Last())
	inForce := checkInForce(r, c, action.places, signedAt, chain.Last())
	if r.failed(finding.PB1) {
		return
	}
	unused := !claims || v.Seen.checkGrant(r, action, chain.Keys()[hop+1:])
	if granted && fits && held && inForce && unused && r.conclude(finding.PB1) {
		r.Authority = describeAuthority(chain)
		_, r.Authority.TimeProven = signedAt.earliest()
	}
}

func (v *Verifier) resolveAuthority(ctx context.Context, r *Report, c *capsule.Capsule) {
	if v.Resolve == nil {
		r.notRun(finding.PB1, "authority_unresolved", "authz_ref names no delegation chain, and no resolver was given")
		return
	}
	err := v.Resolve(ctx, c)
	if errors.Is(err, ErrUnresolved) {
		r.notRun(finding.PB1, "authority_unresolved", "%v", err)
		return
	}
	r.add(asFindings(finding.PB1, err)...)
	r.conclude(finding.PB1)
}

// checkGrantor checks the chain's hops, and that its root speaks for the capsule's operator.
func (t trustAt) checkGrantor(r *Report, c *capsule.Capsule, chain *delegation.Chain) (settled bool) {
	failEach := func(findings finding.List) {
		for _, f := range findings {
			r.fail(finding.PB1, f.Code, "%s", f.Detail)
		}
	}
	if len(t.delegationRoots)+len(t.policies) == 0 {
		failEach(chain.CheckLinks())
		r.notRun(finding.PB1, "authority_root_unknown", "no delegation root is pinned, so nothing says who may grant authority")
		return false
	}
	operators, findings := chain.Verify(t)
	failEach(findings)
	if !findings.Has("root_key_unpinned") && !policy.Covers(operators, c.Operator) {
		r.fail(finding.PB1, "authority_operator_mismatch", "the chain's root is not pinned for operator %.200q", c.Operator)
	}
	// A log admits a capsule whatever its authority, so the receipt does not show that a revocation came later.
	if t.undated != nil && slices.ContainsFunc(chain.Keys(), t.undated.IsRevoked) {
		r.notRun(finding.PB1, "authority_history_missing",
			"a key of the chain is revoked, and the policies given do not show since when; trust what logctl policy show --out writes")
		return false
	}
	return true
}

// checkFit compares what was granted with what the capsule says was done.
func checkFit(r *Report, c *capsule.Capsule, last *delegation.Hop) (settled bool) {
	if last.ActionID != "" && last.ActionID != c.ActionID {
		r.fail(finding.PB1, "authority_action_mismatch", "the chain is not bound to action %.200q", c.ActionID)
	}
	if last.Subject != c.Developer {
		r.fail(finding.PB1, "authority_subject_mismatch", "the chain empowers %.200q, not %.200q", last.Subject, c.Developer)
	}
	switch {
	case c.EffectType != "" && !slices.Contains(last.Scopes, c.EffectType):
		r.fail(finding.PB1, "authority_scope_missing", "the chain does not grant %.200q", c.EffectType)
	case c.EffectType == "" && c.Modes.Effect != capsule.NotApplicable:
		r.notRun(finding.PB1, "authority_scope_unknown", "the effect has no type, so nothing shows that it is within the chain's scopes")
		return false
	case c.EffectType == "" && c.Dispatches():
		r.Findings.Warn(finding.PB1, "authority_scope_unused", "the capsule records no effect, so no scope was compared")
	}
	return true
}

// checkHolder checks that the key to which the authority was given signed the
// capsule. It returns where that was logged or, failing that, where the capsule was.
func (t trustAt) checkHolder(r *Report, action *sighting, holder *keys.Public) (signedAt places, settled bool) {
	if r.Statement != nil && r.Signer == nil && r.Statement.Verify(holder) == nil {
		signedAt, settled = slices.Clip(r.places), true
	}
	revokedEnvelope := false
	for _, s := range action.signatures {
		switch {
		case s.key != holder.Thumbprint:
		case s.envelope && t.isRevokedByNow(s.key):
			revokedEnvelope = true
		default:
			signedAt, settled = append(signedAt, s.places...), true
		}
	}
	switch {
	case settled:
		return signedAt, true
	case revokedEnvelope:
		r.notRun(finding.PB1, "authority_holder_unproven", "the holder signed only an envelope, which no receipt dates, and its key is revoked")
	case len(action.signatures) == 0:
		r.notRun(finding.PB1, "authority_holder_unproven", "no signature on the capsule was checked, so nothing shows that the chain's holder made it")
	default:
		r.fail(finding.PB1, "authority_holder_mismatch", "the chain is held by key %v, which did not sign the capsule", holder.Thumbprint)
	}
	return action.places, false
}

// checkInForce holds the chain's window against the agent's clock, and then against the log's.
func checkInForce(r *Report, c *capsule.Capsule, loggedAt, signedAt places, last *delegation.Hop) (settled bool) {
	const skew = int64(MaxSkew / time.Second)
	claimed, valid := c.Time()
	first, logged := loggedAt.earliest()
	signed, dated := signedAt.earliest()
	if !dated {
		signed = first
	}
	switch {
	case !valid || claimed.Unix() < last.IssuedAt || claimed.Unix() >= last.ExpiresAt:
		r.fail(finding.PB1, "authority_not_in_force", "the chain was not in force at the capsule's timestamp")
	case logged && first.time.Unix()+skew < last.IssuedAt:
		r.fail(finding.PB1, "authority_not_in_force", "the capsule was in the log before the chain came into force")
	case logged && signed.time.Unix()-skew > last.ExpiresAt:
		r.notRun(finding.PB1, "authority_time_unproven", "the earliest receipt is from after the chain expired, so only the agent's clock says that it acted in time")
		return false
	case !dated:
		r.Findings.Warn(finding.PB1, "authority_time_claimed", "no receipt dates the capsule, so that it acted while the chain was in force is the agent's word")
	}
	return true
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
