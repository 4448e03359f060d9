package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/ingest"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/wire"
)

type registerCommand struct {
	signingFlags
	Out         string   `repeat:"last" required:"" placeholder:"DIR" help:"Where to write <capsule_id>.cose for each capsule."`
	Follow      []string `sep:"none" placeholder:"LEDGER" help:"Keep registering what is appended to this ledger file, ledger folder or memory chain. Repeat it for several."`
	ContentType string   `and:"raw" placeholder:"TYPE" help:"Sign each file as it is, with this content type."`
	Subject     string   `and:"raw" placeholder:"SUB" help:"The sub to sign it with."`
	Files       []string `arg:"" optional:"" sep:"none" name:"file" help:"Capsule JSON, ledgers, delegation chains, signed .cose files, folders, or - for standard input."`
}

func (registerCommand) Help() string {
	return `Every receipt is checked before it is written. After an interruption, run the same command again.

Examples:

  logctl register --key agent.jwk --log-key log.vkey --out out ledger.jsonl
  logctl register --key agent.jwk --log-key log.vkey --out out --follow capsule-ledger
  logctl register --key agent.jwk --issuer po-agent@1 --log-key log.vkey --out out --follow ledger.jsonl --follow memory.jsonl`
}

func (c registerCommand) Run(ctx context.Context, g *globals) error {
	follows := len(c.Follow) > 0
	if follows == (len(c.Files) > 0) || follows && c.ContentType != "" {
		return errors.New("name the files to register, or give --follow alone")
	}
	log, err := g.client("")
	if err != nil {
		return err
	}
	tally := &registerTally{globals: g, follow: follows}
	in := &ingest.Ingester{Client: log, Out: ingest.Folder(c.Out), Report: tally.report}
	if follows {
		return c.follow(ctx, in, tally)
	}
	found, unreadable := c.find()
	warnSkipped(found.Skipped)
	tally.skipped = len(found.Skipped)
	jobs, failed := c.readJobs(found.Groups)
	unreadable += failed
	needsKey := c.ContentType != "" || slices.ContainsFunc(jobs, func(job *ingest.Job) bool { return job.Kind != input.Statement })
	if needsKey {
		if in.Issuer, err = c.issuer(); err != nil {
			return err
		}
	}
	for _, job := range jobs {
		if c.ContentType != "" {
			if job.Statement, err = in.Issuer.Sign(c.ContentType, c.Subject, job.Item.Data); err != nil {
				return err
			}
		}
	}
	if err := in.Out.Create(); err != nil {
		return err
	}

	tally.total = len(jobs)
	return tally.finish(c.Out, unreadable, in.Run(ctx, jobs))
}

// find reports the folders that hold nothing, and goes on with the others.
func (c registerCommand) find() (found input.Found, unreadable int) {
	for _, path := range c.Files {
		if err := found.Add(path); err != nil {
			warn("%v", err)
			unreadable++
		}
	}
	return found, unreadable
}

// readJobs reports the files that it cannot read, and goes on with the others.
func (c registerCommand) readJobs(groups []input.Group) (jobs []*ingest.Job, unreadable int) {
	if c.ContentType != "" { // each file is signed as it is, even a ledger's segments
		groups = slices.Collect(slices.Chunk(slices.Concat(groups...), 1))
	}
	for _, group := range groups {
		var err error
		source := &input.Source{Items: []input.Item{{File: group[0]}}}
		if c.ContentType == "" {
			source, err = group.Read()
		} else {
			source.Items[0].Data, err = input.ReadFile(group[0])
		}
		if err != nil {
			warn("%v", err)
			unreadable++
			continue
		}
		jobs = append(jobs, ingest.Jobs(source)...)
	}
	return jobs, unreadable
}

type registerTally struct {
	*globals
	progress
	follow                              bool
	total, registered, refused, skipped int
}

// registerLine is a line of --json output.
type registerLine struct {
	OK        bool    `json:"ok"`
	File      string  `json:"file"`
	Line      int     `json:"line,omitzero"`
	CapsuleID string  `json:"capsule_id,omitempty"`
	EntryID   string  `json:"entry_id,omitempty"`
	Index     *uint64 `json:"index,omitzero"`
	Out       string  `json:"out,omitempty"`
	Check     string  `json:"check,omitempty"`
	Code      string  `json:"code,omitempty"`
	Error     string  `json:"error,omitempty"`
}

func (t *registerTally) report(jobs []*ingest.Job) error {
	for _, job := range jobs {
		line := registerLine{OK: job.Err == nil, File: job.Item.File, Line: job.Item.Line, CapsuleID: job.CapsuleID}
		if job.Again {
			t.refused-- // this answer takes the place of that refusal
		}
		if job.Err == nil {
			t.registered++
		} else {
			t.refused++
			t.clear()
			outcome := "refused"
			if errors.Is(job.Err, client.ErrUnverified) {
				outcome = "not saved"
			}
			warn("%v: %s: %v", job.Item, outcome, job.Err)
			line.Error = job.Err.Error()
		}
		if p, ok := errors.AsType[*wire.Problem](job.Err); ok {
			line.Check, line.Code = p.Check, p.Code
		} else if f, ok := errors.AsType[*finding.Finding](job.Err); ok {
			line.Check, line.Code = string(f.Check.Group()), f.Code
		}
		if t.JSON {
			if line.OK {
				line.EntryID, line.Index, line.Out = job.Statement.ID().String(), &job.Index, job.Saved
			}
			if err := printJSON(t.globals, line); err != nil {
				return err
			}
		} else if line.OK && (t.follow || t.total == 1) {
			t.printf("%v is entry %d: %s", job.Item, job.Index, job.Saved)
		}
	}
	if !t.follow {
		t.update("registering", uint64(t.registered+t.refused), uint64(t.total))
	}
	return t.out.Flush()
}

func (t *registerTally) finish(out string, unreadable int, err error) error {
	if t.clear(); !t.JSON {
		t.printf("Registered %d, refused %d.%s The receipts are in %s.", t.registered, t.refused, skippedSuffix(t.skipped), out)
	}
	switch left := t.total - t.registered - t.refused; {
	case err != nil && left > 0:
		return fmt.Errorf("%d not registered yet, so run the same command again: %v", left, err) //nolint:errorlint // whatever the cause, the job is not done
	case err != nil:
		return err
	case unreadable > 0:
		return fmt.Errorf("%d of the inputs could not be read", unreadable)
	case t.refused > 0:
		return errReported
	}
	return nil
}
