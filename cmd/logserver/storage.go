package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/register"
)

type initCommand struct {
	CopySigningKey string `placeholder:"FILE" help:"Also write the log's private key here, for servers that must not see the admin key."`
}

func (c initCommand) Run(ctx context.Context, folder datadir.Folder) error {
	registrar, created, err := folder.Init(ctx)
	if err != nil {
		return err
	} else if created {
		welcome(folder, registrar, "")
	} else {
		fmt.Printf("Log %s exists already.\n", registrar.Log.Key().Origin)
	}
	return errors.Join(c.copySigningKey(folder), registrar.Log.Close())
}

// sqliteHeader starts every SQLite database.
const sqliteHeader = "SQLite format 3\x00"

type backupCommand struct {
	File string `arg:"" help:"The new file to write."`
}

func (c backupCommand) Run(ctx context.Context, folder datadir.Folder) error {
	key, err := folder.PublicKey()
	if err != nil {
		return err
	}
	// A copy that fails its check is moved to this name.
	if failed := c.File + ".failed"; files.Exists(failed) {
		if start, _ := files.Start(failed, int64(len(sqliteHeader))); string(start) != sqliteHeader {
			return fmt.Errorf("%s exists already, and is not a backup; move it, or choose another name", failed)
		}
	}
	tree, err := log.Backup(ctx, folder.Source(), c.File, key)
	if err == nil {
		fmt.Printf("Wrote and checked %s: %d entries, root %v.\nIt holds every tenant's statements, and no key.\n", c.File, tree.Size, tree.Root)
	}
	return err
}

type moveCommand struct {
	To string `arg:"" name:"url" help:"The postgres:// URL of an empty database."`
}

func (c moveCommand) Run(ctx context.Context, folder datadir.Folder) error {
	source := folder.Source()
	if sqldb.IsPostgres(source) || !sqldb.IsPostgres(c.To) {
		return errors.New("a log moves from a SQLite file (--database) to a postgres:// URL")
	}
	config, err := folder.Writer()
	if err != nil {
		return err
	}
	// If both copies stayed in use, they would be a fork.
	retired := source + ".moved"
	if files.Exists(retired) {
		return fmt.Errorf("%s exists already", retired)
	}
	tree, err := log.Copy(ctx, config, c.To)
	if errors.Is(err, sqldb.ErrCorrupt) {
		return fmt.Errorf("nothing was moved: %w", err)
	} else if err != nil {
		return fmt.Errorf("%w; if the copy was made, both now exist, so run this again before you serve either", err)
	} else if err := errors.Join(os.Rename(source, retired), files.SyncDir(filepath.Dir(source))); err != nil {
		return fmt.Errorf("the log was copied, but never serve %s again: %w", source, err)
	}
	fmt.Printf("Copied and checked %d entries, root %v.\nThe SQLite file is now %s. Start the server with --database.\n", tree.Size, tree.Root, retired)
	return nil
}

type checkCommand struct{}

func (checkCommand) Run(ctx context.Context, folder datadir.Folder) error {
	key, err := folder.PublicKey()
	if err != nil {
		return err
	}
	tree, err := log.Check(ctx, folder.Source(), key)
	if err != nil {
		return err
	}
	unproven, err := log.CheckUnchainedHeads(ctx, folder.Source(), register.HasLogTime)
	if err != nil {
		return err
	}
	fmt.Printf("All %d entries hash to the signed root %v, and the index is whole.\n", tree.Size, tree.Root)
	if unproven == 0 {
		fmt.Println("No head is missing.")
	} else {
		fmt.Printf("No head is known to be missing. Heads that cover several entries and do not name the head before: %d.\n"+
			"Whether the head just before one of those was lost, earlier than the upgrade to schema 2, cannot be known from the database.\n", unproven)
	}
	return nil
}

type reindexCommand struct{}

func (reindexCommand) Run(ctx context.Context, folder datadir.Folder) error {
	config, err := folder.Writer()
	if err != nil {
		return err
	}
	size, err := register.Reindex(ctx, config)
	if err == nil {
		fmt.Printf("Rebuilt the index of %d entries.\n", size)
	}
	return err
}
