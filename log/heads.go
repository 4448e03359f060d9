package log

import (
	"context"
	"database/sql"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/migrations"
	"github.com/capsulelog/capsulelog/receipts"
)

// Head is a signed tree, in both of its forms.
type Head struct {
	receipts.Head
	Checkpoint []byte
}

func (h *Head) checkSignature(key *receipts.LogKey) error {
	if tree, err := key.OpenCheckpoint(h.Checkpoint); err != nil || tree != h.Tree {
		return ErrWrongKey
	}
	return nil
}

// previousSize returns the size of the head before, or nil if this one does not sign it.
func (h *Head) previousSize() (*uint64, error) {
	header, err := receipts.Parse(h.InclusionReceipt(0, nil))
	if err != nil {
		return nil, fmt.Errorf("%w: the head of size %d: %w", sqldb.ErrCorrupt, h.Size, err)
	}
	return header.PreviousSize, nil
}

// checkFirstFor keeps a head from standing in for a lost one, which would change an entry's time.
func (h *Head) checkFirstFor(position uint64) error {
	if h.Size == position+1 {
		return nil
	}
	previous, err := h.previousSize()
	if previous != nil && *previous > position {
		return missingHead(*previous)
	}
	return err
}

// FirstHead returns the first head that covers a position. Its time is the
// entry's, and it gives the entry's first receipt.
func (s *Snapshot) FirstHead(ctx context.Context, position uint64) (*Head, error) {
	if position >= s.Size {
		return nil, ErrNotFound
	} else if position >= s.newFrom {
		return s.Head, nil
	} else if head := s.log.heads.first(position); head != nil {
		return head, nil
	}
	heads, err := readHeads(ctx, s.log.db, "WHERE size > ? ORDER BY size LIMIT 1", int64(position))
	if err != nil {
		return nil, err
	} else if len(heads) == 0 || heads[0].Size > s.Size {
		return nil, fmt.Errorf("%w: no head covers entry %d", sqldb.ErrCorrupt, position)
	}
	if err := heads[0].checkFirstFor(position); err != nil {
		return nil, err
	}
	s.log.heads.add(position, heads[0])
	return heads[0], nil
}

// FirstHeads is FirstHead for each position in [from, to).
func (s *Snapshot) FirstHeads(ctx context.Context, from, to uint64) ([]*Head, error) {
	if from >= to || to > s.Size {
		return nil, ErrNotFound
	}
	return firstHeads(ctx, s.log.db, from, to)
}

// HeadAt returns the head of exactly the given size, or ErrNotFound.
func (s *Snapshot) HeadAt(ctx context.Context, size uint64) (*Head, error) {
	head, err := s.FirstHead(ctx, size-1)
	if err == nil && head.Size != size {
		return nil, ErrNotFound
	}
	return head, err
}

var headsTable = sqldb.Table{Name: "heads", Columns: []string{"size", "root", "signed_at", "protected", "signature", "checkpoint", "checksum", "writer_schema"}}

func (h *Head) checksum() int64 {
	return sqldb.Checksum(h.Size, h.Root[:], binary.BigEndian.AppendUint64(nil, uint64(h.Time.Unix())), h.Protected, h.Signature, h.Checkpoint)
}

func (h *Head) row() []any {
	return []any{int64(h.Size), h.Root[:], h.Time.Unix(), h.Protected, h.Signature, h.Checkpoint, h.checksum(), int64(migrations.Version)}
}

// readHeads returns the heads that the rest of a query selects.
func readHeads(ctx context.Context, db sqldb.Reader, rest string, args ...any) (heads []*Head, err error) {
	err = db.Each(ctx, func(rows *sql.Rows) error {
		h := new(Head)
		var root sql.RawBytes
		var signedAt, checksum int64
		if err := rows.Scan(&h.Size, &root, &signedAt, &h.Protected, &h.Signature, &h.Checkpoint, &checksum); err != nil {
			return err
		}
		copy(h.Root[:], root)
		if h.Time = time.Unix(signedAt, 0).UTC(); h.checksum() != checksum {
			return fmt.Errorf("%w: the head of size %d", sqldb.ErrCorrupt, h.Size)
		}
		heads = append(heads, h)
		return nil
	}, "SELECT size, root, signed_at, protected, signature, checkpoint, checksum FROM heads "+rest, args...)
	return heads, err
}

// readLatestHead returns a head of size 0 if there is none.
func readLatestHead(ctx context.Context, db sqldb.Reader) (*Head, error) {
	heads, err := readHeads(ctx, db, "ORDER BY size DESC LIMIT 1")
	if err != nil || len(heads) == 0 {
		return new(Head), err
	}
	return heads[0], nil
}

// firstHeads returns, for each position in [from, to), the first head that covers it.
func firstHeads(ctx context.Context, db sqldb.Reader, from, to uint64) ([]*Head, error) {
	heads, err := readHeads(ctx, db, "WHERE size > ? AND size <= (SELECT min(size) FROM heads WHERE size >= ?) ORDER BY size", int64(from), int64(to))
	if err != nil {
		return nil, err
	}
	first := make([]*Head, 0, to-from)
	for _, head := range heads {
		if err := head.checkFirstFor(from + uint64(len(first))); err != nil {
			return nil, err
		}
		for from+uint64(len(first)) < min(head.Size, to) {
			first = append(first, head)
		}
	}
	if next := from + uint64(len(first)); next < to {
		return nil, fmt.Errorf("%w: no head covers entry %d", sqldb.ErrCorrupt, next)
	}
	return first, nil
}
