package statement

import (
	"slices"
	"strings"
	"unicode"

	"github.com/capsulelog/capsulelog/verify/finding"
)

var ownTypes = []string{TypeCapsule, TypeCapsuleID, TypeOutcome, TypeMemoryRoot, TypeDelegation, TypePolicy, TypeLedger, TypeLog}

// CheckSpelling refuses a near spelling of a content type that has rules of its
// own. A reader would take such a statement for the real thing, though none of
// those rules had been applied to it.
func CheckSpelling(contentType string) error {
	if slices.Contains(ownTypes, contentType) {
		return nil
	}
	name := bareName(contentType)
	for _, own := range ownTypes {
		if name == bareName(own) {
			return finding.Errorf(finding.Format, "content_type_misspelt", "content type %.200q must be spelled %s", contentType, own)
		}
	}
	return nil
}

// bareName returns the letters and digits of a media type's subtype, without
// its parameters, registration tree and suffix.
func bareName(contentType string) string {
	name, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	if _, subtype, found := strings.Cut(name, "/"); found {
		name = subtype
	}
	name, _, _ = strings.Cut(strings.TrimSpace(name), "+")
	for _, tree := range []string{"vnd.", "prs.", "x.", "x-"} {
		name = strings.TrimPrefix(name, tree)
	}
	name = strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, name)
	return strings.TrimSuffix(name, "json") // a suffix whose plus sign was lost
}
