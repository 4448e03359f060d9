package revoked

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

var (
	errUnknownName = errors.New("want a thumbprint, a key, or the kid of a key in --trust, --delegation-root or --trace-context")
	errInvalidJSON = errors.New("the JSON from here on is not valid")
)

func (p *parser) addKey(key *keys.Public) { p.names = append(p.names, key.Thumbprint.String()) }

// addName revokes every reading of a name, and reports whether it has any.
func (p *parser) addName(name string) bool {
	before := len(p.names)
	p.addKeyID(name)
	encoded := strings.TrimPrefix(name, keys.ThumbprintURN)
	if raw, err := hex.DecodeString(encoded); err == nil {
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

// addPEM also takes a private key, which is all that the SDK stores.
func (p *parser) addPEM(block []byte) error {
	if signer, err := keys.ParseSigner(block); err == nil {
		p.addKey(signer.Public)
		return nil
	}
	key, err := keys.ParsePublic(block)
	if err != nil {
		return err
	}
	p.addKey(key)
	return nil
}

// addJSON takes a name, a JWK, a JWK set, or a policy for the keys that it revokes.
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
			if err := p.addJSON(&element); err != nil {
				return fmt.Errorf("entry %d of %q: %w", i+1, member, err)
			}
		}
	}
	if isList && value.Get("kty") == nil {
		return nil
	}
	return p.addJWK(value)
}

// addJWK revokes a key whatever its use, since another file may give it without one.
func (p *parser) addJWK(jwk *jcs.Value) error {
	if jwk.Get("kty") == nil {
		return errors.New("want a name, a JWK or a JWK set")
	}
	if curve := jwk.Get("crv").Str(); curve == "X25519" || curve == "X448" {
		return nil // such a key cannot sign
	}
	key, err := keys.FromJWK(jwk.Without("d", "p", "q", "dp", "dq", "qi", "oth"))
	if err != nil {
		return err
	}
	p.addKey(key)
	return nil
}
