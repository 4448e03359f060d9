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
	Require []string   `placeholder:"WHAT" help:"Fail unless anchored, memory-anchored, or the named check ran and passed."`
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
	if err := parallel.Pipe(ctx, func(ctx context.Context, send func([]verified) error) error {
		for chunk := range slices.Chunk(found.Groups, filesAtOnce) {
			results := make([]verified, len(chunk))
			parallel.For(len(chunk), func(i int) { results[i].lines, results[i].err = c.verifyGroup(ctx, verifier, traceContext, chunk[i]) })
			if err := cmp.Or(send(results), ctx.Err()); err != nil {
				return err
			}
		}
		return nil
	}, tally.add); err != nil {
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

func (c *verifyCommand) verifyGroup(ctx context.Context, v *verify.Verifier, traceContext trace.Context, group input.Group) ([]verifyLine, error) {
	source, err := group.Read()
	if err != nil {
		return nil, err
	}
	first, values := source.Items[0], make([][]byte, len(source.Items))
	for i, item := range source.Items {
		values[i] = item.Data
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
		reports[0] = v.Trace(values, traceContext)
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

type verifyTally struct {
	*globals
	verbose, keep bool

	kept                                                 []view.Named
	total, failed, anchored, hidden, unreadable, skipped int
}

func (t *verifyTally) add(results []verified) error {
	var lines []verifyLine
	for _, result := range results {
		if lines = append(lines, result.lines...); result.err != nil {
			t.unreadable++
			warn("%v", result.err)
		}
	}
	for _, line := range lines {
		if t.total++; !line.OK {
			t.failed++
		} else if line.Anchored() {
			t.anchored++
		}
		if t.keep {
			t.kept = append(t.kept, view.Named{Name: line.name(), Report: line.Report})
		}
		if !t.JSON && (t.verbose || !line.OK || t.total <= shownInFull) {
			t.terminal.Report(line.name(), line.Report)
		} else {
			t.hidden++
		}
	}
	if !t.JSON {
		return nil
	}
	for chunk := range slices.Chunk(lines, 4096) {
		encoded, err := parallel.Map(chunk, func(line verifyLine) ([]byte, error) { return encodeJSON(line) })
		if err != nil {
			return err
		} else if _, err := t.out.Write(bytes.Join(encoded, nil)); err != nil {
			return err
		}
	}
	return nil
}

func (t *verifyTally) finish() error {
	if !t.JSON && t.total > 0 {
		if t.hidden > 0 {
			t.printf("%d more with no failure are not shown; --verbose shows them.", t.hidden)
		}
		t.printf("%d checked: %d anchored, %d with no failure but not anchored, %d failed.%s",
			t.total, t.anchored, t.total-t.anchored-t.failed, t.failed, skippedSuffix(t.skipped))
	}
	if t.unreadable > 0 {
		return fmt.Errorf("%d of the inputs could not be checked", t.unreadable)
	} else if t.failed > 0 {
		return errReported
	}
	return nil
}
