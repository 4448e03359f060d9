// Package migrations holds the log's schema, for each dialect.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
)

const (
	// Version is the schema that this code writes.
	Version = 2
	// oldestReadable is the first schema that has everything that readers use.
	oldestReadable = 1
)

//go:embed sqlite/*.sql postgres/*.sql
var files embed.FS

// ApplySQLite brings a database up to Version.
func ApplySQLite(ctx context.Context, db *sql.DB) error {
	source, err := fs.Sub(files, "sqlite")
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(goose.DialectSQLite3, db, source)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrating the database: %w", err)
	}
	return Check(ctx, db)
}

func storedVersion(ctx context.Context, db *sql.DB) (version int64, err error) {
	err = db.QueryRowContext(ctx, "SELECT max(version_id) FROM goose_db_version").Scan(&version)
	return version, err
}

// Current reports whether a database is known to need no migration.
func Current(ctx context.Context, db *sql.DB) bool {
	version, err := storedVersion(ctx, db)
	return err == nil && version >= Version
}

// Check refuses a database whose schema this code cannot read.
func Check(ctx context.Context, db *sql.DB) error {
	if version, err := storedVersion(ctx, db); err != nil {
		return fmt.Errorf("the database holds no log: %w", err)
	} else if version > Version {
		return fmt.Errorf("the database is from a newer capsulelog (schema %d; this one knows %d): upgrade the program", version, Version)
	} else if version < oldestReadable {
		return fmt.Errorf("the database has schema %d, not %d: start a writing server first, to migrate it", version, Version)
	}
	return nil
}
