package capsule_test

import (
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestProfileCatchesWhatClass1Passes(t *testing.T) {
	t.Parallel()
	unconfirmed := func(status string) doc {
		return base().With("effect/status", status).With("assurance/effect_mode", "dispatched_unconfirmed")
	}
	planned := func(member string) doc {
		return base().Stopped("deferred").With("effect", object{"status": "planned", member: someID})
	}
	crossing := func(block object) doc {
		return base().With("cross_party", block).With("assurance/cross_party_rung", "unilateral_fallback")
	}
	for name, c := range map[string]struct {
		doc  doc
		want string
	}{
		"valid":               {base(), ""},
		"no assurance":        {base().Without("assurance"), strings.Repeat("profile:assurance_missing ", 3)},
		"no rung":             {base().With("cross_party/initiator_ref", someID), "profile:cross_party_rung_missing:warning"},
		"no disposition":      {base().Without("disposition"), "profile:disposition_missing"},
		"fyi":                 {base().Without("disposition").With("action_type", "fyi"), ""},
		"false human":         {base().With("disposition/human_disposed", true), "profile:false_human_claim"},
		"no initiator":        {crossing(object{}), "profile:cross_party_malformed"},
		"no correlator":       {crossing(object{"initiator_ref": someID, "counterparty_ref": someID}), "profile:cross_party_malformed"},
		"no status":           {unconfirmed("").Without("effect/status"), "profile:effect_status_missing"},
		"unknown status":      {unconfirmed("pending"), "profile:effect_status_unknown:warning"},
		"short digest":        {base().With("effect/request_digest", "abc"), "profile:effect_digest_malformed"},
		"planned request":     {planned("request_digest"), ""},
		"the same in F2":      {planned("request_digest").Format2(), "profile:digest_on_planned_effect"},
		"planned response":    {planned("response_digest"), "profile:digest_on_planned_effect"},
		"dispatched response": {unconfirmed("dispatched"), "profile:response_on_dispatched_effect"},
		"errored early":       {base().Stopped("errored"), "profile:errored_without_dispatch:warning"},
		"busy boundary":       {base().With("disposition/verdict_class", "epoch_boundary"), "profile:epoch_boundary_with_dispatch:warning"},
		"text leaf index":     {ownReference("log_coordinates", object{"log_id": "l", "leaf_index": "1", "inclusion_proof": "p"}), "profile:leaf_index_not_integer:warning"},
	} {
		checked := capsule.Check(c.doc.Sealed())
		if wantCodes(t, name, checked.Profile, c.want); checked.Class1.Err() != nil {
			t.Errorf("%s: %v", name, checked.Class1.Err())
		}
	}
}

func TestTimestamps(t *testing.T) {
	t.Parallel()
	for timestamp, valid := range map[string]bool{
		"2026-12-01T09:30:00Z": true, "2026-12-01T09:30:00.123456Z": true, "2016-12-31T23:59:60Z": true,
		"": false, "2026-12-01T09:30:00+00:00": false, "2026-12-01 09:30:00Z": false, "2026-12-01T9:30:00.1Z": false,
		"2026-02-30T09:30:00Z": false, "2026-12-01T09:30:00,5Z": false, "2026-12-01T09:30:00.Z": false, "2026-12-01T09:30:60Z": false,
	} {
		if capsule.Check(base().With("timestamp", timestamp).Sealed()).Profile.Has("timestamp_invalid") == valid {
			t.Errorf("%q: want valid = %v", timestamp, valid)
		}
	}
}

func TestHeaderMustAgreeWithItsPayload(t *testing.T) {
	t.Parallel()
	type header = statement.Header
	check := func(d doc, want string, edit func(*header)) {
		t.Helper()
		h := header{Issuer: fixture.Developer, Subject: "urn:agent-action-capsule:acme:a", CapsuleClaims: map[string]string{
			"capsule_statement_type": "agent_action", "capsule_action_type": "decide", "capsule_decision_id": "d",
		}}
		edit(&h)
		wantCodes(t, want, capsule.Check(d.Format2().Sealed()).CheckHeader(&h), want)
	}
	check(base(), "", func(*header) {})
	check(base().With("developer", ""), "", func(h *header) { h.Issuer = "anyone" })
	check(base(), "profile:header_issuer_mismatch", func(h *header) { h.Issuer = "anyone" })
	check(base(), "profile:header_subject_mismatch", func(h *header) { h.Subject += "b" })
	check(base(), "profile:header_statement_type", func(h *header) { h.CapsuleClaims = nil })
	check(base(), "profile:header_claim_unknown", func(h *header) { h.CapsuleClaims["capsule_x"] = "x" })
	check(base(), "profile:header_action_type_mismatch", func(h *header) { h.CapsuleClaims["capsule_action_type"] = "fyi" })
}
