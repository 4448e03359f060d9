package wire_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json/v2"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

const origin = "log.example"

var (
	now   = time.Unix(1_800_000_000, 0)
	admin = fixture.Must(keys.NewSigner(ed25519.NewKeyFromSeed(bytes.Repeat([]byte{3}, 32))))
)

func newPolicy(edit func(*policy.Document)) *policy.Policy {
	d := policy.Document{Rules: policy.Rules, Origin: origin, Admins: []*keys.Public{admin.Public}}
	edit(&d)
	return fixture.Must(policy.New(d))
}

func adminHeader() string { return `{"alg":"EdDSA","kid":"` + admin.Public.Thumbprint.String() + `"}` }

func signToken(signer *keys.Signer, header, claims string) string {
	signed := keys.EncodeBase64([]byte(header)) + "." + keys.EncodeBase64([]byte(claims))
	return signed + "." + keys.EncodeBase64(fixture.Must(signer.Sign([]byte(signed))))
}

// FuzzToken reads its input as a token, as the claims of a well-signed token,
// and as a problem.
func FuzzToken(f *testing.F) {
	p, genuine := newPolicy(func(*policy.Document) {}), fixture.Must(wire.NewToken(admin, origin, now, time.Minute))
	f.Add(genuine)
	f.Add(`{"aud":["other","log.example"],"exp":1800000060,"iat":1800000000,"nbf":1800000000}`)
	f.Add(`{"aud":"log.example","exp":1800003600}`)
	f.Add(string((&wire.Problem{Title: "Rejected", Detail: "no", Cause: wire.Cause{Status: 400, Code: "c", Signature: []byte{1}}}).Encode()))

	f.Fuzz(func(t *testing.T, input string) {
		if _, err := wire.CheckToken(input, p, now); (err == nil) != (input == genuine) {
			t.Fatalf("CheckToken = %v", err)
		}
		if problem := wire.ParseProblem([]byte(input)); problem != nil {
			if again := wire.ParseProblem(problem.Encode()); again == nil || !bytes.Equal(again.Encode(), problem.Encode()) {
				t.Fatal("the problem does not survive encoding")
			}
		}
		token := signToken(admin, adminHeader(), input)
		if _, err := wire.CheckToken(token, p, now); err != nil {
			return
		}
		var claims struct {
			Audience any   `json:"aud"`
			Expires  int64 `json:"exp"`
		}
		payload := fixture.Must(fixture.Must(jose.ParseSignedCompact(token, []jose.SignatureAlgorithm{jose.EdDSA})).Verify(admin.Public.Key))
		err := json.Unmarshal(payload, &claims)
		audience, _ := json.Marshal(claims.Audience)
		if left := time.Unix(claims.Expires, 0).Sub(now); left <= 0 || left > wire.MaxTokenLife+time.Minute || !strings.Contains(string(audience), `"`+origin+`"`) {
			t.Fatalf("accepted claims %s (%v)", input, err)
		}
	})
}
