package main

import (
	"context"
	"math"
	"slices"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/ingest"
)

func (c registerCommand) follow(ctx context.Context, in *ingest.Ingester, tally *registerTally) (err error) {
	credentials := &credentialFiles{signingFlags: c.signingFlags}
	credentials.changed()
	if in.Issuer, err = c.issuer(); err != nil {
		return err
	}
	if err := in.Out.Create(); err != nil {
		return err
	}
	in.Client.Patience = math.MaxInt64
	follower := ingest.Follower{Ingester: in, Rotated: credentials.rotated, Warn: warn}
	return tally.finish(c.Out, 0, follower.Follow(ctx, c.Follow))
}

// credentialFiles notices when --key or --cert is written anew.
type credentialFiles struct {
	signingFlags
	contents []string
}

func (f *credentialFiles) changed() bool {
	var contents []string
	for _, path := range []string{f.Key, f.Cert} {
		data, _ := files.Start(path, 1<<20) // this leaves a pipe unread
		contents = append(contents, string(data))
	}
	changed := !slices.Equal(contents, f.contents)
	f.contents = contents
	return changed
}

// rotated returns a new issuer, or nil to go on with the last. A key and its
// certificate are seldom written at one stroke, so a pair may not fit for a moment.
func (f *credentialFiles) rotated() *client.Issuer {
	if !f.changed() {
		return nil
	}
	issuer, err := f.issuer()
	if err != nil {
		warn("%v; signing with the earlier key until that is mended", err)
		return nil
	}
	warn("the key or certificate has changed; signing with key %v", issuer.Signer.Public.Thumbprint)
	return issuer
}
