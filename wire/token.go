package wire

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

const (
	// MaxTokenLife is how long a reader's token may last.
	MaxTokenLife = time.Hour
	clockSkew    = time.Minute
)

// NewToken returns a JWT with which the holder of a key reads from one log.
func NewToken(signer *keys.Signer, origin string, now time.Time, life time.Duration) (string, error) {
	if life < time.Second || life > MaxTokenLife {
		return "", fmt.Errorf("a token must last from 1s to %v", MaxTokenLife)
	}
	header := fmt.Appendf(nil, `{"alg":"%v","kid":"%v","typ":"JWT"}`, signer.Public.Algorithm, signer.Public.Thumbprint)
	claims, err := jcs.Marshal(struct {
		Audience string `json:"aud"`
		IssuedAt int64  `json:"iat"`
		Expires  int64  `json:"exp"`
	}{origin, now.Unix(), now.Add(life).Unix()})
	if err != nil {
		return "", err
	}
	signed := keys.EncodeBase64(header) + "." + keys.EncodeBase64(claims)
	signature, err := signer.Sign([]byte(signed))
	return signed + "." + keys.EncodeBase64(signature), err
}

// CheckToken returns what a token's holder may read under a policy.
func CheckToken(token string, p *policy.Policy, now time.Time) (*policy.Reader, error) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil, errors.New("the token is not a JWT; make one with logctl token")
	}
	header, claims := tokenPart(parts[0]), tokenPart(parts[1])
	thumbprint, err := keys.ParseDigest(header.Get("kid").Str())
	if err != nil || header.Get("crit") != nil {
		return nil, errors.New("the token's header must have the key's thumbprint as kid, and no crit")
	}
	reader := p.Reader(thumbprint)
	if reader == nil {
		return nil, fmt.Errorf("the policy does not let key %v read", thumbprint)
	}
	signature, err := keys.DecodeBase64(parts[2])
	algorithm := keys.AlgorithmNamed(header.Get("alg").Str())
	if err != nil || !reader.Key.VerifyAs(algorithm, []byte(parts[0]+"."+parts[1]), signature) {
		return nil, errors.New("the token's signature does not verify")
	}

	audience := claims.Get("aud")
	if audience.Str() != p.Origin && !slices.ContainsFunc(audience.Elements(), func(v jcs.Value) bool { return v.Str() == p.Origin }) {
		return nil, fmt.Errorf("the token's aud must be %q", p.Origin)
	}
	life, latest := int64(MaxTokenLife.Seconds()), now.Add(clockSkew).Unix()
	expires, ok := claims.Get("exp").Int()
	if !ok || expires <= now.Unix() {
		return nil, errors.New("the token has expired, or has no integer exp")
	} else if expires > latest+life {
		return nil, fmt.Errorf("the token lasts longer than the limit of %v", MaxTokenLife)
	}
	for _, name := range []string{"iat", "nbf"} {
		if start, ok := claims.Get(name).Int(); claims.Get(name) != nil && (!ok || start > latest) {
			return nil, errors.New("the token is not valid yet")
		} else if ok && name == "iat" && expires-start > life {
			return nil, fmt.Errorf("the token lasts longer than the limit of %v", MaxTokenLife)
		}
	}
	return reader, nil
}

// tokenPart returns nil, which has no members, for a malformed part.
func tokenPart(encoded string) *jcs.Value {
	data, err := keys.DecodeBase64(encoded)
	if err != nil {
		return nil
	}
	v, _ := jcs.Parse(data)
	return v
}
