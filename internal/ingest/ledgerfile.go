package ingest

import (
	"compress/bzip2"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/capsulelog/capsulelog/receipts"
)

// ledgerFile is one file of a ledger, as one poll sees it.
type ledgerFile struct {
	path string
	info os.FileInfo
	role role

	at    *position // nil if nothing of it has been read
	stale bool      // it is a copy from before at was reached
	done  bool      // it has nothing more to read

	fault    string // why it could not be opened
	failedAt time.Time

	// content is open while there may be something to read.
	content *os.File
	size    int64
	packed  receipts.Hash // set if content is a temporary, unpacked copy
}

type role int

const (
	rotated  role = iota // it was the ledger, and has another name now
	unlinked             // it was the ledger, and is still open here
	segment
	named // it is at the followed path
)

func (f *ledgerFile) isCurrent() bool { return f.role == segment || f.role == named }

func (f *ledgerFile) isPacked() bool { return f.packed != receipts.Hash{} }

func (f *ledgerFile) sameAs(other *ledgerFile) bool { return os.SameFile(f.info, other.info) }

func (f *ledgerFile) unchangedSince(earlier *ledgerFile) bool {
	return f.sameAs(earlier) && f.info.Size() == earlier.info.Size() && f.info.ModTime().Equal(earlier.info.ModTime())
}

// open opens the file and finds its position. It unpacks into the folder scratch.
func (f *ledgerFile) open(positions []*position, scratch string) (err error) {
	if f.role != unlinked {
		if !f.info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a regular file", f.path)
		}
		if f.content, err = os.Open(f.path); err != nil {
			return err
		}
	}
	info, err := f.content.Stat()
	if err != nil {
		return err
	}
	if !os.SameFile(info, f.info) {
		return errChanged
	}
	f.info, f.size = info, info.Size()
	if f.role == rotated && packedSuffix.MatchString(f.path) {
		if err := f.unpack(positions, scratch); err != nil || f.done {
			return err
		}
	}
	return f.locate(positions)
}

func (f *ledgerFile) locate(positions []*position) (err error) {
	f.at, f.stale, err = locate(f.content, positions)
	if f.stale && f.isCurrent() { // it was cut back, and may have grown differently
		f.at, f.stale = nil, false
	}
	f.done = f.stale
	return err
}

// unpack swaps content for an unpacked copy, unless the file has been read before.
func (f *ledgerFile) unpack(positions []*position, scratch string) error {
	head, err := readRange(f.content, 0, markBytes)
	if err != nil {
		return err
	}
	packed := receipts.Hash(sha256.Sum256(fmt.Append(head, f.size)))
	if i := slices.IndexFunc(positions, func(p *position) bool { return p.Packed == packed && !p.rewind }); i >= 0 {
		f.at, f.done = positions[i], true
		return nil
	}
	plain, err := os.CreateTemp(scratch, unpackedPattern)
	if err != nil {
		return err
	}
	original := f.content
	defer original.Close()
	f.content, f.packed = plain, packed
	if f.size, err = decompress(plain, original, filepath.Ext(f.path)); err != nil {
		return fmt.Errorf("%s cannot be unpacked: %w", f.path, err)
	}
	return nil
}

const unpackedPattern = "*.unpacked"

func decompress(to io.Writer, from io.Reader, extension string) (int64, error) {
	switch extension {
	case ".gz":
		plain, err := gzip.NewReader(from)
		if err != nil {
			return 0, err
		}
		return io.Copy(to, plain)
	case ".bz2":
		return io.Copy(to, bzip2.NewReader(from))
	case ".zst":
		plain, err := zstd.NewReader(from)
		if err != nil {
			return 0, err
		}
		defer plain.Close()
		return io.Copy(to, plain)
	}
	return 0, errors.New("only gzip, bzip2 and zstd are read")
}

func (f *ledgerFile) close() {
	if f.content != nil && f.role != unlinked {
		f.content.Close()
		if f.isPacked() {
			_ = os.Remove(f.content.Name()) // or else the next start does
		}
	}
	f.content = nil
}
