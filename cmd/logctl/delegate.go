package main

import (
	"cmp"
	"errors"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/keys"
)

type delegateCommand struct {
	Key        string        `required:"" placeholder:"FILE" help:"The delegator's private key."`
	Issuer     string        `placeholder:"NAME" help:"Start a new chain, as this delegator."`
	Chain      string        `placeholder:"FILE" help:"Or extend this chain, as its last subject."`
	Subject    string        `required:"" placeholder:"NAME" help:"Who gets the authority. For an agent, the developer in its capsules."`
	SubjectKey string        `required:"" placeholder:"FILE" help:"The subject's public key, or an SDK's key file. Only that key can use the authority."`
	Scope      []string      `required:"" sep:"none" help:"A scope to grant, such as an effect type."`
	ActionID   string        `name:"action-id" placeholder:"ID" help:"Bind the chain to one dispatch of one action; later hops inherit it. Without it, the authority is standing."`
	At         time.Time     `placeholder:"TIME" help:"When the hop takes effect, in RFC 3339 (default: now)."`
	TTL        time.Duration `name:"ttl" placeholder:"TIME" help:"How long it lasts (default: an hour, or until its parent ends)."`
	Out        string        `required:"" placeholder:"FILE" help:"The new file for the whole chain."`
}

func (delegateCommand) Help() string {
	return `Prints the authz_ref by which a capsule names the chain. logctl register logs the file.

Examples:

  logctl delegate --key cfo.jwk --issuer cfo --subject orchestrator --subject-key orchestrator.pub.jwk --scope send_payment --out root.json
  logctl delegate --key orchestrator.jwk --chain root.json --subject po-agent@1 --subject-key agent.pub.jwk --scope send_payment --action-id pay-1 --out chain.json`
}

func (c delegateCommand) Run(g *globals) error {
	if c.Issuer == "" && c.Chain == "" {
		return errors.New("give --issuer to start a chain, or --chain to extend one")
	}
	signer, err := files.Parse(c.Key, keys.ParseSigner)
	if err != nil {
		return err
	}
	subjectKey, err := readKey(c.SubjectKey, parseEnrolledKey)
	if err != nil {
		return err
	}
	at := cmp.Or(c.At, time.Now())
	hop := delegation.Hop{
		Issuer: c.Issuer, Subject: c.Subject, Confirmation: delegation.Confirmation{Key: subjectKey}, Scopes: c.Scope, ActionID: c.ActionID,
		IssuedAt: at.Unix(), ExpiresAt: at.Add(cmp.Or(c.TTL, time.Hour)).Unix(),
	}
	var parent *delegation.Chain
	if c.Chain != "" {
		if parent, err = files.Parse(c.Chain, parseChain); err != nil {
			return err
		}
		if hop.ActionID = cmp.Or(hop.ActionID, parent.Last().ActionID); c.TTL == 0 {
			hop.ExpiresAt = min(hop.ExpiresAt, parent.Last().ExpiresAt)
		}
	}
	chain, err := delegation.Extend(parent, signer, hop)
	if err != nil {
		return err
	}
	encoded, err := chain.Encode()
	if err != nil {
		return err
	} else if err := files.Create(c.Out, append(encoded, '\n'), 0o600); err != nil {
		return err
	}
	return result(g, map[string]string{"authz_ref": chain.Ref(), "out": c.Out}, "%s", chain.Ref())
}
