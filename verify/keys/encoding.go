package keys

import (
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
)

// ErrBase64 reports text that is not the one base64url spelling of its bytes.
var ErrBase64 = errors.New("not canonical unpadded base64url")

// EncodeBase64 returns unpadded base64url.
func EncodeBase64(b []byte) string { return base64.RawURLEncoding.EncodeToString(b) }

// DecodeBase64 accepts only what EncodeBase64 writes: no padding, white space
// or spare bits.
func DecodeBase64(s string) ([]byte, error) {
	b, err := base64.RawURLEncoding.DecodeString(s)
	if err != nil || EncodeBase64(b) != s {
		return nil, ErrBase64
	}
	return b, nil
}

// Digest is a SHA-256 value that is written in base64url, as key thumbprints
// and memory roots are.
type Digest [32]byte

// ParseDigest reads the base64url of 32 bytes.
func ParseDigest(s string) (Digest, error) {
	b, err := DecodeBase64(s)
	if err != nil {
		return Digest{}, err
	} else if len(b) != len(Digest{}) {
		return Digest{}, fmt.Errorf("holds %d bytes, want 32", len(b))
	}
	return Digest(b), nil
}

func (d Digest) String() string { return EncodeBase64(d[:]) }

// MarshalText implements encoding.TextMarshaler.
func (d Digest) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Digest) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDigest(string(text))
	return err
}

// ParseHex64 reads a SHA-256 value written as 64 lowercase hex digits, as
// capsule ids and entry ids are.
func ParseHex64(s string) (digest [32]byte, ok bool) {
	var spelling [64]byte
	if len(s) != len(spelling) {
		return digest, false
	}
	_, err := hex.Decode(digest[:], []byte(s))
	hex.Encode(spelling[:], digest[:])
	if err != nil || string(spelling[:]) != s {
		return [32]byte{}, false
	}
	return digest, true
}
