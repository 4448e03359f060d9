package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

type policyRestartCommand struct {
	adminFlag
	Ledger   string `xor:"ledger" required:"" placeholder:"PATH" help:"A capsule-emit ledger on this machine."`
	LedgerID string `xor:"ledger" required:"" name:"ledger-id" placeholder:"ID" help:"Or the ledger's log id."`
	Key      string `env:"-" placeholder:"FILE" help:"The ledger's key, if several producers have a ledger of this id."`
}

func (policyRestartCommand) Help() string {
	return `The ledger's next checkpoint need not extend the last accepted one. The restart stays in the log, and every replay reports it.

Example:

  logctl policy restart-ledger --admin-key data/admin.jwk --ledger capsule-ledger`
}

func (c policyRestartCommand) Run(ctx context.Context, g *globals) (err error) {
	id := c.LedgerID
	if c.Ledger != "" {
		if id, err = ledgerID(c.Ledger); err != nil {
			return fmt.Errorf("--ledger: %w; for a ledger on another machine, use --ledger-id", err)
		}
	}
	var given *keys.Public
	if c.Key != "" {
		if given, err = readKey(c.Key, parseEnrolledKey); err != nil {
			return err
		}
	}
	return c.edit(ctx, g, fmt.Sprintf("Restarted ledger %s.", id), func(d *policy.Document) error {
		key, err := ledgerKey(*d, id, given)
		if err != nil {
			return err
		}
		d.RestartLedger(policy.LedgerRestart{Ledger: id, Key: key, After: d.Previous})
		return nil
	})
}

// ledgerKey returns a key of the one producer whose ledger is meant.
func ledgerKey(d policy.Document, id string, given *keys.Public) (keys.Digest, error) {
	p, err := policy.New(d)
	if err != nil {
		return keys.Digest{}, err
	}
	enrolled := p.LedgerKeys(id)
	if given != nil {
		enrolled = slices.DeleteFunc(enrolled, func(key keys.Digest) bool { return key != given.Thumbprint })
	}
	if len(enrolled) == 0 {
		return keys.Digest{}, fmt.Errorf("the policy has no such key for ledger %s, or it is revoked", id)
	}
	if slices.ContainsFunc(enrolled, func(key keys.Digest) bool { return !slices.Contains(p.Line(enrolled[0]), key) }) {
		return keys.Digest{}, fmt.Errorf("several producers have a ledger %s; say whose with --key", id)
	}
	return enrolled[0], nil
}
