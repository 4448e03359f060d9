package api

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/wire"
)

// withRoom has add register statements, once the server has room for them.
func (s *Server) withRoom(ctx context.Context, add func(context.Context, ...[]byte) []register.Result, statements ...[]byte) ([]register.Result, error) {
	release, err := s.limits.statements.take(ctx, len(statements))
	if err != nil {
		return nil, err
	}
	defer release()
	results := add(ctx, statements...)
	s.metrics.count(results)
	return results, nil
}

func (s *Server) postEntry(w http.ResponseWriter, r *http.Request, body []byte) error {
	results, err := s.withRoom(r.Context(), s.registrar.Register, body)
	if err != nil {
		return err
	} else if err := results[0].Err; err != nil {
		return err
	}
	w.Header()["Location"] = []string{"/entries/" + results[0].ID.String()}
	reply(w, http.StatusCreated, wire.TypeCOSE, results[0].Receipt)
	return nil
}

func (s *Server) postBatch(w http.ResponseWriter, r *http.Request, body []byte) error {
	statements, err := splitBatch(body)
	if err != nil {
		return err
	}
	results, err := s.withRoom(r.Context(), s.registrar.Register, statements...)
	if err != nil {
		return err
	} else if !slices.ContainsFunc(results, func(result register.Result) bool { return result.Err == nil || register.IsRefusal(result.Err) }) {
		return results[0].Err // all of it has to be sent again
	}
	answers := make([][]byte, len(results))
	for i, result := range results {
		if answers[i] = result.Receipt; result.Err != nil {
			answers[i] = s.problemOf(r.Context(), result.Err).Encode()
		}
	}
	reply(w, http.StatusOK, wire.TypeSequence, bytes.Join(answers, nil))
	return nil
}

func splitBatch(body []byte) (statements [][]byte, err error) {
	if len(body) == 0 {
		return nil, problem(http.StatusBadRequest, "the batch is empty")
	}
	for len(body) > 0 {
		item, rest, err := strictcbor.Next(body)
		if err != nil {
			return nil, problem(http.StatusBadRequest, "item %d of the CBOR sequence is malformed: %v", len(statements), err)
		} else if len(statements) == wire.MaxBatch {
			return nil, problem(http.StatusRequestEntityTooLarge, "the batch has more than the limit of %d statements", wire.MaxBatch)
		}
		statements, body = append(statements, item), rest
	}
	return statements, nil
}
