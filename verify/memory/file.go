package memory

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/gofrs/flock"
)

// AppendFile adds an entry to the chain in a file, durably, and returns its
// seq. A new file needs a domain. It parses only the lines that the entry
// depends on, so it stays quick on a long chain; Replay checks the rest.
func AppendFile(path, domain string, e Entry) (seq uint64, err error) {
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()

	wanted := append([]uint64{1, e.Write}, e.InfluencedBy...)
	slices.Sort(wanted)
	earlier := map[uint64]Entry{}
	var last []byte
	lines := newScanner(file)
	for lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		seq, last = seq+1, append(last[:0], line...)
		if _, isWanted := slices.BinarySearch(wanted, seq); isWanted {
			if earlier[seq], _, err = parseEntry(line); err != nil {
				return 0, fmt.Errorf("%w: entry %d: %w", ErrInvalid, seq, err)
			}
		}
	}
	if err := lines.Err(); err != nil {
		return 0, err
	}
	if tail, _, err := parseEntry(last); seq > 0 && (err != nil || tail.Seq != seq) {
		return 0, fmt.Errorf("%w: the last line is not a whole entry with seq %d", ErrInvalid, seq)
	} else if seq > 0 && domain != "" && domain != earlier[1].Domain {
		return 0, fmt.Errorf("the file holds domain %q, not %q", earlier[1].Domain, domain)
	}

	line, err := e.seal(seq+1, domain)
	if err == nil {
		e, _, err = parseEntry(line)
	}
	if err == nil {
		err = e.check(seq+1, func(n uint64) bool { return earlier[n].Kind == Write })
	}
	if err != nil {
		return 0, err
	}
	if info, err := file.Stat(); err == nil && info.Size() > 0 {
		var final [1]byte
		if _, err := file.ReadAt(final[:], info.Size()-1); err != nil || final[0] != '\n' {
			line = append([]byte{'\n'}, line...)
		}
	}
	if _, err := file.Write(line); err != nil {
		return 0, err
	}
	return seq + 1, file.Sync()
}
