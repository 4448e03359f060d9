package policy

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net/netip"
	"slices"
	"strings"
)

var oidNameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}

// permitsCommonName reports whether a CA may vouch for a name that a leaf gives
// only as its common name. Such a name has no type. So under a CA with name
// constraints it must be a host name that the DNS constraints admit; a URI or an
// address belongs in an alternative name, where its own constraints apply.
func permitsCommonName(ca *x509.Certificate, name string) bool {
	if !slices.ContainsFunc(ca.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oidNameConstraints) }) {
		return true
	}
	if _, err := netip.ParseAddr(name); err == nil || !isHostName(name) {
		return false
	}
	covers := func(constraint string) bool { return withinDomain(name, constraint) }
	if slices.ContainsFunc(ca.ExcludedDNSDomains, covers) {
		return false
	}
	limitedToOtherNames := len(ca.PermittedURIDomains)+len(ca.PermittedEmailAddresses)+len(ca.PermittedIPRanges) > 0
	if len(ca.PermittedDNSDomains) == 0 {
		return !limitedToOtherNames
	}
	return slices.ContainsFunc(ca.PermittedDNSDomains, covers)
}

func isHostName(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
	return !slices.ContainsFunc(strings.Split(name, "."), func(label string) bool { return label == "" || strings.Trim(label, allowed) != "" })
}

// withinDomain follows RFC 5280: a constraint covers itself and what is below
// it, and one with a leading dot only what is below.
func withinDomain(name, constraint string) bool {
	name, constraint = strings.ToLower(name), strings.ToLower(constraint)
	if constraint == "" || strings.HasPrefix(constraint, ".") {
		return strings.HasSuffix(name, constraint)
	}
	return name == constraint || strings.HasSuffix(name, "."+constraint)
}
