package integration

import (
	"strings"
	"testing"
	"time"
)

func TestAnAdminRestartsAStuckLedger(t *testing.T) {
	t.Parallel()
	s := newShell(t).serve("data")
	sdk := s.with("CAPSULE_WITNESS=on", "CAPSULE_WITNESS_URL="+s.url)
	stampsNext := func() bool {
		all := jsonLines[sdkCheckpoint](producerScript(sdk, "sdk_witness.py", logKeyInHex(s), "1"))
		return all[len(all)-1].Verified
	}
	const restart = "policy restart-ledger --admin-key data/admin.jwk --ledger capsule-ledger"
	stampsNext()
	s.typed(2, restart).says("no such key")
	enrollProducer(s, "--key", "capsule-ledger.signing_key.pem", "--ledger", "capsule-ledger")
	s.enroll("stranger", "--ledger", "capsule-ledger")
	s.typed(2, restart).says("several producers")
	for range 2 {
		producerScript(sdk, "sdk_shared_ledger.py").says("ledger_fork", "restart-ledger")
		s.typed(0, restart+" --key stranger.pub.jwk")
		if stampsNext() {
			t.Fatal("the ledger is not stuck, or another producer's restart freed it")
		}
		time.Sleep(time.Second) // a checkpoint's time is in whole seconds
		s.typed(0, restart+" --key capsule-ledger.signing_key.pem")
		if first, second := stampsNext(), stampsNext(); !first || !second {
			t.Fatal("the ledger is still stuck")
		}
	}
	audited := s.typed(0, "audit --state audit.json --replay --key data/admin.jwk")
	if count := strings.Count(audited.stdout, "restarts ledger"); count != 4 {
		t.Errorf("the audit reports %d restarts: %s", count, audited.stdout)
	}
	outcome{t: t, stdout: s.page("/ui/policy")}.says("restarted ledger")
}
