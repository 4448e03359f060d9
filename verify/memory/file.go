package memory

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sort"

	"github.com/gofrs/flock"

	"github.com/capsulelog/capsulelog/internal/files"
)

// AppendFile adds an entry to the chain in a file, durably, and returns its
// seq. A new file needs a domain. It reads only the lines that the entry
// depends on, so it stays quick on a long chain; Replay checks the rest.
func AppendFile(path, domain string, e Entry) (seq uint64, err error) {
	lock := flock.New(path + ".lock")
	if err := lock.Lock(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}

	line, seq, err := (&chainFile{file: file, size: size}).nextLine(domain, e)
	if err != nil {
		return 0, err
	} else if _, err := file.Write(line); err != nil {
		return 0, errors.Join(err, file.Truncate(size)) // half a line would end the chain for good
	} else if err := file.Sync(); err != nil || size > 0 {
		return seq, err
	}
	return seq, files.SyncDir(filepath.Dir(path))
}

// chainFile finds entries by bisection, since their seq rises with their offset.
type chainFile struct {
	file io.ReaderAt
	size int64
	err  error // the first line that could not be read
}

// nextLine returns the bytes that append an entry, and its seq.
func (f *chainFile) nextLine(domain string, e Entry) (line []byte, seq uint64, err error) {
	var last Entry
	f.search(func(found Entry) bool {
		last = found
		return false
	})
	first, _ := f.entryFrom(0)
	if f.err != nil {
		return nil, 0, f.err
	} else if last.Seq > 0 && domain != "" && domain != first.Domain {
		return nil, 0, fmt.Errorf("the file holds domain %q, not %q", first.Domain, domain)
	}

	seq = last.Seq + 1
	if line, err = e.seal(seq, domain); err == nil {
		e, _, err = parseEntry(line)
	}
	if err == nil {
		err = e.check(seq, f.isWrite)
	}
	if f.err != nil {
		return nil, 0, f.err
	} else if err != nil {
		return nil, 0, err
	}
	if final := []byte{'\n'}; f.size > 0 {
		if _, err = f.file.ReadAt(final, f.size-1); final[0] != '\n' {
			line = append([]byte{'\n'}, line...)
		}
	}
	return line, seq, err
}

func (f *chainFile) isWrite(seq uint64) bool {
	e, _ := f.entryFrom(f.search(func(e Entry) bool { return e.Seq >= seq }))
	return e.Seq == seq && e.Kind == Write
}

// search returns an offset from which the first entry that fits comes next. If
// none does, the last entry is the last that it tries.
func (f *chainFile) search(fits func(Entry) bool) int64 {
	return int64(sort.Search(int(f.size), func(offset int) bool {
		e, found := f.entryFrom(int64(offset))
		return !found || fits(e)
	}))
}

// entryFrom returns the first entry whose line starts at or after an offset.
func (f *chainFile) entryFrom(offset int64) (e Entry, found bool) {
	lines := newScanner(io.NewSectionReader(f.file, max(offset-1, 0), f.size))
	if offset > 0 {
		lines.Scan() // the rest of the line that holds the byte before
	}
	for f.err == nil && lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		e, _, err := parseEntry(line)
		if err != nil {
			f.err = fmt.Errorf("%w: the first line from byte %d on: %w", ErrInvalid, offset, err)
		}
		return e, err == nil
	}
	if f.err == nil {
		f.err = lines.Err()
	}
	return e, false
}
