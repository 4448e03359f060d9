package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/ingest"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type memoryCommand struct {
	Append   memoryAppendCommand   `cmd:"" help:"Add an entry to a chain file, and print its seq."`
	Root     memoryRootCommand     `cmd:"" help:"Replay a chain file, and print its root."`
	Register memoryRegisterCommand `cmd:"" help:"Register a chain's root. Only salted digests leave the machine."`
	Fetch    memoryFetchCommand    `cmd:"" help:"Fetch a registered root with its receipt."`
}

func readMemory(path string) (*memory.Chain, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	chain, err := memory.Replay(files.Text(file))
	if err == nil && chain.Seq() == 0 {
		err = errors.New("the memory chain is empty")
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return chain, err
}

type memoryAppendCommand struct {
	File   string `arg:"" help:"The chain, as JSON Lines."`
	Domain string `help:"The memory domain; required for a new file."`

	Write       string `xor:"kind" required:"" placeholder:"SOURCE" help:"Record a write from this source class, such as user_intent or tool_response."`
	Content     string `xor:"content" placeholder:"FILE" help:"What was written, or - for standard input. Only its digest is kept."`
	Digest      string `xor:"content" placeholder:"HEX" help:"Or its SHA-256."`
	Quarantined bool   `help:"The write starts out quarantined."`

	Quarantine   uint64   `xor:"kind" required:"" placeholder:"SEQ" help:"Quarantine an earlier write."`
	Release      uint64   `xor:"kind" required:"" placeholder:"SEQ" help:"Release an earlier write."`
	Decision     string   `xor:"kind" required:"" placeholder:"ACTION_ID" help:"Record the decision about an action."`
	Decide       bool     `xor:"kind" required:"" help:"Record a decision whose action has no id yet. Its capsule must name the root at this entry's seq."`
	InfluencedBy []uint64 `placeholder:"SEQ" help:"The writes that influenced it."`
}

func (memoryAppendCommand) Help() string {
	return `Examples:

  logctl memory append memory.jsonl --domain acme/po-agent --write user_intent --content request.txt
  logctl memory append memory.jsonl --write tool_response --content page.html --quarantined
  logctl memory append memory.jsonl --decision pay-1 --influenced-by 1,2`
}

func (c memoryAppendCommand) Run(g *globals) error {
	entry := memory.Entry{
		Kind: memory.Write, SourceClass: c.Write, ContentDigest: c.Digest, Quarantined: c.Quarantined,
		Write: c.Quarantine + c.Release, ActionID: c.Decision, InfluencedBy: c.InfluencedBy,
	}
	switch {
	case c.Quarantine != 0:
		entry.Kind = memory.Quarantine
	case c.Release != 0:
		entry.Kind = memory.Release
	case c.Decision != "" || c.Decide:
		entry.Kind = memory.Decision
	}
	if c.Content != "" {
		content, err := input.ReadFile(c.Content)
		if err != nil {
			return err
		}
		digest := sha256.Sum256(content)
		entry.ContentDigest = hex.EncodeToString(digest[:])
	}
	seq, err := memory.AppendFile(c.File, c.Domain, entry)
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	return result(g, map[string]uint64{"seq": seq}, "%d", seq)
}

type memoryRootCommand struct {
	Seq  *uint64 `placeholder:"SEQ" help:"The root right after this entry (default: the last)."`
	File string  `arg:"" help:"The chain, as JSON Lines."`
}

func (memoryRootCommand) Help() string {
	return "The root is what a capsule gives as memory_chain_root.\n\nExample:\n\n  logctl memory root memory.jsonl"
}

// rootLine is a line of --json output.
type rootLine struct {
	Domain string      `json:"domain"`
	Seq    uint64      `json:"seq"`
	Root   keys.Digest `json:"chain_root"`
	Out    string      `json:"out,omitempty"`
}

func (c memoryRootCommand) Run(g *globals) error {
	chain, err := readMemory(c.File)
	if err != nil {
		return err
	}
	seq := *cmp.Or(c.Seq, new(chain.Seq()))
	if seq == 0 || seq > chain.Seq() {
		return fmt.Errorf("--seq: the chain has entries 1 to %d", chain.Seq())
	}
	return result(g, rootLine{Domain: chain.Domain, Seq: seq, Root: chain.RootAt(seq)}, "%v", chain.RootAt(seq))
}

type memoryRegisterCommand struct {
	signingFlags
	Out  string `required:"" placeholder:"DIR" help:"Where to write the root statements, with their receipts."`
	File string `arg:"" help:"The chain, as JSON Lines."`
}

func (memoryRegisterCommand) Help() string {
	return "Example:\n\n  logctl memory register --key agent.jwk --issuer po-agent@1 --log-key log.vkey --out roots memory.jsonl"
}

func (c memoryRegisterCommand) Run(ctx context.Context, g *globals) error {
	issuer, err := c.issuer()
	if err != nil {
		return err
	}
	log, err := g.namedClient(ctx, c.Key)
	if err != nil {
		return err
	}
	chain, err := readMemory(c.File)
	if err != nil {
		return err
	}
	out := ingest.Folder(c.Out)
	if err := out.Create(); err != nil {
		return err
	}
	logged, registerErr := log.RegisterMemory(ctx, issuer, chain)
	if registerErr == nil && len(logged) == 0 {
		existing, err := log.MemoryRoot(ctx, chain.Domain, chain.Root())
		if err != nil {
			return fmt.Errorf("the log has this root already, but its statement could not be fetched: %w", err)
		}
		logged = append(logged, existing.Statement)
	}
	for _, s := range logged {
		path, err := out.Save(s, "")
		if err != nil {
			return err
		} else if err := printRoot(g, s, path); err != nil {
			return err
		}
	}
	return registerErr
}

func printRoot(g *globals, s *statement.Statement, path string) error {
	root, err := memory.ParseRoot(s.Payload)
	if err != nil {
		return err
	}
	return result(g, rootLine{root.Domain, root.Seq, root.ChainRoot, path}, "Domain %s is logged up to seq %d, root %v: %s", root.Domain, root.Seq, root.ChainRoot, path)
}

type memoryFetchCommand struct {
	Key    string      `required:"" placeholder:"FILE" help:"A reader's private key."`
	Domain string      `help:"Fetch this domain's latest root."`
	Root   keys.Digest `placeholder:"ROOT" help:"Fetch the statement that covers this root. Write --root=ROOT, since a root may start with a dash."`
	Out    string      `required:"" placeholder:"FILE" help:"Where to write it, for verify --memory-receipt."`
}

func (memoryFetchCommand) Help() string {
	return "Example:\n\n  logctl memory fetch --key auditor.jwk --log-key log.vkey --domain acme/po-agent --out root.cose"
}

func (c memoryFetchCommand) Run(ctx context.Context, g *globals) error {
	if c.Domain == "" && c.Root == (keys.Digest{}) {
		return errors.New("give --domain or --root")
	}
	log, err := g.namedClient(ctx, c.Key)
	if err != nil {
		return err
	}
	r, err := log.MemoryRoot(ctx, c.Domain, c.Root)
	if err != nil {
		return err
	} else if err := replaceStatement(c.Out, r.Statement, 0o600); err != nil {
		return err
	}
	return printRoot(g, r.Statement, c.Out)
}
