package api

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

var (
	errOverloaded = problem(http.StatusServiceUnavailable, "%v", fair.ErrBusy)
	// errNoEntry is also the answer for an entry that the reader may not read.
	errNoEntry = problem(http.StatusNotFound, "not found")
)

func problem(status int, format string, args ...any) *wire.Problem {
	title := http.StatusText(status)
	if status == http.StatusBadRequest {
		title = "Malformed request"
	}
	return &wire.Problem{Title: title, Detail: fmt.Sprintf(format, args...), Cause: wire.Cause{Status: status}}
}

// fail turns an error into its answer, and sets the headers that go with it.
func (s *Server) fail(w http.ResponseWriter, r *http.Request, err error) *wire.Problem {
	p := s.problemOf(r.Context(), err)
	switch header := w.Header(); {
	case p.Temporary():
		header.Set("Retry-After", "1")
	case p.Status == http.StatusUnauthorized:
		header.Set("WWW-Authenticate", "Bearer")
	case p.Location != "":
		header.Set("Location", p.Location)
	}
	if r.Context().Err() != nil { // each later request on this connection would fail too
		w.Header().Set("Connection", "close")
	}
	w.Header().Set("Cache-Control", "no-store")
	if clientLeft := errors.Is(err, context.Canceled); !clientLeft {
		s.metrics.errors.WithLabelValues(r.Pattern, strconv.Itoa(p.Status)).Inc()
	}
	return p
}

func (s *Server) problemOf(ctx context.Context, err error) *wire.Problem {
	if p, ok := errors.AsType[*wire.Problem](err); ok {
		return p
	} else if f, ok := errors.AsType[*finding.Finding](err); ok {
		return refusal(f, err)
	} else if resigned, ok := errors.AsType[*log.ResignedError](err); ok {
		return s.resigned(ctx, resigned.First)
	}
	switch {
	case errors.Is(err, log.ErrNotFound):
		return errNoEntry
	case errors.Is(err, register.ErrRateLimited):
		return problem(http.StatusTooManyRequests, "%v", err)
	case errors.Is(err, log.ErrBusy), errors.Is(err, fair.ErrBusy):
		return errOverloaded
	case errors.Is(err, log.ErrReadOnly):
		return problem(http.StatusMethodNotAllowed, "%v; register with a writing server", err)
	case errors.Is(err, log.ErrFork), errors.Is(err, log.ErrNotWitnessed):
		return problem(http.StatusServiceUnavailable, "%v", err)
	case errors.Is(err, sqldb.ErrStalled):
		return problem(http.StatusServiceUnavailable, "%v; try again later, which is safe even if a statement turns out to be logged", sqldb.ErrStalled)
	case errors.Is(err, sqldb.ErrReplaced):
		return problem(http.StatusServiceUnavailable, "fork guard: %v, so nothing will be signed", sqldb.ErrReplaced)
	case errors.Is(err, sqldb.ErrCorrupt):
		s.metrics.damage.Inc()
		s.logger.Error("damage found", "error", err)
		if s.log.Ready() == nil {
			return problem(http.StatusInternalServerError, "%v", err)
		}
	case ctx.Err() == nil && s.log.Ready() == nil:
		s.logger.Error("request failed", "error", err)
	}
	// A database's errors name hosts and paths, so they stay in the server's log.
	return problem(http.StatusServiceUnavailable, "the log cannot use its storage now; try again later")
}

func refusal(f *finding.Finding, err error) *wire.Problem {
	p := &wire.Problem{Title: "Rejected", Detail: f.Error(), Cause: wire.Cause{Status: http.StatusBadRequest, Check: string(f.Check.Group()), Code: f.Code}}
	conflict, isConflict := errors.AsType[*register.ConflictError](err)
	switch {
	case isConflict:
		p.Status, p.LatestSize, p.LatestRoot = http.StatusConflict, conflict.Latest.Size, conflict.Latest.Root[:]
	case f.Check == register.CheckHistory:
		p.Status = http.StatusConflict
	case f.Check == finding.Issuer:
		p.Status = http.StatusForbidden
	case f.Code == "too_large":
		p.Status = http.StatusRequestEntityTooLarge
	case f.Code == "algorithm_unsupported":
		p.Title = "Bad Signature Algorithm"
	case f.Code == "payload_missing":
		p.Title = "Payload Missing"
	case f.Code == "statement_malformed":
		p.Title = "Malformed request"
	}
	return p
}

// resigned gives the first statement's signature, from which a client can
// rebuild that statement without the right to read.
func (s *Server) resigned(ctx context.Context, first uint64) *wire.Problem {
	stored, err := s.log.Snapshot().Entry(ctx, first)
	if err != nil {
		return s.problemOf(ctx, err)
	}
	original, err := statement.Parse(stored.Statement)
	if err != nil {
		return s.problemOf(ctx, sqldb.ErrCorrupt)
	}
	p := refusal(finding.Errorf(register.CheckHistory, codeResigned, "the same content is in the log under another signature, as entry %v", stored.ID), nil)
	p.Location, p.Signature = "/entries/"+stored.ID.String(), original.Signature()
	return p
}
