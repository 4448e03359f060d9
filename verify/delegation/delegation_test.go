package delegation_test

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// holders are the root's key, then each hop's subject's.
type holders []*keys.Signer

func newHolders() holders {
	return holders{fixture.Key(), fixture.Must(keys.Generate(keys.ES256)), fixture.Key(), fixture.Key()}
}

// chain follows the documented format, not Extend, so that it can sign what
// Extend refuses. It sets members of one hop before that is signed.
func (h holders) chain(edited int, members fixture.Object) (hops []fixture.Doc) {
	for i, signer := range h[:len(h)-1] {
		hop := fixture.Doc{
			"issuer": fmt.Sprint("agent-", i), "subject": fmt.Sprint("agent-", i+1), "cnf": fixture.Object{"jwk": h[i+1].Public},
			"granted_scopes": []string{"pay", "read"}, "issued_at": 100, "expires_at": 200,
		}
		if i == 0 {
			hop["issuer_key"] = signer.Public.Thumbprint
		} else {
			hop["parent_record_hash"], hop["action_id"] = fixture.Digest(string(fixture.Must(jcs.Marshal(hops[i-1])))), "pay-1"
		}
		for name, value := range members {
			if i == edited {
				hop[name] = value
			}
		}
		if value, set := hop["action_id"]; set && value == nil {
			delete(hop, "action_id")
		}
		hops = append(hops, hop.With("signature", keys.EncodeBase64(fixture.Must(signer.Sign(fixture.Must(jcs.Marshal(hop)))))))
	}
	return hops
}

func (h holders) verifier() *verify.Verifier {
	v := new(verify.Verifier)
	v.Trust.AddDelegationRoot(h[0].Public, fixture.Operator)
	for _, holder := range h[1:] {
		_ = v.Trust.AddKey(holder.Public) // new keys have no kid to clash
	}
	return v
}

func encode(hops ...fixture.Doc) []byte {
	return fixture.Must(json.Marshal(hops, json.Deterministic(true)))
}

func firstCode(r *verify.Report) string {
	if f, ok := errors.AsType[*finding.Finding](r.Findings.Err()); ok && r.Checks[finding.Delegation] == verify.Failed {
		return f.Code
	}
	return ""
}

func TestVerifierAndLogRefuseTheSameChains(t *testing.T) {
	t.Parallel()
	h, l, revoked := newHolders(), testlog.Start(t, ""), fixture.Key()
	issuer, v := l.Issuer(fixture.Operator), append(h, revoked).verifier()
	v.Trust.Revoke(revoked.Public.Thumbprint.String())
	l.Edit(func(d *policy.Document) {
		d.AddDelegationRoot(h[0].Public, fixture.Operator)
		for _, holder := range append(h[1:], revoked) {
			d.AddDelegate(holder.Public)
		}
		d.Revoke(revoked.Public.Thumbprint)
	})
	good := h.chain(0, nil)
	with := func(hop int, name string, value any) []byte {
		return encode(h.chain(hop, fixture.Object{name: value})...)
	}
	resigned := func(hop int, edit func(signature string) string) []byte {
		return bytes.Replace(encode(good...), []byte(good[hop]["signature"].(string)), []byte(edit(good[hop]["signature"].(string))), 1)
	}
	forged := func(hop int) []byte {
		return resigned(hop, func(string) string { return keys.EncodeBase64(fixture.Must(h[hop].Sign([]byte("something else")))) })
	}
	jwkWith := func(name string, value any) []byte {
		var jwk fixture.Object
		fixture.Check(t, json.Unmarshal(h[3].Public.JWK(), &jwk))
		jwk[name] = value
		return with(2, "cnf", fixture.Object{"jwk": jwk})
	}
	spelled := func(text string) []byte {
		return bytes.Replace(with(2, "issued_at", 101), []byte(`"issued_at":101`), []byte(`"issued_at":`+text), 1)
	}
	var private [][]byte
	for _, name := range []string{"d", "p", "q", "dp", "dq", "qi", "oth"} {
		private = append(private, jwkWith(name, "AAAA"))
	}
	longest := slices.Repeat(h[:1], delegation.MaxHops+1)
	for code, chains := range map[string][][]byte{
		"":                      {encode(good...), encode(good[0]), with(2, "granted_scopes", []string{"pay"}), encode(longest.chain(0, nil)...)},
		"hop_signature_invalid": {forged(0), forged(1), forged(2)},
		"parent_hash_mismatch":  {encode(good[0], h.chain(1, fixture.Object{"note": "swapped"})[1], good[2])},
		"hop_missing":           {encode(good[0], good[2]), encode(good[1:]...)},
		"hop_reordered":         {encode(good[0], good[2], good[1]), encode(good[1], good[0], good[2]), encode(good[0], good[0])},
		"issuer_mismatch":       {with(1, "issuer", "somebody")},
		"scope_widened":         {with(1, "granted_scopes", []string{"pay", "read", "admin"}), with(2, "granted_scopes", []string{"*"})},
		"action_id_changed":     {with(2, "action_id", "pay-2"), with(2, "action_id", nil)},
		"issued_at_earlier":     {with(1, "issued_at", 99), with(2, "issued_at", 99)},
		"expires_at_later":      {with(1, "expires_at", 201), with(2, "expires_at", 201)},
		"window_empty":          {with(2, "expires_at", 100)},
		"chain_empty":           {[]byte("[]")},
		"chain_too_long":        {encode(append(longest, h[0]).chain(0, nil)...)},
		"time_not_integer":      {spelled("true"), spelled("101.0"), spelled(`"101"`), spelled("1.01e2"), spelled("9007199254740993"), with(0, "expires_at", true)},
		"number_not_integer":    {with(2, "note", 0.5)},
		"hop_malformed":         {with(2, "granted_scopes", "pay"), with(2, "parent_record_hash", strings.ToUpper(good[2]["parent_record_hash"].(string)))},
		"jwk_private_member":    private,
		"jwk_invalid":           {jwkWith("crv", "X25519")},
		"root_key_unpinned":     {encode(holders{fixture.Key(), h[1]}.chain(0, nil)...), encode(h[1:].chain(0, nil)...)},
		"key_unpinned":          {encode(holders{h[0], fixture.Key(), h[2]}.chain(0, nil)...), encode(holders{h[0], fixture.Key()}.chain(0, nil)...)},
		"key_revoked":           {encode(holders{h[0], revoked, h[2]}.chain(0, nil)...)},
		"base64url_invalid": {
			resigned(2, func(s string) string { return s + "==" }),
			resigned(2, func(s string) string { return s[:40] + `\n` + s[40:] }),
			resigned(2, func(s string) string { return s[:85] + string(s[85]+1) }), // a spare bit
			jwkWith("x", keys.Digest{1}.String()+"="),
		},
		"chain_malformed": {
			spelled(`101,"issued_at":101`), spelled(`101,"note":"\ud800"`), spelled(`101,1:2`), spelled("NaN"), spelled("Infinity"),
			spelled(`101,"note":` + strings.Repeat("[", 200) + strings.Repeat("]", 200)), good[0].JSON(),
		},
	} {
		for i, chain := range chains {
			if r := v.Delegation(chain); firstCode(r) != code || r.OK != (code == "") || (r.Authority != nil) != r.OK {
				t.Errorf("verifier, case %d: got %v, want %q", i, r.Findings, code)
			}
			_, err := l.Client(nil).Register(t.Context(), fixture.Must(issuer.Sign(statement.TypeDelegation, "chain", chain)))
			if problem, _ := errors.AsType[*wire.Problem](err); code == "" && err != nil || code != "" && (problem == nil || problem.Code != code) {
				t.Errorf("log, case %d: got %v, want %q", i, err, code)
			}
		}
	}
}

func TestPinsComeBeforeRevocation(t *testing.T) {
	t.Parallel()
	h := newHolders()
	chain := encode(h.chain(0, nil)...)
	for _, test := range []struct {
		pinned  holders
		revoked int
		code    string
	}{{h[:3], 3, "key_unpinned"}, {h, 3, "key_revoked"}, {h, 0, "key_revoked"}} {
		v := test.pinned.verifier()
		v.Trust.Revoke(h[test.revoked].Public.Thumbprint.String())
		if r := v.Delegation(chain); len(r.Findings) != 1 || firstCode(r) != test.code {
			t.Errorf("got %v, want only %s", r.Findings, test.code)
		}
	}
}

func TestNoChangedByteGoesUnnoticed(t *testing.T) {
	t.Parallel()
	h, random := newHolders(), rand.New(rand.NewPCG(5, 5))
	v, good := h.verifier(), encode(h.chain(0, nil)...)
	for range 500 {
		damaged, at := bytes.Clone(good), random.IntN(len(good))
		if damaged[at] ^= 1 << random.IntN(8); v.Delegation(damaged).OK {
			t.Fatalf("passed with byte %d changed: %s", at, damaged)
		}
	}
}

// wrongRoot answers every thumbprint with one key.
type wrongRoot struct{ key *keys.Public }

func (p wrongRoot) DelegationRoot(keys.Digest) (*keys.Public, []string) { return p.key, nil }
func (wrongRoot) IsDelegate(keys.Digest) bool                           { return true }
func (wrongRoot) IsRevoked(keys.Digest) bool                            { return false }

func TestASignatureIsRememberedOnlyForTheKeyThatMadeIt(t *testing.T) {
	h := newHolders()
	chain := fixture.Must(delegation.Parse(encode(h.chain(0, nil)...)))
	for _, i := range []int{2, 2, 0, 0, 2} {
		if _, findings := chain.Verify(wrongRoot{h[i].Public}); findings.Has("hop_signature_invalid") == (i == 0) {
			t.Errorf("under key %d: %v", i, findings)
		}
	}
}

func TestExtendSignsOnlyWhatNarrows(t *testing.T) {
	t.Parallel()
	h, random := newHolders(), rand.New(rand.NewPCG(7, 7))
	v, parent := h.verifier(), fixture.Must(delegation.Parse(encode(h[:3].chain(0, nil)...)))
	hop := delegation.Hop{Subject: "agent-3", Confirmation: delegation.Confirmation{Key: h[3].Public}}
	for range 200 {
		hop.Scopes, hop.ActionID = []string{"pay", "read", "admin"}[:random.IntN(4)], []string{"pay-1", "pay-1", "pay-2", ""}[random.IntN(4)]
		hop.IssuedAt, hop.ExpiresAt = 99+random.Int64N(3), 199+random.Int64N(3)
		narrows := len(hop.Scopes) < 3 && hop.ActionID == "pay-1" && hop.IssuedAt >= 100 && hop.ExpiresAt <= 200
		chain, err := delegation.Extend(parent, h[2], hop)
		if (err == nil) != narrows {
			t.Fatalf("%+v: %v", hop, err)
		} else if !narrows {
			continue
		}
		if a := v.Delegation(fixture.Must(chain.Encode())).Authority; a == nil || a.Ref != chain.Ref() || *a.ActionHop != 1 {
			t.Fatalf("%+v grants %+v", hop, a)
		} else if _, err := delegation.Extend(parent, h[1], hop); err == nil {
			t.Fatal("a key that does not hold the chain extended it")
		}
	}
}
