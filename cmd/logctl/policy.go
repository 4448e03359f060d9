package main

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

type policyCommand struct {
	Show   policyShowCommand   `cmd:"" help:"Print the policy in force."`
	Enroll policyEnrollCommand `cmd:"" help:"Give a key, or the certificates under a root, a role."`
	Revoke policyRevokeCommand `cmd:"" help:"Bar a key from now on. Its earlier entries stay valid."`
	Apply  policyApplyCommand  `cmd:"" help:"Replace the policy with an edited copy of what show printed."`

	RestartLedger policyRestartCommand `cmd:"" help:"Let a producer's ledger begin again, after its checkpoints have forked."`
}

type adminFlag struct {
	AdminKey string `required:"" placeholder:"FILE" help:"An admin's private key. A log.vkey beside it is the default --log-key."`
}

func (f adminFlag) edit(ctx context.Context, g *globals, done string, edit func(*policy.Document) error) error {
	admin, err := files.Parse(f.AdminKey, keys.ParseSigner)
	if err != nil {
		return err
	}
	if beside := filepath.Join(filepath.Dir(f.AdminKey), "log.vkey"); len(g.LogKey) == 0 && files.Exists(beside) {
		g.LogKey = []string{beside}
	}
	log, err := g.unpinnedClient()
	if err != nil {
		return err
	}
	logged, err := log.EditPolicy(ctx, admin, edit)
	type outcome struct {
		Changed bool   `json:"changed"`
		EntryID string `json:"entry_id,omitempty"`
	}
	switch {
	case err != nil:
		return err
	case logged == nil:
		return result(g, outcome{}, "The policy says that already; nothing changed.")
	case log.Key == nil:
		warn("the new policy's receipt was not checked, since there is no --log-key")
	}
	return result(g, outcome{true, logged.ID().String()}, "%s The policy is now entry %v.", done, logged.ID())
}

type policyShowCommand struct {
	At  *uint64 `placeholder:"INDEX" help:"The policy under which this entry was admitted."`
	Out string  `placeholder:"FILE" help:"Write the policy and all earlier ones, with their receipts, for verify --trust."`
}

func (policyShowCommand) Help() string {
	return "Examples:\n\n  logctl policy show > policy.json\n  logctl policy show --log-key log.vkey --out policy.cose"
}

func (c policyShowCommand) Run(ctx context.Context, g *globals) error {
	log, err := g.unpinnedClient()
	if err != nil {
		return err
	}
	var r *verify.Report
	if c.At == nil {
		r, err = log.Policy(ctx)
	} else {
		r, err = log.PolicyAt(ctx, *c.At)
	}
	if err != nil {
		return err
	} else if log.Key == nil {
		warn("the policy's receipt was not checked, since there is no --log-key")
	}
	if c.Out != "" {
		file, err := log.PolicyFile(ctx, r.Statement)
		if err != nil {
			return err
		}
		if err := replaceStatement(c.Out, file, 0o644); err != nil {
			return err
		}
	}
	if g.JSON {
		return printJSON(g, r.Content.Policy.Document)
	} else if c.Out != "" {
		g.printf("Wrote %s.", c.Out)
		return nil
	}
	return printJSON(g, r.Content.Policy.Document, jsontext.WithIndent("  "))
}

type policyRevokeCommand struct {
	adminFlag
	Key        string `xor:"key" required:"" placeholder:"FILE" help:"The key to revoke, public or private, or its certificate."`
	Thumbprint string `xor:"key" required:"" help:"Or its thumbprint."`
}

func (policyRevokeCommand) Help() string {
	return "Example:\n\n  logctl policy revoke --admin-key data/admin.jwk --key agent.pub.jwk"
}

func (c policyRevokeCommand) Run(ctx context.Context, g *globals) error {
	thumbprint, err := keys.ParseDigest(c.Thumbprint)
	if c.Key != "" {
		key, err := readKey(c.Key, parseRevokedKey)
		if err != nil {
			return err
		}
		thumbprint = key.Thumbprint
	} else if err != nil {
		return fmt.Errorf("--thumbprint: %w", err)
	}
	return c.edit(ctx, g, fmt.Sprintf("Revoked %v.", thumbprint), func(d *policy.Document) error {
		if p, err := policy.New(*d); err == nil && p.Key(thumbprint[:]) == nil {
			warn("the policy does not pin key %v; revoking it affects only certificates with that key", thumbprint)
		}
		d.Revoke(thumbprint)
		return nil
	})
}

type policyApplyCommand struct {
	adminFlag
	File string `arg:"" help:"The whole policy, as JSON."`
}

func (policyApplyCommand) Help() string {
	return "Leave \"previous\" as show printed it: it keeps you from undoing another admin's change.\n\n" +
		"Example:\n\n  logctl policy show > policy.json\n  $EDITOR policy.json\n  logctl policy apply --admin-key data/admin.jwk policy.json"
}

func (c policyApplyCommand) Run(ctx context.Context, g *globals) error {
	edited, err := files.Parse(c.File, func(data []byte) (*policy.Policy, error) {
		if err := checkKeyUses(data); err != nil {
			return nil, err
		}
		return policy.Parse(data)
	})
	if err != nil {
		return err
	}
	return c.edit(ctx, g, "Applied "+c.File+".", func(d *policy.Document) error {
		next := edited.Document
		next.Previous = d.Previous
		before, _ := d.Encode()
		if after, _ := next.Encode(); edited.Previous != d.Previous && !bytes.Equal(before, after) {
			return errors.New("the policy has changed since this copy was made; run policy show again and redo the edit")
		}
		for _, thumbprint := range d.Revoked {
			if !edited.IsRevoked(thumbprint) {
				warn("key %v is no longer revoked", thumbprint)
			}
		}
		*d = next
		return nil
	})
}
