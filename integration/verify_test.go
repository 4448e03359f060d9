package integration

import (
	"bytes"
	"encoding/json/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/transparency-dev/merkle/rfc6962"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// oneEntryLog returns the receipt of a log that holds only s, and writes the
// log's key to log.vkey.
func oneEntryLog(sh *shell, s *statement.Statement) []byte {
	signer, id := fixture.Must(receipts.ParseSigner(fixture.Must(receipts.GenerateKey("log.example")))), s.ID()
	sh.write("log.vkey", []byte(signer.Key.String()))
	head := signer.SignHead(receipts.Tree{Size: 1, Root: receipts.Hash(rfc6962.DefaultHasher.HashLeaf(id[:]))}, 0, time.Now())
	return head.InclusionReceipt(0, nil)
}

func TestVerifyExitStatus(t *testing.T) {
	t.Parallel()
	sh, issuer := newShell(t), &client.Issuer{Signer: fixture.Key()}
	s, _, err := issuer.SignCapsule(fixture.Capsule("a").Sealed())
	fixture.Check(t, err)
	s.Receipts = [][]byte{oneEntryLog(sh, s)}
	sh.write("logged.cose", s.Encode())
	sh.write("receipt.cose", s.Receipts[0])
	s.Receipts = nil
	sh.write("signed.cose", s.Encode())
	sh.write("capsule.json", s.Capsule)
	sh.write("unwrapped.cose", s.Capsule)
	sh.ledger("ledger.jsonl", capsules("b", 2)...)
	sh.write("agent.jwk", issuer.Signer.Public.JWK())
	sh.write("secret.jwk", fixture.Must(issuer.Signer.PrivateJWK()))
	sh.write("stranger.jwk", fixture.Key().Public.JWK())
	sh.write("revoked.txt", []byte(issuer.Signer.Public.Thumbprint.String()+"\r\n"))
	sh.write("junk.cose", []byte("junk"))
	sh.ledger("orphan.jsonl", fixture.Capsule("a").After(fixture.Digest("absent"), "confirms"))

	for _, c := range []struct {
		status     int
		args, says string
	}{
		{0, "--log-key log.vkey --trust agent.jwk --require anchored --require issuer logged.cose", "1 anchored"},
		{0, "--log-key log.vkey --receipt receipt.cose signed.cose", "1 anchored"},
		{0, "signed.cose capsule.json", "0 anchored"},
		{1, "--require anchored signed.cose", "requirement_not_met"},
		{1, "--log-key log.vkey --require issuer logged.cose", "requirement_not_met"},
		{1, "--log-key log.vkey signed.cose", "receipt_missing"},
		{0, "--log-key log.vkey capsule.json", "bare_json"},
		{0, "--log-key log.vkey ledger.jsonl", "2 checked: 0 anchored"},
		{0, "--log-key log.vkey capsule.json logged.cose", "1 checked: 1 anchored"},
		{1, "--log-key log.vkey --require anchored ledger.jsonl", "2 failed"},
		{1, "--log-key log.vkey --require receipt capsule.json", "requirement_not_met"},
		{1, "--log-key log.vkey unwrapped.cose", "statement_malformed"},
		{2, "--log-key log.vkey --receipt receipt.cose capsule.json", "bare JSON"},
		{1, "--log-key stranger.jwk logged.cose", "receipt_invalid"},
		{1, "--log-key log.vkey --trust stranger.jwk logged.cose", "key_untrusted"},
		{1, "--log-key log.vkey --revoked revoked.txt logged.cose", "key_revoked"},
		{1, "orphan.jsonl", "chain_parent_missing"},
		{1, "junk.cose", "statement_malformed"},
		{2, "logged.cose", "--log-key"},
		{2, "--receipt receipt.cose signed.cose", "--log-key"},
		{2, "--log-key log.vkey receipt.cose", "--receipt"},
		{2, "--trust secret.jwk signed.cose", "private key"},
		{2, "--require anchord signed.cose", "--require takes"},
		{2, "signed.cose absent.cose", "absent.cose"},
	} {
		sh.logctl(c.status, append([]string{"verify"}, strings.Fields(c.args)...)...).says(c.says)
	}
	sh.logctl(0, "inspect", "logged.cose", "receipt.cose").says(s.ID().String(), `"action_id": "a"`, "index 0 in a tree of size 1", "not verified")
	sh.logctl(2, "inspect", "junk.cose").says("neither a statement nor a receipt")
}

func TestVerifyAndInspectPrintNothingActive(t *testing.T) {
	t.Parallel()
	const hostile = "\x1b]0;x\a\r\u009b2J\u202e\u2066\u2028\nFORGED"
	sh, issuer := newShell(t), &client.Issuer{Signer: fixture.Key()}
	d := fixture.Capsule(hostile).With("operator", hostile).With("developer", hostile).With("effect/type", hostile).With(hostile, hostile)
	s, _, err := issuer.SignCapsule(d.Sealed())
	fixture.Check(t, err)
	s.Receipts = [][]byte{fixture.Must(fixture.Must(receipts.Parse(oneEntryLog(sh, s))).WithCheckpoint([]byte(hostile + "\xff")))}
	header := statement.Header{ContentType: hostile, Issuer: hostile, Subject: hostile, CapsuleClaims: map[string]string{"capsule_" + hostile: hostile}}
	statements := []string{sh.write(hostile+".cose", s.Encode()), sh.write("other.cose", fixture.Must(statement.Sign(issuer.Signer, header, []byte(hostile))).Encode())}
	all := append(slices.Clone(statements), sh.write("float.json", d.With(hostile, 0.5).JSON()), sh.write("broken.json", []byte(`{"`+hostile)), "absent"+hostile)

	for _, flags := range [][]string{nil, {"--json"}} {
		for _, o := range []outcome{
			sh.logctl(2, slices.Concat([]string{"verify", "--log-key", "log.vkey"}, flags, all)...),
			sh.logctl(0, slices.Concat([]string{"inspect"}, flags, statements)...),
		} {
			if text := o.says(`\u202e`).stdout + o.stderr; strings.ContainsAny(text, "\x1b\a\r\u009b\u202e\u2066\u2028") || !utf8.ValidString(text) || strings.Contains(text, "\nFORGED") {
				t.Errorf("active characters in %q", text)
			}
		}
	}
	var inspected struct {
		Issuer string `json:"iss"`
	}
	fixture.Check(t, json.Unmarshal([]byte(sh.logctl(0, "inspect", "--json", "other.cose").stdout), &inspected))
	if inspected.Issuer != hostile {
		t.Errorf("escaping changed the JSON's meaning: %q", inspected.Issuer)
	}
}

func TestInspectShowsNoUnboundCapsule(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	s := fixture.Must(statement.Sign(fixture.Key(), statement.Header{ContentType: "text/plain"}, bytes.Repeat([]byte("x"), 8)))
	s.Capsule = fixture.Capsule("planted").Sealed()
	if o := sh.logctl(0, "inspect", sh.write("note.cose", s.Encode())).says("xxxxxxxx"); strings.Contains(o.stdout, "planted") {
		t.Errorf("collateral is shown as the content:\n%s", o.stdout)
	}
}
