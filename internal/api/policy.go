package api

import (
	"bytes"
	"net/http"
	"sync/atomic"

	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/wire"
)

// policyCache holds the policy in force, encoded, since it can be megabytes
// and anyone may ask for it.
type policyCache = atomic.Pointer[encodedPolicy]

type encodedPolicy struct {
	position  uint64
	statement []byte
}

func (s *Server) getPolicy(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	snapshot, err := s.log.Refresh(ctx)
	if err != nil {
		return err
	}
	at, err := number(r, "at", snapshot.Size)
	if err != nil {
		return err
	} else if at > snapshot.Size {
		return problem(http.StatusNotFound, "the log has only %d entries", snapshot.Size)
	}
	record, err := register.AdmittingPolicy(ctx, snapshot.Index(), at)
	if err != nil {
		return err
	} else if cached := s.policy.Load(); cached != nil && cached.position == record.Position {
		reply(w, http.StatusOK, wire.TypeCOSE, cached.statement)
		return nil
	}
	release, err := s.limits.oldPolicies.take(ctx, 1)
	if err != nil {
		return err
	}
	defer release()
	signed, _, err := search.Statement(ctx, snapshot, record.Position)
	if err != nil {
		return err
	}
	encoded := &encodedPolicy{record.Position, signed.Encode()}
	if at == snapshot.Size {
		s.policy.Store(encoded)
	}
	reply(w, http.StatusOK, wire.TypeCOSE, encoded.statement)
	return nil
}

// getLogStatements answers with what the log has said in its own voice, oldest first.
func (s *Server) getLogStatements(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	start, err := number(r, "start", 0)
	if err != nil {
		return err
	}
	release, err := s.limits.oldPolicies.take(ctx, 1)
	if err != nil {
		return err
	}
	defer release()
	snapshot, err := s.log.Refresh(ctx)
	if err != nil {
		return err
	}
	var items [][]byte
	for record, err := range snapshot.Index().Scan(ctx, index.Query{All: [][]index.Key{{register.LogStatementKey}}, From: start}) {
		if err != nil {
			return err
		}
		signed, _, err := search.Statement(ctx, snapshot, record.Position)
		if err != nil {
			return err
		}
		items = append(items, signed.Encode())
		if len(items) == wire.MaxBatch {
			break
		}
	}
	reply(w, http.StatusOK, wire.TypeSequence, bytes.Join(items, nil))
	return nil
}
