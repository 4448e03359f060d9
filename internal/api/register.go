package api

import (
	"net/http"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// admit runs a registration of count statements, if there is room for them.
func (s *Server) admit(r *http.Request, count int, run func() []register.Result) (results []register.Result, err error) {
	err = s.limits.statements.while(r.Context(), count, func() error {
		results = run()
		return nil
	})
	s.metrics.count(results)
	return results, err
}

func (s *Server) postEntry(w http.ResponseWriter, r *http.Request) error {
	return s.limits.withBody(r, statement.MaxSize, func(body []byte) error {
		results, err := s.admit(r, 1, func() []register.Result { return s.registrar.Register(r.Context(), body) })
		if err != nil {
			return err
		} else if err := results[0].Err; err != nil {
			return err
		}
		w.Header()["Location"] = []string{"/entries/" + results[0].ID.String()}
		reply(w, http.StatusCreated, wire.TypeCOSE, results[0].Receipt)
		return nil
	})
}

func (s *Server) postBatch(w http.ResponseWriter, r *http.Request) error {
	return s.limits.withBody(r, wire.MaxBatchBytes, func(body []byte) error {
		var statements [][]byte
		for len(body) > 0 {
			item, rest, err := strictcbor.Next(body)
			if err != nil {
				return problem(http.StatusBadRequest, "item %d of the CBOR sequence is malformed: %v", len(statements), err)
			} else if len(statements) == wire.MaxBatch {
				return problem(http.StatusRequestEntityTooLarge, "the batch has more than the limit of %d statements", wire.MaxBatch)
			}
			statements, body = append(statements, item), rest
		}
		if len(statements) == 0 {
			return problem(http.StatusBadRequest, "the batch is empty")
		}
		results, err := s.admit(r, len(statements), func() []register.Result { return s.registrar.Register(r.Context(), statements...) })
		if err != nil {
			return err
		}
		answer := make([]byte, 0, len(results)*(len(results[0].Receipt)+64))
		retry := 0
		for _, result := range results {
			if result.Err == nil {
				answer = append(answer, result.Receipt...)
				continue
			} else if !register.IsRefusal(result.Err) {
				retry++
			}
			answer = append(answer, s.problemOf(r.Context(), result.Err).Encode()...)
		}
		if retry == len(results) {
			return results[0].Err
		}
		reply(w, http.StatusOK, wire.TypeSequence, answer)
		return nil
	})
}
