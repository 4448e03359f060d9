package api

import (
	"bytes"
	"context"
	"net/http"
	"sync"

	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/wire"
)

// policyCache holds the policy in force, encoded, since it can be megabytes
// and anyone may ask for it.
type policyCache struct {
	sync.Mutex
	position  uint64
	statement []byte
}

// getPolicy keeps requests for old policies, which are read each time, out of the
// way of those for the one in force.
func (s *Server) getPolicy(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	snapshot, inForce, err := s.registrar.Policy(ctx)
	if err != nil {
		return err
	}
	at, err := number(r, "at", snapshot.Size)
	switch {
	case err != nil:
		return err
	case at > snapshot.Size || inForce == nil:
		return problem(http.StatusNotFound, "the log has only %d entries", snapshot.Size)
	case at > inForce.Position:
		encoded, err := s.policyInForce(ctx, snapshot, inForce.Position)
		if err == nil { // all who download it share one copy, so it takes no room
			reply(w, http.StatusOK, wire.TypeCOSE, encoded)
		}
		return err
	}
	return s.inTurn(w, r, s.limits.public, "old policies", heavyWork, func(w http.ResponseWriter, _ *http.Request) error {
		record, err := register.AdmittingPolicy(ctx, snapshot.Index(), at)
		if err != nil {
			return err
		}
		signed, _, err := search.Statement(ctx, snapshot, record.Position)
		if err == nil {
			reply(w, http.StatusOK, wire.TypeCOSE, signed.Encode())
		}
		return err
	})
}

func (s *Server) policyInForce(ctx context.Context, snapshot *log.Snapshot, position uint64) ([]byte, error) {
	s.policy.Lock()
	defer s.policy.Unlock()
	if s.policy.statement == nil || s.policy.position != position {
		signed, _, err := search.Statement(ctx, snapshot, position)
		if err != nil {
			return nil, err
		}
		s.policy.position, s.policy.statement = position, signed.Encode()
	}
	return s.policy.statement, nil
}

// getLogStatements answers with what the log has said in its own voice, oldest first.
func (s *Server) getLogStatements(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	start, err := number(r, "start", 0)
	if err != nil {
		return err
	}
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
