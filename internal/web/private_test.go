package web_test

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// lists checks which entries a page links to, in order.
func (a answer) lists(want ...*statement.Statement) answer {
	a.t.Helper()
	var pages []string
	for _, s := range want {
		pages = append(pages, pageOf(s))
	}
	if got := a.all(`href="(/ui/entries/\w+)"`); !slices.Equal(got, pages) {
		a.t.Errorf("%s lists %v, want %v", a.path, got, pages)
	}
	return a
}

func TestLists(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	v := visit(t, p.Log, p.auditor)
	everything := []*statement.Statement{p.waiting, p.reconciled, p.paid, p.asked, p.root, p.chain}

	form := v.get(200, "/ui/search").lists(everything...)
	blank := url.Values{}
	for _, name := range form.all(`<(?:input|select)[^>]* name="(\w+)"`) {
		blank.Set(name, "")
	}
	for _, name := range search.Parameters() {
		if !blank.Has(name) && name != "cursor" {
			t.Errorf("the form has no field for %s", name)
		}
	}
	v.get(200, "/ui/search?"+blank.Encode()).lists(everything...)
	v.get(200, "/ui/search?verdict_class=executed&order=oldest").lists(p.paid, p.reconciled)
	v.get(200, "/ui/search?kind=capsule&since=2026-12-02").lists(p.waiting, p.reconciled)
	v.get(200, "/ui/search?order=&descendants_of="+verify.Summarize(p.asked).ID).lists(p.paid, p.reconciled)
	v.get(200, "/ui/search?action_id=none").lists().says("Nothing matches")
	for query, problem := range map[string]string{
		"since=yesterday": "since: want a date", "verdict=x": "unknown parameter", "operator=a&operator=": "more than once",
		"operator=a&empty_operator=true": "only without an operator", "operator=%zz": "invalid URL escape", "cursor=!": "not a cursor",
	} {
		v.get(400, "/ui/search?"+query).lists().says(problem).lacks("Nothing matches")
	}

	v.get(200, "/ui/agent?developer="+url.QueryEscape(fixture.Developer)).lists(p.reconciled, p.paid, p.asked).
		says("Wednesday 2 December 2026 06:00:09 reconcile-invoice-4417", "Tuesday 1 December 2026 09:30:00", "hitl_dispatched")
	v.get(200, "/ui/open").lists(p.waiting).says("escalated")

	fixture.Must(p.memory.Append(memory.Entry{Kind: memory.Quarantine, Write: 1}))
	later := fixture.Must(p.Client(p.agent.Signer).RegisterMemory(t.Context(), p.agent, p.memory))[0]
	v.get(200, "/ui/memory?memory_domain="+domain).lists(later, p.root).says("up to seq 3", "up to seq 2")
}

func TestEmptyLists(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	v := visit(t, l, l.Auditor("acme"))
	for path, text := range map[string]string{"/ui/search": "No entries yet", "/ui/agent": "No capsules yet", "/ui/open": "Nothing is open", "/ui/memory": "No memory roots yet"} {
		v.get(200, path).says(text)
	}
}

func TestEmptyOperatorIsSearchable(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	added := l.Add(l.Issuer("", "acme"), fixture.Capsule("a").With("operator", ""), fixture.Capsule("b"))
	v := visit(t, l, l.Admin)
	v.get(200, "/ui/search?kind=capsule&operator=").lists(added[1], added[0])
	v.get(200, "/ui/search?kind=capsule&operator=&empty_operator=true").lists(added[0])
}

func TestPagingKeepsTheFilters(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	var docs []fixture.Doc
	for i := range 10 {
		docs = append(docs, fixture.Capsule(fmt.Sprint("a", i)).With("developer", []string{"a&b=c", "other"}[i%2]))
	}
	added := l.Add(l.Issuer("acme"), docs...)
	v := visit(t, l, l.Admin)
	const next = `href="([^"]*)" rel="next"`
	first := v.get(200, "/ui/agent?limit=3&developer=a%26b%3Dc").lists(added[8], added[6], added[4])
	if second := v.get(200, first.all(next)[0]).lists(added[2], added[0]).says("First page"); second.all(next) != nil {
		t.Error("the last page links to another")
	}
}

func TestEntryPage(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	// An entry is judged by the policy that admitted it, not by today's.
	p.Edit(func(d *policy.Document) { d.Revoke(p.agent.Signer.Public.Thumbprint) })
	v := visit(t, p.Log, p.auditor)
	page := v.get(200, pageOf(p.paid)).says(
		"pay-invoice-4417 anchored", "This page is the log’s own word",
		"Was it permitted? permitted", "granted by finance.acme.example", "What was done? executed", "Was the belief clean? claimed clean, not checked",
		"issuer passed", "pb1 passed", "pb3 not run", "memory_receipt passed", "0 failed", "this entry, 7", "signed root of",
		"pay-invoice-4417 ancestor", "reconcile-invoice-4417 child", `"action_id": "pay-invoice-4417"`,
		"logctl verify --log-key log.vkey --trust policy-3.cose --trust policy-10.cose --chain delegation-4.cose --memory-receipt memory-root-5.cose --require anchored capsule-7.cose",
	).lacks("Still open")
	links := page.all(`<li><a href="([^"]*/statement)" download>`)
	if len(links) != 5 {
		t.Fatalf("want five files, got %v", links)
	}
	for _, link := range links {
		file := v.get(200, link)
		report := (&verify.Verifier{LogKeys: []*receipts.LogKey{p.Key}}).Statement(t.Context(), []byte(file.body))
		if !report.OK || report.Log == nil {
			t.Errorf("%s does not verify: %v", link, report.Findings)
		}
		page.says(strings.Trim(strings.TrimPrefix(file.header.Get("Content-Disposition"), "attachment; filename="), `"`))
	}

	v.get(200, pageOf(p.waiting)).says("Still open", "no authority named", "pb1 not run").lacks("parents above")
	v.get(200, pageOf(p.chain)).says("Delegation · entry 4", "finance.acme.example to po-agent@1", "delegation passed")
	v.get(200, pageOf(p.root)).says("Memory root · entry 5", "memory passed")
	admin := visit(t, p.Log, p.Admin)
	for _, link := range admin.get(200, "/ui/search").all(`href="(/ui/entries/\w+)"`) {
		admin.get(200, link).says(" 0 failed", "signature passed", "issuer passed", "receipt passed")
	}
}

func TestEntryPageShowsAFailedCheck(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	borrowed := fixture.Capsule("another-payment").With(capsule.MemberProvenance, fixture.Object{"authz_ref": verify.Summarize(p.chain).AuthzRef})
	visit(t, p.Log, p.auditor).get(200, pageOf(p.Add(p.agent, borrowed)[0])).says("another-payment failed", "NOT PERMITTED", "pb1 failed", "authority_action_mismatch")
}

func TestLongChainsAreCut(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	docs := []fixture.Doc{fixture.Capsule("step-0.")}
	for i := 1; i < 25; i++ {
		docs = append(docs, fixture.Capsule(fmt.Sprintf("step-%d.", i)).After(docs[min(i-1, 12)].ID(), "confirms"))
	}
	added := l.Add(l.Issuer("acme"), docs...)
	visit(t, l, l.Admin).get(200, pageOf(added[12])).says("All ancestors step-2.", "step-22.", "All children").lacks("step-1.", "step-23.", "may not read")
}

func TestTenantsAreApart(t *testing.T) {
	t.Parallel()
	p := newPayment(t, testlog.Start(t, ""))
	paid := verify.Summarize(p.paid)
	// This capsule names acme's capsule, delegation and memory root.
	citing := fixture.Capsule("globex-shipment").With("operator", "globex").After(paid.ID, "confirms").
		With(capsule.MemberProvenance, fixture.Object{"authz_ref": paid.AuthzRef, "memory_chain_root": paid.MemoryRoot.String()})
	own := p.Add(p.Enroll(policy.Issuer{Operators: []string{"globex"}, Cite: []string{"acme"}}), citing)[0]
	v := visit(t, p.Log, p.Auditor("globex"))

	v.get(200, "/ui/search").lists(own)
	v.get(200, "/ui/agent").lists(own)
	for _, path := range []string{"/ui/open", "/ui/memory", "/ui/search?operator=acme", "/ui/search?capsule_id=" + paid.ID, "/ui/search?children_of=" + paid.ID} {
		v.get(200, path).lists().lacks("invoice")
	}
	v.get(200, pageOf(own)).says("A parent that you may not read", "pb1 not run", "memory_receipt not run").lacks("invoice", "finance.acme", domain, "--chain")
	for _, suffix := range []string{"", "/statement"} {
		absent := v.get(404, "/ui/entries/"+fixture.Digest("absent")+suffix)
		for _, s := range []*statement.Statement{p.paid, p.chain, p.root} {
			if v.get(404, pageOf(s)+suffix).body != absent.body {
				t.Error("a forbidden entry's answer differs from an absent one's")
			}
		}
	}
	visit(t, p.Log, p.auditor).get(200, pageOf(p.paid)).lacks("globex")
}

func TestTextStaysInert(t *testing.T) {
	t.Parallel()
	const odd = "\"'><i>x</i>\x1b[2J\u202e\u2066\u0085\x00\r"
	l := testlog.Start(t, "")
	agent := l.Enroll(policy.Issuer{Operators: []string{odd}, MemoryDomains: []string{odd}, ContentTypes: []string{"text/plain"}})
	fill := func(doc fixture.Doc, paths ...string) fixture.Doc {
		for _, path := range append(paths, "operator", "developer", "disposition/decision", "note/"+strings.ReplaceAll(odd, "/", "")) {
			doc.With(path, odd)
		}
		return doc
	}
	parent := fill(fixture.Capsule(odd).Stopped("escalated"), capsule.MemberDivergence)
	child := fill(fixture.Capsule(odd+strings.Repeat("long", 150)).After(parent.ID(), odd), "effect/type", "disposition/verdict_class", capsule.MemberProvenance+"/authz_ref")
	added := l.Add(agent, parent, child)
	chain := memory.NewChain(odd)
	fixture.Must(chain.Append(memory.Entry{Kind: memory.Decision, ActionID: odd}))
	added = append(added, fixture.Must(l.Client(nil).RegisterMemory(t.Context(), agent, chain))[0],
		fixture.Must(l.Client(nil).Register(t.Context(), fixture.Must(agent.Sign("text/plain", odd, []byte(odd))))))

	query := url.QueryEscape(odd)
	paths := []string{"/ui/policy", "/ui/search", "/ui/search?action_id=" + query, "/ui/agent?developer=" + query, "/ui/open", "/ui/memory?memory_domain=" + query}
	for _, s := range added {
		paths = append(paths, pageOf(s))
	}
	v := visit(t, l, agent.Signer)
	for _, path := range paths {
		v.get(200, path).says(`"'><i>x</i>\u001b[2J\u202e\u2066\u0085\u0000\u000d`).lacks("Nothing matches", "\x1b", "\u202e", "\u2066", "\u0085", "\x00", "\r", "\ufffd")
		if strings.Contains(v.get(200, path).body, "<i>") {
			t.Errorf("%s has a capsule's markup", path)
		}
	}
	v.get(400, "/ui/search?"+query+"=1").lacks("\x1b", "\u202e")
	v.get(200, "/ui/search").says("…").lacks(strings.Repeat("long", 30))
}
