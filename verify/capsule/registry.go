package capsule

// Closed sets. Where the order matters, the lowest comes first.
var (
	openVerdicts = []string{"deferred", "needs_decision", "hitl_dispatched", "escalated", "blocked"}

	neverDispatchVerdicts = []string{
		"blocked", "hitl_dispatched", "denied", "engine_failure", "deferred", "needs_decision", "expired", "escalated", "resolved",
	}
	approvers       = []string{"human", "policy", "counterparty"}
	effectStatuses  = []string{"planned", "dispatched", "confirmed", "failed", "reverted"}
	crossPartyRungs = []string{"unilateral_fallback", "acknowledged_receipt", "full_bilateral"}
	digestMembers   = []string{"type", "digest_alg", "digest"}
)

// VerdictClasses lists the registered values of disposition.verdict_class.
func VerdictClasses() []string {
	return append([]string{"executed", "timeout", "errored", "epoch_boundary"}, neverDispatchVerdicts...)
}

// Open registries: a value outside them is noted and never fails.
var (
	registries = []struct {
		block, member string
		values        []string
	}{
		{"disposition", "verdict_class", VerdictClasses()},
		{"disposition", "decision", []string{"accept", "reject", "needs_input", "deferred"}},
		{"effect", "type", []string{"write_order", "send_payment", "inference_completion"}},
		{"effect", "irreversibility_class", []string{"two_way", "one_way_recoverable", "one_way_consequential", "one_way_terminal"}},
		{"effect", "effect_attestation", []string{"gate_executed", "runtime_claimed", "host_served_observed"}},
		{"chain", "relation", []string{"follows", "confirms", "supersedes", "epoch_opens", "duplicates"}},
	}
	citationPurposes = []string{
		"acted_on", "responds_to", "ran_under", "corroborates_source_time", "counterparty_half", "counterparty_inclusion",
	}
	domains     = []string{"action", "memory", "reasoning"}
	provenances = []string{"gate", "runtime", "collector"}
)

// stringMembers must be strings where they exist, in the order of their findings.
var stringMembers = []struct {
	block   string
	members []string
}{
	{"disposition", []string{"decision", "verdict_class"}},
	{"effect", []string{"status", "type", "irreversibility_class", "effect_attestation", "external_ref"}},
	{"chain", []string{"relation"}},
	{"cross_party", []string{"correlator"}},
	{"assurance", []string{"effect_mode", "attestation_mode", "ledger_mode", "cross_party_rung"}},
	{"provenance_mode", []string{"source_asserted_at", "import_batch", "imported_at"}},
}
