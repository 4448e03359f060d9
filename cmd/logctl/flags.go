package main

import (
	"bufio"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/witness"
)

// globals are the flags of every command, and its output.
type globals struct {
	URL      string        `default:"http://127.0.0.1:8080" help:"The log's address (default: ${default})." placeholder:"URL"`
	LogKey   []string      `sep:"none" placeholder:"FILE" help:"The log's verifier key, log.vkey. Or its public key, key set or DID document. verify takes several."`
	JSON     bool          `name:"json" help:"Print JSON, one object a line."`
	RetryFor time.Duration `default:"15s" placeholder:"TIME" help:"How long to retry while the log is unreachable or busy (default: ${default})."`

	out      *bufio.Writer
	terminal view.Terminal
}

func (g *globals) logKeys() (logKeys []*receipts.LogKey, err error) {
	for _, path := range g.LogKey {
		inFile, err := readLogKeys(path)
		if err != nil {
			return nil, err
		}
		logKeys = append(logKeys, inFile...)
	}
	return logKeys, nil
}

// client returns a client that checks what the log says. readerKey may be "".
func (g *globals) client(readerKey string) (*client.Client, error) {
	c, err := g.unpinnedClient()
	if err == nil && c.Key == nil {
		return nil, errors.New("--log-key is required: the log's answers are checked against it")
	} else if err == nil && readerKey != "" {
		c.Reader, err = files.Parse(readerKey, keys.ParseSigner)
	}
	return c, err
}

// namedClient is client for what needs the log's origin: tokens and checkpoints.
// If --log-key has none, it comes from the policy, whose receipt that key checks.
func (g *globals) namedClient(ctx context.Context, readerKey string) (*client.Client, error) {
	c, err := g.client(readerKey)
	if err != nil || c.Key.Origin != "" {
		return c, err
	}
	current, err := c.Policy(ctx)
	if err != nil {
		return nil, fmt.Errorf("--log-key names no origin, as log.vkey does, and asking the log for it failed: %w", err)
	}
	c.Key, err = c.Key.WithOrigin(current.Content.Policy.Origin)
	return c, err
}

// unpinnedClient is for the policy, which can be fetched without --log-key.
func (g *globals) unpinnedClient() (*client.Client, error) {
	logKeys, err := g.logKeys()
	if err != nil {
		return nil, err
	} else if len(logKeys) > 1 {
		return nil, errors.New("this command takes one --log-key, with one key in it")
	}
	c, err := client.New(g.URL, append(logKeys, nil)[0])
	if err != nil {
		return nil, fmt.Errorf("--url: %w", err)
	}
	var lastWarning time.Time
	var warning sync.Mutex
	c.Patience, c.OnRetry = g.RetryFor, func(err error) {
		warning.Lock()
		defer warning.Unlock()
		if time.Since(lastWarning) > 10*time.Second {
			lastWarning = time.Now()
			warn("%v; trying again", err)
		}
	}
	return c, nil
}

type witnessFlag struct {
	WitnessPolicy string `placeholder:"FILE" help:"Demand the cosignatures of this witness policy's quorum."`
}

// quorum reads the witness policy, and warns of each log that cannot meet it.
func (f witnessFlag) quorum(logs ...*receipts.LogKey) (verify.Quorum, error) {
	if f.WitnessPolicy == "" {
		return nil, nil
	}
	policy, err := files.Parse(f.WitnessPolicy, witness.Parse)
	if err != nil {
		return nil, err
	}
	for _, log := range logs {
		if err := policy.CheckLog(log); err != nil {
			warn("%s: %v", f.WitnessPolicy, err)
		}
	}
	return policy, nil
}

type signingFlags struct {
	Key    string `repeat:"last" placeholder:"FILE" help:"Your private key: a JWK, PEM, DER or OpenSSH file."`
	Cert   string `repeat:"last" placeholder:"FILE" help:"Sign under this certificate chain, instead of as a pinned key."`
	Issuer string `repeat:"last" placeholder:"ISS" help:"The iss to sign as (default: the certificate's name, or a capsule's developer)."`
}

func (f signingFlags) issuer() (*client.Issuer, error) {
	if f.Key == "" {
		return nil, errors.New("--key is required, to sign with")
	}
	signer, err := files.Parse(f.Key, keys.ParseSigner)
	if err != nil {
		return nil, err
	}
	var chain []*x509.Certificate
	if f.Cert != "" {
		chain, err = files.Parse(f.Cert, func(data []byte) ([]*x509.Certificate, error) { return keys.ParseChain(data, signer.Public.Key) })
		if err != nil {
			return nil, err
		}
	}
	issuer, err := client.NewIssuer(signer.Key, chain...)
	if err == nil && f.Issuer != "" {
		issuer.Name = f.Issuer
	}
	return issuer, err
}
