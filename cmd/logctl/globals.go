package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/schollz/progressbar/v3"
	"github.com/transparency-dev/tessera"
	"golang.org/x/term"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// globals are the flags of every command, and its output.
type globals struct {
	URL      string        `default:"http://127.0.0.1:8080" help:"The log's address (default: ${default})." placeholder:"URL"`
	LogKey   []string      `sep:"none" placeholder:"FILE" help:"The log's verifier key, log.vkey. verify takes several, and PEM or JWK for other logs."`
	JSON     bool          `name:"json" help:"Print JSON, one object a line."`
	RetryFor time.Duration `default:"15s" placeholder:"TIME" help:"How long to retry while the log is unreachable or busy (default: ${default})."`

	out      *bufio.Writer
	terminal view.Terminal
}

func (g *globals) logKeys() (logKeys []*receipts.LogKey, err error) {
	for _, path := range g.LogKey {
		if path == "" { // --log-key= overrides the environment
			continue
		}
		key, err := files.Parse(path, receipts.ParseLogKey)
		if err != nil {
			return nil, err
		}
		logKeys = append(logKeys, key)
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

// unpinnedClient is for the policy, which can be fetched without --log-key.
func (g *globals) unpinnedClient() (*client.Client, error) {
	logKeys, err := g.logKeys()
	if err != nil {
		return nil, err
	} else if len(logKeys) > 1 {
		return nil, errors.New("this command takes one --log-key")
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

// printf writes to standard output. Nothing in it can act on a terminal.
func (g *globals) printf(format string, args ...any) {
	fmt.Fprintln(g.out, inert.Text(fmt.Sprintf(format, args...)))
}

func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "logctl:", inert.Text(fmt.Sprintf(format, args...)))
}

func encodeJSON[T any](v T, options ...json.Options) ([]byte, error) {
	data, err := json.Marshal(v, append(options, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))...)
	return []byte(inert.Lines(string(data)) + "\n"), err
}

func printJSON[T any](g *globals, v T, options ...json.Options) error {
	line, err := encodeJSON(v, options...)
	if err == nil {
		_, err = g.out.Write(line)
	}
	return err
}

// result prints a command's outcome as JSON or as a line for a person.
func result[T any](g *globals, v T, format string, args ...any) error {
	if g.JSON {
		return printJSON(g, v)
	}
	g.printf(format, args...)
	return nil
}

// replaceStatement writes over nothing but a statement of the same type, since
// CAPSULELOG_OUT may still name a key from another command.
func replaceStatement(path string, s *statement.Statement, mode os.FileMode) error {
	if old, err := files.Parse(path, statement.Parse); !errors.Is(err, os.ErrNotExist) && (err != nil || old.ContentType != s.ContentType) {
		return fmt.Errorf("%s exists already, and holds something else", path)
	}
	return files.Replace(path, s.Encode(), mode, true)
}

// progress shows a bar on a terminal, and elsewhere a line now and then.
type progress struct {
	bar     *progressbar.ProgressBar
	printed time.Time
}

func (p *progress) update(stage string, done, total uint64) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		if p.printed.IsZero() {
			p.printed = time.Now()
		} else if time.Since(p.printed) > 2*time.Second {
			p.printed = time.Now()
			warn("%s: %d of %d", stage, done, total)
		}
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(int64(total), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(stage),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	if _ = p.bar.Set64(int64(done)); done == total {
		p.clear()
	}
}

// clear makes room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}

type witnessFlag struct {
	WitnessPolicy string `placeholder:"FILE" help:"Demand the cosignatures of this witness policy's quorum."`
}

func (f witnessFlag) quorum() (verify.Quorum, error) {
	if f.WitnessPolicy == "" {
		return nil, nil
	}
	group, err := files.Parse(f.WitnessPolicy, tessera.NewWitnessGroupFromPolicy)
	if err == nil && group.Satisfied(nil) {
		err = fmt.Errorf("%s: its quorum is met with no cosignature at all", f.WitnessPolicy)
	}
	return group, err
}

type signingFlags struct {
	Key    string `placeholder:"FILE" help:"Your private key, as a JWK or PEM."`
	Cert   string `placeholder:"FILE" help:"Sign under this PEM certificate chain, leaf first, instead of as a pinned key."`
	Issuer string `placeholder:"ISS" help:"The iss to sign as (default: the certificate's name, or a capsule's developer)."`
}

func (f signingFlags) issuer() (*client.Issuer, error) {
	if f.Key == "" {
		return nil, errors.New("--key is required, to sign with")
	}
	signer, err := files.Parse(f.Key, keys.ParseSigner)
	if err != nil {
		return nil, err
	}
	bundle := new(keys.Bundle)
	if f.Cert != "" {
		if bundle, err = files.Parse(f.Cert, keys.ParseBundle); err != nil {
			return nil, err
		} else if len(bundle.Certificates) == 0 {
			return nil, fmt.Errorf("%s holds no certificate", f.Cert)
		}
	}
	issuer, err := client.NewIssuer(signer.Key, bundle.Certificates...)
	if err == nil && f.Issuer != "" {
		issuer.Name = f.Issuer
	}
	return issuer, err
}
