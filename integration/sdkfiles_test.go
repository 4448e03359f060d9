package integration

import (
	"path/filepath"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

// capsule-emit 0.4.0 wrote this ledger, with agent-action-capsule 0.1.0.
func TestLedgerOfFormat2ThatNamesItsScheme(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	ledger := filepath.Join(fixture.Root(), "integration", "testdata", "capsule-emit-0.4.0.jsonl")
	s.logctl(0, "verify", ledger).says("3 checked")
	s.logctl(0, "register", "--key", "agent.jwk", "--out", "out", ledger)
	wantAnchoredFolder(s, "out", "agent.pub.jwk", 3)
	wantReplayPasses(s)
}

func TestSDKPackagesAreNamed(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	s.agent()
	producerScript(s.with("CAPSULE_WITNESS=on", "CAPSULE_WITNESS_URL="+s.url), "sdk_packages.py")
	for file, name := range map[string]string{"bundle.json": "an evidence bundle", "envelope.json": "a disclosure envelope", "set.json": "a set of disclosure envelopes"} {
		s.logctl(2, "verify", file).says(file + " is " + name)
		s.logctl(2, "inspect", file).says(file + " is " + name)
		s.logctl(2, "register", "--key", "agent.jwk", "--out", "out", file).says(file+" is "+name, "Registered 0")
	}
}
