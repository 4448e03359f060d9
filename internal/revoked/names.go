package revoked

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

var (
	errUnknownName = errors.New("want a thumbprint, a key, or the kid of a key in --trust, --delegation-root or --trace-context")
	errInvalidJSON = errors.New("the JSON from here on is not valid")
)

// fingerprintLabel is what openssl x509 -fingerprint -sha256 prints before the digits.
var fingerprintLabel = regexp.MustCompile(`(?i)^sha256 fingerprint=`)

func (p *parser) addKey(key *keys.Public) { p.names = append(p.names, key.Thumbprint.String()) }

// addName revokes every reading of a name, and reports whether it has any.
func (p *parser) addName(name string) bool {
	before := len(p.names)
	p.addKeyID(name)
	encoded := strings.TrimPrefix(name, keys.ThumbprintURN)
	if raw, err := hex.DecodeString(strings.ReplaceAll(fingerprintLabel.ReplaceAllString(encoded, ""), ":", "")); err == nil {
		p.addBytes(raw)
	}
	for _, encoding := range []*base64.Encoding{base64.RawURLEncoding, base64.RawStdEncoding} {
		if raw, err := encoding.Strict().DecodeString(strings.TrimRight(encoded, "=")); err == nil {
			p.addBytes(raw)
			break
		}
	}
	if strings.Count(name, "+") >= 2 { // NAME+HASH+KEY, as in log.vkey
		if key, err := receipts.ParseLogKey([]byte(name)); err == nil {
			p.addKey(key.Public)
		}
	}
	return len(p.names) > before
}

func (p *parser) addKeyID(kid string) {
	for _, key := range p.known(kid) {
		p.addKey(key)
		p.names = append(p.names, kid)
	}
}

// addBytes takes the bytes of a kid. Nothing tells whether 32 of them are a
// thumbprint, an Ed25519 key or a producer's own kid, so they count as each.
func (p *parser) addBytes(raw []byte) {
	p.addKeyID(string(raw))
	if len(raw) != len(keys.Digest{}) {
		return
	}
	p.names = append(p.names, keys.Digest(raw).String(), string(raw))
	if key, err := keys.NewPublic(ed25519.PublicKey(raw)); err == nil {
		p.addKey(key)
	}
}

// addKeys takes private keys too, which is all that the SDK stores.
func (p *parser) addKeys(file []byte) error {
	bundle, err := keys.ParseAll(file)
	if err != nil {
		return err
	}
	for _, key := range bundle.Keys {
		p.addKey(key)
	}
	for _, skipped := range bundle.Skipped {
		p.skipped = append(p.skipped, skipped.String())
	}
	return nil
}

// addKeyLine takes a line that is no name, such as an OpenSSH key.
func (p *parser) addKeyLine(line string) error {
	err := p.addKeys([]byte(line))
	if errors.Is(err, keys.ErrUnknownForm) {
		return errUnknownName
	}
	return err
}

// addJSON takes a name, a key, a key set, or a policy for the keys that it revokes.
func (p *parser) addJSON(value *jcs.Value) error {
	if value.Is(jcs.String) {
		if !p.addName(value.Str()) {
			return errUnknownName
		}
		return nil
	}
	isList := false
	for _, member := range []string{"keys", "revoked"} {
		list := value.Get(member)
		isList = isList || list.Is(jcs.Array)
		for i, element := range list.Elements() {
			err := p.addJSON(&element)
			if err == nil {
				continue
			}
			err = fmt.Errorf("entry %d of %q: %w", i+1, member, err)
			// A key with a certificate may be a CA's, which vouches for others whatever its type.
			if !errors.Is(err, keys.ErrUnsupported) || element.Get("x5c") != nil {
				return err
			}
			p.skipped = append(p.skipped, err.Error())
		}
	}
	if value.Get("kty") != nil {
		return p.addJWK(value)
	}
	if isList {
		return nil
	}
	text, err := value.Canonical()
	if err != nil {
		return err
	}
	return p.addKeys(text)
}

// addJWK revokes a key whatever its use, since another file may give it without one.
func (p *parser) addJWK(jwk *jcs.Value) error {
	key, err := keys.FromJWK(jwk.Without("d", "p", "q", "dp", "dq", "qi", "oth", "k"))
	if err != nil {
		return err
	}
	p.addKey(key)
	return nil
}
