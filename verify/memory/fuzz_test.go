package memory_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/memory"
)

const domain = "acme/po-agent"

func write(quarantined bool) memory.Entry {
	return memory.Entry{Kind: memory.Write, SourceClass: "tool_response", ContentDigest: fixture.Digest("page"), Quarantined: quarantined}
}

func decide(actionID string, writes ...uint64) memory.Entry {
	return memory.Entry{Kind: memory.Decision, ActionID: actionID, InfluencedBy: writes}
}

func build(entries ...memory.Entry) (chain *memory.Chain, file []byte) {
	chain = memory.NewChain(domain)
	for _, entry := range entries {
		file = append(file, fixture.Must(chain.Append(entry))...)
	}
	return chain, file
}

// FuzzMemory reads each input both as a chain and as a root.
func FuzzMemory(f *testing.F) {
	chain, file := build(write(false), write(true), memory.Entry{Kind: memory.Release, Write: 2},
		memory.Entry{Kind: memory.Quarantine, Write: 1}, decide("pay-1", 1, 2))
	f.Add(file)
	f.Add(fixture.Must(jcs.Marshal(chain.NextRoot(0))))
	f.Add(fixture.Must(jcs.Marshal(chain.NextRoot(3))))
	f.Add(fixture.Must(jcs.Marshal(memory.Root{Domain: domain, Seq: 9, ChainRoot: chain.Root()})))
	f.Fuzz(func(t *testing.T, data []byte) {
		chain, err := memory.Replay(bytes.NewReader(data))
		if err != nil && !errors.Is(err, memory.ErrInvalid) {
			t.Fatalf("a chain that was read whole is valid or invalid, not %v", err)
		}
		if chain.Seq() > 0 {
			root, err := memory.ParseRoot(fixture.Must(jcs.Marshal(chain.NextRoot(0))))
			if err != nil || !root.Follows(0, memory.Genesis(chain.Domain)) {
				t.Fatalf("a log would refuse the first root of a chain that replays: %v", err)
			}
		}
		if root, err := memory.ParseRoot(data); err == nil {
			again, err := memory.ParseRoot(fixture.Must(jcs.Marshal(root)))
			if covered := root.Covered(); err != nil || !reflect.DeepEqual(root, again) || covered[len(covered)-1] != root.ChainRoot {
				t.Fatalf("%+v came back as %+v, %v", root, again, err)
			}
		}
	})
}
