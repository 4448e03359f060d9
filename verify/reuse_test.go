package verify_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func TestADispatchThatDoesNotFitStillUsesItsChainUp(t *testing.T) {
	f := newFirm(t)
	for member, value := range map[string]string{"timestamp": "2026-12-01T09:00:00Z", "effect/type": "delete_records", "developer": "po-agent@2"} {
		ref := f.grant(member)
		reports := f.together(f.verifier(), f.Add(f.agent, payment(member, ref).With(member, value), payment(member, ref))...)
		if reports[0].Checks[finding.PB1] != verify.Failed {
			t.Errorf("another %s: %v", member, reports[0].Checks)
		}
		want(t, "after another "+member, reports[1], finding.PB1, verify.Failed, "authority_reused")
	}
}

func TestAForgedHopUsesNothingUp(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("pay")
	toRelay := *f.chains[0].Last()
	toRelay.Confirmation.Key = f.relay.Signer.Public
	honest := fixture.Must(delegation.Extend(f.chains[0], f.agent.Signer, toRelay))
	signature := keys.EncodeBase64(fixture.Must(f.relay.Signer.Sign(nil)))
	forged := fixture.Must(delegation.Parse(bytes.Replace(fixture.Must(honest.Encode()), []byte(honest.Last().Signature), []byte(signature), 1)))
	f.chains = append(f.chains, forged)
	reports := f.together(f.verifier(), f.Add(f.relay, payment("pay", forged.Ref()))[0], f.Add(f.agent, payment("pay", ref))[0])
	want(t, "the forger's", reports[0], finding.PB1, verify.Failed, "hop_signature_invalid")
	want(t, "the holder's", reports[1], finding.PB1, verify.Passed, "")
}

func TestAnotherKeysStatementReservesNoPlace(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("pay")
	reserved := payment("pay", ref).With("epoch_id", "reserved")
	relayed := f.Add(f.relay, reserved)
	reports := f.together(f.verifier(), append(relayed, f.Add(f.agent, payment("pay", ref), reserved)...)...)
	want(t, "the holder's first", reports[1], finding.PB1, verify.Passed, "")
	want(t, "the holder's second", reports[2], finding.PB1, verify.Failed, "authority_reused")
}

func TestAHiddenHopDoesNotHideAFirstDispatch(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("pay")
	hidden := f.extend(f.chains[0], f.agent.Signer, "pay", f.now)
	f.chains = f.chains[:1]
	strangers := f.Add(f.relay, payment("pay", hidden).With("epoch_id", "relay"))[0]
	logged := f.Add(f.agent, payment("pay", hidden), payment("pay", ref))
	want(t, "after the holder's", f.together(f.verifier(), logged...)[1], finding.PB1, verify.NotRun, "authority_reuse_unchecked")
	want(t, "after a stranger's", f.together(f.verifier(), strangers, logged[1])[1], finding.PB1, verify.Passed, "")
}

func TestConfirmationsNameOneRequest(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("pay")
	dispatch := payment("pay", ref).Without("effect/request_digest").Without("effect/response_digest").
		With("effect/status", "dispatched").With("assurance/effect_mode", "dispatched_unconfirmed")
	confirmation := func(request string) fixture.Doc {
		return payment("pay", ref).After(dispatch.ID(), "confirms").With("effect/request_digest", fixture.Digest(request))
	}
	reports := f.together(f.verifier(), f.Add(f.agent, dispatch, confirmation("one"), confirmation("another"))...)
	want(t, "the first request", reports[1], finding.PB1, verify.Passed, "")
	want(t, "another request", reports[2], finding.PB1, verify.Failed, "authority_reused")
}

func TestADispatchThatSucceededDoesNotSucceedAgain(t *testing.T) {
	f := newFirm(t)
	ref := f.grant("pay")
	first := payment("pay", ref)
	same := payment("pay", ref).After(first.ID(), "confirms")
	again := payment("pay", ref).After(first.ID(), "confirms").With("effect/response_digest", fixture.Digest("again"))
	reports := f.together(f.verifier(), f.Add(f.agent, first, again, same)...)
	want(t, "another response", reports[1], finding.PB1, verify.Failed, "authority_reused")
	want(t, "the same response", reports[2], finding.PB1, verify.Passed, "")
}

func TestACapsuleIsDatedByAnyOfItsStatements(t *testing.T) {
	f := newFirm(t)
	tomorrow := f.now.AddDate(0, 0, 1)
	doc := fixture.Capsule("postdated").With("timestamp", tomorrow.Format(time.RFC3339))
	relayed := f.Add(f.relay, doc)[0]
	f.setClock(tomorrow)
	r := f.together(f.verifier(), f.Add(f.agent, doc)[0], relayed)[0]
	if want(t, "signed on the day", r, finding.Time, verify.Failed, "timestamp_after_logging"); !r.Times.Effective.Equal(f.now) {
		t.Errorf("its times are %+v", r.Times)
	}
}
