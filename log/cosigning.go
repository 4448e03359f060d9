package log

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/capsulelog/capsulelog/verify/witness"
)

const (
	witnessInterval = time.Second
	// firstAnswerWait is all that a witness can delay a server's start.
	firstAnswerWait = 10 * time.Second
)

// cosigning gathers cosignatures beside registration, so a slow or absent
// witness delays only the checkpoint. Its fields belong to the goroutine of run.
type cosigning struct {
	log       *Log
	witnesses []*askedWitness
	round     *round
	answers   chan witnessAnswer
	requests  sync.WaitGroup
}

// askedWitness is what a server knows of the witness at one URL.
type askedWitness struct {
	*witnessClient
	busy    bool  // a request is under way
	heard   bool  // an earlier one has ended
	failure error // of the last request
	// disputes lasts until the witness cosigns, so that going silent does not end the alert.
	disputes bool
}

// round is the cosigning of one head. A quorum needs its cosignatures on the
// same head, so the next round starts only once this one's is met or out of reach.
type round struct {
	head       *Snapshot
	checkpoint []byte // with the cosignatures so far
	unsaved    bool
	// results has nil for each witness that cosigned with all its keys, and otherwise its last failure.
	results map[*askedWitness]error
}

type witnessAnswer struct {
	from  *askedWitness
	round *round
	lines []byte
	err   error
}

// startCosigning returns once every witness has answered about the head that the
// database has, or has had its time. If one shows a fork, it returns ErrFork.
func (l *Log) startCosigning(ctx, running context.Context) error {
	clients, err := l.witnessClients()
	if err != nil {
		return err
	}
	c := &cosigning{log: l, answers: make(chan witnessAnswer, len(clients))}
	for _, client := range clients {
		c.witnesses = append(c.witnesses, &askedWitness{witnessClient: client})
	}
	heard := make(chan struct{})
	l.background.Go(func() { c.run(running, sync.OnceFunc(func() { close(heard) })) })
	select {
	case <-heard:
	case <-time.After(firstAnswerWait):
		l.config.Logger.Warn("starting without an answer from every witness", "waited", firstAnswerWait)
	case <-ctx.Done():
		return ctx.Err()
	}
	return l.halted()
}

// run calls allHeard once each witness's first request has ended, or the log has halted.
func (c *cosigning) run(ctx context.Context, allHeard func()) {
	defer c.requests.Wait()
	ticker := time.NewTicker(witnessInterval)
	defer ticker.Stop()
	c.advance(ctx)
	for {
		waiting := slices.ContainsFunc(c.witnesses, func(w *askedWitness) bool { return w.busy && !w.heard })
		if !waiting || c.log.halted() != nil {
			allHeard()
		}
		select {
		case <-ctx.Done():
			return
		case answer := <-c.answers:
			c.take(ctx, answer)
		case <-ticker.C:
			c.advance(ctx)
		}
	}
}

// advance starts the next round if it is time, and asks each idle witness that
// has not cosigned the round's head.
func (c *cosigning) advance(ctx context.Context) {
	if err := c.log.loadWitnessed(ctx); err != nil {
		c.log.setWitnessErr(ctx, err)
	} else if c.round != nil {
		c.settle(ctx, c.round)
	}
	latest := c.log.Snapshot()
	if latest.Size == 0 || c.log.halted() != nil {
		return
	}
	if c.round == nil || latest.Size > c.round.head.Size && c.isOver(c.round) {
		c.round = &round{head: latest, checkpoint: latest.Checkpoint, results: make(map[*askedWitness]error)}
	}
	for _, w := range c.witnesses {
		if failure, answered := c.round.results[w]; !w.busy && (!answered || failure != nil) {
			c.ask(ctx, w, c.round)
		}
	}
}

func (c *cosigning) ask(ctx context.Context, w *askedWitness, r *round) {
	w.busy = true
	c.requests.Go(func() {
		lines, err := w.cosign(ctx, r.head)
		if isDispute(err) {
			w.seekEvidence(ctx)
		}
		c.answers <- witnessAnswer{w, r, lines, err} // there is room for one from each witness
	})
}

// take counts an answer for its own round, even if a later one has begun.
func (c *cosigning) take(ctx context.Context, answer witnessAnswer) {
	if ctx.Err() != nil {
		return
	}
	w, r, err := answer.from, answer.round, answer.err
	w.busy, w.heard = false, true
	grown := c.log.config.Witnesses.AddCosignatures(r.checkpoint, answer.lines)
	if len(grown) > len(r.checkpoint) {
		r.checkpoint, r.unsaved = grown, true
	}
	cosigners := c.cosigners(r, w)
	if err == nil && len(cosigners) < len(w.endpoints) {
		err = fmt.Errorf("its answer has a valid cosignature for %d of its %d listed keys", len(cosigners), len(w.endpoints))
	}
	if answer.err == nil && len(cosigners) > 0 {
		w.disputes = false
	}
	r.results[w] = err
	if !errors.Is(err, errOvertaken) {
		c.report(w, err)
	}
	c.settle(ctx, r)
}

// cosigners returns those of a witness's keys that have cosigned in a round.
func (c *cosigning) cosigners(r *round, w *askedWitness) (endpoints []witness.Endpoint) {
	for _, endpoint := range w.endpoints {
		if c.log.config.Witnesses.HasCosigned(endpoint, r.checkpoint) {
			endpoints = append(endpoints, endpoint)
		}
	}
	return endpoints
}

// report logs what has changed about a witness, and publishes the state of all.
func (c *cosigning) report(w *askedWitness, failure error) {
	logger := c.log.config.Logger.With("witness", strings.Join(w.names(), ", "))
	disputed := isDispute(failure)
	switch {
	case disputed && !w.disputes:
		logger.Error("a witness disputes the log's history; if the data was restored, stop every server (see docs/auditing.md)", "claim", failure)
	case failure != nil && w.failure == nil:
		logger.Warn("a witness did not cosign", "error", failure)
	case failure == nil && w.failure != nil:
		logger.Info("a witness cosigns again")
	}
	w.failure, w.disputes = failure, w.disputes || disputed

	var failing, disputing []string
	for _, w := range c.witnesses {
		if w.failure != nil {
			failing = append(failing, w.names()...)
		}
		if w.disputes {
			disputing = append(disputing, w.names()...)
		}
	}
	c.log.updateWitnessed(func(state *WitnessState) { state.Failing, state.Disputing = failing, disputing })
}

// settle stores a round's checkpoint if it meets the policy and has gained a cosignature.
func (c *cosigning) settle(ctx context.Context, r *round) {
	var failure error
	if r.unsaved && c.log.config.Witnesses.Satisfied(r.checkpoint) {
		failure = c.log.storeWitnessed(ctx, r.head.Head, r.checkpoint)
		r.unsaved = failure != nil
	}
	if failure == nil && !c.isMet(r) {
		if !c.isOver(r) || r.wasOvertaken() {
			return
		}
		failure = errNoQuorum
	}
	c.log.setWitnessErr(ctx, failure)
}

// isMet reports whether the quorum has cosigned the round's head or a later one, for any server.
func (c *cosigning) isMet(r *round) bool { return c.log.Witnesses().Size >= r.head.Size }

// isOver reports whether the quorum is met, or cannot be by those who have yet to answer.
func (c *cosigning) isOver(r *round) bool {
	var hopeful []witness.Endpoint
	for _, w := range c.witnesses {
		if r.results[w] == nil {
			hopeful = append(hopeful, w.endpoints...)
		} else {
			hopeful = append(hopeful, c.cosigners(r, w)...)
		}
	}
	return c.isMet(r) || !c.log.config.Witnesses.MetBy(hopeful)
}

func (r *round) wasOvertaken() bool {
	for _, err := range r.results {
		if errors.Is(err, errOvertaken) {
			return true
		}
	}
	return false
}
