package capsule

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// provenanceMode is check 9: whether a record was written at the time or
// imported later, and what backs an import's time.
func (k *checker) provenanceMode() {
	block := k.block("provenance_mode")
	if !block.Is(jcs.Object) {
		return
	}
	importMembers := []string{"source_ref", "source_asserted_at", "import_batch", "imported_at"}
	switch mode := block.Get("mode").Str(); mode {
	case "contemporaneous":
		k.Modes.Provenance = mode
		if slices.ContainsFunc(append(importMembers, "time_rung"), func(name string) bool { return block.Get(name).IsSet() }) {
			k.Class1.Fail("9", "provenance_mode_invalid", "a contemporaneous record cannot describe an import")
		}
	case "backfilled":
		k.Modes.Provenance = mode
		for _, name := range importMembers {
			if v := block.Get(name); !v.IsSet() || v.Is(jcs.String) && v.Text == "" {
				k.Class1.Fail("9", "provenance_mode_missing_required_field", "a backfilled record needs provenance_mode.%s", name)
			}
		}
		k.backfill(block)
	default:
		k.Class1.Fail("9", "provenance_mode_invalid", "provenance_mode.mode must be contemporaneous or backfilled")
	}
}

func (k *checker) backfill(block *jcs.Value) {
	f := &k.Class1
	if source := block.Get("source_ref"); source.Is(jcs.Object) {
		for _, name := range missingDigestMembers(source) {
			f.Fail("9", "provenance_mode_source_ref_malformed", "provenance_mode.source_ref.%s must be a non-empty string", name)
		}
	} else if source != nil {
		f.Fail("9", "provenance_mode_source_ref_malformed", "provenance_mode.source_ref must be an object")
	}
	imported, asserted := block.Get("imported_at"), block.Get("source_asserted_at")
	if imported.Is(jcs.String) && asserted.Is(jcs.String) && imported.Text == asserted.Text {
		f.Fail("9", "provenance_time_laundering_shape", "imported_at equals source_asserted_at, which makes an import look contemporaneous")
	}
	rung := block.Get("time_rung")
	if rung.IsSet() && rung.Str() != SelfAttested && rung.Str() != "witnessed" {
		f.Fail("9", "provenance_mode_invalid", "provenance_mode.time_rung must be self_attested or witnessed")
	}
	k.Modes.TimeRung = SelfAttested
	if slices.ContainsFunc(k.doc.Get("references").Elements(), func(ref jcs.Value) bool {
		return ref.Get("citation_purpose").Str() == "corroborates_source_time" && len(missingDigestMembers(&ref)) == 0
	}) {
		k.Modes.TimeRung = "witnessed"
	} else if rung.Str() == "witnessed" {
		f.Fail("9", "provenance_time_rung_overclaim", "time_rung claims witnessed, but no reference corroborates the source's time")
	}
}
