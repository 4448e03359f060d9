// Package web serves the explorer.
package web

import (
	"log/slog"
	"net/http"

	"github.com/capsulelog/capsulelog/register"
)

// New returns the pages of a log.
func New(*register.Registrar, *slog.Logger) http.Handler { return http.NotFoundHandler() }
