package register

import (
	"cmp"
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Registrar admits statements to a running log. It is safe for concurrent use.
type Registrar struct {
	Log *log.Log

	// past is a separate cache, so that readers of old policies cannot evict an uncommitted one.
	rules, past *Rules
	limiters    *lru.Cache[keys.Digest, *rate.Limiter]
}

// New returns the registrar of a log.
func New(l *log.Log) *Registrar {
	limiters, _ := lru.New[keys.Digest, *rate.Limiter](1 << 16) // fails only for a size of 0
	return &Registrar{Log: l, rules: rulesOf(l.Key(), l.Snapshot), past: rulesOf(l.Key(), l.Snapshot), limiters: limiters}
}

func rulesOf(key *receipts.LogKey, snapshot func() *log.Snapshot) *Rules {
	return NewRules(key, func(ctx context.Context, position uint64) ([]byte, error) {
		stored, err := snapshot().Entry(ctx, position)
		return stored.Statement, err
	})
}

// Create makes entry 0 of an empty log: a policy with one admin and nobody else.
func (r *Registrar) Create(ctx context.Context, admin *keys.Signer) error {
	s, err := policy.Document{Rules: policy.Rules, Origin: r.rules.key.Origin, Admins: []*keys.Public{admin.Public}}.Sign(admin)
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

// PolicyIn returns the policy that a record of the log stands for.
func (r *Registrar) PolicyIn(ctx context.Context, record *index.Record) (*policy.Policy, error) {
	if latest := r.rules.known.Load().policy; latest != nil && latest.Position == record.Position {
		return latest.Policy, nil
	}
	return r.past.parse(ctx, log.EntryID(record), record.Position)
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
	return r.register(ctx, r.rules.parseSubmitted, statements)
}

// Stamp is Register for ledger checkpoints, under the leaf that POST /checkpoints promises.
func (r *Registrar) Stamp(ctx context.Context, checkpoints ...[]byte) []Result {
	return r.register(ctx, r.rules.parseStamped, checkpoints)
}

// submission is one statement on its way through register.
type submission struct {
	*Candidate // nil if it could not be parsed
	err        error
	wait       func() (log.Added, error) // nil unless it was queued; its verdict replaces err
}

// refused reports a statement that is well formed, and failed its check.
func (s *submission) refused() bool { return s.Candidate != nil && IsRefusal(s.err) }

// register takes statements from their bytes to their receipts.
func (r *Registrar) register(ctx context.Context, parse func([]byte) (*Candidate, error), statements [][]byte) []Result {
	batch, results := make([]submission, len(statements)), make([]Result, len(statements))
	parallel.For(len(batch), func(i int) {
		s := &batch[i]
		if s.Candidate, s.err = parse(statements[i]); s.err == nil {
			s.err = r.precheck(ctx, s.Candidate)
		}
	})
	r.enqueue(ctx, batch)
	parallel.For(len(batch), func(i int) { results[i] = r.answer(ctx, batch[i]) })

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

// precheck runs before the queue, so that what is refused here costs the
// sequencer nothing.
func (r *Registrar) precheck(ctx context.Context, c *Candidate) error {
	inForce, err := r.rules.Policy(ctx, r.Log.Snapshot().Index())
	if err != nil {
		return err
	}
	refusal := c.Check(inForce, time.Now())
	if refusal == nil {
		return nil
	}
	// Another server may have just logged the policy that allows this.
	if _, latest, err := r.Policy(ctx); err != nil {
		return err
	} else if latest != inForce {
		return c.Check(latest, time.Now())
	}
	return refusal
}

// enqueue hands the log each statement that passed its check. One that was
// refused is judged again only after a policy in the same batch.
func (r *Registrar) enqueue(ctx context.Context, batch []submission) {
	if len(batch) > 1 {
		defer r.Log.Gather()()
	}
	afterPolicy := false
	for i := range batch {
		s := &batch[i]
		if s.err == nil {
			s.err = r.limit(ctx, s.Candidate)
		}
		if secondChance := afterPolicy && s.refused(); s.err == nil || secondChance {
			s.wait = r.Log.Add(ctx, &s.Entry)
			afterPolicy = afterPolicy || s.IsPolicy()
		}
	}
}

// answer waits until a statement is durable, and makes its receipt.
func (r *Registrar) answer(ctx context.Context, s submission) Result {
	added, err := log.Added{}, s.err
	if s.wait != nil {
		added, err = s.wait()
	} else if s.refused() {
		added, err = r.findRepeat(ctx, s.ID, err)
	}
	if resigned, ok := errors.AsType[*log.ResignedError](err); ok {
		err = cmp.Or(r.keepEnvelopes(ctx, s.Candidate, resigned.First), err)
	} else if err == nil && added.Repeat {
		err = r.keepEnvelopes(ctx, s.Candidate, added.Position)
	}
	if err != nil {
		return Result{Err: err}
	}
	head, err := added.Snapshot.FirstHead(ctx, added.Position)
	if err != nil {
		return Result{Err: err}
	}
	receipt, err := added.Snapshot.Receipt(ctx, s.ID, added.Position, head)
	return Result{s.ID, added.Position, head.Size, receipt, added.Repeat, err}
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
