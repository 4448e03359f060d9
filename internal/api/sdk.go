package api

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/hex"
	"net/http"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/finding"
)

// These routes speak the JSON protocol of the capsule SDKs.

// inJSON writes a handler's error as the SDKs expect it.
func (s *Server) inJSON(h handler) handler {
	type detail struct {
		Error string `json:"error"`
		Code  string `json:"code,omitempty"`
		Size  uint64 `json:"last_accepted_mmr_size,omitzero"`
		Root  string `json:"last_accepted_root,omitempty"`
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		err := h(w, r)
		if err == nil {
			return nil
		}
		p := s.fail(w, r, err)
		status := p.Status
		if p.Check == string(finding.Signature) {
			status = http.StatusUnauthorized
		}
		return replyJSON(w, status, map[string]detail{"detail": {p.Detail, p.Code, p.LatestSize, hex.EncodeToString(p.LatestRoot)}})
	}
}

func (s *Server) receiveCheckpoint(ctx context.Context, body []byte) (*register.Batch, error) {
	return s.registrar.ReceiveStamped(ctx, body), nil
}

func (s *Server) answerCheckpoint(w http.ResponseWriter, r *http.Request, results []register.Result) error {
	type stamp struct {
		Receipt []byte   `json:"receipt_b64"`
		Entry   log.Hash `json:"entry_hash"`
		Scheme  string   `json:"entry_hash_scheme"`
		Index   uint64   `json:"leaf_index"`
		Size    uint64   `json:"tree_size"`
		// Continuity says whether an earlier checkpoint was there to check against.
		Continuity string `json:"continuity_grade"`
		// Grade is null: a receipt is shared by its batch, so it signs none.
		Grade *string `json:"grade"`
	}
	result := results[0]
	if result.Err != nil {
		return result.Err
	}
	continuity := "continuity-witnessed"
	if first, err := register.IsFirstSeen(r.Context(), s.log.Snapshot().Index(), result.Position); err != nil {
		return err
	} else if first {
		continuity = "first-seen"
	}
	return replyJSON(w, http.StatusOK, stamp{result.Receipt, result.ID, "legacy", result.Position, result.Size, continuity, nil})
}

func (s *Server) getAuthorityKey(w http.ResponseWriter, _ *http.Request) error {
	key, _ := s.log.Key().Public.Key.(ed25519.PublicKey)
	digest := sha256.Sum256(key)
	return replyJSON(w, http.StatusOK, map[string]string{"pubkey_hex": hex.EncodeToString(key), "key_id": hex.EncodeToString(digest[:8])})
}

func refuseDigest(http.ResponseWriter, *http.Request) error {
	return problem(http.StatusGone, "this log takes nothing that it cannot verify, so no bare digests: "+
		"set CAPSULE_WITNESS_URL to anchor a ledger through POST /checkpoints, or register whole capsules with logctl register or POST /entries")
}
