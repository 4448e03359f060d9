package web_test

import (
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// visitor asks for pages with a token in its cookie, or with none.
type visitor struct {
	t     *testing.T
	url   string
	token string
}

func visit(t *testing.T, l *testlog.Log, reader *keys.Signer) visitor {
	v := visitor{t: t, url: l.URL}
	if reader != nil {
		v.token = fixture.Must(wire.NewToken(reader, l.Key.Origin, time.Now(), time.Hour))
	}
	return v
}

type answer struct {
	t      *testing.T
	path   string
	header http.Header
	body   string
}

func (v visitor) get(status int, path string) answer {
	v.t.Helper()
	return v.send(status, http.MethodGet, path, nil)
}

// send takes headers as pairs, and follows no redirect.
func (v visitor) send(status int, method, path string, form url.Values, headers ...string) answer {
	v.t.Helper()
	r := fixture.Must(http.NewRequestWithContext(v.t.Context(), method, v.url+path, strings.NewReader(form.Encode())))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if v.token != "" {
		r.AddCookie(&http.Cookie{Name: "capsulelog_token", Value: v.token})
	}
	response, err := (&http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}).Do(r)
	fixture.Check(v.t, err)
	defer response.Body.Close()
	a := answer{v.t, path, response.Header, string(fixture.Must(io.ReadAll(response.Body)))}
	if response.StatusCode != status {
		v.t.Fatalf("%s %.200s: status %d, want %d\n%s", method, path, response.StatusCode, status, a.text())
	}
	return a
}

var tags = regexp.MustCompile(`<[^>]*>`)

// text returns the page's words, with a space where each tag was.
func (a answer) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(a.body, " "))), " ")
}

func (a answer) says(texts ...string) answer {
	a.t.Helper()
	for _, text := range texts {
		if !strings.Contains(a.text(), text) {
			a.t.Errorf("%.200s lacks %q:\n%.6000s", a.path, text, a.text())
		}
	}
	return a
}

// lacks looks at the markup too.
func (a answer) lacks(texts ...string) answer {
	a.t.Helper()
	for _, text := range texts {
		if strings.Contains(a.body, text) || strings.Contains(a.text(), text) {
			a.t.Errorf("%.200s shows %q", a.path, text)
		}
	}
	return a
}

// all returns the first group of each match in the markup.
func (a answer) all(pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(a.body, -1) {
		found = append(found, html.UnescapeString(match[1]))
	}
	return found
}

func pageOf(s *statement.Statement) string { return "/ui/entries/" + s.ID().String() }

const domain = "acme/purchasing"

// payment is a log in which a payment was put to a person, made under a
// delegation with its memory on record, and then reconciled.
type payment struct {
	*testlog.Log
	agent                   *client.Issuer
	auditor                 *keys.Signer
	chain, root             *statement.Statement
	asked, paid, reconciled *statement.Statement
	waiting                 *statement.Statement // still open
	memory                  *memory.Chain
}

func newPayment(t *testing.T, l *testlog.Log) payment {
	p := payment{Log: l, auditor: l.Auditor(fixture.Operator), memory: memory.NewChain(domain)}
	p.agent = l.Enroll(policy.Issuer{Operators: []string{fixture.Operator}, MemoryDomains: []string{domain}})
	officer := fixture.Key()
	l.Edit(func(d *policy.Document) {
		d.AddDelegationRoot(officer.Public, fixture.Operator)
		d.AddDelegate(p.agent.Signer.Public)
	})
	day := time.Date(2026, 12, 1, 0, 0, 0, 0, time.UTC)
	chain := fixture.Must(delegation.Extend(nil, officer, delegation.Hop{
		Issuer: "finance.acme.example", Subject: fixture.Developer, Confirmation: delegation.Confirmation{Key: p.agent.Signer.Public},
		Scopes: []string{"send_payment"}, IssuedAt: day.Unix(), ExpiresAt: time.Now().AddDate(0, 0, 1).Unix(), ActionID: "pay-invoice-4417",
	}))
	fixture.Must(p.memory.Append(memory.Entry{Kind: memory.Write, SourceClass: "erp", ContentDigest: fixture.Digest("invoice")}))
	fixture.Must(p.memory.Append(memory.Entry{Kind: memory.Decision, ActionID: "pay-invoice-4417", InfluencedBy: []uint64{1}}))
	p.chain = fixture.Must(l.Client(nil).Register(t.Context(), fixture.Must(p.agent.SignDelegation(chain))))
	p.root = fixture.Must(l.Client(nil).RegisterMemory(t.Context(), p.agent, p.memory))[0]

	asked := fixture.Capsule("pay-invoice-4417").Stopped("hitl_dispatched").With("timestamp", "2026-12-01T08:12:41Z")
	paid := fixture.Capsule("pay-invoice-4417").After(asked.ID(), "supersedes").
		With("disposition/approver", "human").With("disposition/human_disposed", true).
		With(capsule.MemberProvenance, fixture.Object{"authz_ref": chain.Ref(), "memory_chain_root": p.memory.Root().String(), "quarantine_attested": true})
	reconciled := fixture.Capsule("reconcile-invoice-4417").After(paid.ID(), "confirms").With("timestamp", "2026-12-02T06:00:09Z")
	waiting := fixture.Capsule("change-bank-details-88").Stopped("escalated").With("developer", "vendor-agent@3").With("timestamp", "2026-12-02T10:47:30Z")
	added := l.Add(p.agent, asked, paid, reconciled, waiting)
	p.asked, p.paid, p.reconciled, p.waiting = added[0], added[1], added[2], added[3]
	return p
}
