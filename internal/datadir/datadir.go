// Package datadir manages a server's data folder: its keys, its fork guard
// and, by default, its database.
package datadir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
)

// The files in a data folder.
const (
	PrivateKey     = "log.key"
	VerifierKey    = "log.vkey"
	AdminKey       = "admin.jwk"
	AdminPublicKey = "admin.pub.jwk"
	SQLite         = "log.db"
	Guard          = "guard"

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
	signer, err := files.Parse(path, f.parseSigner)
	if err != nil {
		return log.Config{}, err
	} else if f.Origin != "" && f.Origin != signer.Key.Origin {
		return log.Config{}, fmt.Errorf("this log's origin is %q and cannot change", signer.Key.Origin)
	}
	config := f.Config
	config.Database, config.GuardFile, config.Key, config.Signer = f.Source(), f.Path(Guard), signer.Key, signer
	return config, os.MkdirAll(f.Dir, 0o700)
}

// parseSigner takes the origin from the verifier key, unless the file is a log.key.
func (f Folder) parseSigner(data []byte) (*receipts.Signer, error) {
	if receipts.IsSignerFile(data) {
		return receipts.ParseSigner(data)
	}
	key, err := f.PublicKey()
	if err != nil || key.Origin == "" {
		return nil, errors.New("not a log's private key as log.key holds it; one in another form takes the log's log.vkey too, for the origin")
	}
	return key.ParseSigner(data)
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

// Open opens the log for writing, as Init does, and puts it under today's admission rules.
func (f Folder) Open(ctx context.Context) (r *register.Registrar, created bool, err error) {
	if r, created, err = f.Init(ctx); err != nil {
		return nil, false, err
	}
	config, err := f.Writer()
	if err == nil {
		err = r.Upgrade(ctx, config.Signer)
	}
	if err != nil {
		return nil, false, errors.Join(err, r.Log.Close())
	}
	return r, created, nil
}
