package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

type keygenCommand struct {
	Out string `required:"" placeholder:"FILE" help:"Where to write the private JWK. The public one goes beside it, as NAME.pub.jwk."`
	Alg string `default:"ed25519" enum:"ed25519,es256" help:"ed25519 or es256."`
}

func (keygenCommand) Help() string { return "Example:\n\n  logctl keygen --out agent.jwk" }

func (c keygenCommand) Run(g *globals) error {
	public := c.Out + ".pub.jwk"
	if filepath.Ext(c.Out) == ".jwk" {
		public = strings.TrimSuffix(c.Out, ".jwk") + ".pub.jwk"
	}
	for _, path := range []string{c.Out, public} {
		if files.Exists(path) {
			return fmt.Errorf("%s exists already, and a key is never overwritten", path)
		}
	}
	signer, err := keys.Generate(map[string]keys.Algorithm{"ed25519": keys.EdDSA, "es256": keys.ES256}[c.Alg])
	if err != nil {
		return err
	}
	private, err := signer.PrivateJWK()
	if err != nil {
		return err
	} else if err := files.Create(c.Out, append(private, '\n'), 0o600); err != nil {
		return err
	} else if err := files.Create(public, append(signer.Public.JWK(), '\n'), 0o644); err != nil {
		return err
	}
	thumbprint := signer.Public.Thumbprint.String()
	return result(g, map[string]string{"private": c.Out, "public": public, "thumbprint": thumbprint},
		"Wrote %s (keep it secret) and %s (give it to the log's admin). Thumbprint: %s", c.Out, public, thumbprint)
}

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
