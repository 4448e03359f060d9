package keys_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/mr-tron/base58"
	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// tools returns what runs a shell command in a new folder, and returns its output.
func tools(t *testing.T) (run func(command string) []byte, dir string) {
	t.Helper()
	for _, program := range []string{"sh", "openssl", "ssh-keygen"} {
		fixture.Program(t, program)
	}
	dir = t.TempDir()
	return func(command string) []byte {
		t.Helper()
		var stderr strings.Builder
		shell := exec.CommandContext(t.Context(), "sh", "-ec", "umask 077; "+command)
		shell.Dir, shell.Stderr = dir, &stderr
		output, err := shell.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", command, err, &stderr)
		}
		return output
	}, dir
}

// wantOneKey checks that every command prints the same key, and that no private file passes as public.
func wantOneKey(t *testing.T, run func(string) []byte, private, public []string) {
	t.Helper()
	want := fixture.Must(keys.ParsePublic(run(public[0]))).Thumbprint
	for _, command := range public {
		if key, err := keys.ParsePublic(run(command)); err != nil || key.Thumbprint != want {
			t.Errorf("%s: %v, or another key", command, err)
		}
	}
	for _, command := range private {
		data := run(command)
		if signer, err := keys.ParseSigner(data); err != nil || signer.Public.Thumbprint != want {
			t.Errorf("%s: %v, or another key", command, err)
		}
		if _, err := keys.ParseBundle(data); !errors.Is(err, keys.ErrPrivateMember) {
			t.Errorf("%s, as a public file: %v", command, err)
		}
	}
}

func TestWhatOpenSSLWrites(t *testing.T) {
	t.Parallel()
	for generate, more := range map[string]struct{ private, public []string }{
		"genpkey -algorithm ed25519":      {},
		"genpkey -algorithm RSA-PSS":      {},
		"ecparam -name secp384r1 -genkey": {},
		"ecparam -name prime256v1 -genkey": {
			[]string{"openssl ec -in k -outform DER", "openssl ec -in k -no_public"},
			[]string{"openssl ec -in k -pubout -conv_form compressed"},
		},
		"genrsa": {
			[]string{"openssl rsa -in k -traditional"},
			[]string{"openssl rsa -in k -RSAPublicKey_out", "openssl rsa -in k -RSAPublicKey_out -outform DER"},
		},
	} {
		t.Run(generate, func(t *testing.T) {
			t.Parallel()
			run, _ := tools(t)
			run("openssl " + generate + " > k; openssl req -x509 -key k -subj /CN=a -out c")
			private := append([]string{"cat k", `tr '\n' '\r' < k`, "cat c k", "openssl pkey -in k -text", "openssl pkey -in k -outform DER",
				"openssl pkcs8 -topk8 -nocrypt -in k -outform DER", `sed 's/^/  /; s/$/\r/' k`,
				"openssl pkcs12 -export -inkey k -in c -passout pass: | openssl pkcs12 -noenc -passin pass:"}, more.private...)
			public := append([]string{"openssl pkey -in k -pubout", "openssl pkey -in k -pubout -outform DER", "openssl pkey -in k -pubout -text"}, more.public...)
			if !strings.Contains(generate, "PSS") { // whose certificates crypto/x509 does not read
				private = append(private, "openssl pkcs12 -export -inkey k -in c -passout pass:")
				public = append(public, "cat c", "openssl x509 -in c -text", "openssl x509 -in c -outform DER", "openssl x509 -in c -addtrust clientAuth",
					"openssl crl2pkcs7 -nocrl -certfile c", "openssl crl2pkcs7 -nocrl -certfile c -outform DER")
			}
			wantOneKey(t, run, private, public)
		})
	}
}

func TestWhatSSHKeygenWrites(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"ed25519", "ecdsa", "ecdsa -b 384 -m PEM", "rsa -b 2048"} {
		run, _ := tools(t)
		run("ssh-keygen -q -N '' -C 'a b' -f k -t " + kind + "; ssh-keygen -q -s k -I a k.pub")
		wantOneKey(t, run, []string{"cat k"}, []string{"cat k.pub", "cat k-cert.pub", "ssh-keygen -e -f k.pub", "printf '# a\\nno-pty '; cat k.pub"})
	}
}

func TestAnUnusableFileIsNamed(t *testing.T) {
	t.Parallel()
	run, dir := tools(t)
	run("openssl ecparam -name prime256v1 -genkey -out k; openssl req -x509 -key k -subj /CN=a -out c; ssh-keygen -q -t ed25519 -N example -f s")
	fixture.Check(t, os.WriteFile(filepath.Join(dir, "jwk"), fixture.Must(fixture.Key().PrivateJWK()), 0o600))
	goName := regexp.MustCompile(`Parse[A-Z]|(asn1|x509|ssh|pkcs12|jose): |\*\w+\.[A-Z]`)
	for want, commands := range map[string][]string{
		"encrypted": {
			"openssl pkey -in k -aes256 -passout pass:example", "openssl ec -in k -aes256 -passout pass:example", "cat s",
			"openssl pkcs8 -topk8 -in k -passout pass:example -outform DER", "openssl pkcs12 -export -inkey k -in c -passout pass:example",
			"openssl enc -aes256 -pbkdf2 -pass pass:example -in k", "echo eyJhbGciOiJkaXIifQ..aXY.Y3Q.dGFn",
		},
		"wrapped in base64":    {"openssl base64 -in k", "openssl base64 -A -in jwk", "openssl base64 -in s", "openssl pkey -in k -pubout | grep -v -e -----"},
		"wrapped in hex":       {"openssl pkey -in k -outform DER | od -An -v -tx1"},
		"wrapped in a quoted":  {`awk '{printf "%s\\n", $0}' k`},
		"certificate request":  {"openssl req -new -key k -subj /CN=a"},
		"Ed448":                {"openssl genpkey -algorithm ed448"},
		"X25519":               {"openssl genpkey -algorithm x25519"},
		"secp256k1":            {"openssl ecparam -name secp256k1 -genkey", "openssl ecparam -name secp256k1 -genkey | openssl pkey -pubout"},
		"P-521":                {"openssl ecparam -name secp521r1 -genkey"},
		"spells out its curve": {"openssl ec -in k -param_enc explicit"},
		"damaged":              {"head -n 5 k", "sed 3d c", "openssl pkey -in k -outform DER | head -c 60", "cut -c 1-40 s.pub"},
		"cert-authority":       {"printf 'cert-authority '; cat s.pub"},
		"the file is empty":    {"echo"},
		"want PEM, DER, a JWK": {"echo 0 keys"},
	} {
		for _, command := range commands {
			if _, err := keys.ParsePublicHalf(run(command)); err == nil || !strings.Contains(err.Error(), want) || goName.MatchString(err.Error()) {
				t.Errorf("%s: got %v, want %q", command, err, want)
			}
		}
	}
}

func TestASetGivesTheKeysThatItCan(t *testing.T) {
	t.Parallel()
	key, other := fixture.Key().Public, fixture.Key().Public
	raw, _ := key.Key.(ed25519.PublicKey)
	method := func(id, member string) string { return `{"id":"did:web:a#` + id + `",` + member + `}` }
	did := func(first string) []byte {
		return fmt.Appendf(nil, `{"id":"did:web:a","verificationMethod":[%s,%s],"assertionMethod":["#1"],"authentication":["#2"]}`,
			method("1", first), method("2", `"publicKeyJwk":`+string(other.JWK())))
	}
	for name, data := range map[string][]byte{
		"JWK set":        fmt.Appendf(nil, `{"keys":[{"kty":"AKP","alg":"ML-DSA-44","pub":"AA"},%s]}`, key.JWK()),
		"COSE key set":   fixture.Must(cbor.Marshal([]any{map[int]any{1: 7, -1: []byte{1}}, fixture.Must(cose.NewKeyFromPublic(raw))})),
		"DID, JWK":       did(`"publicKeyJwk":` + string(key.JWK())),
		"DID, multibase": did(`"publicKeyMultibase":"z` + base58.Encode(append([]byte{0xed, 1}, raw...)) + `"`),
		"DID, base58":    did(`"type":"Ed25519VerificationKey2018","publicKeyBase58":"` + base58.Encode(raw) + `"`),
	} {
		bundle, err := keys.ParseBundle(data)
		if err != nil || len(bundle.Keys) != 1 || bundle.Keys[0].Thumbprint != key.Thumbprint || len(bundle.Skipped) != 1 {
			t.Errorf("%s: %+v, %v", name, bundle, err)
		}
	}
}

func TestCOSEKeysOfEachType(t *testing.T) {
	t.Parallel()
	curved, modulus := fixture.Must(keys.Generate(keys.ES256)), fixture.Must(rsa.GenerateKey(rand.Reader, 2048))
	private := fixture.Must(fixture.Must(cose.NewKeyFromPrivate(curved.Key)).MarshalCBOR())
	if signer, err := keys.ParseSigner(private); err != nil || signer.Public.Thumbprint != curved.Public.Thumbprint {
		t.Errorf("a private EC key: %v", err)
	}
	if _, err := keys.ParseBundle(private); !errors.Is(err, keys.ErrPrivateMember) {
		t.Errorf("the same as a public file: %v", err)
	}
	members := map[int]any{1: 3, 2: []byte("k"), -1: modulus.N.Bytes(), -2: []byte{1, 0, 1}}
	if key, err := keys.ParsePublic(fixture.Must(cbor.Marshal(members))); err != nil || !modulus.PublicKey.Equal(key.Key) || key.ID != "k" {
		t.Errorf("an RSA key: %v", err)
	}
	members[4] = []cose.KeyOp{cose.KeyOpEncrypt}
	if _, err := keys.ParsePublic(fixture.Must(cbor.Marshal(members))); err == nil {
		t.Error("a key for encryption was accepted")
	}
}

func TestSPIREsJSON(t *testing.T) {
	t.Parallel()
	root, encode := testca.NewRoot("root"), base64.StdEncoding.EncodeToString
	bundle := fixture.Must(keys.ParseBundle(fmt.Appendf(nil, `{"x509_authorities":[{"asn1":%q,"tainted":true},{"asn1":%q}],"jwt_authorities":[{}]}`,
		encode(testca.NewRoot("old").Chain[0].Raw), encode(root.Chain[0].Raw))))
	if len(bundle.Certificates) != 1 || !bundle.Certificates[0].Equal(root.Chain[0]) || len(bundle.Skipped) != 2 {
		t.Errorf("got %+v", bundle)
	}
	svid := root.Leaf("spiffe://example.org/a")
	fetched := fmt.Appendf(nil, `{"svids":[{"x509_svid":%q,"x509_svid_key":%q}]}`, encode(svid.Chain[0].Raw), encode(fixture.Must(x509.MarshalPKCS8PrivateKey(svid.Key))))
	chain, err := keys.ParseChain(fetched, fixture.Must(keys.ParsePrivate(fetched)).Public())
	if err != nil || !chain[0].Equal(svid.Chain[0]) {
		t.Errorf("an SVID: %v", err)
	}
}

func TestHexDigitsMustBeAPublicKeyThatASeedGives(t *testing.T) {
	seedsTaken := 0
	for i := range 160 {
		seed := sha256.Sum256([]byte{byte(i)})
		public := ed25519.NewKeyFromSeed(seed[:]).Public().(ed25519.PublicKey)
		fixture.Must(keys.ParsePublic([]byte(hex.EncodeToString(public))))
		if _, err := keys.ParsePublic([]byte(hex.EncodeToString(seed[:]))); err == nil {
			seedsTaken++
		}
	}
	if seedsTaken > 20 {
		t.Errorf("%d of 160 seeds pass as public keys, where about 10 cannot be told from one", seedsTaken)
	}
}

func TestAKeyWithAnotherKeysCertificateIsNotOneKey(t *testing.T) {
	one, other := testca.NewRoot("one"), testca.NewRoot("other")
	fixture.Must(keys.ParsePublicHalf(append(one.KeyPEM(), one.ChainPEM()...)))
	if _, err := keys.ParsePublicHalf(append(one.KeyPEM(), other.ChainPEM()...)); err == nil {
		t.Error("one of the two keys was picked")
	}
}
