package register

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/capsulelog/capsulelog/internal/fair"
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
	refresher   refresher
	largeChecks *fair.Turns
}

// New returns the registrar of a log.
func New(l *log.Log) *Registrar {
	limiters, _ := lru.New[keys.Digest, *rate.Limiter](1 << 16) // fails only for a size of 0
	return &Registrar{
		Log: l, rules: rulesOf(l.Key(), l.Snapshot), past: rulesOf(l.Key(), l.Snapshot),
		limiters: limiters, refresher: refresher{turn: make(chan struct{}, 1)}, largeChecks: newLargeChecks(),
	}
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
	s, err := r.refresher.refresh(ctx, r.Log)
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
	// Refused is who signed a statement that was refused or rate-limited. It is nil
	// unless the policy knows the key, and nobody else could have brought this about.
	Refused *policy.Identity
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
	return r.Receive(ctx, statements...).Register(ctx)
}

// Receive is the first half of Register, for a caller that must know the sender
// before it spends more. It looks at the first statement alone.
func (r *Registrar) Receive(ctx context.Context, statements ...[]byte) *Batch {
	return r.receive(ctx, r.rules.parseSubmitted, statements)
}

// ReceiveStamped is Receive for ledger checkpoints, under the leaf that POST /checkpoints promises.
func (r *Registrar) ReceiveStamped(ctx context.Context, checkpoints ...[]byte) *Batch {
	return r.receive(ctx, r.rules.parseStamped, checkpoints)
}

// Stamp is Register for what ReceiveStamped takes.
func (r *Registrar) Stamp(ctx context.Context, checkpoints ...[]byte) []Result {
	return r.ReceiveStamped(ctx, checkpoints...).Register(ctx)
}

// register is Register with a parser of the caller's choice.
func (r *Registrar) register(ctx context.Context, parse func([]byte) (*Candidate, error), statements [][]byte) []Result {
	return r.receive(ctx, parse, statements).Register(ctx)
}

// Batch is the statements of one request, on their way from bytes to receipts.
type Batch struct {
	// Sender is the party that the first statement speaks for.
	Sender fair.Party

	registrar   *Registrar
	parse       func([]byte) (*Candidate, error)
	submissions []submission
	// latestPolicy asks the database once for the whole batch.
	latestPolicy func() (*InForce, error)
}

// submission is one statement of a batch.
type submission struct {
	data       []byte
	*Candidate // nil if it could not be parsed
	err        error
	// wait is set for a repeat and for what was queued. Its verdict replaces err.
	wait func() (log.Added, error)

	checked     bool
	contentSeen bool // the same content is logged under another signature
}

// undecided reports a statement that is neither answered, queued nor refused.
func (s *submission) undecided() bool { return s.err == nil && s.wait == nil }

// refused reports a statement that is well formed, and failed its check.
func (s *submission) refused() bool { return s.Candidate != nil && IsRefusal(s.err) }

func (r *Registrar) receive(ctx context.Context, parse func([]byte) (*Candidate, error), statements [][]byte) *Batch {
	b := &Batch{Sender: fair.Strangers, registrar: r, parse: parse, submissions: make([]submission, len(statements))}
	for i, data := range statements {
		b.submissions[i].data = data
	}
	if len(statements) > 0 {
		b.read(ctx, &b.submissions[0])
		b.Sender = b.senderOf(ctx, &b.submissions[0])
	}
	return b
}

// Len returns the number of statements.
func (b *Batch) Len() int { return len(b.submissions) }

// Register checks the statements, queues those that are new, and answers each.
func (b *Batch) Register(ctx context.Context) []Result {
	b.latestPolicy = sync.OnceValues(func() (*InForce, error) {
		_, inForce, err := b.registrar.Policy(ctx)
		return inForce, err
	})
	parallel.For(len(b.submissions), func(i int) {
		s := &b.submissions[i]
		if i > 0 { // receive has read the first
			b.read(ctx, s)
		}
		b.precheck(ctx, s)
	})
	b.enqueue(ctx)
	results := make([]Result, len(b.submissions))
	parallel.For(len(results), func(i int) { results[i] = b.answer(ctx, &b.submissions[i]) })

	// A statement may have been refused for lack of an earlier one that only
	// has to be sent again.
	var transient error
	for i := range results {
		if err := results[i].Err; err != nil && !IsRefusal(err) {
			transient = err
		} else if err != nil && transient != nil {
			results[i] = Result{Err: transient}
		}
	}
	return results
}

func (b *Batch) read(ctx context.Context, s *submission) {
	s.Candidate, s.err = b.parse(s.data)
	if s.err == nil {
		b.answerRepeat(ctx, s)
	}
}

// answerRepeat answers a statement that is in the log already with its first
// receipt, under any later policy. Anyone can repeat a public statement, so this
// reads no payload and never goes near the queue.
func (b *Batch) answerRepeat(ctx context.Context, s *submission) {
	snapshot := b.registrar.Log.Snapshot()
	position, err := snapshot.Position(ctx, s.ID)
	switch {
	case errors.Is(err, log.ErrNotFound):
	case err != nil:
		s.err = err
	case b.registrar.Log.IsReadOnly(): // a producer should learn at once that it has the wrong server
		s.err = log.ErrReadOnly
	default:
		s.err = nil
		s.wait = func() (log.Added, error) { return log.Added{Snapshot: snapshot, Position: position, Repeat: true}, nil }
	}
}

// enqueue hands the log each statement that passed its check. One that was
// refused is judged again only after a new policy in the same batch.
func (b *Batch) enqueue(ctx context.Context) {
	r := b.registrar
	if !slices.ContainsFunc(b.submissions, func(s submission) bool { return s.undecided() }) {
		return
	}
	if len(b.submissions) > 1 {
		defer r.Log.Gather()()
	}
	afterPolicy := false
	for i := range b.submissions {
		s := &b.submissions[i]
		if s.undecided() {
			s.err = r.limit(s.Candidate)
		}
		if secondChance := afterPolicy && s.refused(); s.undecided() || secondChance {
			s.wait = r.Log.Add(ctx, &s.Entry)
			afterPolicy = afterPolicy || s.IsPolicy()
		}
	}
}

// answer waits until a statement is durable, and makes its receipt.
func (b *Batch) answer(ctx context.Context, s *submission) Result {
	added, err := log.Added{}, s.err
	if s.wait != nil {
		added, err = s.wait()
	}
	if resigned, ok := errors.AsType[*log.ResignedError](err); ok {
		err = cmp.Or(b.keepEnvelopes(ctx, s, resigned.First), err)
	} else if err == nil && added.Repeat {
		err = b.keepEnvelopes(ctx, s, added.Position)
	}
	if err != nil {
		return Result{Err: err, Refused: s.answerable(err)}
	}
	head, err := added.Snapshot.FirstHead(ctx, added.Position)
	if err != nil {
		return Result{Err: err}
	}
	receipt, err := added.Snapshot.Receipt(ctx, s.ID, added.Position, head)
	return Result{ID: s.ID, Position: added.Position, Size: head.Size, Receipt: receipt, Repeat: added.Repeat, Err: err}
}
