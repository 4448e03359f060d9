package trace

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

// A rule checks one value and says what is wrong with it, or "".
type rule func(v *jcs.Value) string

// members maps names to rules. A name that ends in ? is optional.
type members map[string]rule

func object(allowed members) rule {
	names := slices.Sorted(maps.Keys(allowed)) // so that one record always gets one message
	return func(v *jcs.Value) string {
		if !v.Is(jcs.Object) {
			return "must be an object"
		}
		for _, member := range v.Items {
			check := allowed[member.Name]
			if check == nil {
				check = allowed[member.Name+"?"]
			}
			if check == nil || strings.HasSuffix(member.Name, "?") {
				return fmt.Sprintf("has the unknown member %.80q", member.Name)
			} else if problem := check(&member); problem != "" {
				return member.Name + " " + problem
			}
		}
		for _, name := range names {
			if !strings.HasSuffix(name, "?") && v.Get(name) == nil {
				return "lacks " + name
			}
		}
		return ""
	}
}

func array(element rule) rule {
	return func(v *jcs.Value) string {
		if !v.Is(jcs.Array) {
			return "must be an array"
		}
		for _, item := range v.Items {
			if problem := element(&item); problem != "" {
				return problem
			}
		}
		return ""
	}
}

func expect(want string, holds func(v *jcs.Value) bool) rule {
	return func(v *jcs.Value) string {
		if holds(v) {
			return ""
		}
		return "must be " + want
	}
}

func oneOf(values ...string) rule {
	return expect("one of "+strings.Join(values, ", "), func(v *jcs.Value) bool { return slices.Contains(values, v.Str()) })
}

func pattern(want, expression string) rule {
	compiled := regexp.MustCompile(expression)
	return expect(want, func(v *jcs.Value) bool { return compiled.MatchString(v.Str()) })
}

func integer(low, high int64) rule {
	return expect(fmt.Sprintf("an integer from %d to %d", low, high), func(v *jcs.Value) bool {
		n, exact := v.Int()
		return exact && low <= n && n <= high
	})
}

var (
	text     = expect("a string", func(v *jcs.Value) bool { return v.Is(jcs.String) })
	name     = expect("a non-empty string", func(v *jcs.Value) bool { return v.Str() != "" })
	uri      = pattern("a URI", `^[A-Za-z][A-Za-z0-9+.-]*:\S*$`)
	digest   = pattern("a sha256: or sha384: digest", `^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96})$`)
	unixTime = integer(1_700_000_000, jcs.MaxSafeInteger)
	depth    = oneOf("surface", "builder", "transitive")

	recordSchema = object(members{
		"eat_profile": oneOf(Profile),
		"iat":         unixTime,
		"subject":     pattern("a spiffe:// or did: name", `^(spiffe://[^/]+/.+|did:[a-z0-9]+:.+)$`),
		"data_class":  text,
		"signature":   name,
		"cnf":         object(members{"jwk": expect("an object", func(v *jcs.Value) bool { return v.Is(jcs.Object) })}),
		"model":       object(members{"provider": text, "model_id": text, "version?": text, "weights_digest?": digest, "aibom_uri?": uri}),
		"runtime": object(members{
			"platform": oneOf(softwareOnly, "tpm2", "intel-tdx", "amd-sev-snp", "azure-cvm-sev-snp", "arm-cca", "aws-nitro",
				"google-confidential-space", "nvidia-h100", "nvidia-blackwell"),
			"measurement": digest, "rim_uri?": uri, "nonce?": text, "firmware_version?": text,
		}),
		"policy": object(members{
			"bundle_hash": digest, "enforcement_mode": oneOf("enforce", "advisory", "silent", "declared"), "version?": text, "policy_uri?": uri,
		}),
		"build_provenance": object(members{
			"slsa_level": integer(0, 3), "digest": digest, "builder?": text, "provenance_uri?": uri, "provenance_depth?": depth,
		}),
		"appraisal": object(members{
			"status": oneOf("affirming", "warning", "contraindicated", "none"), "verifier": uri, "policy_ref?": uri,
			"timestamp?": integer(-jcs.MaxSafeInteger, jcs.MaxSafeInteger), "provenance_depth_verified?": depth, "method?": oneOf("re-execution"),
			"re_execution?": object(members{
				"outcome": oneOf("reproduced", "diverged", "not-attempted"), "observed_digest?": digest, "reason?": name, "verifier_code_identity?": digest,
			}),
		}),
		"transparency?":    uri,
		"delegation?":      object(members{"parent_record_hash": digest, "credential_id": name}),
		"tool_transcript?": object(members{"hash": digest, "call_count?": integer(0, jcs.MaxSafeInteger), "transcript_uri?": uri}),
		"origin?": object(members{
			"kind": oneOf("self", "third-party-control-plane", "log-import"), "producer": name, "source_event_id?": name, "ingested_at?": unixTime,
		}),
		"references?": array(object(members{"rel": name, "id": name, "resolver": name, "retention?": name, "digest?": digest})),
		"reproducibility?": object(members{
			"function": name, "code_identity": digest, "code_resolver?": name, "transcript_digest": digest,
			"input_closure": array(object(members{"id": name, "digest": digest, "resolver": name})),
		}),
	})
)

const softwareOnly = "software-only"

// checkSchema returns what is wrong with a record's form, or "".
func checkSchema(v *jcs.Value) string {
	if problem := recordSchema(v); problem != "" {
		return problem
	}
	appraisal, origin := v.Get("appraisal"), v.Get("origin")
	rerun := appraisal.Get("re_execution")
	switch outcome := rerun.Get("outcome").Str(); {
	case len(v.InexactNumbers()) > 0:
		return "holds a number that is not an exact integer"
	case origin != nil && origin.Get("kind").Str() != "self" && v.Get("runtime").Get("platform").Str() != softwareOnly:
		return "comes from a third party, so it cannot claim a hardware platform"
	case (appraisal.Get("method") == nil) != (rerun == nil),
		outcome == "diverged" && rerun.Get("observed_digest") == nil,
		outcome == "not-attempted" && rerun.Get("reason") == nil:
		return "has an incomplete re-execution appraisal"
	}
	return ""
}
