package capsule

import (
	"encoding/hex"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

// maxNumberFindings bounds each kind of finding about forbidden numbers.
const maxNumberFindings = 64

// class1 runs the checks in the order that the draft fixes for their findings.
func (k *checker) class1() {
	references := k.references()
	appendReferences := func(check finding.Check) {
		for _, f := range references {
			if f.Check == check {
				k.Class1 = append(k.Class1, f)
			}
		}
	}
	k.structure()
	k.numbers()
	k.dispositionStructure()
	k.memberTypes()
	appendReferences("1")
	k.identity()
	k.effectRules()
	k.chainStructure()
	appendReferences("6")
	k.overclaims()
	k.registryValues()
	appendReferences("8")
	k.provenanceMode()
	k.topLevelValue("domain", domains)
	k.topLevelValue("provenance", provenances)
}

// block returns a top-level member, hiding the one that format 2 does not know.
func (k *checker) block(name string) *jcs.Value {
	if name == "provenance_mode" && !k.Format4 {
		return nil
	}
	return k.doc.Get(name)
}

func (k *checker) structure() {
	f := &k.Class1
	for _, name := range []string{"spec_version", "format_version", "capsule_id", "action_id", "action_type", "operator", "developer", "timestamp"} {
		if v := k.doc.Get(name); v == nil {
			f.Fail("1", "missing_required_field", "%s is required", name)
		} else if !v.Is(jcs.String) {
			f.Fail("1", "field_not_string", "%s must be a string", name)
		}
	}
	if id := k.doc.Get("capsule_id"); id.IsSet() && !isHex64(id) {
		f.Fail("1", "capsule_id_malformed", "capsule_id must be 64 lowercase hex digits")
	}
	if k.doc.Get("action_type").IsSet() && k.ActionType != "fyi" && k.ActionType != "decide" {
		f.Fail("1", "action_type_invalid", "action_type must be fyi or decide")
	}
	version, scheme := k.doc.Get("format_version"), k.doc.Get("canonicalization_id")
	switch {
	case !version.Is(jcs.String), version.Text == "2" && !k.Format4:
	case version.Text != "4":
		f.Fail("1", "unsupported_format_version", `format_version %.20q is not supported: want "4", or "2" with canonicalization_id "jcs-n" or none`, version.Text)
	case scheme == nil:
		f.Fail("1", "canonicalization_id_missing", `format 4 requires canonicalization_id "jcs"`)
	case !scheme.Is(jcs.String):
		f.Fail("1", "canonicalization_id_not_string", "canonicalization_id must be a string")
	case scheme.Text != "jcs":
		f.Fail("1", "canonicalization_profile_mismatch", `canonicalization_id is %.20q, want "jcs"`, scheme.Text)
	}
	for _, name := range []string{"effect", "assurance", "disposition", "chain", "cross_party", "self_reported_reasoning", "provenance_mode"} {
		if v := k.block(name); v != nil && !v.Is(jcs.Object) {
			f.Fail("1", "block_not_object", "%s must be an object", name)
		}
	}
	for _, name := range []string{"domain", "provenance"} {
		if v := k.doc.Get(name); v != nil && !v.Is(jcs.String) {
			f.Fail("1", name+"_not_string", "%s must be a string", name)
		}
	}
	if v := k.doc.Get("constraints"); v != nil && !v.Is(jcs.Array) {
		f.Fail("1", "constraints_not_array", "constraints must be an array")
	}
}

func (k *checker) numbers() {
	var floats, integers finding.List
	for _, n := range k.doc.InexactNumbers() {
		if n.IsFloat() && len(floats) < maxNumberFindings {
			floats.Fail("1", "float_in_digest_field", "member %.80q holds the float %.40s; write it as a string", n.Name, n.Text)
		} else if !n.IsFloat() && len(integers) < maxNumberFindings {
			integers.Fail("1", "unsafe_integer_in_digest_field", "member %.80q holds %.40s, beyond ±(2^53-1); write it as a string", n.Name, n.Text)
		}
	}
	k.Class1 = append(append(k.Class1, floats...), integers...)
}

func (k *checker) dispositionStructure() {
	if k.disposition == nil {
		return
	}
	f := &k.Class1
	switch approver := k.disposition.Get("approver"); {
	case !approver.IsSet():
		f.Fail("1", "missing_required_field", "disposition.approver is required")
	case !approver.Is(jcs.String):
		f.Fail("1", "field_not_string", "disposition.approver must be a string")
	case !slices.Contains(approvers, approver.Text):
		f.Fail("1", "approver_invalid", "disposition.approver is %.40q, want human, policy or counterparty", approver.Text)
	}
	if k.disposition.Get("decision") == nil {
		f.Fail("1", "missing_required_field", "disposition.decision is required")
	}
	if human := k.disposition.Get("human_disposed"); !human.Is(jcs.Bool) {
		f.Fail("1", "field_not_bool", "disposition.human_disposed must be true or false")
	} else if human.IsTrue() && k.Approver != "human" {
		f.Warn("", "dishonest_human_disposed", "human_disposed is true but the approver is not human")
	}
}

func (k *checker) memberTypes() {
	// Format 2 treats null as absent.
	wrong := func(v *jcs.Value) bool { return v != nil && !v.Is(jcs.String) && (k.Format4 || v.IsSet()) }
	if wrong(k.doc.Get("epoch_id")) {
		k.Class1.Fail("1", "field_not_string", "epoch_id must be a string")
	}
	for _, row := range stringMembers {
		block := k.block(row.block)
		for _, member := range row.members {
			if wrong(block.Get(member)) {
				k.Class1.Fail("1", "field_not_string", "%s.%s must be a string", row.block, member)
			}
		}
	}
}

func (k *checker) identity() {
	carried := k.doc.Get("capsule_id")
	var hashed *jcs.Value
	switch {
	case !k.Format4 && carried.IsSet():
		hashed = k.doc.Without("capsule_id", "chain")
		*hashed = dropEmptyMembers(*hashed)
		// This fails only on a forbidden number, which has failed check 1.
		k.Document, _ = k.doc.Without("signature", "key_id").Digest()
	case isHex64(carried) && k.doc.Get("format_version").Str() == "4" && k.doc.Get("canonicalization_id").Str() == "jcs":
		hashed = k.doc.Without("capsule_id", "signature", "key_id")
	}
	if hashed == nil || len(hashed.InexactNumbers()) > 0 {
		return
	}
	digest, err := hashed.Digest()
	if err != nil {
		k.Class1.Fail("2", "capsule_id_uncomputable", "%v", err)
	} else if k.Recomputed = hex.EncodeToString(digest[:]); k.Recomputed != k.ID {
		k.Class1.Fail("2", "capsule_id_mismatch", "the content hashes to %s, not to its capsule_id", k.Recomputed)
	}
}

// dropEmptyMembers is format 2's normalization: innermost first, members that
// are null, [] or {} go. Array elements stay.
func dropEmptyMembers(v jcs.Value) jcs.Value {
	items := make([]jcs.Value, 0, len(v.Items))
	for _, item := range v.Items {
		item = dropEmptyMembers(item)
		empty := item.Kind == jcs.Null || (item.Kind == jcs.Array || item.Kind == jcs.Object) && len(item.Items) == 0
		if v.Kind == jcs.Array || !empty {
			items = append(items, item)
		}
	}
	v.Items = items
	return v
}

func (k *checker) effectRules() {
	f := &k.Class1
	if k.EffectStatus == "confirmed" && k.Modes.Effect != Confirmed {
		f.Fail("3", "confirmed_without_response", "a confirmed effect needs a response_digest of 64 hex digits")
	}
	dispatched := k.Modes.Effect != NotApplicable
	if dispatched && slices.Contains(neverDispatchVerdicts, k.VerdictClass) {
		f.Fail("4", "verdict_effect_conflict", "verdict %s never dispatches, but the effect is %s", k.VerdictClass, k.Modes.Effect)
	}
	if attested := k.effect.Get("effect_attestation").IsSet(); attested && !dispatched {
		f.Fail("5", "effect_attestation_present", "an effect that was not dispatched cannot have an effect_attestation")
	} else if !attested && dispatched {
		f.Fail("5", "effect_attestation_missing", "a dispatched effect needs an effect_attestation")
	}
}

func (k *checker) chainStructure() {
	if k.chain == nil {
		return
	}
	if !isHex64(k.chain.Get("parent_capsule_id")) {
		k.Class1.Fail("6", "chain_parent_malformed", "chain.parent_capsule_id must be 64 lowercase hex digits")
	}
	if k.chain.Get("relation") == nil {
		k.Class1.Fail("6", "missing_required_field", "chain.relation is required")
	}
	k.storeSlot = len(k.Class1)
	k.Class1.Note("6", "chain_check_store_level", "the parent was not looked up, since there is no ledger to look in")
}

func (k *checker) overclaims() {
	claim := func(member string, severity finding.Severity, derived string, ladder ...string) {
		claimed := k.assurance.Get(member).Str()
		if slices.Index(ladder, claimed) > max(slices.Index(ladder, derived), 0) {
			k.Class1.Add("7", severity, "assurance_overclaim", "the capsule claims %s %s, which its own bytes do not show", member, claimed)
		}
	}
	claim("effect_mode", finding.Error, k.Modes.Effect, DispatchedUnconfirmed, Confirmed)
	claim("attestation_mode", finding.Info, k.Modes.Attestation, SelfAttested, Anchored)
	claim("ledger_mode", finding.Info, k.Modes.Ledger, Standalone, Chained, Anchored)
	claim("cross_party_rung", finding.Info, k.Modes.CrossPartyRung, crossPartyRungs...)
}

func (k *checker) registryValues() {
	for _, registry := range registries {
		v := k.doc.Get(registry.block).Get(registry.member)
		if !v.Is(jcs.String) || slices.Contains(registry.values, v.Text) {
			continue
		}
		k.Class1.Note("8", "unknown_registry_value", "%s.%s %.80q is not a registered value", registry.block, registry.member, v.Text)
		if registry.member == "effect_attestation" {
			k.Class1.Note("8", "effect_attestation_graded_floor", "an unknown effect_attestation counts as runtime_claimed at most")
		}
	}
}

func (k *checker) topLevelValue(name string, known []string) {
	if v := k.doc.Get(name); v.Is(jcs.String) && !slices.Contains(known, v.Text) && !strings.HasPrefix(v.Text, "x-") {
		k.Class1.Note("", name+"_unknown_value", "%s %.80q is not a registered value", name, v.Text)
	}
}
