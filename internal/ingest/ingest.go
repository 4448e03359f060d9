// Package ingest registers whole ledgers: it signs, orders, sends and saves,
// with all four overlapping.
package ingest

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Job is one thing to register, and then its fate.
type Job struct {
	Item input.Item
	Kind input.Kind
	// Statement is set beforehand for what the caller has signed itself.
	Statement *statement.Statement

	CapsuleID string
	Index     uint64
	Saved     string // the file that holds it with its receipt
	Err       error  // why it was refused
	// Again marks a job whose earlier refusal Report has heard of.
	Again bool

	lastReason string // of that refusal
	parent     string
	sent       bool
	answered   bool
}

// mayBeRetried tells a refusal by the log from a fault in the input itself.
func (job *Job) mayBeRetried() bool { return job.Err != nil && job.sent }

func (job *Job) refusedAsBefore() bool {
	return job.Again && job.Err != nil && job.Err.Error() == job.lastReason
}

// link copies a capsule's ids, since each would keep its whole text in memory.
func (job *Job) link(fields capsule.Fields) {
	job.CapsuleID, job.parent = strings.Clone(fields.ID), strings.Clone(fields.Parent)
}

// Ingester registers with one log.
type Ingester struct {
	Client *client.Client
	// Issuer is nil if everything is signed already.
	Issuer *client.Issuer
	Out    Folder
	// Report gets every job once it has an answer, from one goroutine.
	Report func([]*Job) error
}

// logError is a failure to get answers from the log, as opposed to one of this machine.
type logError struct{ error }

func (e logError) Unwrap() error { return e.error }

// Jobs returns the work in a source.
func Jobs(source *input.Source) []*Job {
	jobs := make([]*Job, len(source.Items))
	for i, item := range source.Items {
		jobs[i] = &Job{Item: item, Kind: source.Kind}
	}
	return jobs
}

// Run registers jobs, parents first. A refusal goes to Report and stops
// nothing. After an error, running the same jobs again is safe.
func (in *Ingester) Run(ctx context.Context, jobs []*Job) error {
	signAll := func(_ context.Context, send func([]*Job) error) error {
		var order ordering
		for batch := range slices.Chunk(jobs, wire.MaxBatch) {
			parallel.For(len(batch), func(i int) { batch[i].Err = in.sign(batch[i]) })
			if err := sendBatches(send, order.add(batch)); err != nil {
				return err
			}
		}
		return sendBatches(send, order.rest())
	}
	registerAll := func(ctx context.Context, send func([]*Job) error) error {
		return parallel.Pipe(ctx, signAll, func(batch []*Job) error {
			// Receipts that did arrive are saved, whatever happened next.
			done, err := in.register(ctx, batch)
			return cmp.Or(send(done), err, ctx.Err())
		})
	}
	return parallel.Pipe(ctx, registerAll, in.save)
}

func sendBatches(send func([]*Job) error, jobs []*Job) error {
	for batch := range slices.Chunk(jobs, wire.MaxBatch) {
		if err := send(batch); err != nil {
			return err
		}
	}
	return nil
}

func (in *Ingester) sign(job *Job) (err error) {
	switch {
	case job.Statement != nil:
		return nil
	case job.Kind == input.Statement:
		if job.Statement, err = statement.Parse(job.Item.Data); err == nil {
			summary := verify.Summarize(job.Statement)
			job.link(summary.Fields)
		}
		return err
	case job.Kind == input.Delegation:
		chain, err := delegation.Parse(job.Item.Data)
		if err == nil {
			job.Statement, err = in.Issuer.SignDelegation(chain)
		}
		return err
	case job.Kind == input.Capsule || job.Kind == input.Ledger:
		s, c, err := in.Issuer.SignCapsule(job.Item.Data)
		job.Statement = s
		job.link(c.Fields)
		return err
	}
	return errors.New("this is not a capsule; to register it as it is, give --content-type and --subject")
}

// register returns the jobs that got an answer.
func (in *Ingester) register(ctx context.Context, batch []*Job) (done []*Job, err error) {
	var sent []*Job
	var statements []*statement.Statement
	for _, job := range batch {
		if job.Err == nil {
			job.sent = true
			sent, statements = append(sent, job), append(statements, job.Statement)
		}
	}
	results, err := in.Client.RegisterAll(ctx, statements)
	if err != nil {
		err = logError{err}
	}
	for i, result := range results {
		job := sent[i]
		if job.Statement, job.Err = result.Statement, result.Err; result.Inclusion != nil {
			job.Index = result.Inclusion.Index
		}
	}
	return slices.DeleteFunc(slices.Clone(batch), func(job *Job) bool { return job.Err == nil && job.Statement == nil }), err
}

func (in *Ingester) save(batch []*Job) (err error) {
	for _, job := range batch {
		if job.Err != nil {
			continue
		} else if job.Saved, err = in.Out.Save(job.Statement, job.CapsuleID); err != nil {
			return err
		}
	}
	err = in.Report(batch)
	for _, job := range batch {
		job.Statement = nil // the caller keeps the jobs, and need not keep these
		job.answered = true
	}
	return err
}
