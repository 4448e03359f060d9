package main

import (
	"cmp"
	"context"
	"slices"

	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// reader returns one input, as often as it is called.
type reader func() (*input.Source, error)

// glance is what an input claims to be. It only decides what is read when.
type glance struct {
	read    reader
	index   uint64
	capsule [32]byte // zero if it is no capsule's statement
	said    []byte   // the input itself, if it is a log statement
}

func glanceAt(read reader) glance {
	g := glance{read: read}
	source, err := read()
	if err != nil || source.Kind != input.Statement {
		return g
	}
	s, err := statement.Parse(source.Items[0].Data)
	if err != nil || len(s.Receipts) == 0 {
		return g
	}
	if receipt, err := receipts.Parse(s.Receipts[0]); err == nil && len(receipt.Inclusions) > 0 {
		g.index = receipt.Inclusions[0].Index
	}
	switch s.ContentType {
	case statement.TypeLog:
		g.said = source.Items[0].Data
	case statement.TypeCapsuleID:
		copy(g.capsule[:], s.Payload)
	case statement.TypeCapsule:
		g.capsule, _ = keys.ParseHex64(verify.Summarize(s).ID)
	}
	return g
}

// survey shows the verifier the inputs that bear on each other, since one that
// is read later may have used a capsule's authority, logged it earlier, or
// disputed its time.
// Faults are left for the run that reports.
func (c *verifyRun) survey(ctx context.Context) error {
	glances := make([]glance, len(c.inputs))
	parallel.For(len(glances), func(i int) {
		if ctx.Err() == nil {
			glances[i] = glanceAt(c.inputs[i])
		}
	})
	if c.verifier.Trust.WantsLogOrder() {
		slices.SortStableFunc(glances, func(a, b glance) int { return cmp.Compare(a.index, b.index) })
	}
	statements := make(map[[32]byte]int32, len(glances))
	for i, g := range glances {
		c.inputs[i] = g.read
		statements[g.capsule]++
		if g.said != nil {
			_ = c.verifier.AddLogStatement(ctx, g.said) // its own report says what is wrong with it
		}
	}
	var related []reader
	for _, g := range glances {
		if c.verifier.ComparesCapsules() || g.capsule != [32]byte{} && statements[g.capsule] > 1 {
			related = append(related, g.read)
		}
	}
	seen := new(verify.Seen)
	err := c.each(ctx, related, func(results []verified) error {
		for _, result := range results {
			for _, line := range result.lines {
				seen.Add(line.Report)
			}
		}
		return nil
	})
	if len(related) > 0 {
		c.verifier.Seen = seen
	}
	return cmp.Or(err, ctx.Err())
}
