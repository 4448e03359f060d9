// Command logserver runs a capsulelog, and looks after its storage.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	"k8s.io/klog/v2"

	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/flagcheck"
	"github.com/capsulelog/capsulelog/internal/heap"
	"github.com/capsulelog/capsulelog/internal/version"
	"github.com/capsulelog/capsulelog/receipts"
)

type cli struct {
	Data       string `default:"data" placeholder:"DIR" help:"Folder for the keys, the fork guard and the default database (default: ${default})."`
	Database   string `placeholder:"URL" help:"A postgres:// URL, or the path of a SQLite file (default: DIR/log.db)."`
	Origin     string `placeholder:"NAME" help:"Name of a new log, such as example.com/log (default: a unique one)."`
	SigningKey string `placeholder:"FILE" help:"An existing log's private key, if it is not DIR/log.key."`
	LogKey     string `placeholder:"FILE" help:"The log's verifier key for what only reads, if it is not DIR/log.vkey."`

	LogLevel  slog.Level       `default:"info" placeholder:"LEVEL" help:"debug, info, warn or error."`
	LogFormat string           `default:"text" enum:"text,json" help:"text or json."`
	Version   kong.VersionFlag `env:"-" help:"Print the version."`

	Serve   serveCommand   `cmd:"" default:"withargs" help:"Serve the log, making a new one in an empty folder. This is the default."`
	Init    initCommand    `cmd:"" help:"Make a new log if there is none, and exit."`
	Backup  backupCommand  `cmd:"" help:"Write a checked copy of a SQLite log, which may be running."`
	Move    moveCommand    `cmd:"" help:"Copy a stopped SQLite log into PostgreSQL, check the copy, and retire the file."`
	Check   checkCommand   `cmd:"" help:"Check every stored entry, tile and head for damage."`
	Reindex reindexCommand `cmd:"" help:"Rebuild the search index from the entries."`

	CorrectClock correctClockCommand `cmd:"" help:"Log that the latest heads carry a wrong time, and go on at this machine's."`
}

func main() {
	heap.Pace(350 << 20)
	var c cli
	parser := kong.Must(&c, kong.Name("logserver"), kong.DefaultEnvars("CAPSULELOG"), kong.Vars{"version": "logserver " + version.String()},
		kong.Description("A transparency log for what AI agents did.\n\nExamples:\n\n"+
			"  logserver\n  logserver --data /var/lib/capsulelog --listen :443 --tls-cert cert.pem --tls-key key.pem\n"+
			"  logserver backup log-backup.db"))
	var command *kong.Context
	err := flagcheck.NoSecrets(os.Args[1:], os.Environ())
	if err == nil {
		command, err = parser.Parse(os.Args[1:])
	}
	if err == nil {
		err = flagcheck.Check(command)
	}
	if err == nil {
		err = c.run(command)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "logserver:", err)
		os.Exit(2)
	}
}

func (c *cli) run(command *kong.Context) (err error) {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if c.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handler))
	klog.SetSlogLogger(slog.Default()) // Tessera logs through klog

	folder := datadir.Folder{Dir: c.Data, Database: c.Database, KeyFile: c.SigningKey, Origin: c.Origin}
	if c.LogKey != "" {
		if folder.Config.Key, err = files.Parse(c.LogKey, receipts.ParseLogKey); err != nil && (c.Serve.ReadOnly || !os.IsNotExist(err)) {
			return err
		}
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	command.BindTo(ctx, (*context.Context)(nil))
	return command.Run(folder)
}
