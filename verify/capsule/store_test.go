package capsule_test

import (
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/capsule"
)

func TestStoreFindingsOfTheLastCapsule(t *testing.T) {
	t.Parallel()
	const notEvaluated = "6:deferral_binding_not_evaluated:info"
	closing := func(parent doc) doc { return base().After(parent.ID(), "supersedes") }
	deferral := func(verdict string) doc {
		return base().Stopped(verdict).With("effect", object{"status": "planned", "type": "send_payment", "request_digest": fixture.Digest("request a")})
	}
	deferred, executed, old := deferral("deferred"), base(), base().Format2().Stopped("deferred")
	// The hop names another request, but the earliest deferral governs.
	hop := deferral("escalated").With("effect/request_digest", someID).After(deferred.ID(), "supersedes")
	orphan := deferral("escalated").After(someID, "supersedes")
	forged := base().With("capsule_id", deferred.ID())

	for name, c := range map[string]struct {
		earlier [][]byte
		last    doc
		want    string
	}{
		"parent missing":       {nil, closing(deferred), "6:chain_parent_missing"},
		"parent malformed":     {nil, base().After("x", "follows"), "6:chain_parent_malformed 6:chain_parent_missing"},
		"parent not a string":  {nil, base().With("chain", object{"parent_capsule_id": 1, "relation": "follows"}), "6:chain_parent_malformed"},
		"failing parent":       {[][]byte{forged.JSON()}, base().After(deferred.ID(), "follows"), ""},
		"closure":              {sealed(deferred), closing(deferred), ""},
		"rival":                {sealed(deferred, closing(deferred)), closing(deferred).With("epoch_id", "e"), "6:concurrent_supersedes:info"},
		"rival of a failure":   {sealed(deferred, closing(deferred).With("action_id", "b")), closing(deferred), ""},
		"failing rival":        {sealed(deferred, closing(deferred)), closing(deferred).With("action_id", "b"), "6:supersedes_action_mismatch"},
		"another effect":       {sealed(deferred), closing(deferred).With("effect/type", "write_order").Without("effect/request_digest"), "6:supersedes_effect_type_mismatch 6:supersedes_request_digest_mismatch"},
		"executed, no effect":  {sealed(deferred), closing(deferred).Stopped("executed"), "6:supersedes_effect_type_mismatch 6:supersedes_request_digest_mismatch"},
		"denial":               {sealed(deferred), closing(deferred).Stopped("denied"), ""},
		"expired binds":        {sealed(deferral("expired")), closing(deferral("expired")).With("action_id", "b"), "6:supersedes_action_mismatch"},
		"parent not open":      {sealed(executed), closing(executed).With("action_id", "b"), ""},
		"earliest deferral":    {sealed(deferred, hop), closing(hop), ""},
		"only the hop's":       {sealed(deferred, hop), closing(hop).With("effect/request_digest", someID), "6:supersedes_request_digest_mismatch"},
		"broken run":           {sealed(orphan), closing(orphan), notEvaluated},
		"format 2 parent":      {sealed(old), closing(old), notEvaluated},
		"forged parent":        {[][]byte{forged.JSON()}, closing(deferred), notEvaluated},
		"forgery ahead of it":  {[][]byte{forged.JSON(), deferred.Sealed()}, closing(deferred).With("action_id", "b"), "6:supersedes_action_mismatch"},
		"format 2 is unbound":  {sealed(old), closing(old).Format2().With("action_id", "b"), ""},
		"minted action id":     {sealed(deferred), closing(deferred).With("action_id", "pay/0b9e1c52-7f0a-4c1d-9a55-3d2f6e8b7a10"), "profile:supersedes_action_mismatch:warning"},
		"duplicate":            {sealed(executed), base().After(executed.ID(), "duplicates").With("domain", "x"), ":domain_unknown_value:info 9:duplicate_collapsed:info"},
		"duplicate of imports": {sealed(backfilled()), base().After(backfilled().ID(), "duplicates"), "9:duplicate_collapsed:info 9:duplicate_parent_not_contemporaneous:info"},
	} {
		var ledger []*capsule.Capsule
		for _, data := range append(c.earlier, c.last.Sealed()) {
			ledger = append(ledger, capsule.Check(data))
		}
		capsule.CheckStore(ledger)
		wantCodes(t, name, ledger[len(ledger)-1].Class1, c.want)
	}

	childFirst := []*capsule.Capsule{capsule.Check(closing(deferred).Sealed()), capsule.Check(deferred.Sealed())}
	capsule.CheckStore(childFirst)
	wantCodes(t, "parent later in the ledger", childFirst[0].Class1, "")
}

func sealed(docs ...doc) (ledger [][]byte) {
	for _, d := range docs {
		ledger = append(ledger, d.Sealed())
	}
	return ledger
}
