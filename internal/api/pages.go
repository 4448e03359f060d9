package api

import (
	"bytes"
	"io"
	"net/http"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/internal/web"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// forPages serves the explorer: to a reader in its party's turns, and to a
// visitor like any public route.
func (s *Server) forPages(pages http.Handler) handler {
	serve := func(w http.ResponseWriter, r *http.Request) error {
		pages.ServeHTTP(w, r)
		return nil
	}
	forVisitor := s.forAnyone(lightWork, serve)
	return func(w http.ResponseWriter, r *http.Request) error {
		if r.Method == http.MethodPost {
			return s.postForm(w, r, serve)
		}
		if reader := s.signedIn(r); reader != nil {
			return s.inTurn(w, r, s.limits.reads, fair.Reader(reader), pageWork, serve)
		}
		return forVisitor(w, r)
	}
}

// signedIn returns nil on any failure, which the page will meet again and show.
func (s *Server) signedIn(r *http.Request) *policy.Reader {
	if r.Header.Get("Cookie") == "" {
		return nil
	}
	_, inForce, err := s.registrar.Policy(r.Context())
	if err != nil || inForce == nil {
		return nil
	}
	reader, _ := web.ReaderOf(r, inForce.Policy)
	return reader
}

// postForm reads a form's body first, since a slow sender must not hold a turn.
func (s *Server) postForm(w http.ResponseWriter, r *http.Request, serve handler) error {
	body, endTurn, err := s.awaitFormTurn(w, r)
	if err != nil {
		return err
	}
	filled := *r // net/http still needs the original body
	filled.Body = io.NopCloser(bytes.NewReader(body))
	return s.finishTurn(w, &filled, forms, endTurn, serve)
}

const forms fair.Party = "forms"

func (s *Server) awaitFormTurn(w http.ResponseWriter, r *http.Request) (body []byte, endTurn func(), err error) {
	ctx, upload := s.limits.startUpload(w, r)
	defer func() { err = upload.end(err) }()
	body, err = upload.read(r, statement.MaxSize)
	if err != nil {
		return nil, nil, err
	}
	endTurn, err = s.limits.public.Take(ctx, forms, lightWork)
	if err != nil {
		return nil, nil, err
	}
	return body, endTurn, nil
}
