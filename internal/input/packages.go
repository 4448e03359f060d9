package input

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/internal/files"
)

// packageName says which of the capsule SDKs' packages a JSON value is, or "".
// Each wraps capsules in proofs or disclosed values that nothing here checks.
func packageName(data []byte) string {
	var members struct {
		FormatVersion    jsontext.Value `json:"format_version"`
		BundleKind       jsontext.Value `json:"bundle_kind"`
		BundleVersion    jsontext.Value `json:"bundle_version"`
		Capsule          jsontext.Value `json:"capsule"`
		DisclosureRecord jsontext.Value `json:"disclosure_record"`
	}
	switch err := json.Unmarshal(data, &members); {
	case err != nil, members.FormatVersion != nil:
		return ""
	case members.BundleKind != nil, members.BundleVersion != nil:
		return `an evidence bundle, with capsules under "records"`
	case members.Capsule.Kind() == '{':
		return `a disclosure envelope, with a capsule under "capsule"`
	case members.DisclosureRecord.Kind() == '{':
		return `a set of disclosure envelopes, with capsules under "envelopes"`
	}
	return ""
}

// refusePackages names a file that holds nothing but packages. Among capsules, a
// package fails as any other wrong line does, so that it hides none of them.
func refusePackages(items []Item) error {
	if slices.ContainsFunc(items, func(item Item) bool { return packageName(item.Data) == "" }) {
		return nil
	}
	return fmt.Errorf("%s is %s; logctl does not read this SDK format, so check it with the SDK, or take the capsules out", items[0].File, packageName(items[0].Data))
}

// RefusePackage returns the error that Read gives a file's content if that is
// one of the capsule SDKs' evidence bundles or disclosure envelopes, or else nil.
func RefusePackage(path string, data []byte) error {
	text, notText := files.Decode(data)
	source := Source{Items: Split(path, text, 1)}
	if notText != nil || len(source.Items) == 0 {
		return nil //nolint:nilerr // every package is JSON text
	}
	return source.classify()
}
