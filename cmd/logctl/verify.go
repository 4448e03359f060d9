package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/verify/trace"
)

type verifyCommand struct {
	evidenceFlags
	Require []string   `repeat:"add" placeholder:"WHAT" help:"Fail unless anchored, memory-anchored, or the named check ran and passed."`
	HTML    reportFile `name:"html" placeholder:"FILE" help:"Also write the reports as one printable page."`
	Verbose bool       `help:"Show every report. By default, only failures are shown after the first ten."`
	Files   []string   `arg:"" sep:"none" name:"file" help:"Statements (.cose), capsule JSON, ledgers, delegation chains, TRACE records, fork evidence, folders, or -."`
}

func (*verifyCommand) Help() string {
	return `Nothing is fetched, except what --memory URL and --chain-from-log ask for. A check that lacks its evidence is "not run", which never counts as passed.

Examples:

  logctl verify --log-key log.vkey --trust agent.pub.jwk --require anchored out
  logctl verify ledger.jsonl
  logctl verify --log-key log.vkey --trust policy.cose --chain chain.json --memory memory.jsonl --memory-receipt root.cose pay.cose`
}

const (
	shownInFull = 10
	// filesAtOnce keeps all cores busy on small files, in bounded memory.
	filesAtOnce = 256
)

// verifyLine is a line of --json output.
type verifyLine struct {
	*verify.Report
	File string `json:"file"`
	Line int    `json:"line,omitzero"`
}

func (l verifyLine) name() string { return input.Item{File: l.File, Line: l.Line}.String() }

// verified is the reports on one input, or why it could not be checked.
type verified struct {
	lines []verifyLine
	err   error
}

func (c *verifyCommand) Run(ctx context.Context, g *globals) error {
	if c.HTML != "" {
		if err := c.HTML.clear(); err != nil {
			return fmt.Errorf("--html: %w", err)
		}
	}
	for _, demand := range c.Require {
		if known := append([]string{"anchored", "memory-anchored"}, view.CheckNames()...); !slices.Contains(known, demand) {
			return fmt.Errorf("--require takes one of %s", strings.Join(known, ", "))
		}
	}
	verifier, traceContext, err := c.verifier(ctx, g)
	if err != nil {
		return err
	}
	found, err := input.Find(c.Files)
	if err != nil {
		return err
	}
	skipped := slices.Concat(found.Skipped, c.skipped)
	warnSkipped(skipped)
	tally := verifyTally{globals: g, verbose: c.Verbose, keep: c.HTML != "", skipped: len(skipped)}
	run := verifyRun{verifyCommand: c, verifier: verifier, traceContext: traceContext}
	surveys := (verifier.ComparesCapsules() || len(verifier.LogKeys) > 0) && len(found.Groups) > 1
	for _, group := range found.Groups {
		read := group.Read
		if surveys {
			read = group.Rereader()
		}
		run.inputs = append(run.inputs, read)
	}
	if surveys {
		if err := run.survey(ctx); err != nil {
			return err
		}
	}
	if err := run.each(ctx, run.inputs, tally.add); err != nil {
		return err
	}
	if c.HTML != "" {
		var page bytes.Buffer
		if err := view.WriteReport(&page, tally.kept, verifier.LogKeys, tally.unreadable, skipped...); err != nil {
			return err
		}
		if err := c.HTML.write(page.Bytes()); err != nil {
			return fmt.Errorf("--html: %w", err)
		}
	}
	return tally.finish()
}

// verifyRun is the inputs of one command, and what they are verified with.
type verifyRun struct {
	*verifyCommand
	verifier     *verify.Verifier
	traceContext trace.Context
	inputs       []reader
}

// each passes on the inputs' reports, in order.
func (c *verifyRun) each(ctx context.Context, inputs []reader, use func([]verified) error) error {
	return parallel.Pipe(ctx, func(ctx context.Context, send func([]verified) error) error {
		for chunk := range slices.Chunk(inputs, filesAtOnce) {
			results := make([]verified, len(chunk))
			parallel.For(len(chunk), func(i int) { results[i].lines, results[i].err = c.verifyInput(ctx, chunk[i]) })
			if err := cmp.Or(send(results), ctx.Err()); err != nil {
				return err
			}
		}
		return nil
	}, use)
}

func (c *verifyRun) verifyInput(ctx context.Context, read reader) ([]verifyLine, error) {
	v := c.verifier
	source, err := read()
	if err != nil {
		return nil, err
	}
	first, values := source.Items[0], make([][]byte, len(source.Items))
	for i, item := range source.Items {
		values[i] = item.Data
	}
	if len(c.receipts) > 0 && (source.Kind == input.Capsule || source.Kind == input.Ledger) {
		return nil, fmt.Errorf("%s is bare JSON, and --receipt can prove only a signed statement", first.File)
	}
	reports := make([]*verify.Report, 1)
	switch source.Kind {
	case input.Statement:
		if reports[0], err = c.verifyStatement(ctx, v, first); err != nil {
			return nil, err
		}
	case input.Capsule:
		reports[0] = v.Capsule(ctx, first.Data)
	case input.Ledger:
		reports = v.Ledger(ctx, values)
	case input.Delegation:
		reports[0] = v.Delegation(first.Data)
	case input.Trace:
		reports[0] = v.Trace(values, c.traceContext)
	case input.Evidence:
		if len(v.LogKeys) == 0 {
			return nil, fmt.Errorf("%s is evidence against a log; give that log's --log-key", first.File)
		}
		reports[0] = v.Evidence(first.Data)
	}
	lines := make([]verifyLine, len(reports))
	for i, r := range reports {
		for _, demand := range c.Require {
			r.Require(demand)
		}
		lines[i] = verifyLine{r, source.Items[i].File, source.Items[i].Line}
	}
	return lines, nil
}

func (c *verifyCommand) verifyStatement(ctx context.Context, v *verify.Verifier, item input.Item) (*verify.Report, error) {
	s, err := statement.Parse(item.Data)
	switch {
	case err != nil && receipts.Sniff(item.Data):
		return nil, fmt.Errorf("%s is a receipt alone; give it as --receipt, with its statement", item.File)
	case err != nil:
		return v.Statement(ctx, item.Data), nil //nolint:nilerr // the report says what is wrong
	case len(s.Receipts) > 0 && len(v.LogKeys) == 0:
		return nil, fmt.Errorf("%s has a receipt; give --log-key, so that it is checked", item.File)
	}
	s.Receipts = append(s.Receipts, c.receipts...)
	return v.Parsed(ctx, s), nil
}
