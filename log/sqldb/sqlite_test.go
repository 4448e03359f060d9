package sqldb

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestAStatErrorAfterOurOwnCheckpointIsNotFinal(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, path := t.Context(), filepath.Join(t.TempDir(), "log.db")
	db, err := Open(ctx, path, false)
	must(err)
	defer func() { must(db.Close()) }()
	write := func() error { return db.Write(ctx, func(*Tx) error { return nil }) }
	must(write())

	// This is where begin stands when its checkpoint has grown the file.
	s := db.dialect.(*sqlite)
	s.folded = true
	must(db.writer.script(ctx, "PRAGMA wal_checkpoint(PASSIVE)"))
	must(os.Rename(path, path+".away"))
	if err := write(); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("without the file: %v", err)
	}
	must(os.Rename(path+".away", path))
	must(write())

	must(os.Truncate(path, s.main.Size()+pageSize))
	if err := write(); !errors.Is(err, ErrReplaced) {
		t.Errorf("after a change that was not ours: %v", err)
	}
}
