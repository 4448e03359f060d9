package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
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
