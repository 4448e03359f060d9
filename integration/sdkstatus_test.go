package integration

import (
	"crypto/x509"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testca"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func TestSDKStatusSaysConfirmed(t *testing.T) {
	t.Parallel()
	python := fixture.Python(t)
	for binding, prefix := range map[string]string{"cll": "", "scrapi": "scrapi+"} {
		t.Run(binding, func(t *testing.T) {
			t.Parallel()
			address, template := fixture.FreeAddress(), testca.Template("urn:log")
			template.IPAddresses, template.ExtKeyUsage = []net.IP{net.IPv4(127, 0, 0, 1)}, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
			sh := newShell(t).with("SSL_CERT_FILE=tls.pem", "CAPSULELOG_LOG_KEY=data/log.vkey", "CAPSULELOG_URL=https://"+address)
			holder := testca.NewRoot("root").Issue(testca.NewKey(), template)
			sh.write("tls.pem", holder.ChainPEM())
			sh.write("tls.key", holder.KeyPEM())
			p := sh.start("logserver", "--origin", "log.example", "--listen", address, "--tls-cert", "tls.pem", "--tls-key", "tls.key")
			eventually(t, "the server", func() bool { return strings.Contains(p.String(), "serving") })

			const seal = "import capsule_emit as sdk; sdk.seal({}, operator='acme', developer='po-agent@1')"
			sh.run(0, python, "-c", seal)
			sh.logctl(0, "policy", "enroll", "--admin-key", "data/admin.jwk", "--key", "capsule-ledger.signing_key.pem", "--ledger", "capsule-ledger")
			url := prefix + "https://" + address
			agent := sh.with("CAPSULE_WITNESS=on", "CAPSULE_WITNESS_URL="+url)
			agent.run(0, python, "-c", seal+"; sdk.push()")

			status := func(logKey string) string {
				sh.write("witnesses.json", []byte(sh.logctl(0, "witness-directory", "--log-key", logKey, "--url", url+"/").stdout))
				o := agent.run(0, python, "-m", "capsule_emit.cli", "status", "--witness-directory", "witnesses.json", "capsule-ledger")
				return strings.Join(strings.Fields(o.stdout), " ")
			}
			said := outcome{t: t, stdout: status("data/log.vkey")}.says("witnessed 2 awaiting witness 0")
			if binding == "cll" { // for the other, the SDK dials the URL with its prefix
				said.says("operated by: log.example confirmed")
			}
			outcome{t: t, stdout: status(sh.write("other.jwk", fixture.Key().Public.JWK()))}.says("none confirmed")
		})
	}
}

func TestWitnessDirectoryPrintsNothingThatTheSDKRefuses(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.write("log.jwk", fixture.Key().Public.JWK())
	sh.write("p256.jwk", fixture.Must(keys.Generate(keys.ES256)).Public.JWK())
	for flags, says := range map[string]string{
		"--log-key log.jwk": "--tls-cert",
		"--log-key log.jwk --url https://me:pw@log.example": "credentials",
		"--log-key log.jwk --url https://log.example?a":     "query",
		"--log-key p256.jwk --url https://log.example":      "Ed25519",
		"--url https://log.example":                         "--log-key",
	} {
		if o := sh.logctl(2, strings.Fields("witness-directory "+flags)...).says(says); o.stdout != "" {
			t.Errorf("%s printed %s", flags, o.stdout)
		}
	}
}

func TestDIDDocumentHasTheLogsKey(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	var document struct {
		ID      string `json:"id"`
		Methods []struct {
			ID  string         `json:"id"`
			Key jsontext.Value `json:"publicKeyJwk"`
		} `json:"verificationMethod"`
		Asserting []string `json:"assertionMethod"`
	}
	fixture.Check(t, json.Unmarshal(l.Do(http.MethodGet, "/.well-known/did.json", nil, nil).Body, &document))
	did := "did:web:" + strings.Replace(strings.TrimPrefix(l.URL, "http://"), ":", "%3A", 1)
	method := document.Methods[0]
	if document.ID != did || method.ID != did+"#"+keys.EncodeBase64(l.Key.KeyID()) || document.Asserting[0] != method.ID {
		t.Errorf("got %+v, want the DID %s", document, did)
	}
	if key := fixture.Must(keys.ParseJWK(method.Key)); key.Thumbprint != l.Key.Public.Thumbprint {
		t.Errorf("%s is not the log's key", method.Key)
	}
}
