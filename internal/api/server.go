// Package api is the log's HTTP interface. openapi.json describes it.
package api

import (
	_ "embed"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

//go:embed openapi.json
var openAPI []byte

// Server serves one log.
type Server struct {
	registrar *register.Registrar
	log       *log.Log
	logger    *slog.Logger
	mux       *http.ServeMux
	metrics   *metrics
	limits    limits
	refusals  *refusalLog
	policy    policyCache
}

// A handler writes the answer, or returns an error for fail to write.
type handler func(w http.ResponseWriter, r *http.Request) error

// routes lists everything in openapi.json.
func (s *Server) routes() map[string]handler {
	return map[string]handler{
		"POST /entries":                         s.withStatements(statement.MaxSize, s.receiveEntry, s.answerEntry),
		"POST /v1/batch":                        s.withStatements(wire.MaxBatchBytes, s.receiveBatch, s.answerBatch),
		"GET /entries/{id}":                     s.forAnyone(lightWork, s.getReceipt),
		"GET /.well-known/scitt-keys":           s.getKeys,
		"GET /.well-known/scitt-keys/{kid}":     s.getKey,
		"GET /.well-known/did.json":             s.getDIDDocument,
		"GET /checkpoint":                       s.forAnyone(lightWork, s.getCheckpoint),
		"GET /tile/{level}/{index...}":          s.forAnyone(lightWork, s.getTile),
		"GET /v1/consistency":                   s.forAnyone(lightWork, s.getConsistency),
		"GET /v1/policy":                        s.getPolicy,
		"GET /v1/log-statements":                s.forAnyone(heavyWork, s.getLogStatements),
		"GET /entries/{id}/statement":           s.forReader(s.getStatement),
		"GET /v1/statements":                    s.forReader(s.getStatements),
		"GET /v1/entries":                       s.forReader(s.getSearch),
		"POST /checkpoints":                     s.inJSON(s.withStatements(statement.MaxSize, s.receiveCheckpoint, s.answerCheckpoint)),
		"GET /anchor/authority-pubkey":          s.getAuthorityKey,
		"POST /register":                        s.inJSON(refuseDigest),
		"POST /v1/digest":                       s.inJSON(refuseDigest),
		"POST /transparency/register-statement": s.inJSON(refuseDigest),
		"GET /healthz":                          getHealth,
		"GET /readyz":                           s.getReady,
		"GET /metrics":                          s.forAnyone(heavyWork, s.getMetrics),
		"GET /openapi.json":                     getOpenAPI,
	}
}

// New returns the API of a log. pages serves "/" and everything under "/ui/".
func New(registrar *register.Registrar, pages http.Handler, logger *slog.Logger) *Server {
	s := &Server{registrar: registrar, log: registrar.Log, logger: logger, mux: http.NewServeMux(), metrics: newMetrics(registrar.Log), limits: newLimits(), refusals: newRefusalLog(logger)}
	for pattern, h := range s.routes() {
		s.handle(pattern, h)
	}
	for _, pattern := range []string{"/{$}", "/ui/"} {
		s.handle(pattern, s.forPages(pages))
	}
	s.handle("/", s.noRoute)
	return s
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.mux.ServeHTTP(w, r) }

func (s *Server) handle(pattern string, h handler) {
	durations := s.metrics.durations.WithLabelValues(pattern)
	s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		start := time.Now()
		err := checkHeader(w, r)
		if err == nil {
			err = h(w, r)
		}
		if err != nil {
			p := s.fail(w, r, err)
			reply(w, p.Status, wire.TypeProblem, p.Encode())
		}
		durations.Observe(time.Since(start).Seconds())
	})
}

func (s *Server) noRoute(w http.ResponseWriter, r *http.Request) error {
	var allowed []string
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		if _, pattern := s.mux.Handler(&http.Request{Method: method, URL: r.URL}); strings.HasPrefix(pattern, method) {
			allowed = append(allowed, method)
		}
	}
	if allowed == nil {
		return problem(http.StatusNotFound, "there is no such route; /openapi.json lists them")
	}
	w.Header().Set("Allow", strings.Join(allowed, ", "))
	return problem(http.StatusMethodNotAllowed, "this route takes %s", allowed[0])
}

func reply(w http.ResponseWriter, status int, contentType string, body []byte) {
	header := w.Header()
	header["Content-Type"], header["Content-Length"] = []string{contentType}, []string{strconv.Itoa(len(body))}
	w.WriteHeader(status)
	_, _ = w.Write(body) // a client that has gone needs no answer
}

const typeText = "text/plain; charset=utf-8"

func getHealth(w http.ResponseWriter, _ *http.Request) error {
	_, _ = io.WriteString(w, "ok\n")
	return nil
}

func (s *Server) getReady(w http.ResponseWriter, r *http.Request) error {
	if err := s.log.Ready(); err != nil {
		return err
	}
	return getHealth(w, r)
}

func getOpenAPI(w http.ResponseWriter, _ *http.Request) error {
	reply(w, http.StatusOK, "application/json", openAPI)
	return nil
}

func replyJSON[T any](w http.ResponseWriter, status int, v T) error {
	body, err := json.Marshal(v)
	if err == nil {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		reply(w, status, "application/json", body)
	}
	return err
}
