package capsule

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// profile checks what the drafts forbid and Class 1 lets through. Whatever the
// SDK's seal() can write is a warning, since a refusal would orphan every
// descendant of the capsule.
func (k *checker) profile() {
	fail := func(code, format string, args ...any) { k.Profile.Fail(finding.Profile, code, format, args...) }
	warn := func(code, format string, args ...any) { k.Profile.Warn(finding.Profile, code, format, args...) }

	if _, ok := k.Time(); !ok && k.doc.Get("timestamp").Is(jcs.String) {
		fail("timestamp_invalid", "timestamp %.40q is not RFC 3339 in UTC, ending in Z", k.Timestamp)
	}
	for _, name := range []string{"attestation_mode", "effect_mode", "ledger_mode"} {
		if !k.assurance.Get(name).IsSet() {
			fail("assurance_missing", "assurance.%s is required", name)
		}
	}
	if k.ActionType == "decide" && k.disposition == nil {
		fail("disposition_missing", "a decide capsule needs a disposition")
	}
	if k.disposition.Get("human_disposed").IsTrue() && k.Approver != "human" {
		fail("false_human_claim", "human_disposed is true but the approver is %.40q", k.Approver)
	}

	if k.crossParty != nil {
		if !k.assurance.Get("cross_party_rung").IsSet() {
			warn("cross_party_rung_missing", "assurance.cross_party_rung should accompany cross_party")
		}
		if !isHex64(k.crossParty.Get("initiator_ref")) {
			fail("cross_party_malformed", "cross_party.initiator_ref must be 64 lowercase hex digits")
		}
		if ref := k.crossParty.Get("counterparty_ref"); ref.IsSet() && (!isHex64(ref) || k.crossParty.Get("correlator").Str() == "") {
			fail("cross_party_malformed", "cross_party.counterparty_ref must be 64 lowercase hex digits, with a correlator")
		}
	}

	if k.effect != nil && k.EffectStatus == "" {
		fail("effect_status_missing", "effect.status is required")
	} else if k.effect != nil && !slices.Contains(effectStatuses, k.EffectStatus) {
		warn("effect_status_unknown", "effect.status %.40q is none of the five defined", k.EffectStatus)
	}
	request, response := k.effect.Get("request_digest"), k.effect.Get("response_digest")
	if request.IsSet() && !isHex64(request) || response.IsSet() && !isHex64(response) {
		fail("effect_digest_malformed", "an effect's digests must be 64 lowercase hex digits")
	}
	// Format 4 lets a deferral commit to the request that its closure must match.
	if k.EffectStatus == "planned" && (response.IsSet() || request.IsSet() && !k.Format4) {
		fail("digest_on_planned_effect", "a planned effect cannot have this digest, since nothing was sent")
	} else if k.EffectStatus == "dispatched" && response.IsSet() {
		fail("response_on_dispatched_effect", "an effect that is only dispatched cannot have a response_digest")
	}
	if dispatched := k.Modes.Effect != NotApplicable; k.VerdictClass == "errored" && !dispatched {
		warn("errored_without_dispatch", "errored means that a dispatch failed, but none is recorded")
	} else if k.VerdictClass == "epoch_boundary" && dispatched {
		warn("epoch_boundary_with_dispatch", "an epoch boundary should dispatch nothing")
	}

	for i, ref := range k.doc.Get("references").Elements() {
		index := ref.Get("log_coordinates").Get("leaf_index")
		if n, exact := index.Int(); k.Format4 && index.IsSet() && (!exact || n < 0) {
			warn("leaf_index_not_integer", "references[%d].log_coordinates.leaf_index should be an integer from 0", i)
		}
	}
}

// The CWT claims of a statement whose payload is capsule JSON or an outcome.
const (
	ClaimStatementType = "capsule_statement_type"
	ClaimActionType    = "capsule_action_type"
	claimDecisionID    = "capsule_decision_id"
)

// CheckClaims checks the closed set of capsule_* claims. statementType is
// agent_action or outcome.
func CheckClaims(h *statement.Header, statementType string) (f finding.List) {
	if h.CapsuleClaims[ClaimStatementType] != statementType {
		f.Fail(finding.Profile, "header_statement_type", "the claim %s must be %q", ClaimStatementType, statementType)
	}
	for name := range h.CapsuleClaims {
		if name != ClaimStatementType && name != ClaimActionType && name != claimDecisionID {
			f.Fail(finding.Profile, "header_claim_unknown", "the set of capsule_* claims is closed, and the header adds to it")
			break
		}
	}
	return f
}

// CheckHeader checks that the header of a statement agrees with its payload, c.
func (c *Capsule) CheckHeader(h *statement.Header) finding.List {
	f := CheckClaims(h, "agent_action")
	if c.Developer != "" && h.Issuer != c.Developer {
		f.Fail(finding.Profile, "header_issuer_mismatch", "iss is %.80q but the capsule's developer is %.80q", h.Issuer, c.Developer)
	}
	if h.Subject != c.Subject() {
		f.Fail(finding.Profile, "header_subject_mismatch", "sub must be %.200q", c.Subject())
	}
	if claimed, ok := h.CapsuleClaims[ClaimActionType]; ok && claimed != c.ActionType {
		f.Fail(finding.Profile, "header_action_type_mismatch", "%s differs from the capsule's action_type", ClaimActionType)
	}
	return f
}
