package receipts

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// MaxOrigin is the longest origin of a new log, in bytes.
const MaxOrigin = 128

// LogKey is the public key of a log that the caller has chosen to trust.
// It is safe for concurrent use.
type LogKey struct {
	Public *keys.Public
	Origin string // known only from a verifier key; "" for the other forms

	verifierKey string
	verifier    note.Verifier
	// A batch of receipts shares one signature, which is then checked once.
	verified *lru.Cache[Hash, struct{}]
}

// ParseLogKey reads a C2SP verifier key (log.vkey), or one public key in any
// form that package keys reads.
func ParseLogKey(data []byte) (*LogKey, error) {
	if IsSignerFile(data) {
		return nil, fmt.Errorf("the file %w; use log.vkey", keys.ErrPrivateMember)
	}
	text := string(bytes.TrimSpace(data))
	verifier, err := note.NewVerifier(text)
	if err != nil {
		public, err := keys.ParsePublic(data)
		if err != nil {
			return nil, fmt.Errorf("not a verifier key, and %w", err)
		}
		return NewLogKey(public), nil
	}
	public, err := keys.NewPublic(ed25519.PublicKey(noteKeyBytes(text, 3)))
	if err != nil {
		return nil, err
	}
	k := NewLogKey(public)
	k.Origin, k.verifierKey, k.verifier = verifier.Name(), text, verifier
	return k, nil
}

// NewLogKey trusts a key as that of a log whose origin is not known.
func NewLogKey(public *keys.Public) *LogKey {
	verified, _ := lru.New[Hash, struct{}](4096) // fails only for a size of 0
	return &LogKey{Public: public, verified: verified}
}

// WithOrigin returns the verifier key that this key has under an origin.
func (k *LogKey) WithOrigin(origin string) (*LogKey, error) {
	raw, ok := k.Public.Key.(ed25519.PublicKey)
	if !ok {
		return nil, fmt.Errorf("a capsulelog's key is for EdDSA, and this one is for %v", k.Public.Algorithm)
	}
	verifierKey, err := note.NewEd25519VerifierKey(origin, raw)
	if err != nil {
		return nil, err
	}
	return ParseLogKey([]byte(verifierKey))
}

// noteKeyBytes returns the key material of a key that the note package has
// accepted: its last field, without the algorithm byte.
func noteKeyBytes(key string, fields int) []byte {
	raw, _ := base64.StdEncoding.DecodeString(strings.SplitN(key, "+", fields)[fields-1])
	return raw[1:]
}

// String returns the C2SP verifier key, or the thumbprint of any other key.
func (k *LogKey) String() string {
	if k.verifierKey == "" {
		return k.Public.Thumbprint.String()
	}
	return k.verifierKey
}

// coseKey returns the required members of a capsulelog's key as a COSE_Key.
func (k *LogKey) coseKey() map[int]strictcbor.Raw {
	const okp, curveEd25519 = 1, 6
	return map[int]strictcbor.Raw{1: strictcbor.Encode(okp), -1: strictcbor.Encode(curveEd25519), -2: strictcbor.Encode(k.Public.Key)}
}

// KeyID returns the kid of a capsulelog's receipts, an RFC 9679 thumbprint.
func (k *LogKey) KeyID() []byte {
	thumbprint := sha256.Sum256(strictcbor.Encode(k.coseKey()))
	return thumbprint[:]
}

// COSEKey returns a capsulelog's key as SCRAPI publishes it.
func (k *LogKey) COSEKey() strictcbor.Raw {
	key := k.coseKey()
	key[2] = strictcbor.Encode(k.KeyID())
	return strictcbor.Encode(key)
}

// Signer is a log's private key. It signs tree heads and log statements, and
// nothing that comes from outside.
type Signer struct {
	Key *LogKey

	private ed25519.PrivateKey
	keyID   []byte
	notes   note.Signer
}

// GenerateKey returns a new private key, in the form that ParseSigner reads.
func GenerateKey(origin string) ([]byte, error) {
	private, _, err := note.GenerateKey(rand.Reader, origin)
	if err != nil {
		return nil, err
	}
	if _, err := note.NewSigner(private); err != nil || len(origin) > MaxOrigin || strings.ContainsFunc(origin, func(r rune) bool { return r < ' ' || r > '~' }) {
		return nil, fmt.Errorf("origin %q must be 1 to %d printable ASCII characters, with no space or plus sign", origin, MaxOrigin)
	}
	return []byte(private + "\n"), nil
}

// ParseSigner reads a log.key file.
func ParseSigner(data []byte) (_ *Signer, err error) {
	text := string(bytes.TrimSpace(data))
	s := new(Signer)
	if s.notes, err = note.NewSigner(text); err != nil {
		return nil, errors.New("not a log's private key")
	}
	s.private = ed25519.NewKeyFromSeed(noteKeyBytes(text, 5))
	verifierKey, err := note.NewEd25519VerifierKey(s.notes.Name(), s.private.Public().(ed25519.PublicKey))
	if err != nil {
		return nil, err
	}
	if s.Key, err = ParseLogKey([]byte(verifierKey)); err != nil {
		return nil, err
	}
	s.keyID = s.Key.KeyID()
	return s, nil
}

// ParseSigner reads this key's private half, in any form that package keys reads.
func (k *LogKey) ParseSigner(data []byte) (*Signer, error) {
	signer, err := keys.ParseSigner(data)
	if err != nil {
		return nil, err
	}
	private, ok := signer.Key.(ed25519.PrivateKey)
	if !ok || signer.Public.Thumbprint != k.Public.Thumbprint {
		return nil, fmt.Errorf("not the private key of log %v", k)
	}
	// The note package takes a key only as the seed of a new one.
	text, _, err := note.GenerateKey(bytes.NewReader(private.Seed()), k.Origin)
	if err != nil {
		return nil, err
	}
	return ParseSigner([]byte(text))
}

// IsSignerFile reports whether data starts as a log.key file does.
func IsSignerFile(data []byte) bool {
	return bytes.HasPrefix(bytes.TrimSpace(data), []byte("PRIVATE+KEY+"))
}

// Checkpoints returns the signer of the log's C2SP checkpoints. A checkpoint
// starts with printable text and a receipt's signed bytes never do, so one key
// serves both.
func (s *Signer) Checkpoints() note.Signer { return s.notes }

// Statements returns the signer of the log's own statements. Their header has
// a content type and no vds, so none can pass for a receipt.
func (s *Signer) Statements() (*keys.Signer, error) { return keys.NewSigner(s.private) }
