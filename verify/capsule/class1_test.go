package capsule_test

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
)

type raw = jsontext.Value

func base() doc { return fixture.Capsule("a") }

// wantCodes compares findings with a space-separated list in the form of codes.
func wantCodes(t *testing.T, name string, got finding.List, want string) {
	t.Helper()
	if !slices.Equal(codes(got), strings.Fields(want)) {
		t.Errorf("%s:\n got %v\nwant %v", name, codes(got), strings.Fields(want))
	}
}

func citing(references ...any) doc { return base().With("references", references) }

func ownReference(member string, value any) doc {
	return citing(object(doc(reference("agent-action-capsule", someID)).With(member, value)))
}

func TestClass1Findings(t *testing.T) {
	t.Parallel()
	const (
		missing   = " 1:missing_required_field "
		notString = " 1:field_not_string "
		malformed = " 1:reference_malformed "
		noStore   = " 6:chain_check_store_level:info "
		overclaim = " 7:assurance_overclaim:info "
		unknown   = " 8:unknown_registry_value:info "
		noMember  = " 9:provenance_mode_missing_required_field "
		badSource = " 9:provenance_mode_source_ref_malformed "
	)
	corroboration := doc(reference("agent-action-capsule", someID)).With("citation_purpose", "corroborates_source_time")
	for name, c := range map[string]struct {
		doc  doc
		want string
	}{
		"valid":                         {base(), ""},
		"valid format 2":                {base().Format2(), ""},
		"any spec_version":              {base().With("spec_version", "x"), ""},
		"no operator":                   {base().Without("operator"), missing},
		"null developer":                {base().With("developer", nil), notString},
		"other action type":             {base().With("action_type", "act"), "1:action_type_invalid"},
		"numeric action type":           {base().With("action_type", 1), notString + "1:action_type_invalid"},
		"null action type":              {base().With("action_type", nil), notString},
		"version 3":                     {base().Format2().With("format_version", "3"), "1:unsupported_format_version"},
		"version 2 with a scheme":       {base().Format2().With("canonicalization_id", nil), "1:unsupported_format_version"},
		"numeric version":               {base().With("format_version", 4), notString},
		"version 2 with its own scheme": {base().Format2().With("canonicalization_id", "jcs-n"), ""},
		"version 2 with the new scheme": {base().Format2().With("canonicalization_id", "jcs"), "1:unsupported_format_version"},
		"version 3 with the old scheme": {base().With("format_version", "3").With("canonicalization_id", "jcs-n"), "1:unsupported_format_version"},
		"no scheme":                     {base().Without("canonicalization_id"), "1:canonicalization_id_missing"},
		"null scheme":                   {base().With("canonicalization_id", nil), "1:canonicalization_id_not_string"},
		"old scheme":                    {base().With("canonicalization_id", "jcs-n"), "1:canonicalization_profile_mismatch"},
		"null chain":                    {base().With("chain", nil), "1:block_not_object"},
		"list for a block":              {base().With("self_reported_reasoning", []int{}).With("provenance_mode", 1), "1:block_not_object 1:block_not_object"},
		"format 2 provenance_mode":      {base().Format2().With("provenance_mode", 1), ""},
		"top-level types":               {base().With("domain", 1).With("provenance", nil).With("constraints", object{}), "1:domain_not_string 1:provenance_not_string 1:constraints_not_array"},
		"floats before integers":        {base().With("x", raw(`[9007199254740992,1.0,-9007199254740992,1e2]`)), strings.Repeat("1:float_in_digest_field ", 2) + strings.Repeat("1:unsafe_integer_in_digest_field ", 2)},
		"safe integers":                 {base().With("x", raw(`[9007199254740991,-9007199254740991,-0]`)), ""},
		"float outside the id":          {base().With("signature", raw(`0.5`)), "1:float_in_digest_field"},
		"many floats":                   {base().With("x", slices.Repeat([]float64{0.5}, 100)), strings.Repeat("1:float_in_digest_field ", 64)},
		"empty disposition":             {base().With("disposition", object{}), missing + missing + "1:field_not_bool"},
		"null approver":                 {base().With("disposition/approver", nil), missing},
		"numeric approver":              {base().With("disposition/approver", 1), notString},
		"other approver":                {base().With("disposition/approver", "agent"), "1:approver_invalid"},
		"false human":                   {base().With("disposition/human_disposed", true), ":dishonest_human_disposed:warning"},
		"null epoch":                    {base().With("epoch_id", nil), notString},
		"null epoch in format 2":        {base().Format2().With("epoch_id", nil), ""},
		"numeric epoch in format 2":     {base().Format2().With("epoch_id", 1), notString},
		"inner strings":                 {base().With("disposition/decision", []int{}).With("effect/external_ref", 1).With("assurance/ledger_mode", nil).With("cross_party/correlator", 1), strings.Repeat(notString, 4)},

		"confirmed, no response":  {base().With("effect/response_digest", strings.ToUpper(someID)), "3:confirmed_without_response 7:assurance_overclaim"},
		"blocked, but dispatched": {base().With("disposition/verdict_class", "blocked"), "4:verdict_effect_conflict"},
		"timeout, dispatched":     {base().With("disposition/verdict_class", "timeout"), ""},
		"attested plan":           {base().Stopped("blocked").With("effect", object{"status": "planned", "effect_attestation": "gate_executed"}), "5:effect_attestation_present"},
		"empty effect":            {base().Stopped("errored").With("effect", object{}), "5:effect_attestation_missing"},
		"chained":                 {base().After(someID, "follows"), noStore},
		"empty chain":             {base().With("chain", object{}), "6:chain_parent_malformed 6:missing_required_field" + noStore},
		"claims":                  {base().With("assurance/attestation_mode", "anchored").With("assurance/ledger_mode", "chained").With("assurance/cross_party_rung", "acknowledged_receipt"), strings.Repeat(overclaim, 3)},
		"low and unknown claims":  {base().With("assurance", object{"effect_mode": "not_applicable", "ledger_mode": "x", "cross_party_rung": "unilateral_fallback"}), ""},
		"unknown values": {
			base().After(someID, "x").With("disposition/verdict_class", "x").With("disposition/decision", "x").With("effect/type", "x").
				With("effect/irreversibility_class", "x").With("effect/effect_attestation", "x"),
			noStore + strings.Repeat(unknown, 5) + "8:effect_attestation_graded_floor:info" + unknown,
		},
		"unknown domain":  {base().With("domain", "x").With("provenance", "y"), ":domain_unknown_value:info :provenance_unknown_value:info"},
		"private domain":  {base().With("domain", "x-ours").With("provenance", "gate"), ""},
		"null references": {base().With("references", nil), "1:references_malformed"},

		"format 2 references":  {base().Format2().With("references", 1), ""},
		"reference shapes":     {citing(1, object{}), strings.Repeat(malformed, 4)},
		"own reference, no id": {ownReference("digest", "abc"), malformed},
		"cites its parent":     {ownReference("digest", someID).After(someID, "follows"), noStore + "6:reference_duplicates_chain_parent"},
		"foreign reference":    {citing(reference("other", someID)).After(someID, "follows"), noStore + "8:reference_type_unresolved:info"},
		"empty purpose":        {ownReference("citation_purpose", ""), malformed},
		"unknown purpose":      {ownReference("citation_purpose", "x"), unknown},
		"null retention":       {ownReference("retention", nil), "1:field_not_object"},
		"empty retention":      {ownReference("retention", object{}), missing + "1:retention_empty"},
		"retention types":      {ownReference("retention", object{"declarant": 1, "retained_until": nil}), notString + notString},
		"valid retention":      {ownReference("retention", object{"declarant": "d", "not_retained_after": "t"}), ""},
		"null coordinates":     {ownReference("log_coordinates", nil), "1:reference_log_coordinates_malformed"},
		"partial coordinates":  {ownReference("log_coordinates", object{"log_id": "l", "leaf_index": nil}), strings.Repeat("1:reference_log_coordinates_malformed ", 2)},
		"references by check":  {citing(reference("other", "x"), reference("agent-action-capsule", someID), 1).After(someID, "x"), malformed + noStore + "6:reference_duplicates_chain_parent" + unknown + "8:reference_type_unresolved:info"},

		"backfilled":            {backfilled(), ""},
		"no mode":               {base().With("provenance_mode", object{}), "9:provenance_mode_invalid"},
		"contemporaneous":       {base().With("provenance_mode", object{"mode": "contemporaneous", "time_rung": nil}), ""},
		"contemporary import":   {backfilled().With("provenance_mode/mode", "contemporaneous"), "9:provenance_mode_invalid"},
		"bare backfill":         {base().With("provenance_mode/mode", "backfilled"), strings.Repeat(noMember, 4)},
		"null source":           {backfilled().With("provenance_mode/source_ref", nil), noMember + badSource},
		"empty source":          {backfilled().With("provenance_mode/source_ref", object{}), strings.Repeat(badSource, 3)},
		"laundered time":        {backfilled().With("provenance_mode/imported_at", "2025-01-01T00:00:00Z"), "9:provenance_time_laundering_shape"},
		"other rung":            {backfilled().With("provenance_mode/time_rung", "anchored"), "9:provenance_mode_invalid"},
		"witnessed on its word": {backfilled().With("provenance_mode/time_rung", "witnessed"), "9:provenance_time_rung_overclaim"},
		"witnessed":             {backfilled().With("provenance_mode/time_rung", "witnessed").With("references", []doc{corroboration}), ""},
	} {
		wantCodes(t, name, capsule.Check(c.doc.Sealed()).Class1, c.want)
	}
}

func TestUnreadableCapsules(t *testing.T) {
	t.Parallel()
	nested := func(depth int) string {
		return string(base().With("x", raw(strings.Repeat("[", depth-1)+strings.Repeat("]", depth-1))).Sealed())
	}
	for input, want := range map[string]string{
		`[]`: "1:not_an_object", `null`: "1:not_an_object", ``: "1:invalid_json", `{"a":1,"a":1}`: "1:invalid_json",
		nested(129): ":verifier_internal_error",
	} {
		c := capsule.Check([]byte(input))
		if wantCodes(t, input, c.Class1, want); c.Modes != (capsule.Modes{}) || c.Recomputed != "" {
			t.Errorf("%s has modes or an id", input)
		}
	}
	wantCodes(t, "at the depth limit", capsule.Check([]byte(nested(128))).Class1, "")
}

func TestFindingsAreBounded(t *testing.T) {
	t.Parallel()
	c := capsule.Check(base().With("references", slices.Repeat([]object{{}}, 50_000)).Sealed())
	if len(c.Class1) > 1100 || c.Class1.Err() == nil {
		t.Errorf("%d findings, error %v", len(c.Class1), c.Class1.Err())
	}
	late := append(slices.Repeat([]object{reference("other", "x")}, 2000), object{})
	if capsule.Check(base().With("references", late).Sealed()).Class1.Err() == nil {
		t.Error("an error after many notes was dropped")
	}
}

func TestWhatTheIDCovers(t *testing.T) {
	t.Parallel()
	for input, hashed := range map[string]string{
		`{"capsule_id":"ID","format_version":"4","canonicalization_id":"jcs","signature":"s","key_id":"k","chain":{},"n":null,"z":-0,"in":{"key_id":[]}}`: `{"canonicalization_id":"jcs","chain":{},"format_version":"4","in":{"key_id":[]},"n":null,"z":0}`,
		`{"capsule_id":"ID","format_version":"2","canonicalization_id":"jcs-n","chain":{"a":1},"n":null}`:                                                 `{"canonicalization_id":"jcs-n","format_version":"2"}`,
		`{"capsule_id":"ID","chain":{"a":1},"signature":"s","gone":{"a":{"b":null},"c":[]},"list":[null,{"a":null},[]],"kept":{"a":"","b":0,"c":false}}`:  `{"kept":{"a":"","b":0,"c":false},"list":[null,{},[]],"signature":"s"}`,
	} {
		c, want := capsule.Check([]byte(strings.Replace(input, "ID", someID, 1))), sha256.Sum256([]byte(hashed))
		if c.Recomputed != hex.EncodeToString(want[:]) || !c.Class1.Has("capsule_id_mismatch") {
			t.Errorf("%s: id %s, findings %v; want the hash of %s", input, c.Recomputed, codes(c.Class1), hashed)
		}
	}
	wantCodes(t, "format 4 malformed id", capsule.Check(base().With("capsule_id", "x").JSON()).Class1, "1:capsule_id_malformed")
	wantCodes(t, "format 2 malformed id", capsule.Check(base().Format2().With("capsule_id", "x").JSON()).Class1, "1:capsule_id_malformed 2:capsule_id_mismatch")
	wantCodes(t, "no id", capsule.Check(base().JSON()).Class1, "1:missing_required_field")

	one, other := capsule.Check(base().Format2().After(someID, "follows").Sealed()), capsule.Check(base().Format2().After(someID, "confirms").Sealed())
	if one.ID != other.ID || one.Document == other.Document {
		t.Error("two format 2 chains must share an id and differ as documents")
	}
}

func TestDerivedModes(t *testing.T) {
	t.Parallel()
	bilateral := func(substantive any) doc {
		return base().With("cross_party", object{"counterparty_ref": someID, "correlator": "c", "substantive": substantive})
	}
	corroborated := backfilled().With("references", []doc{doc(reference("tsa", "x")).With("citation_purpose", "corroborates_source_time")})
	for i, c := range []struct {
		doc  doc
		want capsule.Modes
	}{
		{base().Without("effect"), capsule.Modes{Effect: "not_applicable"}},
		{base().With("effect/status", "planned"), capsule.Modes{Effect: "not_applicable"}},
		{base().With("effect/status", "odd"), capsule.Modes{Effect: "dispatched_unconfirmed"}},
		{base().Without("effect/response_digest"), capsule.Modes{Effect: "dispatched_unconfirmed"}},
		{base().With("chain", object{}).With("assurance/ledger_mode", "anchored"), capsule.Modes{Ledger: "chained"}},
		{base().With("cross_party", object{"substantive": true}), capsule.Modes{CrossPartyRung: "unilateral_fallback"}},
		{bilateral("true"), capsule.Modes{CrossPartyRung: "acknowledged_receipt"}},
		{bilateral(true), capsule.Modes{CrossPartyRung: "full_bilateral"}},
		{backfilled().With("provenance_mode/time_rung", "witnessed"), capsule.Modes{Provenance: "backfilled", TimeRung: "self_attested"}},
		{corroborated, capsule.Modes{Provenance: "backfilled", TimeRung: "witnessed"}},
	} {
		c.want.Effect, c.want.Attestation, c.want.Ledger = cmp.Or(c.want.Effect, "confirmed"), "self_attested", cmp.Or(c.want.Ledger, "standalone")
		if got := capsule.Check(c.doc.Sealed()).Modes; got != c.want {
			t.Errorf("case %d: got %+v, want %+v", i, got, c.want)
		}
	}
}
