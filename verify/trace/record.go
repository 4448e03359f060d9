// Package trace verifies TRACE v0.2 records and their parent-linked chains.
package trace

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"

	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Profile is the eat_profile of a v0.2 record.
const Profile = "tag:agentrust-io.com,2026:trace-v0.2"

// Record is a well-formed record.
type Record struct {
	Subject, DataClass string
	IssuedAt           int64
	Key                *keys.Public // cnf.jwk, which proves nothing until it is pinned
	// Parent and Credential are empty on a chain's root.
	Parent, Credential string

	digests   []string // of the whole record, with their prefixes
	signature bool     // whether it verifies under Key
}

// Sniff reports whether a JSON value looks like a record of any version.
func Sniff(v *jcs.Value) bool { return v.Get("eat_profile") != nil }

// Parse checks the form of a record. Its error is a *finding.Finding.
func Parse(data []byte) (*Record, error) {
	v, err := jcs.Parse(data)
	if err != nil {
		return nil, finding.Errorf(finding.Trace, "record_malformed", "%v", err)
	} else if problem := checkSchema(v); problem != "" {
		return nil, finding.Errorf(finding.Trace, "record_malformed", "the record %s", problem)
	}
	link := v.Get("delegation")
	r := &Record{
		Subject: v.Get("subject").Str(), DataClass: v.Get("data_class").Str(),
		Parent: link.Get("parent_record_hash").Str(), Credential: link.Get("credential_id").Str(),
	}
	r.IssuedAt, _ = v.Get("iat").Int()
	if r.Key, err = keys.FromJWK(v.Get("cnf").Get("jwk")); err != nil {
		return nil, finding.Errorf(finding.Trace, keys.FaultCode(err), "cnf.jwk: %v", err)
	}
	signature, err := keys.DecodeBase64(v.Get("signature").Str())
	if err != nil {
		return nil, finding.Errorf(finding.Trace, "base64url_invalid", "signature is %v", err)
	}
	whole, err := v.Canonical()
	signed, problem := v.Without("signature").Canonical()
	if err := errors.Join(err, problem); err != nil {
		return nil, finding.Errorf(finding.Trace, "record_malformed", "%v", err)
	}
	short, long := sha256.Sum256(whole), sha512.Sum384(whole)
	r.digests = []string{"sha256:" + hex.EncodeToString(short[:]), "sha384:" + hex.EncodeToString(long[:])}
	r.signature = r.Key.Verify(signed, signature)
	return r, nil
}
