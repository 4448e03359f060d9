package keys

import (
	_ "crypto/sha512" // for ES384, PS384 and PS512

	"github.com/veraison/go-cose"
)

// Algorithm is a COSE signature algorithm.
type Algorithm = cose.Algorithm

// The algorithms that keys sign with. Each key has exactly one.
const (
	EdDSA = cose.AlgorithmEdDSA
	ES256 = cose.AlgorithmES256
	ES384 = cose.AlgorithmES384
	PS256 = cose.AlgorithmPS256
)

// The algorithms that are only verified. The first three are RFC 9864's names
// for those above on one curve, and make the same signatures.
const (
	Ed25519 Algorithm = -19
	ESP256  Algorithm = -9
	ESP384  Algorithm = -51
	PS384             = cose.AlgorithmPS384
	PS512             = cose.AlgorithmPS512
)

var algorithms = []struct {
	id, base Algorithm
	name     string
}{
	{EdDSA, EdDSA, "EdDSA"}, {Ed25519, EdDSA, "Ed25519"},
	{ES256, ES256, "ES256"}, {ESP256, ES256, "ESP256"},
	{ES384, ES384, "ES384"}, {ESP384, ES384, "ESP384"},
	{PS256, PS256, "PS256"}, {PS384, PS256, "PS384"}, {PS512, PS256, "PS512"},
}

// BaseAlgorithm returns the Public.Algorithm of the keys that an algorithm
// fits, or 0 if it is not supported.
func BaseAlgorithm(id Algorithm) Algorithm {
	for _, a := range algorithms {
		if a.id == id {
			return a.base
		}
	}
	return 0
}

// AlgorithmName is Algorithm.String, with the names that go-cose lacks.
func AlgorithmName(id Algorithm) string {
	for _, a := range algorithms {
		if a.id == id {
			return a.name
		}
	}
	return id.String()
}

// AlgorithmNamed returns the supported algorithm with a name, or 0.
func AlgorithmNamed(name string) Algorithm {
	for _, a := range algorithms {
		if a.name == name {
			return a.id
		}
	}
	return 0
}

// Fits reports whether an algorithm is for this key's type and curve.
func (p *Public) Fits(id Algorithm) bool { return BaseAlgorithm(id) == p.Algorithm }

// VerifyAs is Verify under the algorithm that a message names.
func (p *Public) VerifyAs(id Algorithm, message, signature []byte) bool {
	if !p.Fits(id) {
		return false
	}
	if id != PS384 && id != PS512 {
		return p.Verify(message, signature)
	}
	verifier, err := cose.NewVerifier(id, p.Key)
	return err == nil && verifier.Verify(message, signature) == nil
}
