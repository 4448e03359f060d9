package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

type receiptCommand struct {
	Entry     string `arg:"" help:"A statement's file, or an entry id."`
	Size      string `xor:"head" placeholder:"N|latest" help:"The receipt at this later head, not the first one."`
	Witnessed bool   `xor:"head" help:"The receipt at the newest cosigned head, with that checkpoint attached."`
	witnessFlag
	Key string `placeholder:"FILE" help:"With an entry id: a reader's private key, to fetch the statement too."`
	Out string `placeholder:"FILE" help:"Where to write it (default: the statement's file, or <entry id>.cose)."`
}

func (receiptCommand) Help() string {
	return `A statement's file gets the receipt in place of this log's others. It always keeps the first, which alone shows when it was logged, and a witnessed one until it gets another.

Examples:

  logctl receipt --log-key log.vkey --witnessed out/5f0c….cose
  logctl receipt --log-key log.vkey --key auditor.jwk 9b1d…`
}

// anyCosignature is the least that --witnessed can mean without a policy.
type anyCosignature struct{}

func (anyCosignature) Satisfied(checkpoint []byte) bool {
	return strings.Count(string(checkpoint), "\n— ") > 1
}

func (c receiptCommand) Run(ctx context.Context, g *globals) error {
	log, err := g.namedClient(ctx, c.Key)
	if err != nil {
		return err
	}
	var id receipts.Hash
	var s *statement.Statement
	out := cmp.Or(c.Out, c.Entry)
	if id.UnmarshalText([]byte(c.Entry)) != nil || files.Exists(c.Entry) {
		if s, err = files.Parse(c.Entry, statement.Parse); err != nil {
			return err
		}
		id = (&verify.Verifier{LogKeys: []*receipts.LogKey{log.Key}}).Parsed(ctx, s).EntryID
	} else if out = cmp.Or(c.Out, c.Entry+".cose"); c.Key != "" {
		r, err := log.Statement(ctx, id)
		if err != nil {
			return err
		}
		s = r.Statement
	}

	if filepath.Clean(out) != filepath.Clean(c.Entry) && files.Exists(out) {
		return errors.New(out + " exists already; name it to refresh its receipt, or give another --out")
	}
	target := out
	if files.Exists(out) {
		if target, err = regularTarget(out); err != nil {
			return fmt.Errorf("%w; give --out", err)
		}
	}
	receipt, inclusion, err := c.fetch(ctx, log, id)
	if p, ok := errors.AsType[*wire.Problem](err); ok && p.Status == http.StatusNotFound && s != nil {
		// A ledger checkpoint that went to POST /checkpoints has another id.
		if leaves := verify.Leaves(s); len(leaves) == 2 && id == leaves[0] {
			id = leaves[1]
			receipt, inclusion, err = c.fetch(ctx, log, id)
		}
	}
	if err != nil {
		return err
	} else if s != nil {
		// The old receipt is about to go, and if the log has forked it is the proof.
		for _, old := range s.Receipts {
			if err := checkSameHistory(ctx, log, id, old, inclusion); err != nil {
				return err
			}
		}
		first := receipt
		if !inclusion.IsFirst() {
			if first, _, err = log.Receipt(ctx, id); err != nil {
				return err
			}
		}
		if err := checkSameHistory(ctx, log, id, first, inclusion); err != nil {
			return err
		}
		receipt = log.WithReceipt(s, receipt, first).Encode()
	}
	if err := files.Replace(target, receipt, 0o600, true); err != nil {
		return err
	}
	type line struct {
		EntryID receipts.Hash `json:"entry_id"`
		verify.Logged
		Out string `json:"out"`
	}
	return result(g, line{id, verify.Logged{Origin: log.Key.Origin, Index: inclusion.Index, Size: inclusion.Size, Time: inclusion.Time}, out},
		"Entry %d is in the tree of size %d, signed %s: %s", inclusion.Index, inclusion.Size, view.Time(inclusion.Time), out)
}

func checkSameHistory(ctx context.Context, log *client.Client, id receipts.Hash, oldReceipt []byte, fresh *receipts.Inclusion) error {
	old, notOurs := log.Key.VerifyInclusion(oldReceipt, id[:])
	if notOurs != nil || old.Tree == fresh.Tree {
		return nil //nolint:nilerr // another log's receipt is kept
	}
	smaller, larger := old.Tree, fresh.Tree
	if larger.Size < smaller.Size {
		smaller, larger = larger, smaller
	}
	proven, err := log.Extension(ctx, smaller, larger.Size)
	if client.IsTransient(err) {
		return err
	} else if err != nil || proven != larger {
		return fmt.Errorf("%w: the file's receipt is from another history, so it was kept; give it to logctl audit", client.ErrUnverified)
	}
	return nil
}

func (c receiptCommand) fetch(ctx context.Context, log *client.Client, id receipts.Hash) ([]byte, *receipts.Inclusion, error) {
	quorum, err := c.quorum(log.Key)
	switch {
	case err != nil:
		return nil, nil, err
	case c.Size != "" && quorum != nil:
		return nil, nil, errors.New("--size cannot meet a --witness-policy, since only the newest cosigned checkpoint is served")
	case c.Witnessed || quorum != nil:
		if quorum == nil {
			quorum = anyCosignature{}
		}
		return log.WitnessedReceipt(ctx, id, quorum)
	case c.Size == "":
		return log.Receipt(ctx, id)
	case c.Size == "latest":
		return log.ReceiptAt(ctx, id, 0)
	}
	size, err := strconv.ParseUint(c.Size, 10, 62)
	if err != nil || size == 0 {
		return nil, nil, errors.New("--size takes a tree size, or latest")
	}
	return log.ReceiptAt(ctx, id, size)
}
