package api

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/wire"
)

// forReader checks the bearer token against the present policy, before
// anything else about the request is looked at.
func (s *Server) forReader(h func(http.ResponseWriter, *http.Request, search.Searcher) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		if !strings.EqualFold(scheme, "Bearer") {
			return problem(http.StatusUnauthorized, "reading takes Authorization: Bearer, with a token from logctl token")
		}
		snapshot, inForce, err := s.registrar.Policy(r.Context())
		if err != nil {
			return err
		}
		reader, err := wire.CheckToken(strings.TrimSpace(token), inForce.Policy, time.Now())
		if err != nil {
			return problem(http.StatusUnauthorized, "%v", err)
		}
		w.Header().Set("Cache-Control", "no-store")
		return s.inTurn(w, r, s.limits.reads, fair.Reader(reader), readWork, func(w http.ResponseWriter, r *http.Request) error {
			return h(w, r, search.Searcher{Snapshot: snapshot, Reader: reader})
		})
	}
}

func (s *Server) getStatement(w http.ResponseWriter, r *http.Request, searcher search.Searcher) error {
	id, err := entryID(r)
	if err != nil {
		return err
	}
	record, err := searcher.Find(r.Context(), id)
	if err != nil {
		return err
	}
	signed, _, err := search.Statement(r.Context(), searcher.Snapshot, record.Position)
	if err == nil {
		reply(w, http.StatusOK, wire.TypeCOSE, signed.Encode())
	}
	return err
}

// getStatements answers with a statement or a problem for each position.
func (s *Server) getStatements(w http.ResponseWriter, r *http.Request, searcher search.Searcher) error {
	start, err := number(r, "start")
	if err != nil {
		return err
	}
	count, err := number(r, "count", wire.MaxBatch)
	if err != nil || count == 0 || count > wire.MaxBatch {
		return problem(http.StatusBadRequest, "count must be from 1 to the limit of %d", wire.MaxBatch)
	}
	items, damage, err := searcher.Statements(r.Context(), start, count)
	if err != nil {
		return err
	}
	hidden := errNoEntry.Encode()
	for i := range items {
		if items[i] == nil {
			items[i] = hidden
		}
	}
	if damage != nil {
		items = append(items, s.problemOf(r.Context(), damage).Encode())
	}
	reply(w, http.StatusOK, wire.TypeSequence, bytes.Join(items, nil))
	return nil
}

func (s *Server) getSearch(w http.ResponseWriter, r *http.Request, searcher search.Searcher) error {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return problem(http.StatusBadRequest, "the query string is malformed")
	}
	query, err := search.Parse(values)
	if err != nil {
		return problem(http.StatusBadRequest, "%v", err)
	}
	page, err := searcher.Page(r.Context(), query)
	if err != nil {
		return err
	}
	return replyJSON(w, http.StatusOK, page)
}
