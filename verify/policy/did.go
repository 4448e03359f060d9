package policy

import (
	"crypto"
	"crypto/x509"
	"net/url"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/verify/keys"
)

// matchesDID checks a did:x509 identifier, which is the fingerprint of a CA on
// the path and one or more conditions on the leaf.
func matchesDID(did string, path []*x509.Certificate) bool {
	parts := strings.Split(did, "::")
	anchored := slices.ContainsFunc(path[1:], func(ca *x509.Certificate) bool {
		for name, algorithm := range map[string]crypto.Hash{"sha256": crypto.SHA256, "sha384": crypto.SHA384, "sha512": crypto.SHA512} {
			hash := algorithm.New()
			hash.Write(ca.Raw)
			if parts[0] == "did:x509:0:"+name+":"+keys.EncodeBase64(hash.Sum(nil)) {
				return true
			}
		}
		return false
	})
	leaf, subject := path[0], path[0].Subject
	facts := map[string][]string{
		"subject:CN": {subject.CommonName}, "subject:O": subject.Organization, "subject:OU": subject.OrganizationalUnit,
		"subject:C": subject.Country, "subject:L": subject.Locality, "subject:ST": subject.Province, "subject:STREET": subject.StreetAddress,
		"san:dns": leaf.DNSNames, "san:email": leaf.EmailAddresses, "san:uri": uris(leaf),
	}
	for _, usage := range leaf.ExtKeyUsage {
		facts["eku:"] = append(facts["eku:"], usage.OID().String())
	}
	for _, usage := range leaf.UnknownExtKeyUsage {
		facts["eku:"] = append(facts["eku:"], usage.String())
	}
	for _, condition := range parts[1:] {
		fields := strings.Split(strings.Replace(condition, "eku:", "eku::", 1), ":")
		if len(fields) < 3 || len(fields)%2 == 0 {
			return false
		}
		for pair := range slices.Chunk(fields[1:], 2) {
			if value, err := url.PathUnescape(pair[1]); err != nil || !slices.Contains(facts[fields[0]+":"+pair[0]], value) {
				return false
			}
		}
	}
	return anchored && len(parts) > 1
}

// didNamesCommonName reports whether a did:x509 identifier has a condition on the common name.
func didNamesCommonName(did string) bool {
	conditions, isDID := strings.CutPrefix(did, "did:x509:")
	for condition := range strings.SplitSeq(conditions, "::") {
		if pairs, ok := strings.CutPrefix(condition, "subject:"); ok && isDID {
			for pair := range slices.Chunk(strings.Split(pairs, ":"), 2) {
				if pair[0] == "CN" {
					return true
				}
			}
		}
	}
	return false
}
