package ingest

import (
	"bytes"
	"crypto/sha256"
	"encoding/json/jsontext"
	"errors"
	"io"
	"os"
	"time"

	"github.com/capsulelog/capsulelog/receipts"
)

const (
	readAtOnce = 16 << 20
	// markBytes are hashed at each end of what has been read.
	markBytes = 1024
)

// position is how far one file of a ledger has been read. It knows the file by
// its content, which outlasts renaming, copying and compression.
type position struct {
	Offset int64         `json:"offset"`
	Lines  int           `json:"lines"`
	Head   receipts.Hash `json:"head,omitzero"` // of the first bytes
	Mark   receipts.Hash `json:"mark"`          // of the bytes before Offset
	// Packed knows a compressed copy that has been read, which saves unpacking it again.
	Packed receipts.Hash `json:"packed,omitzero"`
	// Torn is the size at which the file's unfinished last line was passed on.
	Torn   int64 `json:"torn,omitzero"`
	Memory bool  `json:"memory,omitzero"`
	// Newest is set for the file that the agent was last seen to write to.
	Newest *sighting `json:"newest,omitzero"`

	rewind bool // the next read starts at the top
}

type sighting struct {
	Path     string    `json:"path"`
	Modified time.Time `json:"modified"`
	Inode    uint64    `json:"inode"` // all that an empty file can be known by
}

// errChanged means that a file was rewritten in the middle of a poll.
var errChanged = errors.New("the file changed while it was read")

// readRange returns fewer bytes if the file ends first.
func readRange(file *os.File, from, to int64) ([]byte, error) {
	data := make([]byte, max(to-from, 0))
	n, err := file.ReadAt(data, from)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// locate returns the furthest position that a file continues. Failing that, it
// returns one of which the file is an earlier copy, as stale, or else nil.
func locate(file *os.File, positions []*position) (at *position, stale bool, err error) {
	head, err := readRange(file, 0, markBytes)
	if err != nil {
		return nil, false, err
	}
	var longer *position
	for _, p := range positions {
		sameHead := sha256.Sum256(head[:min(p.Offset, int64(len(head)))]) == p.Head
		if p.Offset == 0 || !sameHead && p.Head != (receipts.Hash{}) {
			continue
		}
		mark, err := readRange(file, max(p.Offset-markBytes, 0), p.Offset)
		switch {
		case err != nil:
			return nil, false, err
		case sha256.Sum256(mark) == p.Mark && (at == nil || p.Offset > at.Offset):
			at = p
		case sameHead && int64(len(mark)) < min(p.Offset, markBytes):
			longer = p
		}
	}
	if at != nil {
		return at, false, nil
	}
	return longer, longer != nil, nil
}

// next returns the whole lines after a position in a file of some size, and the
// position after them. If there are none, text is the unfinished last line.
// A last line that lacks only its newline is whole, unless needsNewline.
func (p position) next(file *os.File, size int64, needsNewline bool) (text []byte, after position, err error) {
	// The mark and the new bytes come from one read, so they are of one file.
	from := max(p.Offset-markBytes, 0)
	data, err := readRange(file, from, min(size, p.Offset+readAtOnce))
	if err != nil {
		return nil, p, err
	}
	start := int(p.Offset - from)
	if p.Offset > 0 && (len(data) < start || sha256.Sum256(data[:start]) != p.Mark) {
		return nil, p, errChanged
	}
	fresh := data[start:]
	hole := 0
	if p.Lines == 0 {
		// A writer that keeps its offset across a truncation leaves zeros before its lines.
		hole = len(fresh) - len(bytes.TrimLeft(fresh, "\x00"))
	}
	end := max(bytes.LastIndexByte(fresh, '\n')+1, hole)
	rest := jsontext.Value(fresh[end:])
	if !needsNewline && rest.Kind() == '{' && rest.IsValid() || len(rest) >= readAtOnce {
		end = len(fresh) // whole, or too long to ever be a capsule
	}
	if end == 0 {
		return fresh, p, nil
	}
	after = p
	after.Offset += int64(end)
	after.Lines += bytes.Count(fresh[:end], []byte("\n"))
	after.Mark = sha256.Sum256(data[max(start+end-markBytes, 0) : start+end])
	if from == 0 {
		after.Head = sha256.Sum256(data[:min(after.Offset, markBytes)])
	}
	return fresh[hole:end], after, nil
}
