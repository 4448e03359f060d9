package memory

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// linesAtOnce keeps all cores busy in a replay, in bounded memory.
const linesAtOnce = 4096

// ErrInvalid marks a chain that was read and breaks the rules, as opposed to
// one that could not be read.
var ErrInvalid = errors.New("invalid memory chain")

// Replay reads a chain. With an error it also returns the entries before the
// fault, whose roots still hold.
func Replay(r io.Reader) (*Chain, error) {
	type parsed struct {
		number int
		line   []byte
		entry  Entry
		digest keys.Digest
		err    error
	}
	c, lines := NewChain(""), newScanner(bufio.NewReaderSize(r, 64<<10))
	var block []parsed
	for number, more := 0, true; more; block = block[:0] {
		for size := 0; size < MaxEntrySize && len(block) < linesAtOnce && more; size += len(lines.Bytes()) {
			more = lines.Scan()
			if number++; len(bytes.TrimSpace(lines.Bytes())) > 0 {
				block = append(block, parsed{number: number, line: bytes.Clone(lines.Bytes())})
			}
		}
		parallel.For(len(block), func(i int) { p := &block[i]; p.entry, p.digest, p.err = parseEntry(p.line) })
		for _, p := range block {
			if p.err == nil {
				p.err = c.apply(&p.entry, p.digest)
			}
			// A failed read cuts its last line short, which is not the chain's fault.
			if p.err != nil && lines.Err() == nil {
				return c, fmt.Errorf("%w: line %d: %w", ErrInvalid, p.number, p.err)
			} else if p.err != nil {
				break
			}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return c, fmt.Errorf("%w: a line is longer than the limit of %d bytes", ErrInvalid, MaxEntrySize)
	}
	return c, lines.Err()
}

func newScanner(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, MaxEntrySize)
	return lines
}
