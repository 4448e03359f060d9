package migrations

import (
	"context"
	"database/sql"
	"fmt"
	"io/fs"

	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"
)

// ApplyPostgres brings a database up to Version, inside a transaction that
// excludes other writers. Goose's own runner would take a session's lock for
// that, which a pooler such as PgBouncer cannot keep. Each file runs whole, so
// none may have a Down section.
func ApplyPostgres(ctx context.Context, tx *sql.Conn) error {
	versions, err := database.NewStore(database.DialectPostgres, goose.DefaultTablename)
	if err != nil {
		return err
	}
	applied, err := latestVersion(ctx, tx, versions)
	if err != nil {
		return fmt.Errorf("migrating the database: %w", err)
	}
	names, err := fs.Glob(files, "postgres/*.sql")
	if err != nil {
		return err
	}
	for _, name := range names {
		version, err := goose.NumericComponent(name)
		if err != nil {
			return err
		}
		if version <= applied {
			continue
		}
		script, err := files.ReadFile(name)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, string(script)); err != nil {
			return fmt.Errorf("migrating the database to schema %d: %w", version, err)
		}
		if err := versions.Insert(ctx, tx, database.InsertRequest{Version: version}); err != nil {
			return err
		}
	}
	return nil
}

// latestVersion makes the table of versions if there is none.
func latestVersion(ctx context.Context, tx *sql.Conn, versions database.Store) (int64, error) {
	var exists bool
	if err := tx.QueryRowContext(ctx, "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)", versions.Tablename()).Scan(&exists); err != nil {
		return 0, err
	}
	if exists {
		return versions.GetLatestVersion(ctx, tx)
	}
	if err := versions.CreateVersionTable(ctx, tx); err != nil {
		return 0, err
	}
	return 0, versions.Insert(ctx, tx, database.InsertRequest{Version: 0})
}
