package main

import (
	"context"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

type tokenCommand struct {
	Key string        `required:"" placeholder:"FILE" help:"Your private key."`
	TTL time.Duration `name:"ttl" default:"1h" placeholder:"TIME" help:"How long the token lasts, an hour at most."`
}

func (tokenCommand) Help() string {
	return "Without --log-key, the log is asked for its origin.\n\nExample:\n\n" +
		`  curl -H "Authorization: Bearer $(logctl token --key auditor.jwk)" http://127.0.0.1:8080/v1/entries`
}

func (c tokenCommand) Run(ctx context.Context, g *globals) error {
	signer, err := files.Parse(c.Key, keys.ParseSigner)
	if err != nil {
		return err
	}
	log, err := g.unpinnedClient()
	if err != nil {
		return err
	}
	var origin string
	if log.Key != nil && log.Key.Origin != "" {
		origin = log.Key.Origin
	} else if current, err := log.Policy(ctx); err != nil {
		return err
	} else {
		origin = current.Content.Policy.Origin
	}
	token, err := wire.NewToken(signer, origin, time.Now(), c.TTL)
	if err != nil {
		return err
	}
	return result(g, map[string]string{"token": token, "aud": origin}, "%s", token)
}
