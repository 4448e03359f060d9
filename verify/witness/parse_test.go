package witness_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/witness"
)

const mldsaKeySize = 1312

func TestAcceptedPolicies(t *testing.T) {
	t.Parallel()
	ecdsaKey := fixture.Must(x509.MarshalPKIXPublicKey(fixture.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)).Public()))
	ecdsaID := sha256.Sum256(ecdsaKey)
	ecdsaLog := fmt.Sprintf("ecdsa.example+%x+%s", ecdsaID[:4], base64.StdEncoding.EncodeToString(append([]byte{2}, ecdsaKey...)))
	mldsaLog := verifierKey("pq.example", mldsaType, make([]byte, mldsaKeySize))

	// Each of them needs a's cosignature and no other.
	for name, text := range map[string]string{
		"no URL":                   "witness a $A\nquorum a\n",
		"URLs":                     "log $LOG https://log.example\nwitness a $A https://a.example\nquorum a\n",
		"a URL that is not HTTP":   "witness a $A urn:example:a\nquorum a\n",
		"a plain Ed25519 key":      "witness a " + a.logKey() + "\nquorum a\n",
		"no final newline":         "witness a $A\nquorum a",
		"CRLF and byte order mark": "\ufeffwitness a $A\r\n\r\nquorum a\r\n",
		"spaces and tabs":          " \twitness \t a\t$A \n \t\n\tquorum  a\t\n",
		"comments":                 "# one\n  #quorum b\nwitness a $A # no URL\nquorum a\t#b\n# caf\xe9\n",
		"a # inside a name":        "witness a#1 $A\nwitness a#2 $B\nquorum a#1\n",
		"names are opaque bytes":   "witness K $B\nwitness \u212a $A\nwitness x\u00a0y $C\nwitness \xff $D\nquorum \u212a\n",
		"keywords as names":        "witness all $A\ngroup quorum all all\nquorum quorum\n",
		"lines after the quorum":   "witness a $A\nquorum a\nwitness b $B\ngroup g all a b\nlog $LOG\n",
		"nested groups":            fourWitnesses + "group x 1 a\ngroup y any x c\ngroup z all y\nquorum z\n",
		"logs of other key types":  "log " + ecdsaLog + "\nlog " + mldsaLog + "\nlog $LOG\nwitness a $A\nquorum a\n",
	} {
		policy := parse(t, text)
		if !policy.Satisfied(checkpoint(a.at(1))) || policy.Satisfied(checkpoint(b.at(1))) {
			t.Errorf("%s: want a quorum of a alone", name)
		}
	}
}

// keysWithOneID searches for two keys whose 32-bit ids collide.
func keysWithOneID() (first, second string) {
	public := func(n uint32) []byte { return binary.BigEndian.AppendUint32(make([]byte, mldsaKeySize-4), n) }
	seen := make(map[[4]byte]uint32)
	for n := uint32(0); ; n++ {
		id := keyID("pq.example", mldsaType, public(n))
		if earlier, ok := seen[id]; ok {
			return verifierKey("pq.example", mldsaType, public(earlier)), verifierKey("pq.example", mldsaType, public(n))
		}
		seen[id] = n
	}
}

func TestRefusedPolicies(t *testing.T) {
	t.Parallel()
	mldsa := verifierKey("pq.example", mldsaType, make([]byte, mldsaKeySize))
	spareBitsSet := strings.TrimSuffix(mldsa, "A=") + "B="
	idInCapitals := fmt.Sprintf("a.example+%X+%s", keyID(a.name, cosignatureType, a.public()), strings.SplitN(a.witnessKey(), "+", 3)[2])
	identityPoint := append([]byte{1}, make([]byte, 31)...)
	colliding1, colliding2 := keysWithOneID()

	// The lines follow fourWitnesses, so the first of them is line 5.
	for _, test := range []struct{ name, lines, want string }{
		{"one key twice", "witness e $A", "line 5: the same public key is on line 1"},
		{"another key name", "witness e " + b.renamed("e.example").witnessKey(), "line 5: the same public key is on line 2"},
		{"another key type", "witness e " + a.logKey(), "line 5: the same public key is on line 1"},
		{"another spelling of the id", "witness e " + idInCapitals, "line 5: the same public key is on line 1"},
		{"another spelling of the key", "witness e " + mldsa + "\nwitness f " + spareBitsSet, "line 6: the same public key is on line 5"},
		{"two keys with one id", "witness e " + colliding1 + "\nwitness f " + colliding2, "line 6: the key on line 5 has the same name and id"},
		{"one log twice", "log $LOG\nlog " + theLog.renamed("x").logKey(), "line 6: the same public key is on line 5"},
		{"a log as a witness", "log $LOG\nwitness e " + theLog.renamed("x").witnessKey(), "line 6: the same public key is on line 5"},
		{"a witness as a log", "log " + a.logKey(), "line 5: the same public key is on line 1"},

		{"a member twice", "group g 2 a a", `line 5: "a" is already a member on line 5`},
		{"a witness in two groups", "group x any a b\ngroup y any c a", `line 6: "a" is already a member on line 5`},
		{"a witness beside its group", "group x any a b\ngroup y 2 x a", `line 6: "a" is already a member on line 5`},
		{"a group in two groups", "group x any a\ngroup y any x\ngroup z any x", `line 7: "x" is already a member on line 6`},
		{"a witness's name twice", "witness a " + otherLog.witnessKey(), `line 5: the name "a" is already taken`},
		{"a group named as a witness", "group a any b", `line 5: the name "a" is already taken`},
		{"a group named none", "group none any a", `line 5: the name "none" is reserved`},
		{"none as a member", "group g any a none", `line 5: no earlier line defines "none"`},
		{"a group in itself", "group g any a g", `line 5: no earlier line defines "g"`},
		{"a cycle", "group x any y\ngroup y any x", `line 5: no earlier line defines "y"`},

		{"threshold 0", "group g 0 a", "line 5: a threshold of 0 is met with no cosignature"},
		{"threshold above the members", "group g 3 a b", `line 5: the threshold is "3"`},
		{"a negative threshold", "group g -1 a", `line 5: the threshold is "-1"`},
		{"a signed threshold", "group g +1 a", `line 5: the threshold is "+1"`},
		{"a hexadecimal threshold", "group g 0x1 a", `line 5: the threshold is "0x1"`},
		{"a threshold that wraps to 1", "group g 18446744073709551617 a", "line 5: the threshold is"},
		{"no threshold", "group g a b", `line 5: the threshold is "a"`},
		{"no members", "group g all", "line 5: want: group"},

		{"no quorum", "# quorum a", "the policy has no quorum line"},
		{"two quorums", "quorum a\nquorum b", "line 6: a policy has one quorum, and line 5"},
		{"one quorum twice", "quorum a\nquorum a", "line 6: a policy has one quorum"},
		{"quorum none", "quorum none", `line 5: "quorum none" is met with no cosignature`},
		{"a quorum before its group", "quorum g\ngroup g any a", `line 5: no earlier line defines "g"`},
		{"a quorum of two names", "quorum a b", "line 5: want: quorum"},
		{"a quorum of no name", "quorum", "line 5: want: quorum"},

		{"an unknown keyword", "\r\n# text\r\nwitnesses e", "line 7: unknown keyword"},
		{"a keyword in capitals", "Quorum a", "line 5: unknown keyword"},
		{"a no-break space", "quorum\u00a0a", "line 5: unknown keyword"},
		{"a line hidden by CR", "# text\rquorum b\nquorum a", "line 5: a policy cannot hold control characters"},
		{"DEL", "quorum a\x7f", "line 5: a policy cannot hold control characters"},
		{"a log with no key", "log", "line 5: want: log"},
		{"a log with two URLs", "log $LOG x y", "line 5: want: log"},
		{"a witness with no name", "witness $OTHER", "line 5: want: witness"},
		{"a witness with two URLs", "witness e $OTHER x y", "line 5: want: witness"},

		{"an origin for a key", "log log.example", "line 5: not a verifier key"},
		{"an empty key", "witness e x+00000000+", "line 5: not a verifier key"},
		{"a mistyped key name", "witness e x" + otherLog.witnessKey(), "line 5: not a verifier key"},
		{"a short key", "witness e " + verifierKey("e", cosignatureType, make([]byte, 31)), "line 5: not a verifier key"},
		{"an unknown key type", "witness e " + verifierKey("e", 9, theLog.public()), "line 5: the key has signature type 9"},
		{"a cosigning key for a log", "log " + theLog.witnessKey(), "line 5: the key has signature type 4"},
		{"a key that anyone can sign for", "witness e " + verifierKey("e", cosignatureType, identityPoint), "line 5: the Ed25519 key has small order"},
	} {
		_, err := witness.Parse([]byte(withKeys(fourWitnesses + test.lines + "\n")))
		wantError(t, test.name, err, test.want)
	}
}

func TestErrorsDoNotQuoteAPrivateKey(t *testing.T) {
	t.Parallel()
	private := strings.TrimSpace(string(fixture.Must(receipts.GenerateKey("log.example"))))
	secret := strings.SplitN(private, "+", 5)[4]
	for _, prefix := range []string{"", "log ", "witness ", "witness a "} {
		_, err := witness.Parse([]byte(prefix + private))
		if err == nil || strings.Contains(err.Error(), secret[:8]) {
			t.Errorf("after %q: got %v", prefix, err)
		}
	}
}

// FuzzPolicy checks that no policy is met without cosignatures, and that no
// policy gives a witness more weight for repeating itself under other names.
func FuzzPolicy(f *testing.F) {
	f.Add("witness a $A\nquorum a\n", "")
	f.Add("\ufefflog $LOG x\r\n"+fourWitnesses+"group x 2 a b c # text\ngroup y all x d\nquorum y", b.at(2)+c.at(0)+d.at(3))
	f.Add("witness a $A\nwitness b $A\ngroup g 2 a b\nquorum g\n", a.at(1))
	f.Add("witness a $A\ngroup g 0 a a\nquorum none\n", "— a.example AAAAAAA=\n")
	once := checkpoint(a.at(1))
	repeated := checkpoint(a.at(1), a.at(1), a.at(2), a.renamed("b.example").at(1))
	f.Fuzz(func(t *testing.T, text, signatureLines string) {
		policy, err := witness.Parse([]byte(withKeys(text)))
		if err != nil {
			if !strings.HasPrefix(err.Error(), "line ") && !strings.Contains(err.Error(), "no quorum line") {
				t.Errorf("the error names no line: %v", err)
			}
			return
		}
		if policy.Satisfied(nil) || policy.Satisfied(checkpoint()) {
			t.Error("the policy is met with no cosignature")
		}
		if policy.Satisfied(once) != policy.Satisfied(repeated) {
			t.Error("repeating a witness changed the answer")
		}
		signed := checkpoint(signatureLines)
		if _, dated := policy.QuorumTime(signed); dated && !policy.Satisfied(signed) {
			t.Error("an unmet quorum has a time")
		}
	})
}
