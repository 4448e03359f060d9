package ingest

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/memory"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// chains is the memory chain at a followed path, after any that it replaced and
// that the log still lacks. Entries are private, so they are not queued on disk:
// each start reads the chain again.
type chains struct {
	mu     sync.Mutex
	unread []lines

	// The rest is the sender's.
	list      []*chain
	stateFile string
	saved     map[string]keys.Digest // by domain, the last root whose statement is in Out
}

type chain struct {
	*memory.Chain
	file    string
	lines   []int  // of each entry
	broken  bool   // no line after an invalid one counts
	refusal string // the last that was reported
	held    bool   // until refusals are tried again
}

// isMemoryChain looks at the first line of a file.
func isMemoryChain(text []byte) bool {
	line, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	v, _ := jcs.Parse(line)
	return v.Get("format_version") == nil && v.Get("seq") != nil && v.Get("salt") != nil
}

func openChains(folder string) *chains {
	c := &chains{stateFile: filepath.Join(folder, "roots"), saved: map[string]keys.Digest{}}
	if data, err := os.ReadFile(c.stateFile); err != nil || json.Unmarshal(data, &c.saved) != nil || c.saved == nil {
		c.saved = map[string]keys.Digest{} // the log then says where it is
	}
	return c
}

func (c *chains) add(lines lines) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unread = append(c.unread, lines)
}

// replay applies the new lines, and returns a job for each that ends a chain.
func (c *chains) replay() (invalid []*Job) {
	c.mu.Lock()
	unread := c.unread
	c.unread = nil
	c.mu.Unlock()
	for _, lines := range unread {
		item := input.Item{File: lines.file, Line: lines.first}
		for item.Data = range bytes.Lines(lines.text) {
			if err := c.extend(item); err != nil {
				invalid = append(invalid, &Job{Item: item, Err: fmt.Errorf("no later entry can be registered: %w", err)})
			}
			item.Line++
		}
	}
	return invalid
}

func (c *chains) extend(item input.Item) error {
	line := bytes.TrimSpace(item.Data)
	if len(line) == 0 {
		return nil
	}
	if c.list == nil || item.Line == 1 && memory.NewChain("").Extend(line) == nil {
		c.list = append(c.list, &chain{Chain: memory.NewChain("")})
	}
	current := c.list[len(c.list)-1]
	if current.broken {
		return nil
	}
	if err := current.Extend(line); err != nil {
		current.broken = true
		return err
	}
	current.file, current.lines = item.File, append(current.lines, item.Line)
	return nil
}

func (c *chains) savedSeq(chain *chain) uint64 {
	seq, _ := chain.Reaches(c.saved[chain.Domain])
	return seq
}

func (c *chains) retry() {
	for _, chain := range c.list {
		chain.held = false
	}
}

// hasWaiting reports whether some entry has had no answer yet.
func (c *chains) hasWaiting() bool {
	lacksAnswer := func(chain *chain) bool { return chain.refusal == "" && c.savedSeq(chain) < chain.Seq() }
	return c.unread != nil || slices.ContainsFunc(c.list, lacksAnswer)
}

// sendRoots brings the log up to the end of each chain.
func (s *sender) sendRoots(ctx context.Context, c *chains) error {
	if invalid := c.replay(); invalid != nil {
		if err := s.Report(invalid); err != nil {
			return err
		}
	}
	for _, chain := range c.list {
		if !chain.held && c.savedSeq(chain) < chain.Seq() {
			if err := s.persist(ctx, func() error { return s.sendChain(ctx, c, chain) }); err != nil {
				return err
			}
		}
	}
	for len(c.list) > 1 && c.savedSeq(c.list[0]) == c.list[0].Seq() {
		c.list = c.list[1:]
	}
	return nil
}

func (s *sender) sendChain(ctx context.Context, c *chains, chain *chain) error {
	logged, failure := s.Client.RegisterMemoryFrom(ctx, s.Issuer, chain.Chain, c.savedSeq(chain))
	for _, signed := range logged {
		root, err := memory.ParseRoot(signed.Payload)
		if err != nil {
			return err
		}
		if err := s.fetchRoots(ctx, c, chain, root.Seq-uint64(len(root.Digests))); err != nil {
			return err
		}
		if err := s.saveRoot(c, chain, signed, root.Seq); err != nil {
			return err
		}
	}
	// Only the log's verdicts have a code. Any other answer is about the way there.
	problem, answered := errors.AsType[*wire.Problem](failure)
	switch {
	case failure == nil:
		return s.fetchRoots(ctx, c, chain, chain.Seq())
	case answered && problem.Code != "", errors.Is(failure, client.ErrUnverified):
		job := chain.job(chain.Seq())
		job.Err = failure
		chain.refusal, chain.held, s.anyRefused = failure.Error(), true, true
		return s.Report([]*Job{job})
	}
	return logError{failure}
}

// fetchRoots saves the statements up to a seq that the log had already, because
// an answer was lost or another process registered them.
func (s *sender) fetchRoots(ctx context.Context, c *chains, chain *chain, upTo uint64) error {
	reader := *s.Client
	reader.Reader = s.Issuer.Signer
	for from := c.savedSeq(chain); from < upTo; from = c.savedSeq(chain) {
		found, err := reader.MemoryRoot(ctx, chain.Domain, chain.RootAt(from+1))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		var seq uint64
		if err == nil {
			seq, _ = chain.Reaches(found.Content.MemoryRoot.ChainRoot)
		}
		if seq <= from {
			s.follower.Warn("%s: the log has seq %d to %d already, but their statements could not be fetched; try logctl memory fetch", chain.file, from+1, upTo)
			return c.markSaved(chain, upTo)
		}
		if err := s.saveRoot(c, chain, found.Statement, seq); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) saveRoot(c *chains, chain *chain, signed *statement.Statement, seq uint64) error {
	job := chain.job(seq)
	job.Statement, chain.refusal = signed, ""
	id := signed.ID()
	for _, receipt := range signed.Receipts {
		if inclusion, err := s.Client.Key.VerifyInclusion(receipt, id[:]); err == nil {
			job.Index = inclusion.Index
		}
	}
	if err := s.save([]*Job{job}); err != nil {
		return err
	}
	if err := s.syncReceipts([]*Job{job}); err != nil {
		return err
	}
	return c.markSaved(chain, seq)
}

// job stands for the root at a seq, in reports.
func (c *chain) job(seq uint64) *Job {
	return &Job{Item: input.Item{File: c.file, Line: c.lines[seq-1]}, Again: c.refusal != "", lastReason: c.refusal}
}

func (c *chains) markSaved(chain *chain, seq uint64) error {
	c.saved[chain.Domain] = chain.RootAt(seq)
	data, err := json.Marshal(c.saved)
	if err != nil {
		return err
	}
	return files.Replace(c.stateFile, data, 0o600, true)
}
