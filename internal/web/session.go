package web

import (
	"errors"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/wire"
)

// The cookie holds the token itself. So a server keeps no sessions, any server
// of the log accepts it, and a revoked key is out at its next request.
const cookieName = "capsulelog_token"

// ReaderOf returns who is signed in: nil for a visitor, with an error if a token was refused.
func ReaderOf(r *http.Request, p *policy.Policy) (*policy.Reader, error) {
	cookies := r.CookiesNamed(cookieName)
	if len(cookies) == 0 {
		return nil, nil
	}
	return wire.CheckToken(cookies[0].Value, p, time.Now())
}

const maxSignInBytes = 32 << 10

type signInPage struct{ Next, Problem string }

// private shows a visitor the sign-in form, before anything else about the
// request is looked at.
func private(page func(*visit) error) func(*visit) error {
	return func(v *visit) error {
		if v.Reader == nil {
			return v.askForToken(http.StatusForbidden, v.r.URL.RequestURI(), v.tokenErr)
		}
		return page(v)
	}
}

func (v *visit) askForToken(status int, next string, problem error) error {
	body := signInPage{Next: next}
	if problem != nil {
		body.Problem = problem.Error()
	}
	return render(v, status, "sign-in.html", "Sign in", body)
}

func (v *visit) signInForm() error { return v.askForToken(http.StatusOK, "", nil) }

func (v *visit) signIn() error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxSignInBytes)
	if v.r.ParseForm() != nil {
		return v.askForToken(http.StatusBadRequest, "", errors.New("the form is malformed or too large"))
	}
	// A token copied from a terminal may have been wrapped.
	token, next := strings.Join(strings.Fields(v.r.PostForm.Get("token")), ""), v.r.PostForm.Get("next")
	if _, err := wire.CheckToken(token, v.policy.Policy, time.Now()); err != nil {
		return v.askForToken(http.StatusForbidden, next, err)
	}
	// Only to one of these pages: a browser reads /ui/../\host as another site.
	if to, _, _ := strings.Cut(next, "?"); !strings.HasPrefix(to, "/ui/") || path.Clean(to) != to || strings.Contains(to, `\`) {
		next = "/ui/search"
	}
	setCookie(v.w, v.r, token, int(wire.MaxTokenLife.Seconds()))
	http.Redirect(v.w, v.r, next, http.StatusSeeOther)
	return nil
}

// signOut needs nothing from the log, so it works while the database is down.
func signOut(w http.ResponseWriter, r *http.Request) {
	setCookie(w, r, "", -1)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

func setCookie(w http.ResponseWriter, r *http.Request, token string, maxAge int) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: token, Path: "/", MaxAge: maxAge, HttpOnly: true,
		// Lax lets a link from a ticket open an entry. No GET changes anything.
		SameSite: http.SameSiteLaxMode,
		// Behind a proxy that ends TLS, the form's Origin still has the browser's scheme.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	})
}

func describeReader(reader *policy.Reader) string {
	if reader == nil {
		return ""
	}
	operators := slices.Concat(reader.Writes, reader.Audits)
	if reader.Everything || slices.Contains(operators, policy.Everyone) {
		return "every operator"
	} else if len(operators) == 0 {
		return "your own entries"
	}
	slices.Sort(operators)
	return names(slices.Compact(operators))
}
