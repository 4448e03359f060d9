package integration

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
)

// browserTab is a headless Chromium that saves its downloads in a shell's folder.
type browserTab struct {
	t   *testing.T
	ctx context.Context
}

func openBrowser(s *shell) browserTab {
	s.t.Helper()
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]), chromedp.ExecPath(fixture.Program(s.t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium will not start as root otherwise
	}
	// Not the test's context, which ends before the clean-up can close the browser.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	s.t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	s.t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	s.t.Cleanup(cancel)
	tab := browserTab{s.t, ctx}
	tab.do(chromedp.EmulateViewport(1200, 800))
	_, err := chromedp.CallBrowser(ctx, browser.SetDownloadBehavior, browser.SetDownloadBehaviorParams{Behavior: browser.SetDownloadBehaviorBehaviorAllow, DownloadPath: s.dir})
	fixture.Check(s.t, err)
	return tab
}

func (b browserTab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	fixture.Check(b.t, chromedp.Do(b.ctx, steps...))
}

// load runs a step that leads to another page, which must come with a status.
func (b browserTab) load(status int, step chromedp.Action[chromedp.Void]) browserTab {
	b.t.Helper()
	response, err := chromedp.RunResponse(b.ctx, step)
	fixture.Check(b.t, err)
	if int(response.Status) != status {
		b.t.Fatalf("%s: status %d, want %d", response.URL, response.Status, status)
	}
	return b
}

func browserValue[T any](b browserTab, expression string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	fixture.Check(b.t, err)
	return value
}

func (b browserTab) shows(texts ...string) browserTab {
	b.t.Helper()
	outcome{t: b.t, stdout: browserValue[string](b, "document.body.innerText")}.says(texts...)
	return b
}

func (b browserTab) hides(texts ...string) {
	b.t.Helper()
	markup := browserValue[string](b, "location.href + document.documentElement.outerHTML")
	for _, text := range texts {
		if strings.Contains(markup, text) {
			b.t.Errorf("%.80s holds %q", markup, text)
		}
	}
}

// tabTo presses Tab until an element has the focus, and checks that this can be seen.
func (b browserTab) tabTo(selector string) {
	b.t.Helper()
	for range 80 {
		if b.do(chromedp.KeyEvent(kb.Tab)); browserValue[bool](b, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			if !browserValue[bool](b, "getComputedStyle(document.activeElement).outlineStyle != 'none' && document.activeElement.getBoundingClientRect().bottom > 0") {
				b.t.Errorf("the focus on %s cannot be seen", selector)
			}
			return
		}
	}
	b.t.Fatalf("Tab never reaches %s", selector)
}

// signIn fills in the form on the present page. Nobody types a token, so it is pasted.
func (b browserTab) signIn(status int, token string) browserTab {
	b.t.Helper()
	b.tabTo("[name=token]")
	b.do(chromedp.SetValue(chromedp.CSS("[name=token]"), token))
	return b.load(status, chromedp.KeyEvent(kb.Enter))
}

func (s *server) browserToken(key string) string {
	return strings.TrimSpace(s.logctl(0, "token", "--key", key).stdout)
}

func TestBrowserFromSignInToOfflineProof(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	tab, enter := openBrowser(s.shell), chromedp.KeyEvent(kb.Enter)
	s.agent()
	s.enroll("globex", "--issuer", "*", "--operator", "globex")
	s.enroll("auditor", "--role", "auditor", "--operator", fixture.Operator)
	s.logctl(0, "register", "--key", "agent.jwk", "--out", "acme", s.ledger("acme.jsonl", fixture.Capsule("pay-invoice"), fixture.Capsule("wire-abroad").Stopped("blocked")))
	s.logctl(0, "register", "--key", "globex.jwk", "--out", "globex", s.ledger("globex.jsonl", fixture.Capsule("secret-merger").With("operator", "globex")))
	content := []string{"pay-invoice", "wire-abroad", "secret-merger"}

	// A visitor sees the log, and nothing that is in it.
	tab.load(200, chromedp.Navigate(s.url)).shows(strings.TrimSpace(string(s.read("data/log.vkey"))), "How to audit this log").hides(content...)
	tab.load(403, chromedp.Navigate(s.url+"/ui/search")).shows("Sign in").hides(content...)

	// From here to the download, by keyboard alone.
	token := s.browserToken("auditor.jwk")
	tab.signIn(200, token).shows("pay-invoice", "wire-abroad", "blocked").hides("secret-merger", token)
	if cookies := browserValue[string](tab, "document.cookie"); cookies != "" {
		t.Errorf("a script could read %q", cookies)
	}
	tab.tabTo(".skip")
	tab.do(enter, chromedp.KeyEvent(kb.Tab))
	if name := browserValue[string](tab, "document.activeElement.name ?? ''"); name != "developer" {
		t.Errorf("the skip link leads to %q, not to the first field", name)
	}
	tab.tabTo("[name=verdict_class]")
	tab.do(chromedp.KeyEvent("executed"))
	tab.tabTo(".filters button")
	tab.load(200, enter).shows("pay-invoice").hides("wire-abroad", "secret-merger")
	tab.tabTo("td.main a")
	tab.load(200, enter).shows("anchored", "the log’s own word", "Was it permitted?", "not run", "signed root of")
	entry, command := browserValue[string](tab, "location.href"), strings.Fields(browserValue[string](tab, "document.querySelector('.command').innerText"))
	for _, name := range browserValue[[]string](tab, "[...document.querySelectorAll('.files [download]')].map(a => a.innerText)") {
		tab.tabTo(".files [download]")
		tab.do(enter)
		eventually(t, "the download of "+name, func() bool { return files.Exists(s.path(name)) })
	}

	// Another tenant cannot open that entry, even with its address.
	tab.load(200, chromedp.Click(chromedp.CSS(".session button"))).shows("Sign in")
	tab.load(403, chromedp.Navigate(entry)).hides(content...)
	tab.signIn(404, s.browserToken("globex.jwk")).shows("Not found").hides(content...)
	tab.load(200, chromedp.Navigate(s.url+"/ui/search")).shows("secret-merger").hides("pay-invoice", "wire-abroad")

	// The page's own command verifies the files with the log gone.
	s.kill()
	s.with("CAPSULELOG_LOG_KEY=").run(0, command[0], append(command[1:], "--html", "report.html")...).says("ANCHORED", "pay-invoice")
	tab.do(chromedp.Navigate("file://" + s.path("report.html")))
	tab.shows("No check failed", "pay-invoice", "Was it permitted?", "signed root of").hides("This page is the log")
}

func TestBrowserAndTerminalKeepTextInert(t *testing.T) {
	t.Parallel()
	const (
		odd    = `"><img id=odd><b id=odd>` + "\x1b[2J\u202e\u2066\u009b\r"
		shown  = `"><img id=odd><b id=odd>\u001b[2J\u202e\u2066\u009b\u000d`
		active = "\x1b\u202e\u2066\u009b\r"
	)
	s := newShell(t).serve("data")
	tab := openBrowser(s.shell)
	s.enroll("agent", "--issuer", "*", "--operator", odd)
	doc := fixture.Capsule(odd + strings.Repeat("W", 300))
	for _, path := range []string{"operator", "developer", "effect/type", "disposition/decision", "disposition/verdict_class", "model_attestation/model_id"} {
		doc.With(path, odd)
	}
	s.ledger("odd.jsonl", doc, fixture.Capsule(odd).Stopped("escalated").With("operator", odd))
	for _, args := range [][]string{
		{"register", "--key", "agent.jwk", "--out", "out", "odd.jsonl"}, {"verify", "--html", "report.html", "out"}, {"verify", "--json", "out"},
		{"search", "--key", "agent.jwk"}, {"search", "--key", "agent.jwk", "--json"}, {"policy", "show"},
	} {
		if o := s.logctl(0, args...); strings.ContainsAny(o.stdout+o.stderr, active) {
			t.Errorf("logctl %v printed %q", args, o.stdout+o.stderr)
		}
	}
	s.logctl(0, "verify", "out").says(shown)

	tab.load(403, chromedp.Navigate(s.url+"/ui/search")).signIn(200, s.browserToken("agent.jwk"))
	pages := append(browserValue[[]string](tab, "[...document.querySelectorAll('nav a:not([href$=memory]), td a')].map(a => a.href)"), "file://"+s.path("report.html"))
	if len(pages) < 8 {
		t.Fatalf("found only %v", pages)
	}
	tab.do(chromedp.EmulateViewport(360, 700))
	for _, page := range pages {
		tab.do(chromedp.Navigate(page))
		tab.shows(shown).hides(strings.Split(active, "")...)
		for problem, expression := range map[string]string{
			"a field became markup":      "document.getElementById('odd') != null",
			"the styles did not apply":   "getComputedStyle(document.body).margin != '0px'",
			"it is wider than the phone": "document.documentElement.scrollWidth > innerWidth",
			"an inline script may run":   "document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = true'})), 'ran' in window",
		} {
			if browserValue[bool](tab, expression) {
				t.Errorf("%s: %s", page, problem)
			}
		}
	}
}
