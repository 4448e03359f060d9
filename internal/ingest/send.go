package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/receipts"
)

const (
	// policyInterval is how often the policy is fetched while something is refused.
	policyInterval = time.Second
	// What is refused is also tried after a pause that doubles, since another
	// process may register a parent, or a certificate become valid.
	firstRetryPause = 30 * time.Second
	lastRetryPause  = 30 * time.Minute
	// errorPause follows an answer that the client does not retry by itself.
	errorPause = time.Second
)

// sender is the goroutine of a Follower that talks to the log.
type sender struct {
	Ingester
	follower *Follower
	sources  []*source

	// What tells when to try the refused again.
	anyRefused     bool
	retryNow       bool
	missingParents map[string]bool
	policy         receipts.Hash
	nextPolicy     time.Time
	nextRetry      time.Time
	retryPause     time.Duration

	lastWarning time.Time
}

func newSender(f *Follower, sources []*source) *sender {
	s := &sender{Ingester: *f.Ingester, follower: f, sources: sources, missingParents: map[string]bool{}}
	s.Report = func(jobs []*Job) error {
		return f.Report(slices.DeleteFunc(slices.Clone(jobs), (*Job).refusedAsBefore))
	}
	return s
}

// run sends what each poll has found, until polled is closed.
func (s *sender) run(ctx context.Context, polled <-chan struct{}) error {
	for more := true; more; {
		_, more = <-polled
		for busy := true; busy; {
			var err error
			if busy, err = s.round(ctx); err != nil {
				return err
			}
		}
	}
	return nil
}

// round sends a portion of each source, and reports whether there was any.
func (s *sender) round(ctx context.Context) (busy bool, err error) {
	if issuer := s.follower.Rotated(); issuer != nil {
		s.Issuer, s.retryNow = issuer, true
	}
	s.retryIfDue(ctx)

	// Roots go first, so that a capsule's memory is in the log when it arrives.
	for _, source := range s.sources {
		if err := s.sendRoots(ctx, source.chains); err != nil {
			return false, err
		}
	}
	// The ledgers go together, since one may hold the parents of another.
	var jobs []*Job
	portions := make([]portion, len(s.sources))
	for i, source := range s.sources {
		if portions[i], err = source.queue.front(); err != nil {
			return false, err
		}
		jobs = append(jobs, portions[i].jobs...)
	}
	if err := s.send(ctx, jobs); err != nil {
		return false, err
	}
	for i, source := range s.sources {
		if err := source.queue.settle(portions[i]); err != nil {
			return false, err
		}
	}
	return len(jobs) > 0, nil
}

// send returns once every job has an answer, and every receipt is durable.
func (s *sender) send(ctx context.Context, jobs []*Job) error {
	if len(jobs) == 0 {
		return nil
	}
	err := s.persist(ctx, func() error {
		open := slices.DeleteFunc(slices.Clone(jobs), func(job *Job) bool { return job.answered })
		return cmp.Or(s.Run(ctx, open), ctx.Err())
	})
	if err != nil {
		return err
	}
	for _, job := range jobs {
		if job.Err == nil && s.missingParents[job.CapsuleID] {
			s.retryNow = true
		}
		if job.mayBeRetried() {
			s.anyRefused = true
		}
		if job.mayBeRetried() && job.parent != "" {
			s.missingParents[job.parent] = true
		}
	}
	return s.syncReceipts(jobs)
}

// syncReceipts comes before a job is forgotten, since nothing will fetch its receipt again.
func (s *sender) syncReceipts(jobs []*Job) error {
	for _, job := range jobs {
		if job.Err != nil {
			continue
		}
		if err := files.Sync(job.Saved); err != nil {
			return err
		}
	}
	return files.SyncDir(string(s.Out))
}

// persist repeats an attempt for as long as it fails on the log's side. Whatever
// stands in for a log that is away may answer anything.
func (s *sender) persist(ctx context.Context, attempt func() error) error {
	for {
		err := attempt()
		if _, remote := errors.AsType[logError](err); !remote {
			return err
		}
		if ctx.Err() == nil {
			s.warnOfRetry(err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(errorPause):
		}
	}
}

func (s *sender) warnOfRetry(err error) {
	if time.Since(s.lastWarning) > 10*time.Second {
		s.lastWarning = time.Now()
		s.follower.Warn("%v; trying again", err)
	}
}

// retryIfDue puts what was refused back in line, if the answer may now differ.
func (s *sender) retryIfDue(ctx context.Context) {
	if !s.anyRefused {
		s.retryNow, s.retryPause, s.nextRetry = false, firstRetryPause, time.Now().Add(firstRetryPause)
		return
	}
	if time.Now().After(s.nextRetry) {
		s.retryPause = min(2*s.retryPause, lastRetryPause)
		s.retryNow, s.nextRetry = true, time.Now().Add(s.retryPause)
	}
	if !s.policyChanged(ctx) && !s.retryNow {
		return
	}
	s.anyRefused, s.retryNow = false, false
	clear(s.missingParents)
	for _, source := range s.sources {
		source.queue.retry()
		source.chains.retry()
	}
}

// policyChanged is also true the first time, since the policy may have changed
// between the refusal and this look at it.
func (s *sender) policyChanged(ctx context.Context) bool {
	started := time.Now()
	if started.Before(s.nextPolicy) {
		return false
	}
	impatient := *s.Client
	impatient.Patience = 0
	policy, err := impatient.Policy(ctx)
	// A large policy is fetched less often.
	s.nextPolicy = time.Now().Add(min(policyInterval+10*time.Since(started), firstRetryPause))
	if err != nil {
		if ctx.Err() == nil {
			s.warnOfRetry(err)
		}
		return false
	}
	changed := policy.EntryID != s.policy
	s.policy = policy.EntryID
	return changed
}
