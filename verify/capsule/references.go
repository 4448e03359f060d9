package capsule

import (
	"slices"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

const (
	ownReferenceType = "agent-action-capsule"
	// maxReferenceFindings ends the list once it holds an error. Three bytes
	// of input can make three findings.
	maxReferenceFindings = 1024
)

// references returns the findings about format 4's references, which belong
// to checks 1, 6 and 8.
func (k *checker) references() (f finding.List) {
	references := k.doc.Get("references")
	if references == nil || k.doc.Get("format_version").Str() != "4" {
		return nil
	} else if !references.Is(jcs.Array) {
		f.Fail("1", "references_malformed", "references must be an array")
	}
	failed := false
	for i, ref := range references.Elements() {
		before := len(f)
		if ref.Is(jcs.Object) {
			k.reference(&f, i, &ref)
		} else {
			f.Fail("1", "reference_malformed", "references[%d] must be an object", i)
		}
		if failed = failed || f[before:].Err() != nil; failed && len(f) >= maxReferenceFindings {
			break
		}
	}
	return f
}

func (k *checker) reference(f *finding.List, i int, ref *jcs.Value) {
	missing := missingDigestMembers(ref)
	for _, name := range missing {
		f.Fail("1", "reference_malformed", "references[%d].%s must be a non-empty string", i, name)
	}
	kind, digest := ref.Get("type").Str(), ref.Get("digest")
	if kind == ownReferenceType && ref.Get("digest_alg").Str() == "SHA-256" && digest.Str() != "" {
		if !isHex64(digest) {
			f.Fail("1", "reference_malformed", "references[%d].digest must be a capsule id", i)
		}
		if digest.Text == k.Parent {
			f.Fail("6", "reference_duplicates_chain_parent", "references[%d] repeats the chain's parent", i)
		}
	}
	if len(missing) == 0 && kind != ownReferenceType {
		f.Note("8", "reference_type_unresolved", "references[%d] has type %.80q, which was not resolved", i, kind)
	}
	if purpose := ref.Get("citation_purpose"); purpose != nil && purpose.Str() == "" {
		f.Fail("1", "reference_malformed", "references[%d].citation_purpose must be a non-empty string", i)
	} else if purpose != nil && !slices.Contains(citationPurposes, purpose.Text) {
		f.Note("8", "unknown_registry_value", "references[%d].citation_purpose %.80q is not a registered value", i, purpose.Text)
	}
	if v := ref.Get("retention"); v != nil {
		retention(f, i, v)
	}
	if coordinates := ref.Get("log_coordinates"); coordinates.Is(jcs.Object) {
		for _, name := range []string{"log_id", "leaf_index", "inclusion_proof"} {
			if !coordinates.Get(name).IsSet() {
				f.Fail("1", "reference_log_coordinates_malformed", "references[%d].log_coordinates.%s is required", i, name)
			}
		}
	} else if coordinates != nil {
		f.Fail("1", "reference_log_coordinates_malformed", "references[%d].log_coordinates must be an object", i)
	}
}

func retention(f *finding.List, i int, v *jcs.Value) {
	if !v.Is(jcs.Object) {
		f.Fail("1", "field_not_object", "references[%d].retention must be an object", i)
		return
	}
	for _, name := range []string{"declarant", "retained_until", "not_retained_after"} {
		if member := v.Get(name); name == "declarant" && !member.IsSet() {
			f.Fail("1", "missing_required_field", "references[%d].retention.declarant is required", i)
		} else if member != nil && !member.Is(jcs.String) {
			f.Fail("1", "field_not_string", "references[%d].retention.%s must be a string", i, name)
		}
	}
	if v.Get("retained_until") == nil && v.Get("not_retained_after") == nil {
		f.Fail("1", "retention_empty", "references[%d].retention needs retained_until or not_retained_after", i)
	}
}

func missingDigestMembers(ref *jcs.Value) []string {
	return slices.DeleteFunc(slices.Clone(digestMembers), func(name string) bool { return ref.Get(name).Str() != "" })
}
