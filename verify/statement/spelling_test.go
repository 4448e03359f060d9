package statement_test

import (
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestNearSpellingsOfOwnTypesAreRefused(t *testing.T) {
	t.Parallel()
	for _, near := range []string{
		statement.TypeCapsule + "; charset=utf-8", " " + statement.TypeCapsule, strings.ToUpper(statement.TypeCapsule), statement.TypeCapsuleID + ";v=4",
		"application/vnd.agent-action-capsule+json; profile=x", "application/x-agent-action-capsule", "text/agent_action_capsule+json",
		"application/agent-action-capsule json", "application/agent-action-capsule+cbor", "agent-action-capsule", "application/vnd.agent-action-capsule.id+hex",
		"application/capsulelog.policy+json", statement.TypeMemoryRoot + ";", "application/vnd.cll-checkpoint+cbor",
	} {
		if statement.CheckSpelling(near) == nil {
			t.Errorf("%q passes as opaque data", near)
		}
	}
	for _, other := range []string{statement.TypeCapsule, statement.TypeLog, statement.TypeHashEnvelope, "", "50", "application/json", "application/spdx+json", "application/agent-action-log+json"} {
		if err := statement.CheckSpelling(other); err != nil {
			t.Errorf("%q: %v", other, err)
		}
	}
}
