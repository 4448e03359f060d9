package api

import (
	"encoding/json"
	"net/http"
	"net/url"

	"github.com/capsulelog/capsulelog/verify/keys"
)

type didDocument struct {
	Context         []string    `json:"@context"`
	ID              string      `json:"id"`
	Methods         []didMethod `json:"verificationMethod"`
	AssertionMethod []string    `json:"assertionMethod"`
	// Operator is no part of DID Core. capsule-emit shows it as who runs the log.
	Operator string `json:"operator"`
}

type didMethod struct {
	ID         string          `json:"id"`
	Type       string          `json:"type"`
	Controller string          `json:"controller"`
	Key        json.RawMessage `json:"publicKeyJwk"`
}

// getDIDDocument publishes the log's key under the kid of its receipts. A did:web
// must name the host that serves it, which the log's origin need not do.
func (s *Server) getDIDDocument(w http.ResponseWriter, r *http.Request) error {
	if r.Host == "" {
		return problem(http.StatusBadRequest, "a did:web names its host, so the request needs a Host header")
	}
	key := s.log.Key()
	did := "did:web:" + url.QueryEscape(r.Host) // a bare colon would start a path
	method := didMethod{ID: did + "#" + keys.EncodeBase64(key.KeyID()), Type: "JsonWebKey2020", Controller: did, Key: key.Public.JWK()}
	return replyJSON(w, http.StatusOK, didDocument{
		Context:         []string{"https://www.w3.org/ns/did/v1", "https://w3id.org/security/suites/jws-2020/v1"},
		ID:              did,
		Methods:         []didMethod{method},
		AssertionMethod: []string{method.ID},
		Operator:        key.Origin,
	})
}
