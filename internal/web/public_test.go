package web_test

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

func TestFrontPage(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	v := visit(t, l, nil)
	v.get(200, "/").says(l.Key.Origin, l.Key.String(), "Entries 1 ", "Witnesses none", "Policy in force entry 0", "admins 1 issuers 0", "logctl audit --log-key log.vkey").lacks("NaN")
	newPayment(t, l)
	front := v.get(200, "/").says("Entries 10 ", l.Log.Snapshot().Root.String(), "Policy in force entry 3", "issuers 1 auditors 1 delegation roots 1")
	if points := front.all(`<polyline points="([^"]*)"`); len(points) != 1 || !strings.HasPrefix(points[0], "0.0,200.0 0.0,180.0 ") || !strings.HasSuffix(points[0], " 1000.0,0.0 ") {
		t.Errorf("the chart does not rise from nothing to the whole: %q", points)
	}
	if key := v.get(200, "/ui/log.vkey").body; key != l.Key.String()+"\n" {
		t.Errorf("log.vkey is %q", key)
	}
}

func TestPolicyIsPaged(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	v := visit(t, l, nil)
	small := len(v.get(200, "/").body)
	var holders []string
	l.Edit(func(d *policy.Document) {
		for i := range 120 {
			key := fixture.Key().Public
			holders = append(holders, key.Thumbprint.String())
			d.AddIssuer(policy.Issuer{Key: key, Patterns: []string{"*"}, Operators: strings.Split(fmt.Sprint(i, "abcdefghijklmnopqrst"), "")})
		}
		d.Revoke(d.Issuers[0].Key.Thumbprint)
	})
	if large := len(v.get(200, "/").body); large > small+500 {
		t.Errorf("the front page grew from %d to %d bytes", small, large)
	}
	all, pages := "", 0
	for next := []string{"/ui/policy"}; next != nil; pages++ {
		page := v.get(200, next[0]).says("issuers 120", " more")
		all, next = all+page.text(), page.all(`href="([^"]*)" rel="next"`)
	}
	for _, holder := range holders[1:] {
		if n := strings.Count(all, holder); n != 1 {
			t.Errorf("%s is listed %d times", holder, n)
		}
	}
	if pages != 3 || strings.Count(all, holders[0]+" revoked") != 2 {
		t.Errorf("got %d pages, want 3 with the revoked key marked as an issuer and in its own row", pages)
	}
	for _, page := range []string{"0", "4", "-1", "x", "99999999999999999999"} {
		v.get(404, "/ui/policy?page="+page)
	}
}

func TestVisitorSeesNoContent(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	expired := fixture.Must(wire.NewToken(p.auditor, p.Key.Origin, time.Now().Add(-2*time.Hour), time.Hour))
	for _, v := range []visitor{visit(t, p.Log, nil), visit(t, p.Log, fixture.Key()), {t, p.URL, expired}, {t, p.URL, "junk"}} {
		for _, path := range []string{"/", "/ui/policy", "/ui/sign-in"} {
			v.get(200, path).lacks("invoice", fixture.Developer, "Sign out")
		}
		for _, path := range []string{"/ui/search", "/ui/search?bad=1", "/ui/agent", "/ui/open", "/ui/memory", pageOf(p.paid), pageOf(p.paid) + "/statement", "/ui/entries/x"} {
			v.get(403, path).says("Getting a token").lacks("invoice", fixture.Developer)
		}
	}
	visitor{t, p.URL, expired}.get(403, "/ui/search").says("the token has expired")
	// A token counts only in the cookie.
	visit(t, p.Log, nil).get(403, "/ui/search?token="+visit(t, p.Log, p.auditor).token)
}

func TestSignInAndOut(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	v, token := visit(t, l, nil), visit(t, l, l.Admin).token
	signIn := func(status int, token, next string, headers ...string) answer {
		t.Helper()
		a := v.send(status, http.MethodPost, "/ui/sign-in", url.Values{"token": {token}, "next": {next}}, headers...)
		if set := a.header.Get("Set-Cookie") != ""; set != (status == http.StatusSeeOther) {
			t.Errorf("status %d, but a cookie set: %v", status, set)
		}
		return a
	}
	cookie := fixture.Must(http.ParseSetCookie(signIn(303, " "+token[:40]+"\n"+token[40:]+"\n", "").header.Get("Set-Cookie")))
	if cookie.Value != token || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Secure || cookie.MaxAge != 3600 {
		t.Errorf("over HTTP, the cookie is %v", cookie)
	}
	behindProxy := signIn(303, token, "", "Origin", "https://log.example", "Sec-Fetch-Site", "same-origin")
	if !fixture.Must(http.ParseSetCookie(behindProxy.header.Get("Set-Cookie"))).Secure {
		t.Error("the cookie of an HTTPS page is not Secure")
	}
	for next, want := range map[string]string{
		"/ui/open?developer=a%2Fb": "/ui/open?developer=a%2Fb", "": "/ui/search", "https://other.example/ui/": "/ui/search",
		"//other.example": "/ui/search", `/ui/../\other.example`: "/ui/search", "/ui/..//other.example": "/ui/search",
	} {
		if got := signIn(303, token, next).header.Get("Location"); got != want {
			t.Errorf("next %q leads to %q, want %q", next, got, want)
		}
	}
	stranger := visit(t, l, fixture.Key()).token
	signIn(403, stranger, "").says("the policy does not let key").lacks(stranger)
	signIn(403, "", "").says("make one with logctl token")
	signIn(400, strings.Repeat("a", 40<<10), "").says("too large")
	signIn(403, token, "", "Sec-Fetch-Site", "cross-site")

	v.token = token
	v.send(403, http.MethodPost, "/ui/sign-out", nil, "Sec-Fetch-Site", "cross-site")
	v.get(404, "/ui/sign-out")
	if cleared := fixture.Must(http.ParseSetCookie(v.send(303, http.MethodPost, "/ui/sign-out", nil).header.Get("Set-Cookie"))); cleared.Value != "" || cleared.MaxAge >= 0 {
		t.Errorf("signing out left %v", cleared)
	}
}

func TestRevokedReaderIsOutAtOnce(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	auditor := l.Auditor("acme")
	v := visit(t, l, auditor)
	v.get(200, "/ui/search").says("Reading acme")
	l.Edit(func(d *policy.Document) { d.Revoke(auditor.Public.Thumbprint) })
	v.get(403, "/ui/search").says("the policy does not let key")
}

func TestHeaders(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	v := visit(t, p.Log, p.auditor)
	for path, status := range map[string]int{"/": 200, "/ui/search": 200, "/ui/search?x=1": 400, pageOf(p.paid): 200, pageOf(p.paid) + "/statement": 200, "/ui/nothing": 404} {
		a := v.get(status, path).lacks("<script", " style=", "http://", "https://")
		csp := a.header.Get("Content-Security-Policy")
		if !strings.HasPrefix(csp, "default-src 'none';") || strings.Contains(csp, "unsafe") || !strings.Contains(csp, "frame-ancestors 'none'") ||
			a.header.Get("Cache-Control") != "no-store" || a.header.Get("X-Content-Type-Options") != "nosniff" {
			t.Errorf("%s has headers %v", path, a.header)
		}
	}
	v.send(304, http.MethodGet, "/ui/style.css", nil, "If-None-Match", v.get(200, "/ui/style.css").header.Get("ETag"))
}
