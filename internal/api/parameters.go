package api

import (
	"net/http"
	"strconv"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func entryID(r *http.Request) (log.Hash, error) {
	id, ok := keys.ParseHex64(r.PathValue("id"))
	if !ok {
		p := problem(http.StatusBadRequest, "an entry id is 64 lowercase hex digits")
		p.Title = "Invalid locator"
		return id, p
	}
	return id, nil
}

// number reads a query parameter, which must be there unless it has a fallback.
func number(r *http.Request, name string, fallback ...uint64) (uint64, error) {
	text := r.URL.Query().Get(name)
	if text == "" && len(fallback) > 0 {
		return fallback[0], nil
	}
	n, err := strconv.ParseUint(text, 10, 62)
	if err != nil {
		return 0, problem(http.StatusBadRequest, "%s must be a whole number", name)
	}
	return n, nil
}

// sizeParameter reads the size of a stored head, or "latest".
func (s *Server) sizeParameter(r *http.Request, name string) (uint64, error) {
	if text := r.URL.Query().Get(name); text != "latest" && text != "" {
		return number(r, name)
	}
	latest, err := s.log.Refresh(r.Context())
	if err != nil {
		return 0, err
	}
	return latest.Size, nil
}
