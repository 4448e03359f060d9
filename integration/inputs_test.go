package integration

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// signedCapsule writes a statement and agent.pub.jwk, whose kid is "laptop".
func signedCapsule(sh *shell, name string) *keys.Public {
	issuer := &client.Issuer{Signer: fixture.Key()}
	s, _, err := issuer.SignCapsule(fixture.Capsule("a").Sealed())
	fixture.Check(sh.t, err)
	sh.write(name, s.Encode())
	sh.write("agent.pub.jwk", jwkWith(issuer.Signer.Public, `"kid":"laptop"`))
	return issuer.Signer.Public
}

func jwkWith(key *keys.Public, members string) []byte {
	return fmt.Appendf(nil, "{%s,%s", members, key.JWK()[1:])
}

func TestRevokedListsRevokeOrStop(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	key := signedCapsule(sh, "a.cose")
	sh.write("kid.txt", []byte("laptop # stolen\n"))
	sh.write("other.txt", fixture.Key().Public.JWK())
	sh.write("enc.jwk", jwkWith(key, `"use":"enc"`))
	sh.write("context.json", fmt.Appendf(nil, `{"trusted_root_keys":[%s]}`, sh.read("agent.pub.jwk")))
	sh.typed(0, "verify --trust agent.pub.jwk --revoked other.txt a.cose")
	for _, flags := range []string{
		"--trust agent.pub.jwk --revoked kid.txt --revoked other.txt", "--trust agent.pub.jwk --revoked enc.jwk",
		"--trace-context context.json --revoked kid.txt", "--delegation-root agent.pub.jwk --revoked kid.txt",
	} {
		sh.typed(1, "verify a.cose "+flags).says("key_revoked")
	}
	sh.typed(0, "verify a.cose --revoked "+sh.write("empty.txt", nil)).says("empty.txt revokes no key")
	sh.typed(2, "verify --revoked kid.txt a.cose").says("kid.txt:1: the line is not understood")
	sh.typed(2, "verify --log-key other.txt --revoked other.txt a.cose").says("which --log-key trusts")
}

func TestAKidInATrustedPolicyCanBeRevoked(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	signedCapsule(s.shell, "a.cose")
	enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "*", "--operator", "*")
	s.typed(0, "register --out out a.cose")
	s.typed(0, "policy show --out policy.cose")
	s.typed(1, "verify --trust policy.cose out --revoked "+s.write("kid.txt", []byte("laptop"))).says("key_revoked")
}

func TestEmptyAndRepeatedFlagsAreUsageErrors(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	signedCapsule(sh, "a.cose")
	for _, flag := range strings.Fields("require revoked witness-policy log-key trust html trace-context memory memory-receipt chain") {
		sh.logctl(2, "verify", "--"+flag, "", "a.cose").says("--" + flag + " has an empty value")
		variable := "CAPSULELOG_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
		sh.with(variable+"=").logctl(2, "verify", "a.cose").says(variable)
	}
	sh.with("CAPSULELOG_TRUST=", "CAPSULELOG_MIRROR=").typed(0, "verify --trust agent.pub.jwk a.cose")
	sh.typed(2, "audit --state a.json --witness-policy a --witness-policy b").says("more than once")

	address := fixture.FreeAddress()
	sh.run(2, "logserver", "--listen", address, "--witness-policy", "").says("--witness-policy has an empty value")
	sh.run(2, "logserver", "serve", "--listen", address, "--witness-policy", "a", "--witness-policy", "b").says("more than once")
	sh.with("CAPSULELOG_TLS_CERT=", "CAPSULELOG_TLS_KEY=").run(2, "logserver", "--listen", address).says("CAPSULELOG_TLS_CERT")
}

func TestEveryCommandCountsWhatItSkips(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.ledger("in/a.jsonl", fixture.Capsule("a"))
	s.ledger("archive/b.jsonl", fixture.Capsule("b"))
	fixture.Check(t, os.Symlink("../archive", s.path("in/feb")))
	s.write("in/notes.txt", nil)
	registerAsAgent(s, 0, "out", "in").says("Registered 2, refused 0. 1 skipped.", "notes.txt")

	for i := range 25 {
		s.write(fmt.Sprintf("out/note-%02d.txt", i), nil)
	}
	o := s.typed(0, "verify --html report.html out").says("0 failed. 25 skipped.", "note-09.txt")
	if page := string(s.read("report.html")); strings.Contains(o.stderr, "note-10") || !strings.Contains(page, "25 skipped") || !strings.Contains(page, "note-19.txt") {
		t.Errorf("the lists are wrong:\n%s%s", o.stderr, page)
	}
	if lines := jsonLines[report](s.typed(0, "verify --json out").says("25 skipped in all")); len(lines) != 2 {
		t.Errorf("%d lines of JSON", len(lines))
	}
	s.typed(0, "audit --state audit.json out").says("all 2 belong", "25 skipped in all")

	s.typed(0, "policy show --out policy.cose")
	s.typed(2, "verify --memory-receipt policy.cose policy.cose").says("policy.cose: not a memory root statement")
	s.typed(0, "verify --memory-receipt out policy.cose").says("27 skipped.")
	s.write("out/broken.cbor", []byte("junk"))
	s.typed(1, "verify out").says("broken.cbor", "statement_malformed")
}

func TestOnlyKeysForSignaturesAreTrusted(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	key, root := signedCapsule(s.shell, "token-signed.cose"), testca.NewRoot("root")
	entry := fixture.Must(jose.JSONWebKey{Key: root.Key.Public(), Use: "x509-svid", Certificates: root.Chain}.MarshalJSON())
	s.write("bundle.json", fmt.Appendf(nil, `{"keys":[%s,%s]}`, entry, jwkWith(key, `"use":"jwt-svid","kid":"tokens"`)))
	svid := root.Leaf("spiffe://example.org/agent")
	s.write("svid.pem", svid.ChainPEM())
	s.write("svid.key", svid.KeyPEM())

	const enroll = "policy enroll --admin-key data/admin.jwk --issuer spiffe://example.org/* --operator * "
	s.typed(0, enroll+"--spiffe-root bundle.json").says(`skipped key 2 (kid "tokens")`)
	s.typed(0, "register --key svid.key --cert svid.pem --out out "+s.ledger("a.jsonl", fixture.Capsule("a")))
	s.typed(0, "verify --trust bundle.json --require anchored,issuer out").says(`skipped key 2 (kid "tokens")`)
	withoutLogKey(s).typed(1, "verify --trust bundle.json token-signed.cose").says("key_untrusted")

	s.write("enc.jwk", jwkWith(key, `"use":"enc"`))
	s.write("context.json", fmt.Appendf(nil, `{"trusted_root_keys":[%s]}`, s.read("enc.jwk")))
	for _, flags := range []string{"--trust enc.jwk", "--delegation-root enc.jwk", "--log-key enc.jwk", "--trace-context context.json"} {
		s.typed(2, "verify out "+flags).says(`its use is "enc"`)
	}
	s.typed(2, enroll+"--key enc.jwk").says(`its use is "enc"`)
	s.typed(0, "policy revoke --admin-key data/admin.jwk --key enc.jwk").says("Revoked " + key.Thumbprint.String())
}

func TestFlagsAddToTheEnvironmentsDemands(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.write("stolen.jwk", signedCapsule(sh, "stolen.cose").JWK())
	sh.write("other.jwk", signedCapsule(sh, "other.cose").JWK())
	for _, file := range []string{"stolen.cose", "other.cose"} {
		sh.with("CAPSULELOG_REVOKED=stolen.jwk").logctl(1, "verify", "--revoked", "other.jwk", file).says("key_revoked")
	}
	sh.logctl(0, "verify", "--require", "class1", "other.cose")
	sh.with("CAPSULELOG_REQUIRE=anchored").logctl(1, "verify", "--require", "class1", "other.cose").says("anchored")
}

func TestACertificateIsRevokedByItsFingerprint(t *testing.T) {
	t.Parallel()
	sh, root := newShell(t), testca.NewRoot("root")
	leaf := root.CA("intermediate").Leaf("https://example.org/agent")
	s, _, err := fixture.Must(client.NewIssuer(leaf.Key, leaf.Chain[:2]...)).SignCapsule(fixture.Capsule("a").Sealed())
	fixture.Check(t, err)
	sh.write("root.pem", root.ChainPEM())
	sh.write("a.cose", s.Encode())
	for i, certificate := range append(leaf.Chain, testca.NewRoot("another").Chain...) {
		sh.write("revoked.txt", fmt.Appendf(nil, "%X\n", sha256.Sum256(certificate.Raw)))
		if i == len(leaf.Chain) {
			sh.typed(0, "verify --trust root.pem --revoked revoked.txt a.cose")
		} else {
			sh.typed(1, "verify --trust root.pem --revoked revoked.txt a.cose").says("key_revoked")
		}
	}
}

func TestAPrivateKeyInPlaceOfAPathIsNotPrinted(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "logserver", "init")
	for _, secret := range [][]byte{sh.read("data/log.key"), sh.read("data/admin.jwk"), testca.NewRoot("a").KeyPEM()} {
		text := strings.TrimSpace(string(secret))
		for _, o := range []outcome{
			sh.with("CAPSULELOG_SIGNING_KEY="+text).run(2, "logserver"), sh.run(2, "logserver", "--signing-key", text),
			sh.with("CAPSULELOG_KEY="+text).logctl(2, "token"), sh.logctl(2, "verify", "--trust="+text, "a.cose"),
		} {
			if o.says("give the file's path"); strings.Contains(o.stdout+o.stderr, text[len(text)-45:len(text)-30]) {
				t.Errorf("the key was printed: %s", o.stderr)
			}
		}
	}
}
