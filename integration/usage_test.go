package integration

import (
	"regexp"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestBothCommandsPrintAVersion(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"logctl", "logserver"} {
		if out := newShell(t).run(0, program, "--version").stdout; !regexp.MustCompile(`^` + program + ` (v\d\S+|\(devel\))\n$`).MatchString(out) {
			t.Errorf("%s --version: %q", program, out)
		}
	}
}

func TestEveryCommandHasAnExample(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	leaves := 0
	for pending := []string{"logctl"}; len(pending) > 0; pending = pending[1:] {
		words := strings.Fields(pending[0])
		children := strings.Fields(s.logctl(0, append(append([]string{"completion", "words"}, words...), "")...).stdout)
		for _, child := range children {
			pending = append(pending, pending[0]+" "+child)
		}
		if len(children) == 0 {
			leaves++
			if _, examples, _ := strings.Cut(s.logctl(0, append(words[1:], "--help")...).stdout, "Example"); !strings.Contains(examples, pending[0]) {
				t.Errorf("the help of %s has no example", pending[0])
			}
		}
	}
	if leaves < 15 {
		t.Errorf("found only %d commands", leaves)
	}
	s.logctl(0).says("Usage:", "register")
	s.logctl(2, "regster").says("register")
}

func TestBashCompletion(t *testing.T) {
	t.Parallel()
	const script = `source <(logctl completion bash)
read -r _ _ _ _ function _ < <(complete -p logctl)
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
"$function"
echo -n "${COMPREPLY[*]}"`
	for typed, want := range map[string]string{
		"re": "register receipt", "policy ": "show enroll revoke apply restart-ledger", "register --fo": "--follow", "register --h": "--help",
		"--json policy enroll --role a": "auditor admin", "keygen --alg ": "ed25519 es256", "register --out ": "", "verify --log-k": "--log-key",
	} {
		args := append([]string{"-c", script, "bash", "logctl"}, strings.Split(typed, " ")...)
		if o := newShell(t).run(0, fixture.Program(t, "bash"), args...); o.stdout != want || o.stderr != "" {
			t.Errorf("after %q: %q, want %q; %s", typed, o.stdout, want, o.stderr)
		}
	}
}

func TestEnrollRefusesWhatWouldNotWork(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.logctl(0, "keygen", "--alg", "es256", "--out", "agent.jwk")
	s.logctl(2, "keygen", "--out", "agent.jwk").says("never overwritten")
	for flags, want := range map[string]string{
		"--key agent.jwk --issuer a --operator acme":           "private",
		"--key agent.pub.jwk --operator acme":                  "--issuer",
		"--key agent.pub.jwk --issuer a":                       "something to write",
		"--key agent.pub.jwk --role auditor":                   "--operator",
		"--key agent.pub.jwk --role admin --operator acme":     "no --operator",
		"--key agent.pub.jwk --ledger absent":                  "--ledger-id",
		"--key agent.pub.jwk --ledger-id books":                "Ed25519",
		"--x509-root agent.pub.jwk --issuer a --operator acme": "no certificate",
	} {
		s.logctl(2, strings.Fields("policy enroll --admin-key data/admin.jwk "+flags)...).says(want)
	}
	s.write("stale.json", []byte(s.logctl(0, "policy", "show").stdout))
	for range 2 {
		enrollProducer(s, "--key", "agent.pub.jwk", "--issuer", "a", "--operator", "acme")
	}
	s.logctl(2, "policy", "apply", "--admin-key", "data/admin.jwk", "stale.json").says("has changed")
	edited := strings.Replace(s.logctl(0, "policy", "show").stdout, `"acme"`, `"globex"`, 1)
	s.logctl(0, "policy", "apply", "--admin-key", "data/admin.jwk", s.write("edited.json", []byte(edited)))
	if s.logctl(0, "policy", "show").says("globex"); s.size() != 3 {
		t.Errorf("two changes made a log of size %d", s.size())
	}
}
