package api

import (
	"bytes"
	"context"
	"net/http"
	"slices"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// A receiver cuts a request's body into statements.
type receiver func(ctx context.Context, body []byte) (*register.Batch, error)

// An answerer writes the answer for a request's statements.
type answerer func(w http.ResponseWriter, r *http.Request, results []register.Result) error

// withStatements serves a route that registers what is in its body.
func (s *Server) withStatements(limit int, receive receiver, answer answerer) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		batch, endTurn, err := s.awaitTurn(w, r, limit, receive)
		if err != nil {
			s.metrics.countRefusal(err)
			return err
		}
		return s.finishTurn(w, r, batch.Sender, endTurn, func(w http.ResponseWriter, r *http.Request) error {
			results := batch.Register(r.Context())
			s.metrics.count(results)
			s.refusals.record(results)
			if err := answer(w, r, results); err != nil {
				return s.problemOf(r.Context(), err) // within the turn, since it may read an entry
			}
			return nil
		})
	}
}

// awaitTurn reads a body, learns who sent it, and waits for that party's turn.
// Until then the body is in the room, and can be evicted.
func (s *Server) awaitTurn(w http.ResponseWriter, r *http.Request, limit int, receive receiver) (batch *register.Batch, endTurn func(), err error) {
	ctx, upload := s.limits.startUpload(w, r)
	defer func() { err = upload.end(err) }()
	if limit > statement.MaxSize {
		upload.identify = func(start []byte) bool { return s.identify(ctx, upload, start, receive) }
	}
	body, err := upload.read(r, limit)
	if err != nil {
		return nil, nil, err
	}
	attribute(r, "complete uploads")
	batch, err = s.screen(ctx, body, receive)
	if err != nil {
		return nil, nil, err
	}
	upload.BelongsTo(batch.Sender)
	attribute(r, batch.Sender)
	endTurn, err = s.limits.writes.Take(ctx, batch.Sender, max(batch.Len(), len(body)/bytesPerStatement))
	if err != nil {
		return nil, nil, err
	}
	return batch, endTurn, nil
}

// identify gives a batch to its sender as soon as its first statement has arrived,
// so that the rest of it need not compete with strangers' uploads.
func (s *Server) identify(ctx context.Context, u upload, start []byte, receive receiver) (done bool) {
	first, _, err := strictcbor.Next(start)
	if err != nil {
		return len(start) > statement.MaxSize
	}
	batch, err := s.screen(ctx, first, receive)
	if err == nil {
		u.BelongsTo(batch.Sender)
	}
	return err == nil
}

// screen bounds the work that is done before a sender is known.
func (s *Server) screen(ctx context.Context, body []byte, receive receiver) (*register.Batch, error) {
	end, err := s.limits.screening.Take(ctx, sizeClass(int64(len(body))), 1)
	if err != nil {
		return nil, err
	}
	defer end()
	batch, err := receive(ctx, body)
	if ctx.Err() != nil { // evicted meanwhile, which may have cut a lookup short
		return nil, fair.ErrBusy
	}
	return batch, err
}

func (s *Server) receiveEntry(ctx context.Context, body []byte) (*register.Batch, error) {
	return s.registrar.Receive(ctx, body), nil
}

func (s *Server) answerEntry(w http.ResponseWriter, _ *http.Request, results []register.Result) error {
	if err := results[0].Err; err != nil {
		return err
	}
	w.Header()["Location"] = []string{"/entries/" + results[0].ID.String()}
	reply(w, http.StatusCreated, wire.TypeCOSE, results[0].Receipt)
	return nil
}

func (s *Server) receiveBatch(ctx context.Context, body []byte) (*register.Batch, error) {
	statements, err := splitBatch(body)
	if err != nil {
		return nil, err
	}
	return s.registrar.Receive(ctx, statements...), nil
}

func (s *Server) answerBatch(w http.ResponseWriter, r *http.Request, results []register.Result) error {
	if !slices.ContainsFunc(results, func(result register.Result) bool { return result.Err == nil || register.IsRefusal(result.Err) }) {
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
