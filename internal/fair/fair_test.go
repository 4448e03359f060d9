package fair

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

func TestAPartyGetsOnlyItsShareOfTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(6, 2, time.Second)
		end := fixture.Must(turns.Take(t.Context(), "hog", 100))
		if _, err := turns.Take(t.Context(), "hog", 1); !errors.Is(err, ErrBusy) {
			t.Errorf("past its share: %v", err)
		}
		fixture.Must(turns.Take(t.Context(), "other", 2))()
		end()
		if turns.free != 6 || len(turns.lanes)+len(turns.waiting) != 0 {
			t.Errorf("something is left: %+v", turns)
		}
	})
}

func TestNobodyWaitsBehindAnotherPartysQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(2, 2, time.Hour)
		served := make(chan Party, 31)
		ask := func(party Party, weight int) {
			go func() {
				defer fixture.Must(turns.Take(t.Context(), party, weight))()
				served <- party
				time.Sleep(time.Second)
			}()
			synctest.Wait()
		}
		for range 10 {
			ask("a", 1)
			ask("b", 1)
			ask("c", 1)
		}
		ask("late and heavy", 2)
		time.Sleep(time.Minute)
		for range 5 {
			if <-served == "late and heavy" {
				return
			}
		}
		t.Error("it waited for more than one turn of each other party")
	})
}

func TestAPartyWithNoTurnOutwaitsALongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(1, 1, time.Second)
		time.AfterFunc(3*time.Second, fixture.Must(turns.Take(t.Context(), "slow", 1)))
		if _, err := turns.Take(t.Context(), "other", 1); err != nil {
			t.Error(err)
		}
	})
}

func TestAWaiterThatLeavesBlocksNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		turns := NewTurns(2, 2, time.Hour)
		fixture.Must(turns.Take(t.Context(), "a", 1))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go func() { _, _ = turns.Take(ctx, "heavy", 2) }()
		synctest.Wait()
		fixture.Must(turns.Take(t.Context(), "a", 1))
	})
}

// guests enters holds that leave when they are evicted.
type guests struct {
	*Room
	evicted []string
}

func (g *guests) enter(party Party, name string, size int) (h *Hold) {
	h = g.Enter(party, func() {
		g.evicted = append(g.evicted, name)
		go h.Leave()
	})
	h.Resize(size)
	time.Sleep(time.Second)
	return h
}

func TestAFullRoomEvictsWhatStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &guests{Room: NewRoom(1000)}
		g.enter("modest", "small and oldest", 40)
		moving, trickling := g.enter("hog", "moving", 320), g.enter("hog", "trickling", 320)
		stalled := g.enter("hog", "stalled", 300)
		moving.Moved(20)
		trickling.Moved(1)
		trickling.Resize(321)
		g.enter("newcomer", "new", 600)
		if !slices.Equal(g.evicted, []string{"trickling", "stalled"}) || stalled.Resize(1) || g.free != 40 {
			t.Errorf("evicted %q, and %d are free", g.evicted, g.free)
		}
	})
}

func TestFastClientsDoNotPushOutASlowOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &guests{Room: NewRoom(1000)}
		g.enter("tenant", "slow", 100)
		time.Sleep(400 * time.Millisecond)
		g.enter(Strangers, "fast", 900)
		if g.enter(Strangers, "next", 100); !slices.Equal(g.evicted, []string{"fast"}) {
			t.Errorf("evicted %q", g.evicted)
		}
	})
}

func TestTryResizeSparesWhatStalledOnlyJustNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &guests{Room: NewRoom(10)}
		g.enter(Strangers, "first", 10)
		next := g.Enter(Strangers, func() {})
		if next.TryResize(10, 2*time.Second) || g.evicted != nil {
			t.Error("it evicted too early")
		}
		time.Sleep(time.Second)
		if !next.TryResize(10, 2*time.Second) {
			t.Error("it did not evict")
		}
	})
}

func TestATenantsKeysAreOneParty(t *testing.T) {
	writer := func(operators ...string) Party {
		return Signer(&policy.Identity{Key: fixture.Key().Public, Tenants: operators})
	}
	auditor := Reader(&policy.Reader{Key: fixture.Key().Public, Audits: []string{"acme"}})
	if acme := writer("acme"); acme != writer("acme", "", "acme") || acme != auditor || acme == writer("globex") {
		t.Error("operators do not decide the party")
	}
	for _, shared := range []string{policy.NoTenant, policy.Everyone} {
		if one, other := writer(shared), writer(shared); one == other {
			t.Errorf("unrelated keys of %q are one party", shared)
		}
	}
	certified := func() Party {
		return Signer(&policy.Identity{Key: fixture.Key().Public, Authorities: []keys.Digest{{1}}})
	}
	if one, other := certified(), certified(); one != other {
		t.Error("a CA can make parties")
	}
}
