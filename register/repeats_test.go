package register_test

import (
	"crypto/elliptic"
	"errors"
	"fmt"
	"math/big"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// malleated returns an ES256 statement under the other signature that anyone can derive.
func malleated(s *statement.Statement) []byte {
	r, low := s.Signature()[:32], new(big.Int).SetBytes(s.Signature()[32:])
	return s.WithSignature(slices.Concat(r, low.Sub(elliptic.P256().Params().N, low).FillBytes(make([]byte, 32)))).Encode()
}

// policyByES256 logs a policy of some issuers, signed by a new ES256 admin.
func policyByES256(t *testing.T, l *testlog.Log, issuers int) (*statement.Statement, *keys.Signer) {
	admin := fixture.Must(keys.Generate(keys.ES256))
	l.Edit(func(d *policy.Document) { d.Admins = append(d.Admins, admin.Public) })
	return fixture.Must(l.Client(nil).EditPolicy(t.Context(), admin, func(d *policy.Document) error {
		for i := range issuers {
			d.Issuers = append(d.Issuers, policy.Issuer{Key: fixture.Key().Public, Patterns: []string{"*"}, Operators: []string{fmt.Sprint(i)}})
		}
		return nil
	})), admin
}

func TestWhatAStrangerCanSendNeverQueues(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	public, admin := policyByES256(t, l, 1)
	foreign := policy.Document{Rules: policy.Rules, Origin: "another.example", Admins: []*keys.Public{admin.Public}}
	forged := testlog.Sign(l.Issuer("acme"), fixture.Capsule("a")).WithSignature(make([]byte, 64))
	batch := [][]byte{
		public.Encode(), edited(public, func(s *statement.Statement) { s.IssuerKey = []byte("rewrapped") }),
		malleated(public), fixture.Must(foreign.Sign(admin)).Encode(), forged.Encode(),
	}

	defer l.Log.Gather()() // no commit can start
	answered := make(chan []register.Result, 1)
	go func() { answered <- l.Register(t.Context(), batch...) }()
	select {
	case <-time.After(30 * time.Second):
		t.Fatal("the batch waits for a commit")
	case results := <-answered:
		_, resigned := errors.AsType[*log.ResignedError](results[2].Err)
		if !results[0].Repeat || !results[1].Repeat || !resigned || !register.IsRefusal(results[3].Err) || !register.IsRefusal(results[4].Err) {
			t.Errorf("got %+v", results)
		}
		for i, result := range results {
			if result.Refused != nil {
				t.Errorf("statement %d is blamed on a key", i)
			}
		}
	}
}

func TestOnlyANewStatementSpeaksForItsTenant(t *testing.T) {
	t.Parallel()
	l := testlog.Start(t, "")
	public, admin := policyByES256(t, l, 1)
	one, other := l.Issuer("acme"), l.Issuer("acme")
	sender := func(data []byte) fair.Party { return l.Receive(t.Context(), data).Sender }
	fresh := testlog.Sign(one, fixture.Capsule("new"))
	large := testlog.Sign(other, fixture.Capsule("large").With("blob", make([]int, 50_000)))
	acme := sender(fresh.Encode())
	if acme == fair.Strangers || sender(large.Encode()) != acme || sender(l.Add(one, fixture.Capsule("old"))[0].Encode()) == acme {
		t.Errorf("the tenant is %q", acme)
	}
	for i, data := range [][]byte{{0}, fresh.WithSignature(make([]byte, 64)).Encode(), large.WithSignature(make([]byte, 64)).Encode(), public.Encode(), malleated(public)} {
		if got := sender(data); got != fair.Strangers {
			t.Errorf("statement %d speaks for %q", i, got)
		}
	}
	l.Edit(func(d *policy.Document) { d.Revoke(admin.Public.Thumbprint) })
	if result := l.Register(t.Context(), malleated(public))[0]; result.Err == nil || result.Refused != nil {
		t.Errorf("a revoked admin's public policy: %+v", result)
	}
}

// It is not parallel, since it counts the whole process's allocations.
func TestARepeatedPolicyIsNotParsed(t *testing.T) {
	l := testlog.Start(t, "")
	const issuers = 2000
	public, _ := policyByES256(t, l, issuers)
	for name, data := range map[string][]byte{"repeated": public.Encode(), "re-signed": malleated(public)} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		l.Register(t.Context(), data, data)
		runtime.ReadMemStats(&after)
		if count := after.Mallocs - before.Mallocs; count > issuers {
			t.Errorf("%s: %d allocations", name, count)
		}
	}
}
