package search_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// Capsules are dated up to two days either side of their logging, and some are signed again later.
func TestPeriodsAgreeWithASlowTwin(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		random, start := rand.New(rand.NewPCG(1, 2)), time.Date(2026, 6, 1, 0, 0, 0, 0, time.UTC)
		hour := func(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }
		l, setClock := testlog.StartAt(t, database, hour(-100))
		agent, relay := l.Issuer("acme"), l.Issuer("acme")
		type action struct {
			doc               fixture.Doc
			effective, logged time.Time
		}
		var actions []action
		root := fixture.Capsule("root")
		l.Add(agent, root)
		for now := 0; now < 96; now += 4 {
			setClock(hour(now))
			for range 1 + random.IntN(3) {
				claimed := now - 48 + random.IntN(97)
				doc := fixture.Capsule(fmt.Sprint(len(actions))).With("timestamp", hour(claimed).Format(time.RFC3339)).After(root.ID(), "follows").With("developer", "timed")
				l.Add(agent, doc)
				actions = append(actions, action{doc, hour(min(claimed, now)), hour(now)})
			}
			l.Add(relay, actions[random.IntN(len(actions))].doc)
		}
		reader := l.Client(relay.Signer)
		for range 80 {
			query := url.Values{"developer": {"timed"}, "limit": {"7"}}
			matches := slices.Clone(actions)
			for _, name := range []string{"since", "until", "logged_since", "logged_until"} {
				bound := hour(random.IntN(130) - 20)
				if random.IntN(2) == 0 {
					continue
				}
				query.Set(name, bound.Format(time.RFC3339))
				matches = slices.DeleteFunc(matches, func(a action) bool {
					at := a.effective
					if strings.HasPrefix(name, "logged") {
						at = a.logged
					}
					return at.Before(bound) == strings.HasSuffix(name, "since")
				})
			}
			switch random.IntN(4) {
			case 0:
				query.Set("order", "newest")
				slices.Reverse(matches)
			case 1:
				query.Set("descendants_of", root.ID())
			case 2:
				query.Set("children_of", root.ID())
			}
			var want []string
			for _, a := range matches {
				want = append(want, a.doc["action_id"].(string))
			}
			if got := find(t, reader, query.Encode()); !slices.Equal(got, want) {
				t.Errorf("%s: got %v, want %v", query.Encode(), got, want)
			}
		}
	})
}

func TestACapsuleIsListedOnceForEveryReader(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	old, fresh, third := l.Issuer(""), l.Issuer(""), l.Issuer("")
	held, closed := fixture.Capsule("held").Stopped("deferred").With("operator", ""), fixture.Capsule("closed").Stopped("deferred").With("operator", "")
	l.Add(old, held, closed, fixture.Capsule("closed").Stopped("denied").With("operator", "").After(closed.ID(), "supersedes"))
	l.Add(fresh, held, closed)
	l.Add(third, held)
	for reader, others := range map[*keys.Signer]int{l.Admin: 2, old.Signer: 0, fresh.Signer: 0, third.Signer: 0} {
		hits, _, err := l.Client(reader).Search(t.Context(), url.Values{"open": {"true"}}, "")
		if err != nil || len(hits) != 1 || hits[0].ActionID != "held" || hits[0].OtherSigners != others {
			t.Errorf("got %+v, %v; want the one open item, with %d other signers", hits, err, others)
		}
	}
	if empty := l.Do(http.MethodGet, "/v1/entries?operator=none", nil, l.Admin); !strings.Contains(string(empty.Body), `"entries":[]`) {
		t.Errorf("an empty page is %s", empty.Body)
	}
}
