package keys

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"filippo.io/edwards25519"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
)

// reader collects what a key file holds. Every Parse function of files.go
// starts with one, so all of them take the same forms. Libraries' errors are
// mostly replaced, since they name Go functions and could quote a secret.
type reader struct {
	Bundle
	allowSecrets bool
	secrets      []crypto.Signer
	// attached are the certificates in a JWK's x5c. They are that key's chain, and never roots to trust.
	attached []*x509.Certificate
	// part names the entry of the file that is being read.
	part string
}

var errSecret = fmt.Errorf("the file %w; use its public half", ErrPrivateMember)

func readWithSecrets(data []byte) (*reader, error) {
	r := &reader{allowSecrets: true}
	return r, r.read(data)
}

// read tells a file's form from its content. In a file of no known form it finds nothing.
func (r *reader) read(data []byte) error {
	r.part = "the key"
	text := bytes.TrimSpace(data)
	if raw, isHex := ParseHex64(strings.ToLower(string(text))); isHex {
		if !isGenerated(raw) {
			return errors.New("these 64 hex digits are no Ed25519 public key; if they are a private key's seed, give its public key")
		}
		return r.addPublic(ed25519.PublicKey(raw[:]))
	}
	for _, form := range unusable {
		if form.start.Match(text) {
			return form.err
		}
	}
	switch {
	case len(text) == 0:
		return errors.New("the file is empty")
	case isDER(data):
		if err := r.readDER(data); err != nil {
			return fmt.Errorf("DER: %w", err)
		}
		return nil
	case isCBOR(data):
		return r.readCOSE(data)
	case text[0] == '{', text[0] == '[' && text[len(text)-1] == ']':
		return r.readJSON(text)
	case bytes.Contains(text, []byte(pemBegin)):
		return r.readPEM(text)
	case sshKey.Match(text):
		return r.readSSH(text)
	}
	if encoding := wrapping(text); encoding != "" {
		return fmt.Errorf("the key is wrapped in %s; decode it first", encoding)
	}
	return nil
}

// isGenerated reports whether some Ed25519 private key has this public one: it is in
// the subgroup of prime order. A seed in hex looks the same, but 15 in 16 fail this.
func isGenerated(raw [32]byte) bool {
	point, err := new(edwards25519.Point).SetBytes(raw[:])
	if err != nil {
		return false
	}
	one, _ := edwards25519.NewScalar().SetCanonicalBytes(append([]byte{1}, make([]byte, 31)...)) // which is canonical
	timesMinusOne := new(edwards25519.Point).ScalarMult(one.Negate(one), point)
	return timesMinusOne.Equal(point.Negate(point)) == 1
}

// IsBinary reports whether a key file is DER or CBOR, and so has no lines.
func IsBinary(data []byte) bool { return isDER(data) || isCBOR(data) }

// isDER looks for a control character too, since text may start with a sequence's tag, "0".
func isDER(data []byte) bool {
	return bytes.HasPrefix(data, []byte{derSequence}) && bytes.ContainsFunc(data, func(r rune) bool { return r < '\t' })
}

func isCBOR(data []byte) bool {
	return strictcbor.Is(data, strictcbor.Array) || strictcbor.Is(data, strictcbor.Mapping)
}

var errJWE = errors.New("this is an encrypted JWK (JWE); decrypt it first")

// unusable lists the files that are known by their start, and cannot be read.
var unusable = []struct {
	start *regexp.Regexp
	err   error
}{
	{regexp.MustCompile(`^eyJ[\w-]+(\.[\w-]*){4}$`), errJWE},
	{regexp.MustCompile(`^PRIVATE\+KEY\+`), errors.New("this is a log's private key, which signs only for the log itself")},
	{regexp.MustCompile(`^[^\s+]+\+[0-9a-f]{8}\+[AB]\S+$`), errors.New("this is a C2SP verifier key, which only --log-key takes, and only an undamaged one of an Ed25519 log")},
	{regexp.MustCompile(`^PuTTY-User-Key-File`), errors.New("this is a PuTTY key; export it with puttygen -O private-openssh")},
	{regexp.MustCompile(`^-----BEGIN PGP `), errors.New("this is OpenPGP data, which is not supported")},
	{regexp.MustCompile(`^(age-encryption\.org/|-----BEGIN AGE |Salted__|U2FsdGVkX1|\$ANSIBLE_VAULT)`), errors.New("the file is encrypted; decrypt it first")},
}

// wrapping names the text encoding that hides a key file, if one does.
func wrapping(text []byte) string {
	packed := strings.Join(strings.Fields(string(text)), "")
	if inner, err := hex.DecodeString(strings.ReplaceAll(packed, ":", "")); err == nil && isKeyFile(inner) {
		return "hex"
	}
	standard := strings.NewReplacer("-", "+", "_", "/", "=", "").Replace(packed)
	if inner, err := base64.RawStdEncoding.DecodeString(standard); err == nil && isKeyFile(inner) {
		return "base64"
	}
	return ""
}

func isKeyFile(data []byte) bool {
	r, err := readWithSecrets(data)
	return errors.Is(err, errEncrypted) || len(r.Keys)+len(r.Certificates)+len(r.secrets)+len(r.Skipped) > 0
}

var errEncrypted = errors.New("the private key is encrypted")

func (r *reader) skip(key *Public, why error) {
	r.Skipped = append(r.Skipped, SkippedKey{key, fmt.Sprintf("%s: %v", r.part, why)})
}

func (r *reader) addPublic(key crypto.PublicKey) error { return r.add(NewPublic(key)) }

// add passes over a key of a kind that is not supported, so that it does not
// spoil the others in its file (RFC 7517, section 5). A damaged key is an error.
func (r *reader) add(key *Public, err error) error {
	switch {
	case errors.Is(err, ErrUnsupported):
		r.skip(nil, err)
	case err != nil:
		return err
	default:
		r.Keys = append(r.Keys, key)
	}
	return nil
}

func (r *reader) addSecret(key crypto.PrivateKey) error {
	if !r.allowSecrets {
		return errSecret
	}
	signer, ok := key.(crypto.Signer)
	if !ok {
		return r.add(nil, unsupportedType(key))
	}
	r.secrets = append(r.secrets, signer)
	return nil
}
