package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/verify/policy"
)

type auditCommand struct {
	State  string `required:"" placeholder:"FILE" help:"The last head that you verified. It is made on the first run; keep it."`
	Replay bool   `help:"Also run every statement through admission again, reading with --key."`
	Key    string `placeholder:"FILE" help:"An auditor's private key."`
	Mirror string `placeholder:"DIR" help:"Also keep a static copy of the verified tree here. --url DIR audits one."`
	witnessFlag

	Watch      bool          `group:"Watching" help:"Keep going until the log misbehaves or stalls."`
	Interval   time.Duration `group:"Watching" default:"10s" placeholder:"TIME" help:"Between audits (default: ${default})."`
	StallAfter time.Duration `repeat:"no" group:"Watching" default:"5m" placeholder:"TIME" help:"How long the log may be down, or its checkpoint behind (default: ${default})."`
	MaxIdle    time.Duration `group:"Watching" placeholder:"TIME" help:"Also count this long without a new entry as a stall."`

	Files []string `arg:"" optional:"" sep:"none" name:"file" help:"Receipts (.cose), checkpoints or other auditors' state files that must belong to the log's history."`
}

func (auditCommand) Help() string {
	return `Examples:

  logctl audit --log-key log.vkey --state audit.json
  logctl audit --log-key log.vkey --state audit.json --replay --key auditor.jwk --watch
  logctl audit --log-key log.vkey --state audit.json out`
}

// auditLine is a line of --json output.
type auditLine struct {
	OK bool `json:"ok"`
	*audit.Result
	Misbehaviour *audit.Misbehaviour `json:"misbehaviour,omitzero"`
}

func (c auditCommand) Run(ctx context.Context, g *globals) error {
	if c.Replay && c.Key == "" {
		return errors.New("--replay takes --key, an auditor's private key")
	} else if c.Interval <= 0 {
		return errors.New("--interval must be positive")
	}
	log, err := g.namedClient(ctx, c.Key)
	if err != nil {
		return err
	}
	var bar progress
	defer bar.clear()
	auditor := &audit.Auditor{Client: log, StateFile: c.State, Mirror: c.Mirror, Replay: c.Replay, Progress: bar.update}
	if auditor.Witnesses, err = c.quorum(log.Key); err != nil {
		return err
	}
	found, err := input.Find(c.Files)
	if err != nil {
		return err
	}
	warnSkipped(found.Skipped)
	heads, err := parallel.Map(slices.Concat(found.Groups...), func(path string) ([]audit.Head, error) { return audit.ReadHeads(ctx, path, log.Key) })
	if err != nil {
		return err
	}

	if c.Watch {
		log.Patience = min(log.Patience, c.StallAfter)
		watch := audit.Watch{Interval: c.Interval, StallAfter: c.StallAfter, MaxIdle: c.MaxIdle}
		watch.Report = func(r *audit.Result) error {
			return errors.Join(c.print(g, r, len(found.Skipped)), g.out.Flush())
		}
		watch.Warn = func(err error) { warn("%v; this is a stall if it lasts %v", err, c.StallAfter) }
		err = auditor.Watch(ctx, watch, slices.Concat(heads...)...)
	} else {
		var r *audit.Result
		if r, err = auditor.Audit(ctx, slices.Concat(heads...)...); err == nil {
			err = c.print(g, r, len(found.Skipped))
		}
	}
	if m, ok := errors.AsType[*audit.Misbehaviour](err); ok {
		if g.JSON {
			err = errors.Join(err, printJSON(g, auditLine{Misbehaviour: m}))
		}
		return fmt.Errorf("MISBEHAVIOUR: %w", err)
	} else if client.IsRefusal(err) && !errors.Is(err, audit.ErrStalled) {
		return fmt.Errorf("the audit could not be done: %s", err.Error()) // exit 1 is for a log at fault
	}
	return err
}

func (c auditCommand) print(g *globals, r *audit.Result, skipped int) error {
	if g.JSON {
		return printJSON(g, auditLine{OK: true, Result: r})
	}
	g.printf("%s has %d entries, root %v.", r.Origin, r.Size, r.Root)
	line := func(label, format string, args ...any) {
		g.terminal.Line(label, view.Unknown, fmt.Sprintf(format, args...))
	}
	if r.PreviousSize == 0 {
		line("consistency", "not run: this is the first head; it is saved for next time")
	} else {
		line("consistency", "passed: it extends the saved head of size %d", r.PreviousSize)
	}
	if r.Size == r.PreviousSize {
		line("tiles", "not run: there are no new entries")
	} else {
		line("tiles", "passed: %d new entries rehash to that root", r.Size-r.PreviousSize)
	}
	if r.Witnessed {
		line("witnesses", "passed: the quorum cosigned it")
	}
	if r.HeadsChecked > 0 {
		line("receipts", "passed: all %d belong to this history", r.HeadsChecked)
	}
	if skipped > 0 {
		line("skipped", "%d in the folders that were named, so not checked", skipped)
	}
	if c.Mirror != "" {
		line("mirror", "%s is up to date", c.Mirror)
	}
	switch replay := r.Replay; {
	case replay == nil:
		line("replay", "not run")
	case replay.Complete:
		line("replay", "passed, complete: all %d statements pass admission again (%d new)", replay.Admitted, replay.New)
	default:
		line("replay", "PARTIAL: %d statements pass admission again; %d are hidden from this key, and %d depend on those", replay.Admitted, replay.Hidden, replay.Unsettled)
	}
	for _, d := range r.Disputes {
		line("clock", "entry %d says that entries %d to %d were logged with a wrong time", d.Index, d.After, d.Index-1)
	}
	for _, restart := range r.Restarts {
		line("ledger", "entry %d restarts ledger %.200q, so its later checkpoints need not extend the earlier ones", restart.Index, restart.Ledger)
	}
	if r.Replay != nil && r.Replay.Rules < policy.Rules {
		line("rules", "the log still admits by rules %d; upgrading its server puts it under rules %d", r.Replay.Rules, policy.Rules)
	}
	return nil
}
