package integration

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func writeHolder(s *server, name string, h *testca.Holder) {
	s.write(name+".key", h.KeyPEM())
	s.write(name+".pem", h.ChainPEM())
}

func TestStatementsOfOtherSigners(t *testing.T) {
	t.Parallel()
	fixture.Python(t)
	s := newShell(t).serve("data")
	const builder, workload, sbom = "https://build.example/agent", "spiffe://example.org/agent", "application/spdx+json"
	root, trustDomain := testca.NewRoot("root"), testca.NewRoot("trust domain")
	ca, expired := root.CA("intermediate"), testca.Template(builder)
	expired.NotAfter = time.Now().Add(-time.Minute)
	for name, holder := range map[string]*testca.Holder{
		"root": root, "bundle": trustDomain, "leaf": ca.Leaf(builder), "sibling": ca.Leaf(builder), "expired": ca.Issue(testca.NewKey(), expired),
		"stranger": testca.NewRoot("root").Leaf(builder), "svid": trustDomain.Leaf(workload), "false-svid": ca.Leaf(workload),
	} {
		writeHolder(s, name, holder)
	}
	fingerprint := sha256.Sum256(root.Chain[0].Raw)
	s.write("did.txt", []byte("did:x509:0:sha256:"+keys.EncodeBase64(fingerprint[:])))
	for name, key := range map[string]crypto.Signer{"ed": fixture.Key().Key, "p256": testca.NewKey(), "p384": fixture.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))} {
		writeHolder(s, name, &testca.Holder{Key: key})
		jwk := strings.Replace(string(fixture.Must(keys.NewPublic(key.Public())).JWK()), "{", `{"kid":"`+name+`",`, 1)
		enrollProducer(s, "--key", s.write(name+".jwk", []byte(jwk)), "--issuer", "*", "--content-type", sbom)
	}
	enrollProducer(s, "--x509-root", "root.pem", "--issuer", "*", "--content-type", sbom, "--content-type", "hash-envelope")
	enrollProducer(s, "--spiffe-root", "bundle.pem", "--issuer", "spiffe://example.org/*", "--content-type", sbom)
	producerScript(s.shell, "sign_statements.py")

	const admitted = 8
	want := map[string]string{
		"eddsa": "", "es256": "", "es384": "", "x5chain": "", "did": "", "svid": "", "x5t": "", "envelope": "",
		"other-root": "certificate_untrusted", "expired": "certificate_expired",
		"other-name": "certificate_issuer_mismatch", "other-did": "certificate_issuer_mismatch", "other-spiffe-id": "certificate_issuer_mismatch",
		"svid-as-x509": "certificate_untrusted", "x509-as-svid": "certificate_untrusted", "pinned-as-svid": "issuer_not_allowed",
		"other-x5t": "certificate_malformed", "x5t-alone": "certificate_malformed", "unsigned-chain": "key_unknown", "borrowed-chain": "signature_invalid",
		"unlisted-type": "content_type_not_allowed", "short-envelope": "hash_envelope_malformed",
	}
	before := s.size()
	lines := jsonLines[registered](s.logctl(1, "register", "--json", "--out", "out", "signed"))
	for _, line := range lines {
		if code := want[strings.TrimSuffix(filepath.Base(line.File), ".cose")]; line.Code != code || line.OK != (code == "") {
			t.Errorf("want %q, got %+v", code, line)
		}
	}
	if len(lines) != len(want) || s.size() != before+admitted {
		t.Errorf("%d answers and %d entries", len(lines), s.size()-before)
	}
	wantScittCoseAccepts(s, "out", admitted)
	s.logctl(0, "policy", "show", "--out", "policy.cose")
	s.logctl(0, "verify", "--trust", "policy.cose", "--require", "signature,issuer,receipt", "out")
	wantReplayPasses(s)
}

func TestRegisterUnderCertificates(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	root := testca.NewRoot("root")
	ca := root.CA("intermediate")
	writeHolder(s, "root", root)
	writeHolder(s, "ca", &testca.Holder{Key: ca.Key, Chain: ca.Chain[:1]})
	writeHolder(s, "svid", ca.Leaf("spiffe://example.org/agent"))
	writeHolder(s, "rsa", ca.Issue(fixture.Must(rsa.GenerateKey(rand.Reader, 2048)), testca.Template("https://build.example/agent")))
	enrollProducer(s, "--spiffe-root", "root.pem", "--issuer", "spiffe://example.org/*", "--operator", "acme")
	enrollProducer(s, "--x509-root", "root.pem", "--issuer", "https://build.example/*", "--operator", "acme", "--content-type", "text/plain")
	register := func(status int, key, cert string, args ...string) outcome {
		return s.logctl(status, append([]string{"register", "--key", key + ".key", "--cert", cert + ".pem", "--out", "out"}, args...)...)
	}
	for _, name := range []string{"svid", "rsa"} {
		register(0, name, name, s.ledger("ledger.jsonl", capsules(name, 2)...))
	}
	wantAnchoredFolder(s, "out", "root.pem", 4)
	register(2, "svid", "rsa", "ledger.jsonl").says("not for the signing key")
	note := []string{"--content-type", "text/plain", "--subject", "note", s.write("note.txt", []byte("hello"))}
	register(0, "rsa", "rsa", note...)
	register(1, "svid", "svid", note...).says("content_type_not_allowed")

	s.logctl(0, "policy", "revoke", "--admin-key", "data/admin.jwk", "--key", "ca.pem")
	register(1, "svid", "svid", s.ledger("late.jsonl", capsules("late", 1)...)).says("key_revoked")
	wantReplayPasses(s)
}

func TestReplayAfterACertificateExpires(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	root := testca.NewRoot("root")
	writeHolder(s, "root", root)
	enrollProducer(s, "--spiffe-root", "root.pem", "--issuer", "spiffe://example.org/*", "--operator", "acme")
	template := testca.Template("spiffe://example.org/agent")
	register := func(name string) outcome {
		return s.try(s.shell.command("logctl", "register", "--key", "svid.key", "--cert", "svid.pem", "--out", "out", s.ledger("ledger.jsonl", capsules(name, 1)...)))
	}
	eventually(t, "a short-lived certificate to be used in time", func() bool {
		template.NotAfter = time.Now().Add(2 * time.Second)
		writeHolder(s, "svid", root.Issue(testca.NewKey(), template))
		o := register("early")
		if o.status != 0 && !strings.Contains(o.stderr, "certificate_expired") {
			t.Fatal(o.stderr)
		}
		return o.status == 0
	})
	time.Sleep(time.Until(template.NotAfter.Add(time.Second)))
	register("late").says("certificate_expired")
	wantAnchoredFolder(s, "out", "root.pem", 1)
	wantReplayPasses(s)
}
