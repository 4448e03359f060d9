package sqldb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"

	"github.com/gofrs/flock"
	driver "modernc.org/sqlite"
	codes "modernc.org/sqlite/lib"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/migrations"
)

const (
	// Large pages waste less around statements of one or two kilobytes.
	pageSize = 16 << 10
	// checkpointBytes is about how far the write-ahead log grows before it is
	// folded into the database file.
	checkpointBytes = 16 << 20
)

// sqlite allows one writing process, and notices if anything else touches the
// files: SQLite itself would go on writing to a file that has been replaced.
type sqlite struct {
	path      string
	lock      *flock.Flock // nil when read-only
	main, wal os.FileInfo  // as this process last left them
	unfolded  int
	// folded is set from a checkpoint until the file that it left has been seen.
	folded bool
}

func openSQLite(ctx context.Context, path string, readOnly bool) (_ *DB, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if target, err := filepath.EvalSymlinks(path); err == nil { // SQLite keeps its other files beside the target
		path = target
	}
	s := &sqlite{path: path}
	options := url.Values{"_pragma": {"busy_timeout(10000)", "cache_size(-6000)"}}
	if readOnly {
		options.Set("mode", "ro")
		_, err = os.Stat(path)
	} else {
		// A new connection must not make an empty file while the real one is away.
		options.Set("mode", "rw")
		// Checkpoints are run by begin, so that it knows when the file may change.
		options["_pragma"] = append(options["_pragma"], "synchronous(FULL)", "fullfsync(1)", "wal_autocheckpoint(0)")
		err = s.create()
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	location := url.URL{Scheme: "file", Path: "/" + filepath.ToSlash(path), RawQuery: options.Encode()}
	pool, err := sql.Open("sqlite", location.String())
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	connections := runtime.GOMAXPROCS(0) + 2
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	db := &DB{Shared: readOnly, pool: pool, dialect: s}
	if readOnly {
		err = migrations.Check(ctx, pool)
	} else if _, err = pool.ExecContext(ctx, fmt.Sprintf("PRAGMA page_size = %d; PRAGMA journal_mode = WAL", pageSize)); err == nil {
		if err = migrations.ApplySQLite(ctx, pool); err == nil {
			// A killed process may have written a commit that it never synced.
			err = errors.Join(files.Sync(path+"-wal"), s.remember())
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return db, nil
}

// create takes the writer's lock, and makes the file private if it is new.
func (s *sqlite) create() error {
	s.lock = flock.New(s.path + ".lock")
	if locked, err := s.lock.TryLock(); err != nil {
		return err
	} else if !locked {
		return fmt.Errorf("%s is in use by another process", s.path)
	}
	// Closing any descriptor of a file drops the process's locks on it, so an
	// existing one is never opened here.
	file, err := os.OpenFile(s.path, os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return file.Close()
}

func (s *sqlite) remember() (err error) {
	if s.main, err = os.Stat(s.path); err == nil {
		s.wal, err = os.Stat(s.path + "-wal")
	}
	return err
}

// untouched returns ErrReplaced only for files that it has seen to differ. If it
// cannot see them, they may be back as they were, so that error is not final.
func (s *sqlite) untouched() error {
	main, mainErr := os.Stat(s.path)
	wal, walErr := os.Stat(s.path + "-wal")
	if mainErr == nil && !s.isOurMain(main) || walErr == nil && !sameOrGrown(wal, s.wal) {
		return fmt.Errorf("%s: %w", s.path, ErrReplaced)
	}
	if err := cmp.Or(mainErr, walErr); err != nil {
		return fmt.Errorf("nothing is written until the database's files are found unchanged: %w", err)
	}
	s.main, s.wal, s.folded = main, wal, false
	return nil
}

// isOurMain allows the database file to change only by our own checkpoint.
func (s *sqlite) isOurMain(now os.FileInfo) bool {
	unwritten := now.Size() == s.main.Size() && now.ModTime().Equal(s.main.ModTime())
	return sameOrGrown(now, s.main) && (unwritten || s.folded)
}

func sameOrGrown(now, before os.FileInfo) bool {
	return os.SameFile(now, before) && now.Size() >= before.Size()
}

func (s *sqlite) rewrite(query string) string { return query }

// The driver starts a goroutine for each query that can be cancelled, which
// costs more than most of these queries do.
func (s *sqlite) context(context.Context) (context.Context, context.CancelFunc) {
	return context.Background(), func() {}
}

func (s *sqlite) begin(ctx context.Context, tx *Tx) error {
	if err := s.untouched(); err != nil {
		return err
	}
	if s.unfolded > checkpointBytes {
		s.unfolded, s.folded = 0, true
		err := tx.script(ctx, "PRAGMA wal_checkpoint(PASSIVE)")
		if err := errors.Join(s.untouched(), err); err != nil {
			return err
		}
	}
	return tx.Exec(ctx, "BEGIN IMMEDIATE")
}

func (s *sqlite) insert(ctx context.Context, tx *Tx, table *Table, rows [][]any) error {
	s.unfolded += pageSize
	for _, row := range rows {
		for _, value := range row {
			if blob, ok := value.([]byte); ok {
				s.unfolded += len(blob)
			}
		}
	}
	return tx.insertEach(ctx, table, rows)
}

func (s *sqlite) commit(ctx context.Context, tx *Tx) error {
	if err := tx.Exec(ctx, "COMMIT"); err != nil {
		s.unfolded += checkpointBytes / 4 // on a full disk, folding frees the log for reuse
		return err
	}
	return s.untouched()
}

func (s *sqlite) damaged(err error) bool {
	failure, ok := errors.AsType[*driver.Error](err)
	return ok && failure.Code()&0xff == codes.SQLITE_CORRUPT // the upper bits refine it
}

// SQLite has often rolled back by itself already.
func (s *sqlite) recover() bool { return true }

func (s *sqlite) close() error {
	if s.lock == nil {
		return nil
	}
	return s.lock.Unlock()
}

// Backup writes a consistent copy of a SQLite database to a new file.
func (db *DB) Backup(ctx context.Context, path string) error {
	if _, ok := db.dialect.(*sqlite); !ok {
		return errors.New("only a SQLite log is backed up this way; use pg_dump or pg_basebackup")
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = db.pool.ExecContext(ctx, "VACUUM INTO ?", path); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
