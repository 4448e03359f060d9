package client

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"errors"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// Issuer signs statements. Signing the same thing twice with an Ed25519 key
// gives the same statement, so registering it again is harmless.
type Issuer struct {
	Signer *keys.Signer
	// Name is the iss. If empty, a capsule is signed as its developer.
	Name string

	chain [][]byte
}

// NewIssuer returns an issuer for any Ed25519, P-256, P-384 or RSA signer. With
// certificates, leaf first, statements carry them and Name is the leaf's.
func NewIssuer(key crypto.Signer, certificates ...*x509.Certificate) (*Issuer, error) {
	signer, err := keys.NewSigner(key)
	if err != nil {
		return nil, err
	}
	i := &Issuer{Signer: signer}
	if len(certificates) == 0 {
		return i, nil
	}
	if leaf, err := keys.NewPublic(certificates[0].PublicKey); err != nil || leaf.Thumbprint != signer.Public.Thumbprint {
		return nil, errors.New("the first certificate is not for the signing key")
	}
	i.Name = policy.DefaultIssuer(certificates[0])
	for _, certificate := range certificates {
		i.chain = append(i.chain, certificate.Raw)
	}
	return i, nil
}

func (i *Issuer) header(contentType, defaultName, subject string) statement.Header {
	name := cmp.Or(i.Name, defaultName)
	if name == "" {
		name = keys.ThumbprintURN + i.Signer.Public.Thumbprint.String()
	}
	return statement.Header{ContentType: contentType, Issuer: name, Subject: subject, Chain: i.chain}
}

// Sign signs a payload of any type. For an outcome, subject is that of the
// action's capsule.
func (i *Issuer) Sign(contentType, subject string, payload []byte) (*statement.Statement, error) {
	h := i.header(contentType, "", subject)
	if contentType == statement.TypeOutcome {
		h.CapsuleClaims = map[string]string{capsule.ClaimStatementType: "outcome"}
	}
	return statement.Sign(i.Signer, h, payload)
}

// SignCapsule signs capsule JSON that passes Class 1, and otherwise returns the
// first finding. How the JSON is laid out makes no difference to the statement.
func (i *Issuer) SignCapsule(data []byte) (*statement.Statement, *capsule.Capsule, error) {
	doc, err := jcs.Parse(data)
	if err != nil {
		c := capsule.Check(data)
		return nil, c, c.Class1.Err()
	}
	c := capsule.CheckValue(doc)
	if err := c.Class1.Err(); err != nil {
		return nil, c, err
	}
	canonical, err := doc.Canonical()
	if err != nil {
		return nil, c, err
	}
	if !c.Format4 {
		h := i.header(statement.TypeCapsule, c.Developer, c.Subject())
		h.CapsuleClaims = map[string]string{capsule.ClaimStatementType: "agent_action", capsule.ClaimActionType: c.ActionType}
		s, err := statement.Sign(i.Signer, h, canonical)
		return s, c, err
	}
	id, _ := keys.ParseHex64(c.ID)
	s, err := statement.Sign(i.Signer, i.header(statement.TypeCapsuleID, c.Developer, c.Subject()), id[:])
	if err == nil {
		s.Capsule = canonical
	}
	return s, c, err
}

// SignMemoryRoot signs a memory root.
func (i *Issuer) SignMemoryRoot(root memory.Root) (*statement.Statement, error) {
	payload, err := jcs.Marshal(root)
	if err != nil {
		return nil, err
	}
	return statement.Sign(i.Signer, i.header(statement.TypeMemoryRoot, "", root.Domain), payload)
}

// SignDelegation signs a delegation chain, by default as its last subject.
func (i *Issuer) SignDelegation(chain *delegation.Chain) (*statement.Statement, error) {
	payload, err := chain.Encode()
	if err != nil {
		return nil, err
	}
	return statement.Sign(i.Signer, i.header(statement.TypeDelegation, chain.Last().Subject, chain.Ref()), payload)
}
