package keys

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/verify/jcs"
)

func (r *reader) readJSON(text []byte) error {
	doc, err := jcs.Parse(text)
	if err != nil {
		return errors.New("not a JWK: invalid JSON") // the parser's message could quote a secret
	}
	switch {
	case doc.Is(jcs.Array):
		return r.readJWKs(doc.Elements(), false)
	case doc.Get("keys") != nil && hasSecret(doc):
		return errSecret
	case doc.Get("keys") != nil:
		return r.readJWKs(doc.Get("keys").Elements(), isSPIFFEBundle(doc))
	case doc.Get("kty") != nil, hasSecret(doc):
		return r.readJWK(doc, nil)
	case doc.Get("pubkey_hex") != nil: // from /anchor/authority-pubkey
		raw, isHex := ParseHex64(strings.ToLower(doc.Get("pubkey_hex").Str()))
		if !isHex {
			return errors.New("pubkey_hex is not 64 hex digits")
		}
		return r.addPublic(ed25519.PublicKey(raw[:]))
	case strings.HasPrefix(doc.Get("id").Str(), "did:"):
		return r.readDID(doc)
	case doc.Get("x509_authorities") != nil:
		return r.readSPIREBundle(doc)
	case doc.Get("svids") != nil:
		return r.readSVIDs(doc)
	case doc.Get("ciphertext") != nil:
		return errJWE
	}
	return errors.New("this JSON is no JWK, JWK set, SPIFFE bundle or DID document")
}

func (r *reader) readJWKs(jwks []jcs.Value, inSPIFFEBundle bool) error {
	for i := range jwks {
		jwk := &jwks[i]
		r.part = fmt.Sprintf("key %d", i+1)
		var unfit error
		if inSPIFFEBundle {
			unfit = fmt.Errorf("its use is %.40q, and only a SPIFFE bundle's x509-svid roots are trusted", jwk.Get("use").Str())
		}
		if err := r.readJWK(jwk, unfit); err != nil {
			return fmt.Errorf("%s: %w", r.part, err)
		}
	}
	return nil
}

// hasSecret also knows "priv", which holds an ML-DSA key's seed.
func hasSecret(jwk *jcs.Value) bool {
	return jwk.Get("priv") != nil || slices.ContainsFunc(privateMembers, func(name string) bool { return jwk.Get(name) != nil })
}

// readJWK skips the key if it is not for signatures, or if the file around it
// has given a reason, as unfit.
func (r *reader) readJWK(jwk *jcs.Value, unfit error) error {
	if hasSecret(jwk) && !r.allowSecrets {
		return errSecret
	}
	if jwk.Get("use").Str() == "x509-svid" {
		root, err := spiffeRoot(jwk)
		if err == nil {
			r.Certificates = append(r.Certificates, root)
		}
		return err
	}
	if kid := jwk.Get("kid").Str(); kid != "" {
		r.part += fmt.Sprintf(" (kid %.80q)", kid)
	}
	if unfit == nil {
		unfit = CheckUse(jwk)
	}
	key, err := FromJWK(jwk.Without(privateMembers...))
	if unfit != nil {
		r.skip(key, unfit)
		return nil
	}
	r.attach(jwk.Get("x5c"))
	if err != nil || !hasSecret(jwk) {
		return r.add(key, err)
	}
	return r.readPrivateJWK(jwk)
}

// attach keeps a JWK's chain if all of it can be read. The key is good without it.
func (r *reader) attach(x5c *jcs.Value) {
	var chain []*x509.Certificate
	for _, encoded := range x5c.Elements() {
		der, _ := base64.StdEncoding.DecodeString(encoded.Str())
		certificate, err := x509.ParseCertificate(der)
		if err != nil {
			return
		}
		chain = append(chain, certificate)
	}
	r.attached = append(r.attached, chain...)
}

func (r *reader) readPrivateJWK(jwk *jcs.Value) error {
	var private jose.JSONWebKey
	encoded, err := jwk.Without("x5c", "x5t", "x5t#S256", "x5u").Canonical()
	if err != nil || private.UnmarshalJSON(encoded) != nil || private.IsPublic() {
		return errors.New("the JWK's private members are damaged or incomplete, or do not match its public half")
	}
	return r.addSecret(private.Key)
}

// readSPIREBundle reads what spire-server bundle show -output json prints.
func (r *reader) readSPIREBundle(doc *jcs.Value) error {
	for i, authority := range doc.Get("x509_authorities").Elements() {
		r.part = fmt.Sprintf("X.509 authority %d", i+1)
		if authority.Get("tainted").IsTrue() {
			r.skip(nil, errors.New("SPIRE marks it as tainted"))
			continue
		}
		if err := r.readBase64DER(authority.Get("asn1")); err != nil {
			return err
		}
	}
	for i := range doc.Get("jwt_authorities").Elements() {
		r.part = fmt.Sprintf("JWT authority %d", i+1)
		r.skip(nil, errors.New("only a SPIFFE bundle's X.509 roots are trusted"))
	}
	return nil
}

// readSVIDs reads what spire-agent api fetch x509 -output json prints.
func (r *reader) readSVIDs(doc *jcs.Value) error {
	if !r.allowSecrets {
		return errSecret
	}
	for i, svid := range doc.Get("svids").Elements() {
		r.part = fmt.Sprintf("SVID %d", i+1)
		for _, member := range []string{"x509_svid", "x509_svid_key"} {
			if err := r.readBase64DER(svid.Get(member)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) readBase64DER(text *jcs.Value) error {
	der, err := base64.StdEncoding.DecodeString(text.Str())
	if err != nil {
		return fmt.Errorf("%s is not base64", r.part)
	}
	if err := r.readDER(der); err != nil {
		return fmt.Errorf("%s: %w", r.part, err)
	}
	return nil
}
