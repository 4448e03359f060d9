package statement_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"errors"
	"maps"
	"math/big"
	"slices"
	"strings"
	"testing"

	"github.com/veraison/go-cose"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type labels = map[any]any

var (
	header = statement.Header{ContentType: "text/plain", Issuer: "i", Subject: "s"}
	p384   = fixture.Must(keys.NewSigner(fixture.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))))
)

// build signs a valid header with changes, where nil removes a label.
func build(changes, unprotected labels) []byte {
	protected := labels{1: -8, 3: "text/plain", 4: []byte("k"), 15: labels{1: "i", 2: "s"}}
	maps.Copy(protected, changes)
	maps.DeleteFunc(protected, func(_, value any) bool { return value == nil })
	return frame(string(strictcbor.Encode(protected)), string(strictcbor.Encode(unprotected)))
}

func frame(protected, unprotected string) []byte {
	return sign1.Message{Protected: []byte(protected), Unprotected: []byte(unprotected), Payload: make([]byte, 32), Signature: []byte{1}}.Encode()
}

func code(err error) string {
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f.Code
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func TestGoCOSEAgreesBothWays(t *testing.T) {
	t.Parallel()
	for _, key := range []*keys.Signer{
		fixture.Key(), fixture.Must(keys.Generate(keys.ES256)), p384, fixture.Must(keys.NewSigner(fixture.Must(rsa.GenerateKey(rand.Reader, 2048)))),
	} {
		for _, size := range []int{0, 23, 24, 255, 256, 65535, 65536} {
			payload := make([]byte, size)
			var theirs cose.Sign1Message
			fixture.Check(t, theirs.UnmarshalCBOR(fixture.Must(statement.Sign(key, header, payload)).Encode()))
			fixture.Check(t, theirs.Verify(nil, fixture.Must(cose.NewVerifier(key.Public.Algorithm, key.Public.Key))))

			headers := cose.Headers{Protected: cose.ProtectedHeader{cose.HeaderLabelKeyID: []byte("k"), cose.HeaderLabelCWTClaims: labels{1: "i", 2: "s"}}}
			data := fixture.Must(cose.Sign1(rand.Reader, fixture.Must(cose.NewSigner(key.Public.Algorithm, key.Key)), headers, payload, nil))
			ours := fixture.Must(statement.Parse(data))
			fixture.Check(t, errors.Join(ours.Verify(key.Public), ours.CheckHeader()))
			if ours.ID() != sha256.Sum256(data) || !bytes.Equal(ours.Encode(), data) {
				t.Errorf("%v, %d bytes: the statement changed on the way", key.Public.Algorithm, size)
			}
		}
	}
}

func TestUnsortedHeaderSurvivesAReceipt(t *testing.T) {
	t.Parallel()
	key := fixture.Key()
	data := fixture.Must(sign1.Sign(key, []byte("\xa3\x0f\xa2\x02\x61s\x01\x61i\x04\x41k\x01\x27"), []byte("x"))).Encode()
	s := fixture.Must(statement.Parse(data))
	fixture.Check(t, s.Verify(key.Public))
	s.Receipts = [][]byte{[]byte("receipt")}
	again := fixture.Must(statement.Parse(s.Encode()))
	if fixture.Check(t, again.Verify(key.Public)); again.ID() != sha256.Sum256(data) || len(again.Receipts) != 1 {
		t.Errorf("id %v, receipts %q", again.ID(), again.Receipts)
	}
}

func TestProtectedChainSurvivesEncoding(t *testing.T) {
	t.Parallel()
	for _, chain := range [][][]byte{{{1}}, {{1}, {2}}} {
		h := header
		h.Chain = chain
		if s, err := statement.Parse(fixture.Must(statement.Sign(p384, h, nil)).Encode()); err != nil || !slices.EqualFunc(s.Chain, chain, bytes.Equal) {
			t.Errorf("%v: %v", chain, err)
		}
	}
}

func TestMalformedStatements(t *testing.T) {
	t.Parallel()
	valid := build(nil, nil)
	for name, data := range map[string][]byte{
		"untagged":             valid[1:],
		"cut short":            valid[:len(valid)-1],
		"trailing byte":        append(slices.Clone(valid), 0),
		"long length":          slices.Concat(valid[:len(valid)-2], []byte{0x58, 1, 1}),
		"text signature":       slices.Concat(valid[:len(valid)-2], []byte{0x61, 1}),
		"huge length":          []byte("\xd2\x84\x5b\x7f\xff\xff\xff\xff\xff\xff\xff"),
		"repeated label":       frame("\xa2\x01\x27\x01\x27", "\xa0"),
		"repeated claim":       frame("\xa2\x01\x27\x0f\xa2\x01\x61a\x01\x61b", "\xa0"),
		"repeated collateral":  frame("\xa1\x01\x27", "\xa2\x67capsule\x40\x67capsule\x40"),
		"indefinite header":    frame("\xbf\x01\x27\xff", "\xa0"),
		"indefinite value":     frame("\xa1\x01\x27", "\xa1\x05\x9f\xff"),
		"deep":                 frame("\xa1\x01\x27", "\xa1\x05"+strings.Repeat("\x81", 100_000)+"\x00"),
		"float label":          build(labels{1.5: 1}, nil),
		"no alg":               build(labels{1: nil}, labels{1: -8}),
		"text kid":             build(labels{4: "k"}, nil),
		"numeric iss":          build(labels{15: labels{1: 1}}, nil),
		"label in both maps":   build(nil, labels{4: []byte("k")}),
		"unknown crit":         build(labels{2: []int{99}, 99: 1}, nil),
		"text crit":            build(labels{2: []string{"x"}, "x": 1}, nil),
		"empty crit":           build(labels{2: []int{}}, nil),
		"absent crit":          build(labels{2: []int{33}}, nil),
		"unprotected crit":     build(nil, labels{2: []int{1}}),
		"capsule as a list":    build(nil, labels{"capsule": []int{1}}),
		"17 receipts":          build(nil, labels{394: make([][]byte, 17)}),
		"9 certificates":       build(labels{33: make([][]byte, 9)}, nil),
		"issuer_key as number": build(nil, labels{"issuer_key": 1}),
	} {
		if _, err := statement.Parse(data); code(err) != "statement_malformed" {
			t.Errorf("%s: %v", name, err)
		}
	}
	if _, err := statement.Parse(sign1.Message{Protected: []byte("\xa1\x01\x27")}.Encode()); code(err) != "payload_missing" {
		t.Errorf("detached: %v", err)
	}
}

func TestUnknownCollateralIsDropped(t *testing.T) {
	t.Parallel()
	if s := fixture.Must(statement.Parse(build(nil, labels{"Capsule": []byte("{}"), 99: 1}))); s.Capsule != nil || !bytes.Equal(s.Encode(), build(nil, nil)) {
		t.Errorf("kept %x", s.Encode())
	}
	var c statement.Collateral
	if err := strictcbor.Unmarshal(strictcbor.Encode(labels{"Capsule": []byte("{}")}), &c); err != nil || c.Capsule != nil {
		t.Errorf("a name matched in another case: %v", err)
	}
}

func TestHeaderRules(t *testing.T) {
	t.Parallel()
	for want, headers := range map[string][]labels{
		"":                        {nil, {2: []int{15}}, {3: 60}, {3: nil, 258: -16}, {4: nil, 33: []byte{1}}},
		"algorithm_unsupported":   {{1: -257}},
		"bare_envelope":           {{3: statement.TypeCapsuleID, 15: nil}},
		"claims_missing":          {{15: nil}, {15: labels{1: "i"}}},
		"issuer_too_long":         {{15: labels{1: strings.Repeat("i", 8193), 2: "s"}}},
		"key_not_named":           {{4: nil}},
		"receipts_protected":      {{394: []int{}}},
		"hash_envelope_malformed": {{258: -16}, {3: nil, 258: -43}, {3: nil, 258: 1}},
	} {
		for _, changes := range headers {
			if err := fixture.Must(statement.Parse(build(changes, nil))).CheckHeader(); code(err) != want {
				t.Errorf("%.80v: got %v, want %q", changes, err, want)
			}
		}
	}
}

func TestAlgorithmMustBeTheKeys(t *testing.T) {
	t.Parallel()
	// go-cose signs and verifies ES256 on a P-384 key.
	data := fixture.Must(cose.Sign1(rand.Reader, fixture.Must(cose.NewSigner(keys.ES256, p384.Key)), cose.Headers{}, []byte("x"), nil))
	if err := fixture.Must(statement.Parse(data)).Verify(p384.Public); code(err) != "algorithm_mismatch" {
		t.Errorf("got %v", err)
	}
}

func TestMirroredECDSASignatureKeepsItsContentID(t *testing.T) {
	t.Parallel()
	s := fixture.Must(statement.Sign(p384, header, []byte("x")))
	mirrored := slices.Clone(s.Signature())
	new(big.Int).Sub(elliptic.P384().Params().N, new(big.Int).SetBytes(mirrored[48:])).FillBytes(mirrored[48:])
	twin := s.WithSignature(mirrored)
	if fixture.Check(t, twin.Verify(p384.Public)); twin.ContentID() != s.ContentID() || twin.ID() == s.ID() {
		t.Error("want one content id and two entry ids")
	}
}
