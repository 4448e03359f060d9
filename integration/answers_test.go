package integration

import (
	"bytes"
	"html"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestAgentExample(t *testing.T) {
	t.Parallel()
	example := filepath.Join(fixture.Root(), "examples", "agent")
	source := string(fixture.Must(os.ReadFile(filepath.Join(example, "agent.py"))))
	if lines := regexp.MustCompile(`(?m)^.+$`).FindAllString(source, -1); len(lines) > 10 {
		t.Errorf("the agent takes %d lines", len(lines))
	}
	fixture.Program(t, "openssl")
	s := withPythonPackage(newShell(t))
	o := s.with("LISTEN="+fixture.FreeAddress(), "TMPDIR="+s.dir, "PYTHON="+fixture.Python(t)).run(0, fixture.Program(t, "sh"), filepath.Join(example, "run.sh"))
	o.says("developer_not_allowed", "Registered 0, refused 3", "3 checked: 3 anchored")
	got := regexp.MustCompile(`(?m)^(ANCHORED|  (may|why-believed) .*?;)`).FindAllString(o.stdout, -1)
	const anchored, permitted = "ANCHORED", "  may           permitted (authority standing, for any number of actions;"
	const clean, quarantined = "  why-believed  clean (memory anchored;", "  why-believed  quarantined input, which it does not deny (memory anchored;"
	if want := []string{anchored, permitted, clean, anchored, permitted, clean, anchored, permitted, quarantined}; !slices.Equal(got, want) {
		t.Errorf("the reports are not %q:\n%s", want, o.stdout)
	}
}

// page returns the body of one of the explorer's, as the admin sees it.
func (s *server) page(path string) string {
	s.t.Helper()
	request := fixture.Must(http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.url+path, http.NoBody))
	request.AddCookie(&http.Cookie{Name: "capsulelog_token", Value: strings.TrimSpace(s.logctl(0, "token", "--key", s.data+"/admin.jwk").stdout)})
	response, err := http.DefaultClient.Do(request)
	fixture.Check(s.t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		s.t.Fatalf("%s: %s", path, response.Status)
	}
	return string(fixture.Must(io.ReadAll(response.Body)))
}

// answersIn returns the first entry's answers, names, times and checks in a page or a report.
func answersIn(page string) (answers []string) {
	first, _, _ := strings.Cut(page, "Inclusion path")
	pattern := `class="answer"><bdi>([^<]*)|<code>(\w+)</code></th><td><span[^>]*>([^<]*)|<dt>(?:agent|time)</dt><dd[^>]*><bdi>([^<]*)`
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(first, -1) {
		if match[2] != "require" {
			answers = append(answers, html.UnescapeString(strings.TrimSpace(strings.Join(match[1:], " "))))
		}
	}
	return answers
}

func TestCommandLineExplorerAndReportAgree(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	s.typed(0, "policy enroll --admin-key data/admin.jwk --key agent.pub.jwk --role delegate")
	s.enroll("cfo", "--role", "delegation-root", "--operator", "acme")
	s.enroll("relay", "--issuer", "relay", "--operator", "acme", "--developer", "po-agent*")
	now := time.Now()
	grant := func(name, flags string) string {
		ref := s.typed(0, "delegate --key cfo.jwk --issuer cfo --subject po-agent@1 --subject-key agent.pub.jwk --scope send_payment --out chains/"+name+".json "+flags).stdout
		return strings.TrimSpace(ref)
	}
	fixture.Check(t, os.Mkdir(s.path("chains"), 0o700))
	yesterday := now.AddDate(0, 0, -1)
	from := "--at " + now.Add(-time.Minute).Format(time.RFC3339)
	standing, once, expired := grant("standing", from), grant("once", from+" --action-id once"), grant("expired", "--at "+yesterday.Format(time.RFC3339))
	extended := strings.TrimSpace(s.typed(0, "delegate --key agent.jwk --chain chains/once.json --subject po-agent@1 --subject-key agent.pub.jwk --scope send_payment --out chains/extended.json "+from).stdout)
	s.typed(0, "register --key agent.jwk --out logged-chains chains")
	pay := func(action, ref string, at time.Time) fixture.Doc {
		return fixture.Capsule(action).With("timestamp", at.UTC().Format(time.RFC3339)).With(capsule.MemberProvenance+"/authz_ref", ref)
	}
	type step struct {
		signer string
		doc    fixture.Doc
		may    string
	}
	const agent, relay, permitted, forbidden = "--key agent.jwk", "--key relay.jwk --issuer relay", "permitted", "NOT PERMITTED by the authority that it names"
	steps := []step{
		{agent, pay("honest", standing, now), permitted},
		{relay, pay("impersonated", standing, now), forbidden},
		{relay, pay("countersigned", standing, now), permitted},
		{agent, pay("countersigned", standing, now), permitted},
		{relay, pay("once", once, now).With("epoch_id", "again"), forbidden},
		{agent, pay("once", once, now), permitted},
		{agent, pay("once", once, now).With("epoch_id", "again"), forbidden},
		{agent, pay("once", extended, now), forbidden},
		{agent, pay("backdated", expired, yesterday), "not proven: it was logged after its authority expired"},
		{agent, pay("postdated", standing, now.Add(30*time.Minute)), permitted},
	}
	register := func(step step) string {
		o := s.typed(0, "register --json --out out "+step.signer+" "+s.ledger("next.jsonl", step.doc))
		return jsonLines[struct {
			EntryID string `json:"entry_id"`
		}](o)[0].EntryID
	}
	var ids []string
	for _, step := range steps {
		ids = append(ids, register(step))
	}
	s.enroll("bystander", "--role", "delegate")
	s.typed(0, "policy revoke --admin-key data/admin.jwk --key cfo.pub.jwk")
	steps = append(steps, step{agent, pay("after the revocation", standing, now), forbidden})
	ids = append(ids, register(steps[len(steps)-1]))

	s.typed(0, "policy show --out policy.cose")
	const everything = "verify --trust policy.cose --chain-from-log --key agent.jwk out"
	s.typed(1, everything+" --html all.html").says("9 checked: 4 anchored, 0 with no failure but not anchored, 5 failed")
	whole := string(s.read("all.html"))
	if !strings.Contains(whole, "5 of 9 failed") || strings.Count(whole, "<h2>Signers") != 2 {
		t.Error("the report does not show each capsule once, with the signers of those that have two")
	}
	type line struct {
		report
		EntryID string `json:"entry_id"`
	}
	lines := jsonLines[line](s.typed(1, everything+" --json"))
	for i, step := range steps {
		page := s.page("/ui/entries/" + ids[i])
		shown := answersIn(page)
		if shown[0] != step.may || strings.Contains(page, "<h2>Signers") != (step.doc["action_id"] == "countersigned" || step.doc["epoch_id"] == "again") {
			t.Errorf("%s: the page says %q, want %q, and its signers only if it has two", step.doc["action_id"], shown[0], step.may)
		}
		inFolder := lines[slices.IndexFunc(lines, func(l line) bool { return l.EntryID == ids[i] })]
		for check, status := range inFolder.Checks {
			if !slices.Contains(shown, check+" "+strings.ReplaceAll(status, "_", " ")) {
				t.Errorf("%s: logctl has %s %s, and the page %q", step.doc["action_id"], check, status, shown)
			}
		}
		inReport := func(article string) bool { return slices.Equal(answersIn(article), shown) }
		if !slices.ContainsFunc(strings.Split(whole, "<article"), inReport) {
			t.Errorf("%s: the report lacks the page's answers %q", step.doc["action_id"], shown)
		}

		// The page's own files and command must give the same.
		for _, link := range regexp.MustCompile(`<li><a href="([^"]*)" download>([^<]*)`).FindAllStringSubmatch(page, -1) {
			s.write(link[2], []byte(s.page(link[1])))
		}
		command := regexp.MustCompile(`<pre class="command">logctl ([^<]*)`).FindStringSubmatch(page)[1]
		offline := s.try(s.shell.command("logctl", strings.Fields(command)...))
		if first, _, _ := strings.Cut(offline.stdout, "\n\n"); !strings.Contains(first, "may           "+step.may) {
			t.Errorf("%s: %s says:\n%s%s", step.doc["action_id"], command, first, offline.stderr)
		}
	}

	marks := []string{"signed by", "logged late", "postdated", "1 more signer"}
	listed := s.typed(0, "search --key agent.jwk --kind capsule --out hits").says(marks...)
	if rows := strings.Count(listed.stdout, "\n") - 1; rows != 9 || len(fixture.Must(os.ReadDir(s.path("hits")))) != 11 {
		t.Errorf("the search has %d rows, want 9, and its folder must have all 11 statements", rows)
	}
	for _, list := range []string{"/ui/search?kind=capsule", "/ui/agent"} {
		page := outcome{t: t, stdout: s.page(list)}
		if rows := strings.Count(page.says(marks...).stdout, `href="/ui/entries/`); rows != 9 {
			t.Errorf("%s has %d rows, want 9", list, rows)
		}
	}

	// A pipe can be read only once, though its capsule is looked at twice.
	piped := s.shell.command("logctl", "verify", "--trust", "policy.cose", "--chain", "chains/once.json", "--chain", "chains/extended.json", "-", "out/"+steps[5].doc.ID()+".cose")
	piped.Stdin = bytes.NewReader(s.read("out/" + steps[7].doc.ID() + ".cose"))
	s.try(piped).says("FAILED  (standard input)", "authority_reused")

	s.write("edited.cose", bytes.Replace(s.read("out/"+steps[0].doc.ID()+".cose"), []byte("spend-limit"), []byte("spend-LIMIT"), 1))
	edited := s.typed(1, "verify --trust policy.cose --chain chains/standing.json --html edited.html edited.cose").says("FAILED, ALTERED", "NO ANSWER: the file was altered")
	if both := edited.stdout + strings.Join(answersIn(string(s.read("edited.html"))), " "); strings.Contains(both, "permitted") || strings.Contains(both, "executed") {
		t.Errorf("an answer was drawn from an edited file:\n%s", both)
	}
}

func TestEnrollingASuccessor(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	old := s.enroll("old", "--issuer", "agent", "--operator", "", "--memory-domain", "m")
	s.typed(0, "keygen --out new.jwk")
	const enroll = "policy enroll --admin-key data/admin.jwk --key new.pub.jwk --issuer agent --memory-domain m"
	s.typed(1, enroll).says("memory_domain_shared")
	s.typed(2, enroll+" --replaces new.pub.jwk").says("the policy has no key")
	s.typed(0, enroll+" --replaces old.pub.jwk")
	s.typed(0, enroll+" --replaces="+old.Public.Thumbprint.String()).says("nothing changed")

	s.typed(0, "memory append m.jsonl --domain m --write erp --digest "+fixture.Digest(""))
	s.typed(0, "memory append m.jsonl --decide --influenced-by 1").says("2")
	s.typed(0, "memory append m.jsonl --quarantine 1")
	root := strings.TrimSpace(s.typed(0, "memory root m.jsonl --seq 2").stdout)
	s.ledger("c.json", fixture.Capsule("minted").With(capsule.MemberProvenance+"/memory_chain_root", root))
	newShell(t).typed(0, "verify --require pb3 --memory "+s.path("m.jsonl")+" "+s.path("c.json")).says("why-believed  clean")
}

func TestEnrollBindsAKeysOlderGrantsOrSaysThatItDidNot(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	key := s.enroll("agent", "--role", "delegate")
	fixture.Must(s.client().EditPolicy(t.Context(), fixture.Must(keys.ParseSigner(s.read("data/admin.jwk"))), func(d *policy.Document) error {
		d.AddIssuer(policy.Issuer{Key: key.Public, Patterns: []string{"intern*", "host"}, Operators: []string{"acme"}})
		d.AddIssuer(policy.Issuer{Key: key.Public, Patterns: []string{"*"}, Operators: []string{"acme"}})
		return nil
	}))
	const enroll = "policy enroll --admin-key data/admin.jwk --key agent.pub.jwk "
	s.typed(2, enroll+"--issuer intern* --developer intern*").says("no grant with an operator")
	s.typed(0, enroll+"--issuer * --developer intern*").says(`under iss ["intern*" "host"] this key may sign as any agent`)
	s.typed(2, enroll+"--developer intern* --operator globex").says("takes no other right")
	s.typed(0, enroll+"--developer intern*").says("Enrolled")
	s.typed(0, enroll+"--developer intern*").says("nothing changed")
	s.typed(2, enroll+"--developer po-agent*").says("no grant that admits any agent")
	s.typed(1, "register --key agent.jwk --out out --issuer host "+s.ledger("ledger.jsonl", fixture.Capsule("a"))).says("developer_not_allowed")
}

func TestARevokedKeyAnchorsNoMemory(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent("--memory-domain", "acme/po-agent")
	s.enroll("relay", "--issuer", "relay", "--operator", "acme", "--developer", "po-agent*")
	s.write("request.txt", []byte("pay"))
	s.typed(0, "memory append memory.jsonl --domain acme/po-agent --write user_intent --content request.txt")
	s.typed(0, "memory register --key agent.jwk --issuer po-agent@1 --out roots memory.jsonl")
	root := fixture.Must(files.Parse(fixture.Must(filepath.Glob(s.path("roots/*.cose")))[0], statement.Parse))
	doc := fixture.Capsule("pay").With(capsule.MemberProvenance+"/memory_chain_root", verify.Summarize(root).MemoryRoot)
	s.typed(0, "register --key relay.jwk --issuer relay --out out "+s.ledger("ledger.jsonl", doc))
	s.typed(0, "policy show --out policy.cose")
	const command = "verify --trust policy.cose --memory-receipt roots --require memory-anchored out"
	s.typed(0, command)
	s.typed(1, command+" --revoked agent.pub.jwk").says("memory_key_untrusted")
}

func TestVerifyDatesACapsuleByAllItsFiles(t *testing.T) {
	t.Parallel()
	s, today := newShell(t), time.Date(2026, 12, 1, 9, 30, 0, 0, time.UTC)
	l, setClock := testlog.StartAt(t, "", today)
	doc := fixture.Capsule("postdated").With("timestamp", "2026-12-02T09:30:00Z")
	s.write("relay.cose", l.Add(l.Issuer("acme"), doc)[0].Encode())
	setClock(today.AddDate(0, 0, 1))
	s.write("agent.cose", l.Add(l.Issuer("acme"), doc)[0].Encode())
	const command = "verify --json --log-key log.vkey agent.cose"
	s.write("log.vkey", fixture.Must(os.ReadFile(l.Folder.Path("log.vkey"))))
	s.typed(0, command)
	if first := jsonLines[report](s.typed(1, command+" relay.cose"))[0]; first.Checks["time"] != "failed" {
		t.Errorf("beside an earlier statement: %v", first.Checks)
	}
}
