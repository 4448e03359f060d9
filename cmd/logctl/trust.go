package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/verify/trace"
)

// evidenceFlags say what verify trusts, and what evidence it has.
type evidenceFlags struct {
	Trust   []string `sep:"none" placeholder:"FILE" help:"Issuers to trust: a JWK, a JWK set, PEM keys or roots, or a logged policy statement."`
	Revoked string   `placeholder:"FILE" help:"Keys to distrust, one thumbprint or kid a line."`
	Receipt []string `sep:"none" placeholder:"FILE" help:"A receipt that is kept apart from its statement."`
	witnessFlag

	Chain          []string `sep:"none" group:"May (PB-1)" placeholder:"FILE" help:"A delegation chain, as JSON or as its statement."`
	ChainFromLog   bool     `group:"May (PB-1)" help:"Fetch the chains that capsules name from the log, reading with --key."`
	Key            string   `group:"May (PB-1)" placeholder:"FILE" help:"A reader's private key."`
	DelegationRoot []string `sep:"none" group:"May (PB-1)" placeholder:"[OPERATOR=]FILE" help:"A key that may grant authority, if --trust is not a policy."`

	Memory        []string `sep:"none" group:"Why-believed (PB-3)" placeholder:"FILE|URL" help:"A memory chain, or a provenance read API that returns it."`
	MemoryToken   string   `group:"Why-believed (PB-3)" placeholder:"TOKEN" help:"A bearer token for that API; best set as CAPSULELOG_MEMORY_TOKEN."`
	MemoryReceipt []string `sep:"none" group:"Why-believed (PB-3)" placeholder:"FILE" help:"A memory root statement with its receipt, or a folder of them."`

	TraceContext string        `group:"TRACE" placeholder:"FILE" help:"The credentials, data classes and roots for a chain of records."`
	At           time.Time     `group:"TRACE" placeholder:"TIME" help:"Judge a record's age at this RFC 3339 time, not now."`
	MaxAge       time.Duration `group:"TRACE" placeholder:"TIME" help:"How old a record may be (default: 24h)."`

	receipts [][]byte
}

func (f *evidenceFlags) verifier(ctx context.Context, g *globals) (v *verify.Verifier, traceContext trace.Context, err error) {
	v = new(verify.Verifier)
	if v.LogKeys, err = g.logKeys(); err != nil {
		return nil, traceContext, err
	} else if v.Witnesses, err = f.quorum(); err != nil {
		return nil, traceContext, err
	} else if len(v.LogKeys) == 0 && len(f.Receipt)+len(f.MemoryReceipt)+len(f.WitnessPolicy) > 0 {
		return nil, traceContext, errors.New("checking a receipt takes --log-key")
	}
	for _, step := range []func(context.Context, *globals, *verify.Verifier) error{f.loadTrust, f.loadChains, f.loadMemory} {
		if err := step(ctx, g, v); err != nil {
			return nil, traceContext, err
		}
	}
	for _, path := range f.Receipt {
		receipt, err := os.ReadFile(path)
		if f.receipts = append(f.receipts, receipt); err != nil {
			return nil, traceContext, err
		}
	}
	if f.TraceContext != "" {
		traceContext, err = files.Parse(f.TraceContext, func(data []byte) (c trace.Context, err error) {
			err = json.Unmarshal(data, &c, json.RejectUnknownMembers(true))
			return c, err
		})
	}
	if !f.At.IsZero() {
		traceContext.Now = f.At.Unix()
	}
	if f.MaxAge != 0 {
		traceContext.MaxAge = max(int64(f.MaxAge.Seconds()), 1)
	}
	return v, traceContext, err
}

// eachFile passes each file's decoded content to use.
func eachFile(paths []string, use func(data []byte) error) error {
	for _, path := range paths {
		if _, err := files.Parse(path, func(data []byte) (struct{}, error) { return struct{}{}, use(data) }); err != nil {
			return err
		}
	}
	return nil
}

func (f *evidenceFlags) loadTrust(ctx context.Context, _ *globals, v *verify.Verifier) error {
	if err := eachFile(f.Trust, func(data []byte) error { return v.AddTrust(ctx, data) }); errors.Is(err, keys.ErrPrivateMember) {
		return fmt.Errorf("jwk_private_member: %w", err)
	} else if err != nil {
		return err
	}
	for _, root := range f.DelegationRoot {
		operator, path, scoped := strings.Cut(root, "=")
		if !scoped || files.Exists(root) {
			operator, path = policy.Everyone, root
		}
		key, err := files.Parse(path, keys.ParsePublic)
		if err != nil {
			return err
		}
		v.Trust.AddDelegationRoot(key, operator)
	}
	if f.Revoked == "" {
		return nil
	}
	return eachFile([]string{f.Revoked}, func(data []byte) error {
		v.Trust.Revoke() // an empty list is still a list
		for line := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == '\r' || r == '\n' }) {
			v.Trust.Revoke(strings.TrimSpace(line))
		}
		return nil
	})
}

func (f *evidenceFlags) loadChains(_ context.Context, g *globals, v *verify.Verifier) error {
	if err := eachFile(f.Chain, func(data []byte) error {
		chain, err := parseChain(data)
		v.Chains = append(v.Chains, chain)
		return err
	}); err != nil || !f.ChainFromLog {
		return err
	} else if f.Key == "" {
		return errors.New("--chain-from-log takes --key, to read with")
	}
	log, err := g.client(f.Key)
	if err != nil {
		return err
	}
	log.Patience = 0 // a log out of reach means "not run", for each of many capsules
	v.FetchChain = log.Delegation
	return nil
}

func parseChain(data []byte) (*delegation.Chain, error) {
	if s, err := statement.Parse(data); err == nil {
		data = s.Payload
	}
	return delegation.Parse(data)
}

func (f *evidenceFlags) loadMemory(ctx context.Context, _ *globals, v *verify.Verifier) error {
	for _, location := range f.Memory {
		var evidence verify.MemoryEvidence
		if u, err := url.Parse(location); err == nil && (u.Scheme == "http" || u.Scheme == "https") {
			evidence.Chain, evidence.Err = fetchMemory(ctx, location, f.MemoryToken)
		} else {
			evidence.Chain, evidence.Err = readMemory(location)
		}
		v.Memory = append(v.Memory, evidence)
	}
	groups, err := input.Find(f.MemoryReceipt)
	if err != nil {
		return err
	}
	return eachFile(slices.Concat(groups...), func(data []byte) error {
		v.AddMemoryReceipt(ctx, data)
		return nil
	})
}
