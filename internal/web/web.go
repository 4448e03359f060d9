// Package web serves the explorer: pages for people, with no scripts and
// nothing loaded from elsewhere.
package web

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
)

const contentSecurityPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

var (
	//go:embed templates
	templateFiles embed.FS
	//go:embed static/explorer.css
	stylesheet string
	//go:embed static/icon.svg
	icon string
)

type explorer struct {
	registrar *register.Registrar
	logger    *slog.Logger
	templates *template.Template
}

// visit is one request, with the state of the log that all of its answer comes from.
type visit struct {
	*explorer
	search.Searcher // its Reader is nil unless the cookie holds a valid token

	w        http.ResponseWriter
	r        *http.Request
	policy   *register.InForce
	tokenErr error // why the cookie, if there is one, was refused
}

// New returns the pages of a log, at "/" and under "/ui/".
func New(registrar *register.Registrar, logger *slog.Logger) http.Handler {
	e := &explorer{registrar, logger, template.Must(view.Templates().ParseFS(templateFiles, "templates/*.html"))}
	mux := http.NewServeMux()
	for pattern, page := range map[string]func(*visit) error{
		"GET /{$}":                       (*visit).front,
		"GET /ui/policy":                 (*visit).policyInForce,
		"GET /ui/sign-in":                (*visit).signInForm,
		"POST /ui/sign-in":               (*visit).signIn,
		"GET /ui/search":                 private(searchList.serve),
		"GET /ui/agent":                  private(agentList.serve),
		"GET /ui/open":                   private(openList.serve),
		"GET /ui/memory":                 private(memoryList.serve),
		"GET /ui/entries/{id}":           private((*visit).entry),
		"GET /ui/entries/{id}/statement": private((*visit).download),
		"GET /ui/":                       func(*visit) error { return log.ErrNotFound },
	} {
		mux.Handle(pattern, e.handler(page))
	}
	mux.HandleFunc("POST /ui/sign-out", signOut)
	mux.Handle("GET /ui/{$}", http.RedirectHandler("/", http.StatusFound))
	mux.Handle("GET /ui/style.css", file("text/css; charset=utf-8", view.Stylesheet+stylesheet))
	mux.Handle("GET /ui/icon.svg", file("image/svg+xml", icon))
	mux.Handle("GET /ui/log.vkey", file("text/plain; charset=utf-8", registrar.Log.Key().String()+"\n"))

	protected := http.NewCrossOriginProtection().Handler(mux)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		// Even a public page shows who is signed in.
		header.Set("Cache-Control", "no-store")
		protected.ServeHTTP(w, r)
	})
}

func (e *explorer) handler(page func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v := &visit{explorer: e, w: w, r: r}
		var err error
		if v.Snapshot, v.policy, err = e.registrar.Policy(r.Context()); err == nil && v.policy == nil {
			err = errors.New("the log has no entries")
		} else if err == nil {
			v.Reader, v.tokenErr = ReaderOf(r, v.policy.Policy)
			err = page(v)
		}
		if err != nil {
			v.fail(err)
		}
	}
}

func (v *visit) fail(err error) {
	status, title := http.StatusNotFound, "Not found"
	detail := "There is nothing at this address, or nothing that you may read."
	if !errors.Is(err, log.ErrNotFound) {
		if v.r.Context().Err() == nil {
			v.logger.Error("a page failed", "route", v.r.Pattern, "error", err)
		}
		status, title = http.StatusServiceUnavailable, "The log could not be read"
		detail = "Try again shortly. The server’s own log has the cause."
	}
	if err := render(v, status, "error.html", title, detail); err != nil {
		http.Error(v.w, title, status)
	}
}

// page is what a template gets: the frame's fields, and its own under Body.
type page[T any] struct {
	Title, Origin, Path string
	Reader              string // what the reader may read; "" for a visitor
	Body                T
}

// render writes nothing unless the whole page could be made.
func render[T any](v *visit, status int, name, title string, body T) error {
	var b bytes.Buffer
	if err := v.templates.ExecuteTemplate(&b, name, page[T]{title, v.registrar.Log.Key().Origin, v.r.URL.Path, describeReader(v.Reader), body}); err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", "text/html; charset=utf-8")
	v.w.Header().Set("Content-Length", fmt.Sprint(b.Len()))
	v.w.WriteHeader(status)
	_, _ = b.WriteTo(v.w) // a client that has gone needs no answer
	return nil
}

// file serves fixed content, which a browser may keep but must ask about.
func file(contentType, content string) http.HandlerFunc {
	tag := fmt.Sprintf(`"%x"`, sha256.Sum256([]byte(content)))
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", tag)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
	}
}
