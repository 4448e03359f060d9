package main

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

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
	Trust   []string `sep:"none" placeholder:"FILE" help:"Issuers to trust: public keys, a key set, a SPIFFE bundle, roots, or a logged policy statement."`
	Revoked []string `sep:"none" repeat:"add" placeholder:"FILE" help:"Keys to distrust: thumbprints or kids, one a line, or keys and certificates."`
	Receipt []string `sep:"none" placeholder:"FILE" help:"A receipt that is kept apart from its statement."`
	witnessFlag

	Chain          []string `sep:"none" group:"May (PB-1)" placeholder:"FILE" help:"A delegation chain, as JSON or as its statement."`
	ChainFromLog   bool     `group:"May (PB-1)" help:"Fetch the chains that capsules name from the log, reading with --key."`
	Key            string   `group:"May (PB-1)" placeholder:"FILE" help:"A reader's private key."`
	DelegationRoot []string `sep:"none" group:"May (PB-1)" placeholder:"[OPERATOR=]FILE" help:"A key that may grant authority, if --trust is not a policy."`

	Memory        []string `sep:"none" group:"Why-believed (PB-3)" placeholder:"FILE|URL" help:"A memory chain, or a provenance read API that returns it."`
	MemoryToken   string   `empty:"unset" group:"Why-believed (PB-3)" placeholder:"TOKEN" help:"A bearer token for that API; best set as CAPSULELOG_MEMORY_TOKEN."`
	MemoryReceipt []string `sep:"none" group:"Why-believed (PB-3)" placeholder:"FILE" help:"A memory root statement with its receipt, or a folder of them."`

	TraceContext string        `group:"TRACE" placeholder:"FILE" help:"The credentials, data classes and roots for a chain of records."`
	At           time.Time     `group:"TRACE" placeholder:"TIME" help:"Judge a record's age at this RFC 3339 time, not now."`
	MaxAge       time.Duration `group:"TRACE" placeholder:"TIME" help:"How old a record may be (default: 24h)."`

	receipts [][]byte
	known    knownKeys
	skipped  []input.Skipped // of --memory-receipt
}

func (f *evidenceFlags) verifier(ctx context.Context, g *globals) (v *verify.Verifier, traceContext trace.Context, err error) {
	v = new(verify.Verifier)
	if v.LogKeys, err = g.logKeys(); err != nil {
		return nil, traceContext, err
	} else if v.Witnesses, err = f.quorum(v.LogKeys...); err != nil {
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
		if traceContext, err = files.Parse(f.TraceContext, parseTraceContext); err != nil {
			return nil, traceContext, err
		}
	}
	f.known.add(traceContext.Roots...)
	for _, credential := range traceContext.Credentials {
		f.known.add(credential.HolderKey)
	}
	if !f.At.IsZero() {
		traceContext.Now = f.At.Unix()
	}
	if f.MaxAge != 0 {
		traceContext.MaxAge = max(int64(f.MaxAge.Seconds()), 1)
	}
	if err := f.loadRevoked(v); err != nil {
		return nil, traceContext, err
	}
	// These are judged as they are added, so all trust and distrust comes first.
	return v, traceContext, f.loadMemoryReceipts(ctx, v)
}

func parseTraceContext(data []byte) (c trace.Context, err error) {
	if err := json.Unmarshal(data, &c, json.RejectUnknownMembers(true)); err != nil {
		return c, err
	}
	return c, checkKeyUses(data)
}

// eachFile passes each file's decoded content to use.
func eachFile(paths []string, use func(path string, data []byte) error) error {
	for _, path := range paths {
		if _, err := files.Parse(path, func(data []byte) (struct{}, error) { return struct{}{}, use(path, data) }); err != nil {
			return err
		}
	}
	return nil
}

func (f *evidenceFlags) loadTrust(ctx context.Context, _ *globals, v *verify.Verifier) error {
	err := eachFile(f.Trust, func(path string, data []byte) error {
		if err := v.AddTrust(ctx, data); err != nil {
			return err
		}
		return f.known.addTrust(path, data)
	})
	if errors.Is(err, keys.ErrPrivateMember) {
		return fmt.Errorf("jwk_private_member: %w", err)
	} else if err != nil {
		return err
	}
	for _, root := range f.DelegationRoot {
		operator, path, scoped := strings.Cut(root, "=")
		if !scoped || files.Exists(root) {
			operator, path = policy.Everyone, root
		}
		key, err := readKey(path, keys.ParsePublic)
		if err != nil {
			return err
		}
		v.Trust.AddDelegationRoot(key, operator)
		f.known.add(key)
	}
	return nil
}

func (f *evidenceFlags) loadChains(ctx context.Context, g *globals, v *verify.Verifier) error {
	if err := eachFile(f.Chain, func(_ string, data []byte) error {
		chain, err := parseChain(data)
		v.Chains = append(v.Chains, chain)
		return err
	}); err != nil || !f.ChainFromLog {
		return err
	} else if f.Key == "" {
		return errors.New("--chain-from-log takes --key, to read with")
	}
	log, err := g.namedClient(ctx, f.Key)
	if err != nil {
		return err
	}
	log.Patience = 0 // a log out of reach means "not run", for each of many capsules
	// Many capsules name one standing chain, and both passes must get the same answer.
	var fetched sync.Map
	v.FetchChain = func(ctx context.Context, ref string) (*delegation.Chain, error) {
		once, _ := fetched.LoadOrStore(strings.Clone(ref), sync.OnceValues(func() (*delegation.Chain, error) { return log.Delegation(ctx, ref) }))
		return once.(func() (*delegation.Chain, error))()
	}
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
	return nil
}

// loadMemoryReceipts refuses a file that was named and is no memory root. In a
// folder it is only skipped, since roots may be kept among other receipts.
func (f *evidenceFlags) loadMemoryReceipts(ctx context.Context, v *verify.Verifier) error {
	found, err := input.Find(f.MemoryReceipt)
	if err != nil {
		return err
	}
	f.skipped = found.Skipped
	return eachFile(slices.Concat(found.Groups...), func(path string, data []byte) error {
		// Whatever the file holds, giving it makes the memory_receipt check run.
		v.AddMemoryReceipt(ctx, data)
		if v.Statement(ctx, data).Content.MemoryRoot != nil {
			return nil
		}
		if slices.Contains(f.MemoryReceipt, path) {
			return errors.New("not a memory root statement, which --memory-receipt takes")
		}
		f.skipped = append(f.skipped, input.Skipped{Path: path, Why: "not a memory root statement"})
		return nil
	})
}
