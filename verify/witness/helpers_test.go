package witness_test

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/verify/witness"
)

// The tests write keys and signatures by hand, to check the library's reading of the formats.
const (
	plainType       = 1
	cosignatureType = 4
	mldsaType       = 6

	root = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
	head = "log.example\n7\n" + root + "\n"
)

var (
	theLog, otherLog = newParty("log.example"), newParty("other.example")
	a, b, c, d       = newParty("a.example"), newParty("b.example"), newParty("c.example"), newParty("d.example")
)

// party is a log or a witness.
type party struct {
	name    string
	private ed25519.PrivateKey
}

func newParty(name string) party {
	seed := sha256.Sum256([]byte(name))
	return party{name, ed25519.NewKeyFromSeed(seed[:])}
}

func (p party) renamed(name string) party { return party{name, p.private} }

func (p party) public() []byte { return p.private.Public().(ed25519.PublicKey) }

func (p party) logKey() string { return verifierKey(p.name, plainType, p.public()) }

func (p party) witnessKey() string { return verifierKey(p.name, cosignatureType, p.public()) }

// sign returns a log's signature line.
func (p party) sign(text string) string {
	return p.signatureLine(plainType, ed25519.Sign(p.private, []byte(text)))
}

// cosign returns a witness's signature line.
func (p party) cosign(text string, seconds uint64) string {
	signature := ed25519.Sign(p.private, fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", seconds, text))
	return p.signatureLine(cosignatureType, append(binary.BigEndian.AppendUint64(nil, seconds), signature...))
}

// at cosigns head.
func (p party) at(seconds uint64) string { return p.cosign(head, seconds) }

func (p party) signatureLine(keyType byte, signature []byte) string {
	id := keyID(p.name, keyType, p.public())
	return "— " + p.name + " " + base64.StdEncoding.EncodeToString(slices.Concat(id[:], signature)) + "\n"
}

func keyID(name string, keyType byte, public []byte) [4]byte {
	sum := sha256.Sum256(slices.Concat([]byte(name), []byte{'\n', keyType}, public))
	return [4]byte(sum[:])
}

func verifierKey(name string, keyType byte, public []byte) string {
	return fmt.Sprintf("%s+%x+%s", name, keyID(name, keyType, public), base64.StdEncoding.EncodeToString(append([]byte{keyType}, public...)))
}

// checkpoint returns head, signed by theLog, with more signature lines.
func checkpoint(lines ...string) []byte {
	return []byte(head + "\n" + theLog.sign(head) + strings.Join(lines, ""))
}

// withKeys fills in the keys that the tests' policies stand for with $A and the like.
var withKeys = strings.NewReplacer(
	"$A", a.witnessKey(), "$B", b.witnessKey(), "$C", c.witnessKey(), "$D", d.witnessKey(),
	"$LOG", theLog.logKey(), "$OTHER", otherLog.logKey(),
).Replace

// fourWitnesses takes up lines 1 to 4 of a policy.
const fourWitnesses = "witness a $A\nwitness b $B\nwitness c $C\nwitness d $D\n"

func parse(t *testing.T, text string) *witness.Policy {
	t.Helper()
	policy, err := witness.Parse([]byte(withKeys(text)))
	if err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return policy
}

// wantError checks that err begins with want, or is nil if want is "".
func wantError(t *testing.T, name string, err error, want string) {
	t.Helper()
	if want == "" && err != nil {
		t.Errorf("%s: %v", name, err)
	}
	if want != "" && (err == nil || !strings.HasPrefix(err.Error(), want)) {
		t.Errorf("%s: got %v, want %q", name, err, want)
	}
}
