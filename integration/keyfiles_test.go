package integration

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// keyTools runs a script of openssl and ssh-keygen commands.
func keyTools(sh *shell, script string) {
	sh.t.Helper()
	fixture.Program(sh.t, "openssl")
	fixture.Program(sh.t, "ssh-keygen")
	sh.run(0, fixture.Program(sh.t, "sh"), "-ec", script)
}

func TestFlagsTakeTheFilesOfOtherTools(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	keyTools(s.shell, `ssh-keygen -q -t ed25519 -N '' -f ssh; ssh-keygen -e -f ssh.pub > ssh2.pub
		openssl ecparam -name prime256v1 -genkey -out ca.key; openssl req -x509 -key ca.key -subj /CN=ca -out ca.pem
		openssl ecparam -name prime256v1 -genkey -out leaf.key; openssl pkey -in leaf.key -outform DER -out leaf.der
		openssl req -x509 -key leaf.key -subj /CN=po-agent@1 -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE -out leaf.pem
		openssl x509 -in ca.pem -outform DER -out ca.der; openssl x509 -in leaf.pem -text -out leaf.txt; cat ca.pem leaf.key leaf.pem > all.pem
		openssl pkcs12 -export -inkey leaf.key -in leaf.pem -passout pass: -out leaf.p12; openssl pkcs12 -in leaf.p12 -passin pass: -noenc -out bags.pem`)
	const enroll = "policy enroll --admin-key data/admin.jwk --issuer po-agent* --operator acme "
	s.typed(0, enroll+"--key ssh.pub")
	s.typed(0, enroll+"--x509-root ca.der")
	s.typed(0, "register --key ssh --out pinned "+s.ledger("a.jsonl", capsules("a", 1)...))
	s.typed(0, "search --key ssh")
	for _, flags := range []string{"--key leaf.der --cert leaf.txt", "--key all.pem --cert all.pem", "--key leaf.p12 --cert leaf.p12"} {
		s.typed(0, "register --out certified "+flags+" "+s.ledger("b.jsonl", capsules(flags, 1)...))
	}
	const verify = "verify --trust ssh2.pub --trust ca.der --require anchored,issuer "
	s.typed(0, verify+"pinned certified")
	for _, file := range []string{"ssh", "ssh.pub", "ssh2.pub"} {
		s.typed(1, verify+"pinned --revoked "+file).says("key_revoked")
		s.typed(0, verify+"certified --revoked "+file)
	}
	for _, file := range []string{"leaf.key", "leaf.der", "leaf.txt", "leaf.p12", "bags.pem", "ca.der"} {
		s.typed(1, verify+"certified --revoked "+file).says("key_revoked")
	}
}

func TestRevokeTakesAPrivateJWK(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.enroll("next", "--role", "admin")
	first := fixture.Must(files.Parse(s.path("data/admin.jwk"), keys.ParseSigner))
	s.typed(0, "policy revoke --admin-key next.jwk --key data/admin.jwk").says("Revoked " + first.Public.Thumbprint.String())
}

func TestLogKeyInThePublishedForms(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.typed(0, "register --key agent.jwk --out out "+s.ledger("a.jsonl", capsules("a", 1)...))
	for name, route := range map[string]string{"keys.cbor": "/.well-known/scitt-keys", "authority.json": "/anchor/authority-pubkey"} {
		response, err := http.DefaultClient.Do(fixture.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, s.url+route, http.NoBody)))
		fixture.Check(t, err)
		s.write(name, fixture.Must(io.ReadAll(response.Body)))
		fixture.Check(t, response.Body.Close())
	}
	jwk, other := s.client().Key.Public.JWK(), fixture.Key().Public.JWK()
	s.write("did.json", fmt.Appendf(nil, `{"id":"did:web:log.example","verificationMethod":[{"id":"#1","publicKeyJwk":%s}]}`, jwk))
	for _, file := range []string{"keys.cbor", "authority.json", "did.json"} {
		pinned := s.with("CAPSULELOG_LOG_KEY=" + file)
		pinned.typed(0, "verify --require receipt out")
		pinned.typed(0, "search --key agent.jwk").says("po-agent@1")
		pinned.typed(0, "audit --state audit.json").says(s.client().Key.Origin)
	}
	s.write("set.json", fmt.Appendf(nil, `{"keys":[%s,{"kty":"AKP"},%s]}`, other, jwk))
	s.with("CAPSULELOG_LOG_KEY=set.json").typed(0, "verify --require receipt out").says("skipped key 2")
	stranger := s.with("CAPSULELOG_LOG_KEY=" + s.write("other.jwk", other))
	stranger.typed(1, "verify out").says("receipt_invalid")
	if stranger.try(stranger.command("logctl", "audit", "--state", "other.json")).status == 0 {
		t.Error("an audit passed under another key")
	}
}

func TestTheServerTakesTheFilesOfOtherTools(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.run(0, "logserver", "init")
	signer := fixture.Must(fixture.Must(files.Parse(sh.path("data/log.key"), receipts.ParseSigner)).Statements())
	sh.write("log.jwk", fixture.Must(signer.PrivateJWK()))
	keyTools(sh, `rm data/log.key; openssl ecparam -name secp521r1 -genkey -out tls.key; openssl pkey -in tls.key -outform DER -out key.der
		openssl req -x509 -key tls.key -subj /CN=log -addext subjectAltName=IP:127.0.0.1 -out tls.pem; openssl x509 -in tls.pem -outform DER -out tls.der
		openssl pkey -in tls.key -aes256 -passout pass:example -out locked.key`)
	sh.run(2, "logserver", "reindex", "--signing-key", "data/admin.jwk").says("not the private key of log")
	address := fixture.FreeAddress()
	serve := []string{"--listen", address, "--signing-key", "log.jwk", "--tls-cert", "tls.der", "--tls-key"}
	sh.run(2, "logserver", append(serve, "locked.key")...).says("locked.key", "encrypted")
	sh.run(2, "logserver", append(serve, "log.jwk")...).says("not for the signing key")
	p := sh.start("logserver", append(serve, "key.der")...)
	eventually(t, "the server", func() bool { return strings.Contains(p.String(), "serving") })
	if runtime.GOOS == "linux" { // elsewhere Go ignores the variable
		sh.with("SSL_CERT_FILE=tls.pem", "CAPSULELOG_URL=https://"+address).
			typed(0, "policy enroll --admin-key data/admin.jwk --role delegate --key "+sh.write("a.jwk", fixture.Key().Public.JWK()))
	}
}
