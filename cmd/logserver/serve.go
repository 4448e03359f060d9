package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"github.com/capsulelog/capsulelog/internal/api"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/web"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/witness"
)

// After a signal, the process ends within 20 seconds.
const (
	requestGrace = 19 * time.Second
	closeGrace   = requestGrace + 500*time.Millisecond
)

type serveCommand struct {
	Listen        string `default:"127.0.0.1:8080" placeholder:"ADDRESS" help:"Address to listen on (default: ${default})."`
	ReadOnly      bool   `help:"Serve receipts, tiles and searches without the private key."`
	WitnessPolicy string `placeholder:"FILE" help:"Witnesses that must cosign a head before /checkpoint serves it."`
	TLSCert       string `name:"tls-cert" and:"tls" placeholder:"FILE" help:"Serve HTTPS with this certificate chain."`
	TLSKey        string `name:"tls-key" and:"tls" placeholder:"FILE" help:"The certificate's private key."`
}

func (c *serveCommand) Run(ctx context.Context, folder datadir.Folder) (err error) {
	if c.WitnessPolicy != "" {
		folder.Config.Witnesses, err = c.witnessPolicy(folder)
		if err != nil {
			return err
		}
	}
	scheme, tlsConfig := "http", (*tls.Config)(nil)
	if c.TLSCert != "" {
		certificate, err := loadCertificate(c.TLSCert, c.TLSKey)
		if err != nil {
			return err
		}
		scheme, tlsConfig = "https", &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	// Listening comes first, so that a busy port leaves no new log behind.
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return err
	}
	defer listener.Close()
	url := scheme + "://" + listener.Addr().String()

	var registrar *register.Registrar
	var created bool
	opened := excuseSlowStart(listener, tlsConfig)
	if c.ReadOnly {
		registrar, err = folder.OpenReadOnly(ctx)
	} else {
		registrar, created, err = folder.Open(ctx)
	}
	opened()
	if errors.Is(err, context.Canceled) {
		return nil // told to stop while it was starting
	} else if err != nil {
		return err
	}
	if created {
		welcome(folder, registrar, url)
	}

	server, limited := api.New(registrar, web.New(registrar, slog.Default()), slog.Default()).HTTPServer(listener)
	failed := make(chan error, 1)
	go func() {
		if server.TLSConfig = tlsConfig; tlsConfig != nil {
			failed <- server.ServeTLS(limited, "", "")
		} else {
			failed <- server.Serve(limited)
		}
	}()
	slog.Info("serving", "url", url, "origin", registrar.Log.Key().Origin, "size", registrar.Log.Snapshot().Size, "read_only", c.ReadOnly)
	select {
	case err := <-failed:
		return errors.Join(err, closeBy(time.Now().Add(closeGrace), registrar.Log))
	case <-ctx.Done():
	}
	slog.Info("finishing the requests in progress")
	deadline := time.Now().Add(closeGrace)
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		err = server.Close()
	}
	return errors.Join(err, closeBy(deadline, registrar.Log))
}

// closeBy does not wait past a deadline for a database that hangs. That is as
// safe as a crash: no receipt has left for what is not committed.
func closeBy(deadline time.Time, l *log.Log) error {
	closed := make(chan error, 1)
	go func() { closed <- l.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(time.Until(deadline)):
		slog.Warn("ending without an answer from the database")
		return nil
	}
}

// witnessPolicy reads the policy, and refuses one that this server could never
// meet. It runs before the log is opened, so that a refusal leaves no new log behind.
func (c *serveCommand) witnessPolicy(folder datadir.Folder) (*witness.Policy, error) {
	policy, err := files.Parse(c.WitnessPolicy, witness.Parse)
	if err != nil {
		return nil, err
	}
	// A read-only server asks no witness: it serves what a writer has gathered.
	if !c.ReadOnly {
		if _, err := policy.Endpoints(); err != nil {
			return nil, fmt.Errorf("%s: %w", c.WitnessPolicy, err)
		}
	}
	key, err := c.logKey(folder)
	switch {
	case errors.Is(err, os.ErrNotExist) && policy.ListsLogs():
		return nil, fmt.Errorf("%s must list this log, which has no key here (logserver init makes a new log): %w", c.WitnessPolicy, err)
	case errors.Is(err, os.ErrNotExist):
		return policy, nil // opening the log makes a new key, or says why not
	case err != nil:
		return nil, err
	}
	if err := policy.CheckLog(key); err != nil {
		return nil, fmt.Errorf("%s: %w", c.WitnessPolicy, err)
	}
	return policy, nil
}

// logKey returns the key that the log will be opened with.
func (c *serveCommand) logKey(folder datadir.Folder) (*receipts.LogKey, error) {
	if c.ReadOnly {
		return folder.PublicKey()
	}
	config, err := folder.Writer()
	return config.Key, err
}

func welcome(folder datadir.Folder, registrar *register.Registrar, url string) {
	admin, verifier := folder.Path(datadir.AdminKey), folder.Path(datadir.VerifierKey)
	database := folder.Source()
	if sqldb.IsPostgres(database) {
		database = "PostgreSQL" // the URL may hold a password
	}
	fmt.Printf(`Created a new log, %s, in %s.

  %s    the log's private key: keep it secret, and back it up
  %s   the verifier key: give it to everyone who checks receipts
  %s  the admin key, which decides who may write and read

Nobody may write yet. In another terminal (in a checkout, first: go install ./cmd/logctl):

`, registrar.Log.Key().Origin, database, folder.Path(datadir.PrivateKey), verifier, admin)
	if url != "http://127.0.0.1:8080" && url != "" {
		fmt.Printf("  export CAPSULELOG_URL=%s\n", url)
	}
	fmt.Printf(`  logctl keygen --out agent.jwk
  logctl policy enroll --admin-key %q --key agent.pub.jwk --issuer 'po-agent*' --operator acme
  logctl example > ledger.jsonl
  logctl register --key agent.jwk --log-key %q --out out ledger.jsonl
  logctl verify --log-key %[2]q --trust agent.pub.jwk out

`, admin, verifier)
}
