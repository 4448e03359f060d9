// Command logctl registers, verifies, searches and audits a capsulelog's statements.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"golang.org/x/term"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/flagcheck"
	"github.com/capsulelog/capsulelog/internal/heap"
	"github.com/capsulelog/capsulelog/internal/version"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/wire"
)

type cli struct {
	globals
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Keygen           keygenCommand           `cmd:"" help:"Make a signing key."`
	Policy           policyCommand           `cmd:"" help:"Show or change who may write and read."`
	Register         registerCommand         `cmd:"" help:"Sign and register capsules, and keep their receipts."`
	Verify           verifyCommand           `cmd:"" help:"Verify capsules, statements, chains and evidence, offline."`
	Inspect          inspectCommand          `cmd:"" help:"Decode a statement, a receipt or any COSE_Sign1, without verifying it."`
	Receipt          receiptCommand          `cmd:"" help:"Fetch an entry's receipt."`
	Search           searchCommand           `cmd:"" help:"Find entries, and check each one's receipt."`
	Audit            auditCommand            `cmd:"" help:"Check that the log only grew, and admitted nothing wrong."`
	Token            tokenCommand            `cmd:"" help:"Print a token for reading through the API or the web pages."`
	Memory           memoryCommand           `cmd:"" help:"Keep a memory chain and register its roots."`
	Delegate         delegateCommand         `cmd:"" help:"Create or extend a delegation chain."`
	WitnessDirectory witnessDirectoryCommand `cmd:"" help:"Print the witnesses.json with which capsule-emit trusts this log."`
	Example          exampleCommand          `cmd:"" help:"Print a small ledger of capsules to try things with."`
	Completion       completionCommand       `cmd:"" help:"Print a shell's completion script."`
}

const description = `The command line of capsulelog, a transparency log for what AI agents did.

Every flag can also be set as CAPSULELOG_<NAME>. Exit status: 0 fine, 1 refused or failed verification, 2 could not do the job.`

// errReported is a failure whose details are already in the output.
var errReported = errors.New("failed")

func main() {
	heap.Pace(heap.NoTarget)
	var c cli
	parser := kong.Must(&c, kong.Name("logctl"), kong.Description(description), kong.DefaultEnvars("CAPSULELOG"),
		kong.Vars{"version": "logctl " + version.String()}, kong.ConfigureHelp(kong.HelpOptions{Compact: true}))
	arguments := os.Args[1:]
	if len(arguments) == 0 {
		arguments = []string{"--help"}
	}
	if err := flagcheck.NoSecrets(arguments, os.Environ()); err != nil {
		warn("%v", err)
		os.Exit(2)
	}
	command, err := parser.Parse(arguments)
	if refused, ok := errors.AsType[*kong.ParseError](err); ok {
		command = refused.Context
	}
	if err == nil {
		err = flagcheck.Check(command)
	}
	if err != nil {
		clearReports(command)
		warn("%v; see logctl --help", err)
		os.Exit(2)
	}
	os.Exit(run(command, &c.globals))
}

func run(command *kong.Context, g *globals) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	g.out = bufio.NewWriterSize(os.Stdout, 64<<10)
	g.terminal = view.Terminal{Out: g.out, Colour: term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == ""}
	command.BindTo(ctx, (*context.Context)(nil))
	err := command.Run(g)
	if joined, ok := err.(interface{ Unwrap() []error }); ok && len(joined.Unwrap()) == 1 { // kong's own wrapping
		err = joined.Unwrap()[0]
	}
	if flushErr := g.out.Flush(); flushErr != nil {
		err = fmt.Errorf("writing the output: %w", flushErr)
	}
	if errors.Is(err, context.Canceled) {
		warn("interrupted")
	} else if err != nil && !errors.Is(err, errReported) {
		warn("%v", err)
	}
	return exitStatus(err)
}

func exitStatus(err error) int {
	_, misbehaved := errors.AsType[*audit.Misbehaviour](err)
	problem, answered := errors.AsType[*wire.Problem](err)
	_, invalid := err.(*finding.Finding) //nolint:errorlint // wrapped, it is about a flag's file
	switch {
	case err == nil:
		return 0
	case misbehaved, invalid, answered && problem.Status/100 == 4 && !problem.Temporary():
		return 1
	case errors.Is(err, errReported), errors.Is(err, client.ErrUnverified), errors.Is(err, client.ErrNoMatch), errors.Is(err, audit.ErrStalled):
		return 1
	}
	return 2
}
