package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
)

type correctClockCommand struct {
	Since         time.Time `placeholder:"TIME" help:"Dispute the heads that are dated at or after this RFC 3339 time (default: those that lie in the future)."`
	WitnessPolicy string    `placeholder:"FILE" help:"The server's witnesses, which are asked before anything is signed."`
}

func (correctClockCommand) Help() string {
	return "Check this machine's clock first: the statement stays in the log for good. Stop the server that uses this data folder."
}

func (c correctClockCommand) Run(ctx context.Context, folder datadir.Folder) (err error) {
	if c.WitnessPolicy != "" {
		server := serveCommand{WitnessPolicy: c.WitnessPolicy}
		if folder.Config.Witnesses, err = server.witnessPolicy(folder); err != nil {
			return err
		}
	}
	config, err := folder.Writer()
	if err != nil {
		return err
	}
	l, err := log.Open(ctx, config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, l.Close()) }()
	if state := l.Witnesses(); state != nil && len(state.Disputing) > 0 {
		return fmt.Errorf("witness %s disputes the log's history, so nothing was signed; see docs/auditing.md", state.Disputing[0])
	}
	dispute, err := register.New(l).CorrectClock(ctx, config.Signer, c.Since)
	if errors.Is(err, register.ErrClockRight) {
		return fmt.Errorf("%w: the newest is dated %s, and this clock says %s; --since disputes earlier ones",
			err, l.Snapshot().Time.Format(time.RFC3339), l.Now().UTC().Format(time.RFC3339))
	}
	if err != nil {
		return err
	}
	fmt.Printf("Entry %d says that entries %d to %d were logged with a wrong time. The log goes on at %s.\n", dispute.Index, dispute.After, dispute.Index-1, dispute.Time.Format(time.RFC3339))
	fmt.Println("Verifiers learn of it from a new policy file: logctl policy show --out policy.cose")
	return nil
}
