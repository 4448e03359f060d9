// Package migrations holds the log's schema, for each dialect.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/lock"
)

const (
	// Version is the schema that this code writes.
	Version = 2
	// oldestReadable is the first schema that has everything that readers use.
	oldestReadable = 1
)

//go:embed sqlite/*.sql postgres/*.sql
var files embed.FS

// Apply brings a database up to Version. Servers that start together on
// PostgreSQL take turns.
func Apply(ctx context.Context, db *sql.DB, postgres bool) error {
	dialect, folder := goose.DialectSQLite3, "sqlite"
	var options []goose.ProviderOption
	if postgres {
		const pollSeconds, attempts = 1, 300
		locker, err := lock.NewPostgresSessionLocker(lock.WithLockTimeout(pollSeconds, attempts))
		if err != nil {
			return err
		}
		dialect, folder, options = goose.DialectPostgres, "postgres", append(options, goose.WithSessionLocker(locker))
	}
	source, err := fs.Sub(files, folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, source, options...)
	if err != nil {
		return err
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrating the database: %w", err)
	}
	return Check(ctx, db)
}

// Check refuses a database whose schema this code cannot read.
func Check(ctx context.Context, db *sql.DB) error {
	var version int64
	if err := db.QueryRowContext(ctx, "SELECT max(version_id) FROM goose_db_version").Scan(&version); err != nil {
		return fmt.Errorf("the database holds no log: %w", err)
	} else if version > Version {
		return fmt.Errorf("the database is from a newer capsulelog (schema %d; this one knows %d): upgrade the program", version, Version)
	} else if version < oldestReadable {
		return fmt.Errorf("the database has schema %d, not %d: start a writing server first, to migrate it", version, Version)
	}
	return nil
}
