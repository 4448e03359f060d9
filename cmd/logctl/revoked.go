package main

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/revoked"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// knownKeys are the keys that verify was given. Only they give a text kid a meaning.
type knownKeys struct {
	byID     map[string][]*keys.Public
	policies []*policy.Policy
}

func (k *knownKeys) add(list ...*keys.Public) {
	if k.byID == nil {
		k.byID = map[string][]*keys.Public{}
	}
	for _, key := range list {
		if key != nil && key.ID != "" {
			k.byID[key.ID] = append(k.byID[key.ID], key)
		}
	}
}

// addCertificate knows a key by its certificate's fingerprint, since a root need not travel with statements.
func (k *knownKeys) addCertificate(der []byte) {
	certificate, err := x509.ParseCertificate(der)
	if err != nil {
		return
	}
	if key, err := keys.NewPublic(certificate.PublicKey); err == nil {
		fingerprint := sha256.Sum256(der)
		key.ID = string(fingerprint[:])
		k.add(key)
	}
}

// addTrust takes a file that Verifier.AddTrust has accepted.
func (k *knownKeys) addTrust(path string, data []byte) error {
	if s, err := statement.Parse(data); err == nil {
		if s.ContentType == statement.TypeLog {
			return nil
		}
		p, err := policy.Parse(s.Payload)
		if err != nil {
			return err
		}
		k.policies = append(k.policies, p)
		for _, grant := range p.Issuers {
			k.addCertificate(slices.Concat(grant.X509Root, grant.SPIFFERoot))
		}
		return nil
	}
	bundle, err := keys.ParseBundle(data)
	if err != nil {
		return err
	}
	warnSkippedKeys(path, bundle)
	k.add(bundle.Keys...)
	for _, certificate := range bundle.Certificates {
		k.addCertificate(certificate.Raw)
	}
	for _, skipped := range bundle.Skipped {
		k.add(skipped.Key)
	}
	return nil
}

func (k *knownKeys) withID(kid string) []*keys.Public {
	found := slices.Clone(k.byID[kid])
	for _, p := range k.policies {
		if key := p.Key([]byte(kid)); key != nil {
			found = append(found, key)
		}
	}
	return found
}

// loadRevoked comes after everything that adds to f.known.
func (f *evidenceFlags) loadRevoked(v *verify.Verifier) error {
	for _, key := range v.LogKeys {
		f.known.add(key.Public)
	}
	for _, path := range f.Revoked {
		data, err := files.Parse(path, func(data []byte) ([]byte, error) { return data, nil })
		if err != nil {
			return err
		}
		names, skipped, err := revoked.Parse(path, data, f.known.withID)
		if err != nil {
			return err
		}
		for _, entry := range skipped {
			warn("%s: skipped %s", path, entry)
		}
		if len(names) == 0 { // which is also what a failed download leaves
			warn("%s revokes no key", path)
		}
		v.Trust.Revoke(names...) // even none: an empty list is still a list
		for _, key := range v.LogKeys {
			if slices.Contains(names, key.Public.Thumbprint.String()) {
				return fmt.Errorf("%s revokes key %v, which --log-key trusts", path, key.Public.Thumbprint)
			}
		}
	}
	return nil
}
