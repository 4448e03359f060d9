package capsule

import (
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The top-level members of the provenance binding.
const (
	MemberProvenance = "org.glyphzero.suradar.provenance"
	MemberDivergence = "org.glyphzero.suradar.divergence_class"
)

// Extension is what a capsule claims about its authority and its memory.
// Class 1 ignores all of it.
type Extension struct {
	Present            bool
	AuthzRef           string
	MemoryRoot         *keys.Digest
	QuarantineAttested *bool // true: nothing quarantined influenced the decision
	DivergenceClass    string
	// HasTwoReferences is set when disposition.authority stands beside authz_ref.
	HasTwoReferences bool
}

// extension reads the extension and runs PB-2 and PB-4, which need no evidence.
func (k *checker) extension() {
	e, object := &k.Extension, k.doc.Get(MemberProvenance)
	malformed := func(format string, args ...any) {
		k.Profile.Fail(finding.Provenance, "extension_malformed", format, args...)
	}
	text := func(v *jcs.Value) string {
		if v != nil && v.Str() == "" {
			malformed("%s must be a non-empty string", v.Name)
		}
		return v.Str()
	}
	if e.Present = object != nil || k.doc.Get(MemberDivergence) != nil; !e.Present {
		return
	}

	if object != nil && (!object.Is(jcs.Object) || len(object.Items) == 0) {
		malformed("%s must be an object with at least one member", MemberProvenance)
	} else if object != nil {
		for _, member := range object.Items {
			if member.Is(jcs.Object) || member.Is(jcs.Array) {
				malformed("%.80q has inner structure; the extension holds references only", member.Name)
				break
			}
		}
	}
	e.AuthzRef = text(object.Get("authz_ref"))
	if v := object.Get("memory_chain_root"); v != nil {
		if root, err := keys.ParseDigest(v.Str()); err != nil {
			malformed("memory_chain_root must be the unpadded base64url of 32 bytes")
		} else {
			e.MemoryRoot = &root
		}
	}
	if v := object.Get("quarantine_attested"); v.Is(jcs.Bool) {
		e.QuarantineAttested = new(v.IsTrue())
	} else if v != nil {
		malformed("quarantine_attested must be true or false")
	}
	e.DivergenceClass = text(k.doc.Get(MemberDivergence))
	if inner := text(object.Get("divergence_class")); e.DivergenceClass == "" {
		e.DivergenceClass = inner
	} else if inner != "" && inner != e.DivergenceClass {
		malformed("the capsule gives two different divergence classes")
	}

	authority := k.disposition.Get("authority")
	e.HasTwoReferences = authority.IsSet() && e.AuthzRef != ""
	if e.HasTwoReferences && authority.Str() != e.AuthzRef {
		k.Profile.Fail(finding.PB2, "authority_mismatch", "disposition.authority and authz_ref differ")
	}
	executed := k.VerdictClass == "executed" || k.VerdictClass == "" && k.Modes.Effect != NotApplicable
	if executed && e.DivergenceClass != "" {
		k.Profile.Fail(finding.PB4, "divergence_on_executed", "divergence class %.80q explains a stop, but the action went ahead", e.DivergenceClass)
	}
}
