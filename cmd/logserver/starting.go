package main

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/wire"
)

// excuseSlowStart answers callers with 503 once a start has taken as long as a
// stalled commit. Until then they wait in the listener's queue. The returned
// function hands the listener back.
func excuseSlowStart(listener net.Listener, tlsConfig *tls.Config) (opened func()) {
	tcp := listener.(*net.TCPListener)
	var borrowed net.Listener = lent{tcp}
	if tlsConfig != nil {
		borrowed = tls.NewListener(borrowed, tlsConfig)
	}
	server := &http.Server{
		Handler:     http.HandlerFunc(answerStarting),
		ReadTimeout: 10 * time.Second,
		ErrorLog:    slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	server.SetKeepAlivesEnabled(false)
	returned := make(chan struct{})
	slow := time.AfterFunc(sqldb.StallLimit, func() {
		defer close(returned)
		_ = server.Serve(borrowed) // it ends with Close
	})
	return func() {
		if slow.Stop() {
			return
		}
		_ = server.Close()
		<-returned
		_ = tcp.SetDeadline(time.Time{})
	}
}

// lent is a listener whose Close only interrupts Accept.
type lent struct{ *net.TCPListener }

func (l lent) Close() error { return l.SetDeadline(time.Now()) }

func answerStarting(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/healthz" {
		_, _ = w.Write([]byte("ok\n"))
		return
	}
	const status = http.StatusServiceUnavailable
	problem := wire.Problem{
		Title:  http.StatusText(status),
		Detail: "the server is starting, and still waiting for its database; try again later",
		Cause:  wire.Cause{Status: status},
	}
	w.Header().Set("Content-Type", wire.TypeProblem)
	w.Header().Set("Retry-After", "1")
	w.WriteHeader(status)
	_, _ = w.Write(problem.Encode())
}
