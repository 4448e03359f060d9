package api_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/api"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestRefusalsAreLoggedByKeyAndCountedByCode(t *testing.T) {
	l := testlog.Start(t, "")
	noisy, quiet, revoked, framed := l.Issuer("acme"), l.Issuer("acme"), l.Issuer("acme"), l.Issuer("acme")
	l.Edit(func(d *policy.Document) { d.Revoke(revoked.Signer.Public.Thumbprint) })
	var logged bytes.Buffer
	server := api.New(l.Registrar, http.NotFoundHandler(), slog.New(slog.NewTextHandler(&logged, nil)))
	do := func(method, path string, body []byte) string {
		answer := httptest.NewRecorder()
		server.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), method, path, bytes.NewReader(body)))
		return answer.Body.String()
	}
	send := func(count int, s *statement.Statement) { do("POST", "/v1/batch", bytes.Repeat(s.Encode(), count)) }
	foreign := fixture.Capsule("secret").With("operator", "secret")

	send(100, testlog.Sign(&client.Issuer{Signer: fixture.Key()}, foreign))
	send(100, testlog.Sign(framed, foreign).WithSignature(make([]byte, 64)))
	send(100, testlog.Sign(noisy, foreign))
	send(1, testlog.Sign(noisy, fixture.Capsule("secret").After(fixture.Digest("absent"), "follows")))
	send(1, testlog.Sign(quiet, foreign))
	send(1, testlog.Sign(revoked, foreign))
	do("POST", "/entries", make([]byte, statement.MaxSize+1))

	lines := func(issuer *client.Issuer, code string) int {
		return strings.Count(logged.String(), fmt.Sprintf("key=%v code=%s", issuer.Signer.Public.Thumbprint, code))
	}
	if lines(noisy, "operator_not_allowed") != 10 || lines(noisy, "chain_parent_missing") != 1 || lines(quiet, "operator_not_allowed") != 1 ||
		lines(revoked, "key_revoked") != 1 || strings.Count(logged.String(), "\n") != 13 || strings.Contains(logged.String(), "secret") {
		t.Errorf("the server logged:\n%s", &logged)
	}
	metrics := do("GET", "/metrics", nil)
	for code, count := range map[string]int{"key_unknown": 100, "signature_invalid": 100, "operator_not_allowed": 101, "key_revoked": 1, "too_large": 1} {
		if line := fmt.Sprintf("capsulelog_refusals_total{code=%q} %d\n", code, count); !strings.Contains(metrics, line) {
			t.Errorf("the metrics lack %q", line)
		}
	}
}
