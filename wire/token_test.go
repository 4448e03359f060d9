package wire_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

func TestTokensAgreeWithGoJOSE(t *testing.T) {
	t.Parallel()
	for algorithm, signer := range map[jose.SignatureAlgorithm]*keys.Signer{jose.EdDSA: fixture.Key(), jose.ES256: fixture.Must(keys.Generate(keys.ES256))} {
		ours := fixture.Must(wire.NewToken(signer, origin, now, wire.MaxTokenLife))
		claims := fixture.Must(fixture.Must(jose.ParseSignedCompact(ours, []jose.SignatureAlgorithm{algorithm})).Verify(signer.Public.Key))
		key := jose.SigningKey{Algorithm: algorithm, Key: jose.JSONWebKey{Key: signer.Key, KeyID: signer.Public.Thumbprint.String()}}
		theirs := fixture.Must(fixture.Must(fixture.Must(jose.NewSigner(key, nil)).Sign(claims)).CompactSerialize())
		for _, token := range []string{ours, theirs} {
			reader, err := wire.CheckToken(token, newPolicy(func(d *policy.Document) { d.AddAuditor(signer.Public, "acme") }), now)
			if err != nil || reader.Everything || fmt.Sprint(reader.Audits) != "[acme]" {
				t.Errorf("%s: %+v, %v", algorithm, reader, err)
			}
		}
	}
}

func TestRefusedTokens(t *testing.T) {
	t.Parallel()
	revoked, delegate := fixture.Key(), fixture.Key()
	p := newPolicy(func(d *policy.Document) {
		d.AddAuditor(revoked.Public, "acme")
		d.Revoke(revoked.Public.Thumbprint)
		d.AddDelegate(delegate.Public)
	})
	fresh := func(signer *keys.Signer) string { return fixture.Must(wire.NewToken(signer, origin, now, time.Minute)) }
	const valid = `{"aud":"log.example","exp":1800000060}`
	claiming := func(claims string) string { return signToken(admin, adminHeader(), `{"aud":"log.example",`+claims+`}`) }
	for want, tokens := range map[string][]string{
		"not a JWT":     {"", "a.b", fresh(admin) + ".x"},
		"does not let":  {fresh(fixture.Key()), fresh(revoked), fresh(delegate)},
		"header":        {signToken(admin, `{"alg":"EdDSA"}`, valid), signToken(admin, `{"crit":[],`+adminHeader()[1:], valid), signToken(admin, `{"alg":"none",`+adminHeader()[1:], valid)},
		"signature":     {signToken(fixture.Key(), adminHeader(), valid), signToken(admin, strings.Replace(adminHeader(), "EdDSA", "none", 1), valid), fresh(admin) + "=="},
		"aud":           {fixture.Must(wire.NewToken(admin, "other", now, time.Minute)), signToken(admin, adminHeader(), `{"exp":1800000060}`), signToken(admin, adminHeader(), `[]`)},
		"expired":       {claiming(`"exp":1800000000`), claiming(`"Exp":1800000060`), claiming(`"exp":"1800000060"`), claiming(`"exp":1800000060.0`)},
		"longer":        {claiming(`"exp":1800003661`), claiming(`"exp":1800000060,"iat":1799990000`)},
		"not valid yet": {claiming(`"exp":1800000600,"nbf":1800000061`), claiming(`"exp":1800000600,"iat":1800000061`), claiming(`"exp":1800000600,"iat":true`)},
	} {
		for i, token := range tokens {
			if _, err := wire.CheckToken(token, p, now); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q, case %d: got %v", want, i, err)
			}
		}
	}
	token := fresh(admin)
	fixture.Must(wire.CheckToken(token, p, now))
	for bit := range 8 * len(token) {
		flipped := []byte(token)
		flipped[bit/8] ^= 1 << (bit % 8)
		if _, err := wire.CheckToken(string(flipped), p, now); err == nil {
			t.Errorf("accepted with bit %d flipped", bit)
		}
	}
	if _, err := wire.NewToken(admin, origin, now, wire.MaxTokenLife+time.Second); err == nil {
		t.Error("made a token that no log accepts")
	}
}
