package witness

import (
	"crypto/ed25519"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	formats "github.com/transparency-dev/formats/note"
	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/verify/keys"
)

// The signature types of C2SP signed-note. A verifier key's bytes begin with one.
const (
	typeEd25519            = 0x01
	typeECDSA              = 0x02
	typeEd25519Cosignature = 0x04
	typeMLDSA44            = 0x06
)

// key is a log's or a witness's line of a policy.
type key struct {
	verifier note.Verifier
	public   []byte // without name or type, which can differ for one key
	url      string
	line     int
}

// keyID is how a signature line names its key.
type keyID struct {
	name string
	hash uint32
}

func parseLogKey(verifierKey string) (*key, error) {
	return parseKey(verifierKey, typeEd25519, typeECDSA, typeMLDSA44)
}

func parseWitnessKey(verifierKey string) (*key, error) {
	k, err := parseKey(verifierKey, typeEd25519, typeEd25519Cosignature, typeMLDSA44)
	if err != nil {
		return nil, err
	}
	// Some witnesses publish a plain Ed25519 key, and make cosignatures with it.
	k.verifier, err = formats.NewVerifierForCosignatureV1(verifierKey)
	return k, err
}

// parseKey reads NAME+ID+BASE64. Its errors never quote the text, which may be
// a secret that was pasted by mistake.
func parseKey(verifierKey string, allowedTypes ...byte) (*key, error) {
	if strings.HasPrefix(verifierKey, "PRIVATE+KEY+") {
		return nil, errors.New("this is a private key; a policy takes verifier keys")
	}
	malformed := errors.New("not a verifier key (NAME+ID+BASE64), or its id does not match its name and key")
	parts := strings.SplitN(verifierKey, "+", 3)
	if len(parts) != 3 {
		return nil, malformed
	}
	typed, err := base64.StdEncoding.DecodeString(parts[2])
	if err != nil || len(typed) == 0 {
		return nil, malformed
	}
	signatureType, public := typed[0], typed[1:]
	if !slices.Contains(allowedTypes, signatureType) {
		return nil, fmt.Errorf("the key has signature type %d, want one of %d", signatureType, allowedTypes)
	}
	// The library does not check a cosignature key's id, which is what shows a typo.
	verifier, err := formats.NewVerifier(verifierKey)
	if err != nil || !strings.EqualFold(parts[1], fmt.Sprintf("%08x", verifier.KeyHash())) {
		return nil, malformed
	}
	// Anyone can sign for an Ed25519 key of small order, which NewPublic refuses.
	if signatureType == typeEd25519 || signatureType == typeEd25519Cosignature {
		if _, err := keys.NewPublic(ed25519.PublicKey(public)); err != nil {
			return nil, err
		}
	}
	return &key{verifier: verifier, public: public}, nil
}
