package revoked

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/pem"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func noKeys(string) []*keys.Public { return nil }

func publicPEM(key *keys.Public) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: fixture.Must(x509.MarshalPKIXPublicKey(key.Key))}))
}

func TestEveryFormNamesItsKey(t *testing.T) {
	t.Parallel()
	signer, other := fixture.Key(), fixture.Key().Public.Thumbprint.String()
	key := signer.Public
	thumbprint, raw, jwk := key.Thumbprint.String(), key.Key.(ed25519.PublicKey), string(key.JWK())
	holder := testca.NewRoot("root").Issue(signer.Key, testca.Template("spiffe://example.org/a"))
	for _, list := range []string{
		thumbprint, thumbprint + "=", `"` + thumbprint + `",`, "'" + thumbprint + "'", "\t" + thumbprint + "  # stolen # twice",
		"# stolen\r\n\r\n" + other + "\r" + thumbprint, other + "\n\uFEFF" + thumbprint,
		keys.ThumbprintURN + thumbprint, base64.StdEncoding.EncodeToString(key.Thumbprint[:]),
		"sha256 Fingerprint=" + strings.ReplaceAll(fmt.Sprintf("% X", key.Thumbprint[:]), " ", ":"),
		hex.EncodeToString(key.Thumbprint[:]), strings.ToUpper(hex.EncodeToString(raw)), keys.EncodeBase64(raw),
		`["` + other + `", "` + thumbprint + `"]`, "[\n  \"" + thumbprint + "\"\n] # all", "[]\n" + thumbprint, `{"rules":1,"revoked":["` + thumbprint + `"]}`,
		jwk, "[" + jwk + "]", strings.ReplaceAll(jwk, ",", ",\n  ") + "\n" + other, string(fixture.Must(signer.PrivateJWK())),
		`{"keys":[{"kty":"OKP","crv":"X25519","x":"AA"},{"kty":"AKP","pub":"AA"},{"use":"jwt-svid",` + jwk[1:] + `]}`,
		publicPEM(key), other + "\n" + strings.ReplaceAll(publicPEM(key), "\n", "\r\n  ") + other, string(holder.ChainPEM()), string(holder.KeyPEM()),
		"laptop", `"laptop"`, "laptop # stolen", keys.EncodeBase64([]byte("laptop")), "did:web:example.com#1", "[odd] #2 # stolen",
	} {
		names, _, err := Parse("list", []byte(list), func(kid string) []*keys.Public {
			if slices.Contains([]string{"laptop", "did:web:example.com#1", "[odd] #2"}, kid) {
				return []*keys.Public{key}
			}
			return nil
		})
		if err != nil || !slices.Contains(names, thumbprint) || strings.Contains(list, other) != slices.Contains(names, other) {
			t.Errorf("%q gives %q, %v", list, names, err)
		}
	}
}

func TestAVerifierKeyNamesItsKey(t *testing.T) {
	t.Parallel()
	key := fixture.Must(receipts.ParseSigner(fixture.Must(receipts.GenerateKey("log.example")))).Key
	if names, _, err := Parse("list", []byte(key.String()), noKeys); err != nil || !slices.Equal(names, []string{key.Public.Thumbprint.String()}) {
		t.Errorf("got %q, %v", names, err)
	}
}

func TestWhatIsNotUnderstoodGivesItsLine(t *testing.T) {
	t.Parallel()
	key := fixture.Key().Public
	good, block := key.Thumbprint.String(), publicPEM(key)
	unended, _, _ := strings.Cut(block, "-----END")
	for list, line := range map[string]string{
		"laptop": "1", good[:42]: "1", good + "A": "1", good + " " + good: "1", good + "," + good: "1", good + " stolen": "1",
		good + "\r\n\r\nlaptop": "3", `""`: "1", `"` + good: "1", `"` + good + `" laptop`: "1", keys.ThumbprintURN: "1",
		"[\n\"" + good + "\",\n\"laptop\"\n]": "3", "[1]": "1", `["` + good + `"`: "1", "[": "1", "{}": "1", `{"kid":"laptop"}`: "1",
		`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"AA"}]}`: "1", `{"keys":{}}`: "1",
		`{"kty":"AKP"}`: "1", `{"keys":[{"kty":"EC","crv":"P-521","x5c":[]}]}`: "1", "subject=CN = a\n" + good: "1", good + "\nssh-ed25519 AAAAC3": "2",
		block + "laptop": "4", unended: "1", unended + block: "1", "\n" + strings.Replace(block, "MC", "M!", 1) + block: "2",
	} {
		names, _, err := Parse("list", []byte(list), noKeys)
		if err == nil || !strings.HasPrefix(err.Error(), "list:"+line+": ") || strings.Contains(err.Error(), "laptop") {
			t.Errorf("%q gives %q, %v; want a fault on line %s", list, names, err, line)
		}
	}
}

func TestAKeyOfAnUnknownTypeInASetIsNamed(t *testing.T) {
	t.Parallel()
	names, skipped, err := Parse("list", []byte(`{"keys":[{"kty":"AKP"},`+string(fixture.Key().Public.JWK())+`]}`), noKeys)
	if err != nil || len(names) != 1 || len(skipped) != 1 || !strings.Contains(skipped[0], "entry 1") {
		t.Errorf("got %q, skipped %q, %v", names, skipped, err)
	}
}
