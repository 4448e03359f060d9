package keys

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spiffe/go-spiffe/v2/bundle/spiffebundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

var errNoSigningOperation = errors.New(`its key_ops has neither "sign" nor "verify"`)

// CheckUse returns an error if a JWK says that it is not for signatures. It is
// for the keys that a user chooses to trust. FromJWK does not call it, because
// what a log has admitted must stay admissible.
func CheckUse(jwk *jcs.Value) error {
	if use := jwk.Get("use"); use.IsSet() && use.Str() != "sig" {
		return fmt.Errorf("its use is %.40q, not \"sig\"", use.Str())
	}
	isSigning := func(operation jcs.Value) bool { return operation.Str() == "sign" || operation.Str() == "verify" }
	if operations := jwk.Get("key_ops"); operations.IsSet() && !slices.ContainsFunc(operations.Elements(), isSigning) {
		return errNoSigningOperation
	}
	return nil
}

// isSPIFFEBundle tells a SPIFFE bundle from any other JWK set.
func isSPIFFEBundle(set *jcs.Value) bool {
	isForSVIDs := func(jwk jcs.Value) bool { return strings.HasSuffix(jwk.Get("use").Str(), "-svid") }
	return set.Get("spiffe_sequence") != nil || set.Get("spiffe_refresh_hint") != nil || slices.ContainsFunc(set.Get("keys").Elements(), isForSVIDs)
}

// spiffeRoot returns the certificate of an x509-svid entry. go-spiffe gets the
// entry alone, since it refuses a whole bundle for a fault in one that is of no
// use here.
func spiffeRoot(jwk *jcs.Value) (*x509.Certificate, error) {
	entry, err := jwk.Canonical()
	if err != nil {
		return nil, err
	}
	// The format does not name its trust domain.
	bundle, err := spiffebundle.Parse(spiffeid.TrustDomain{}, fmt.Appendf(nil, `{"keys":[%s]}`, entry))
	if err != nil || len(bundle.X509Authorities()) != 1 || !bundle.X509Authorities()[0].IsCA {
		return nil, errors.New("an x509-svid entry must hold one CA certificate, and that certificate's key")
	}
	return bundle.X509Authorities()[0], nil
}
