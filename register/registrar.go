package register

import (
	"context"
	"errors"
	"fmt"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// ErrRateLimited reports an issuer that is past the rate that the policy gives it.
var ErrRateLimited = errors.New("the issuer is past its rate limit")

// Registrar admits statements to a running log. It is safe for concurrent use.
type Registrar struct {
	Log *log.Log

	rules    *Rules
	limiters *lru.Cache[keys.Digest, *rate.Limiter]
}

// New returns the registrar of a log.
func New(l *log.Log) *Registrar {
	limiters, _ := lru.New[keys.Digest, *rate.Limiter](1 << 16) // fails only for a size of 0
	return &Registrar{Log: l, rules: rulesOf(l.Key().Origin, l.Snapshot), limiters: limiters}
}

func rulesOf(origin string, snapshot func() *log.Snapshot) *Rules {
	return NewRules(origin, func(ctx context.Context, position uint64) ([]byte, error) {
		stored, err := snapshot().Entries(ctx, position, position+1, 0)
		if err != nil {
			return nil, err
		}
		return stored[0].Statement, nil
	})
}

// Create makes entry 0 of an empty log: a policy with one admin and nobody else.
func (r *Registrar) Create(ctx context.Context, admin *keys.Signer) error {
	s, err := policy.Document{Rules: policy.Rules, Origin: r.rules.origin, Admins: []*keys.Public{admin.Public}}.Sign(admin)
	if err != nil {
		return err
	}
	return r.Register(ctx, s.Encode())[0].Err
}

// Policy returns the log's present state and the policy in force there.
func (r *Registrar) Policy(ctx context.Context) (*log.Snapshot, *InForce, error) {
	s, err := r.Log.Refresh(ctx)
	if err != nil {
		return nil, nil, err
	}
	inForce, err := r.rules.Policy(ctx, s.Index())
	return s, inForce, err
}

// Result is the fate of one statement.
type Result struct {
	ID       log.Hash
	Position uint64
	Size     uint64 // of the receipt's tree
	Receipt  []byte
	Repeat   bool
	// Err is a refusal if IsRefusal says so. After any other, try again.
	Err error
}

// IsRefusal reports whether an error is the log's last word on a statement.
func IsRefusal(err error) bool {
	_, failedCheck := errors.AsType[*finding.Finding](err)
	_, resigned := errors.AsType[*log.ResignedError](err)
	return failedCheck || resigned
}

// Register adds statements in order, so a parent may come just before its
// child. One that is refused does not affect the others.
func (r *Registrar) Register(ctx context.Context, statements ...[]byte) []Result {
	return r.register(ctx, statements, false)
}

// Stamp adds a ledger checkpoint under the leaf that POST /checkpoints promises.
func (r *Registrar) Stamp(ctx context.Context, checkpoint []byte) Result {
	return r.register(ctx, [][]byte{checkpoint}, true)[0]
}

func (r *Registrar) register(ctx context.Context, statements [][]byte, stamp bool) []Result {
	results, candidates := make([]Result, len(statements)), make([]*Candidate, len(statements))
	parallel.For(len(statements), func(i int) { candidates[i], results[i].Err = r.check(ctx, statements[i], stamp) })

	waits := make([]func() (log.Added, error), len(statements))
	if len(statements) == 1 {
		r.enqueue(ctx, candidates, results, waits)
	} else {
		r.Log.Together(func() { r.enqueue(ctx, candidates, results, waits) })
	}
	parallel.For(len(statements), func(i int) {
		if waits[i] != nil {
			results[i] = receipt(ctx, candidates[i].ID, waits[i])
		}
	})
	// A statement may have been refused for lack of an earlier one that only
	// has to be sent again.
	var transient error
	for i := range results {
		if err := results[i].Err; err != nil && !IsRefusal(err) {
			transient = err
		} else if err != nil && transient != nil {
			results[i].Err = transient
		}
	}
	return results
}

// enqueue sets a wait for each candidate that has an answer coming. One that
// failed its check gets another chance only after a policy in the same batch.
func (r *Registrar) enqueue(ctx context.Context, candidates []*Candidate, results []Result, waits []func() (log.Added, error)) {
	policyMayChange := false
	for i, c := range candidates {
		result := &results[i]
		if result.Err == nil {
			result.Err = r.limit(ctx, c)
		}
		switch {
		case c == nil || result.Err != nil && !IsRefusal(result.Err):
		case result.Err == nil || policyMayChange:
			waits[i], policyMayChange = r.Log.Add(ctx, &c.Entry), policyMayChange || c.IsPolicy()
		default:
			waits[i] = func() (log.Added, error) { return r.findRepeat(ctx, c.ID, result.Err) }
		}
	}
}

// check runs before the queue, so that what is refused here costs the
// sequencer nothing.
func (r *Registrar) check(ctx context.Context, data []byte, stamp bool) (*Candidate, error) {
	c, err := r.rules.Parse(data)
	if err == nil && stamp {
		err = c.UseStampLeaf()
	}
	if err != nil {
		return nil, err
	}
	inForce, err := r.rules.Policy(ctx, r.Log.Snapshot().Index())
	if err != nil {
		return nil, err
	} else if c.Check(inForce, time.Now()) == nil {
		return c, nil
	}
	// Another server may have just logged the policy that allows this.
	if _, latest, err := r.Policy(ctx); err != nil {
		return nil, err
	} else if latest != inForce {
		return c, c.Check(latest, time.Now())
	}
	return c, c.checkErr
}

// findRepeat lets a logged statement keep its receipt under any later policy.
func (r *Registrar) findRepeat(ctx context.Context, id log.Hash, refusal error) (log.Added, error) {
	s := r.Log.Snapshot()
	position, err := s.Position(ctx, id)
	if errors.Is(err, log.ErrNotFound) {
		return log.Added{}, refusal
	} else if err != nil {
		return log.Added{}, err
	}
	return log.Added{Snapshot: s, Position: position, Repeat: true}, nil
}

func receipt(ctx context.Context, id log.Hash, wait func() (log.Added, error)) Result {
	added, err := wait()
	if err != nil {
		return Result{ID: id, Err: err}
	}
	head, err := added.Snapshot.FirstHead(ctx, added.Position)
	if err != nil {
		return Result{ID: id, Err: err}
	}
	encoded, err := added.Snapshot.Receipt(ctx, id, added.Position, head)
	return Result{id, added.Position, head.Size, encoded, added.Repeat, err}
}

// limit comes after the signature check, or anyone could spend an issuer's allowance.
func (r *Registrar) limit(ctx context.Context, c *Candidate) error {
	perSecond := c.identity.Rights.RateLimit
	if perSecond == 0 || c.IsPolicy() {
		return nil
	}
	if _, err := r.Log.Snapshot().Position(ctx, c.ID); err == nil {
		return nil // anyone who has a logged statement can send it again
	}
	limiter, ok := r.limiters.Get(c.signedBy)
	if !ok {
		limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond)
		if racing, ok, _ := r.limiters.PeekOrAdd(c.signedBy, limiter); ok {
			limiter = racing
		}
	}
	if limiter.Burst() != perSecond {
		limiter.SetLimit(rate.Limit(perSecond))
		limiter.SetBurst(perSecond)
	}
	if !limiter.Allow() {
		return fmt.Errorf("%w of %d statements a second", ErrRateLimited, perSecond)
	}
	return nil
}
