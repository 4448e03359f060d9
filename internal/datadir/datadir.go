// Package datadir manages a server's data folder: its keys, its fork guard
// and, by default, its database.
package datadir

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// The files in a data folder.
const (
	PrivateKey  = "log.key"
	VerifierKey = "log.vkey"
	AdminKey    = "admin.jwk"
	SQLite      = "log.db"
	Guard       = "guard"

	// A new log's keys have this suffix until its entry 0 is committed.
	unfinished = ".new"
)

// Folder locates a log. Only Dir is required.
type Folder struct {
	Dir      string
	Database string // default: SQLite in Dir
	KeyFile  string // default: PrivateKey in Dir
	Origin   string // of a new log; default: a unique one
	// Config gives the rest of the log's configuration.
	Config log.Config
}

// Path returns the path of a file in the folder.
func (f Folder) Path(name string) string { return filepath.Join(f.Dir, name) }

// Source returns the database to open.
func (f Folder) Source() string { return cmp.Or(f.Database, f.Path(SQLite)) }

func (f Folder) keyFile() string { return cmp.Or(f.KeyFile, f.Path(PrivateKey)) }

// PublicKey reads the log's verifier key.
func (f Folder) PublicKey() (*receipts.LogKey, error) {
	if f.Config.Key != nil {
		return f.Config.Key, nil
	}
	return files.Parse(f.Path(VerifierKey), receipts.ParseLogKey)
}

// Writer returns the configuration that writes to an existing log.
func (f Folder) Writer() (log.Config, error) {
	config, err := f.withKey(f.keyFile())
	if source := f.Source(); err == nil && !sqldb.IsPostgres(source) && !files.Exists(source) {
		err = f.keyWithoutDatabase()
	}
	return config, err
}

func (f Folder) withKey(path string) (log.Config, error) {
	signer, err := files.Parse(path, receipts.ParseSigner)
	if err != nil {
		return log.Config{}, err
	} else if f.Origin != "" && f.Origin != signer.Key.Origin {
		return log.Config{}, fmt.Errorf("this log's origin is %q and cannot change", signer.Key.Origin)
	}
	config := f.Config
	config.Database, config.GuardFile, config.Key, config.Signer = f.Source(), f.Path(Guard), signer.Key, signer
	return config, os.MkdirAll(f.Dir, 0o700)
}

func (f Folder) keyWithoutDatabase() error {
	return fmt.Errorf("%s is a log's key, but its database is missing or empty; restore it, or check --database: "+
		"a second history under the same key would be a fork", f.keyFile())
}

func (f Folder) databaseWithoutKey() error {
	return fmt.Errorf("there is a log here, but %s is missing; restore it, or copy it from another server of this log", f.keyFile())
}

// OpenReadOnly opens a log without its private key.
func (f Folder) OpenReadOnly(ctx context.Context) (*register.Registrar, error) {
	key, err := f.PublicKey()
	if err != nil {
		return nil, fmt.Errorf("a read-only server needs the log's verifier key: %w", err)
	} else if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return nil, err
	}
	config := f.Config
	// Its own guard lets it share a folder with the writer of a SQLite log.
	config.Database, config.GuardFile, config.Key = f.Source(), f.Path(Guard+"-read-only"), key
	return f.openExisting(ctx, config, errors.New("the database holds no log"))
}

func (f Folder) openExisting(ctx context.Context, config log.Config, ifEmpty error) (*register.Registrar, error) {
	l, err := log.Open(ctx, config)
	if err != nil {
		return nil, err
	} else if l.Snapshot().Size == 0 {
		return nil, errors.Join(ifEmpty, l.Close())
	}
	r := register.New(l)
	if _, _, err := r.Policy(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return r, nil
}

// Open opens the log for writing. It makes a new one only if both the folder
// and the database are empty.
func (f Folder) Open(ctx context.Context) (r *register.Registrar, created bool, err error) {
	if created = f.KeyFile == "" && !files.Exists(f.keyFile()); created {
		if err := f.create(ctx); err != nil {
			return nil, false, err
		}
	}
	config, err := f.Writer()
	if err != nil {
		return nil, false, err
	}
	if r, err = f.openExisting(ctx, config, f.keyWithoutDatabase()); err != nil || files.Exists(f.Path(VerifierKey)) {
		return r, created, err
	} else if err := files.Replace(f.Path(VerifierKey), []byte(config.Key.String()+"\n"), 0o644, true); err != nil {
		return nil, false, errors.Join(err, r.Log.Close())
	}
	return r, created, nil
}

// create can be cut short anywhere: the next start finds the unfinished keys
// and carries on.
func (f Folder) create(ctx context.Context) (err error) {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(f.Path("create.lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	logKey, adminKey := f.Path(PrivateKey+unfinished), f.Path(AdminKey+unfinished)
	if files.Exists(f.keyFile()) {
		return nil // another process got there first
	} else if !files.Exists(logKey) {
		if err := f.generateKeys(logKey, adminKey); err != nil {
			return err
		}
	}

	config, err := f.withKey(logKey)
	if err != nil {
		return err
	}
	config.Witnesses = nil
	l, err := log.Open(ctx, config)
	if err == nil {
		err = errors.Join(addFirstPolicy(ctx, l, adminKey), l.Close())
	}
	if errors.Is(err, log.ErrWrongKey) {
		return errors.Join(f.databaseWithoutKey(), os.Remove(logKey), os.Remove(adminKey))
	} else if err != nil {
		return err
	}
	if err := os.Rename(adminKey, f.Path(AdminKey)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	} else if err := os.Rename(logKey, f.keyFile()); err != nil {
		return err
	}
	return files.SyncDir(f.Dir)
}

func (f Folder) generateKeys(logKey, adminKey string) error {
	if guard, _ := os.ReadFile(f.Path(Guard)); len(guard) > 0 || files.Exists(f.Path(VerifierKey)) || files.Exists(f.Path(AdminKey)) {
		return f.databaseWithoutKey()
	}
	private, err := receipts.GenerateKey(cmp.Or(f.Origin, "capsulelog/"+strings.ToLower(rand.Text()[:16])))
	if err != nil {
		return err
	}
	admin, err := keys.Generate(keys.EdDSA)
	if err != nil {
		return err
	}
	jwk, err := admin.PrivateJWK()
	if err != nil {
		return err
	} else if err := files.Replace(adminKey, append(jwk, '\n'), 0o600, true); err != nil {
		return err
	}
	return files.Replace(logKey, private, 0o600, true)
}

func addFirstPolicy(ctx context.Context, l *log.Log, adminKey string) error {
	if l.Snapshot().Size > 0 {
		return nil
	}
	admin, err := files.Parse(adminKey, keys.ParseSigner)
	if err != nil {
		return err
	}
	return register.New(l).Create(ctx, admin)
}
