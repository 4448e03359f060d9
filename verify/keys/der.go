package keys

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/smallstep/pkcs7"
	"software.sslmate.com/src/go-pkcs12"
)

const derSequence = 0x30

var (
	errUnknownDER     = errors.New("its content is damaged, or is no key or certificate")
	errEncryptedPKCS8 = fmt.Errorf("%w; decrypt it with openssl pkey", errEncrypted)
)

// readDER tries each structure in turn. DER has no label, and PEM's is often wrong.
func (r *reader) readDER(der []byte) error {
	if certificates, err := x509.ParseCertificates(der); err == nil && len(certificates) > 0 {
		r.Certificates = append(r.Certificates, certificates...)
		return nil
	}
	if key, err := x509.ParsePKCS8PrivateKey(der); err == nil {
		return r.addSecret(key)
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return r.addSecret(key)
	}
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return r.addSecret(key)
	}
	if key, err := x509.ParsePKIXPublicKey(der); err == nil {
		return r.addPublic(key)
	}
	if key, err := x509.ParsePKCS1PublicKey(der); err == nil {
		return r.addPublic(key)
	}
	if _, err := x509.ParseCertificateRequest(der); err == nil {
		r.skip(nil, errors.New("it is a certificate request"))
		return nil
	}
	if _, err := x509.ParseRevocationList(der); err == nil {
		r.skip(nil, errors.New("it is a certificate revocation list, and those are not read"))
		return nil
	}
	return r.readOtherDER(der)
}

// The outlines of the structures that crypto/x509 does not read, or not in full.
type (
	publicKeyInfo struct {
		Algorithm pkix.AlgorithmIdentifier
		Key       asn1.BitString
	}
	privateKeyInfo struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
		Key       []byte
	}
	encryptedKeyInfo struct {
		Algorithm pkix.AlgorithmIdentifier
		Data      []byte
	}
	ecPrivateKey struct {
		Version int
		Key     []byte
		Curve   asn1.RawValue `asn1:"explicit,tag:0"`
	}
	contentInfo struct{ Type asn1.ObjectIdentifier }
	pfx         struct {
		Version int
		Content contentInfo
	}
)

func outline[T any](der []byte) (structure T, ok bool) {
	rest, err := asn1.Unmarshal(der, &structure)
	return structure, err == nil && len(rest) == 0
}

func (r *reader) readOtherDER(der []byte) error {
	if info, ok := outline[publicKeyInfo](der); ok {
		return r.readOtherPublic(info)
	}
	if info, ok := outline[privateKeyInfo](der); ok {
		return r.readOtherPrivate(info)
	}
	if key, ok := outline[ecPrivateKey](der); ok {
		return r.readOtherPrivate(privateKeyInfo{Algorithm: pkix.AlgorithmIdentifier{Algorithm: oidEC, Parameters: asn1.RawValue{FullBytes: key.Curve.Bytes}}})
	}
	if _, ok := outline[encryptedKeyInfo](der); ok {
		return errEncryptedPKCS8
	}
	if _, ok := outline[pfx](der); ok {
		return r.readPKCS12(der)
	}
	if _, ok := outline[contentInfo](der); ok {
		return r.readPKCS7(der)
	}
	return errUnknownDER
}

var (
	oidEC     = asn1.ObjectIdentifier{1, 2, 840, 10045, 2, 1}
	oidRSAPSS = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 1, 10}

	curves = map[string]elliptic.Curve{"1.2.840.10045.3.1.7": elliptic.P256(), "1.3.132.0.34": elliptic.P384()}

	otherTypes = map[string]string{
		"1.3.101.111": "X448", "1.3.101.113": "Ed448", "1.3.132.0.10": "secp256k1", "1.3.132.0.35": "P-521", "1.2.840.10040.4.1": "DSA",
		oidRSAPSS.String(): "RSA-PSS with restricted parameters",
	}
	// A key of one of these types that crypto/x509 refuses is damaged.
	usualTypes = []string{"1.3.101.112", "1.2.840.113549.1.1.1"}
)

// isPlainPSS recognises an RSA key that is set aside for PSS, with any hash.
func isPlainPSS(id pkix.AlgorithmIdentifier) bool {
	return id.Algorithm.Equal(oidRSAPSS) && len(id.Parameters.FullBytes) == 0
}

// typeOID returns the identifier of a key's algorithm, or of its curve if it is
// an EC key. It is "" if the curve is spelled out.
func typeOID(id pkix.AlgorithmIdentifier) string {
	if !id.Algorithm.Equal(oidEC) {
		return id.Algorithm.String()
	}
	curve, _ := outline[asn1.ObjectIdentifier](id.Parameters.FullBytes)
	return curve.String()
}

func (r *reader) readOtherPublic(info publicKeyInfo) error {
	if isPlainPSS(info.Algorithm) {
		return r.readDER(info.Key.Bytes)
	}
	curve := curves[typeOID(info.Algorithm)]
	if curve == nil {
		return r.skipType(info.Algorithm)
	}
	x, y := elliptic.UnmarshalCompressed(curve, info.Key.Bytes)
	if x == nil {
		return errUnknownDER
	}
	size := curve.Params().BitSize / 8
	key, err := ecdsa.ParseUncompressedPublicKey(curve, slices.Concat([]byte{4}, x.FillBytes(make([]byte, size)), y.FillBytes(make([]byte, size))))
	if err != nil {
		return errUnknownDER
	}
	return r.addPublic(key)
}

func (r *reader) readOtherPrivate(info privateKeyInfo) error {
	switch {
	case !r.allowSecrets:
		return errSecret
	case isPlainPSS(info.Algorithm):
		return r.readDER(info.Key)
	}
	return r.skipType(info.Algorithm)
}

func (r *reader) skipType(id pkix.AlgorithmIdentifier) error {
	switch oid := typeOID(id); {
	case oid == "":
		return errors.New("the EC key spells out its curve; name it, with openssl ec -param_enc named_curve")
	case curves[oid] != nil, slices.Contains(usualTypes, oid):
		return errUnknownDER
	case otherTypes[oid] != "":
		return r.add(nil, unsupported(otherTypes[oid]))
	default:
		return r.add(nil, unsupported(oid))
	}
}

// readPKCS12 reads a file that was exported with an empty password.
func (r *reader) readPKCS12(der []byte) error {
	key, leaf, issuers, err := pkcs12.DecodeChain(der, "")
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return fmt.Errorf("%w, in a PKCS#12 file; decrypt it with openssl pkcs12 -noenc", errEncrypted)
	}
	if err != nil {
		return errors.New("this is a PKCS#12 file that does not open as one key with its certificates; convert it with openssl pkcs12 -noenc")
	}
	r.Certificates = append(append(r.Certificates, leaf), issuers...)
	return r.addSecret(key)
}

func (r *reader) readPKCS7(der []byte) error {
	message, err := pkcs7.Parse(der)
	if err != nil || len(message.Certificates) == 0 {
		return errUnknownDER
	}
	r.Certificates = append(r.Certificates, message.Certificates...)
	return nil
}
