package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/alecthomas/kong"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/flagcheck"
	"github.com/capsulelog/capsulelog/internal/view"
)

// reportFile is the name that --html gives.
type reportFile string

// target returns the file to write, if that would replace nothing but a report.
func (f reportFile) target() (string, error) {
	path := string(f)
	if !files.Exists(path) {
		_, err := os.Stat(filepath.Dir(path))
		return path, err
	}
	start, err := files.Start(path, view.ReportStartSize)
	if err != nil {
		return "", err
	}
	if len(start) > 0 && !view.IsReport(start) {
		return "", fmt.Errorf("%s exists already, and is not a report; give the report a name of its own", path)
	}
	return filepath.EvalSymlinks(path)
}

// clear removes an earlier report. It comes before any other work, so that a
// run that stops, even by kill -9, leaves nothing that passes for its result.
func (f reportFile) clear() error {
	if _, err := f.target(); err != nil {
		return err
	}
	info, err := os.Lstat(string(f))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err == nil && info.Mode().IsRegular() && os.Remove(string(f)) == nil {
		return nil
	}
	// A link has to stay, and so does a file in a folder that we cannot change.
	return os.Truncate(string(f), 0)
}

func (f reportFile) write(page []byte) error {
	path, err := f.target() // the name may have been taken since clear
	if err != nil {
		return err
	}
	return files.Replace(path, page, 0o600, true)
}

// clearReports is for a command line that was refused, and so never gets to
// verifyCommand.Run. Parsing may have stopped before it came to --html.
func clearReports(command *kong.Context) {
	names := flagcheck.Values(command.Args, "html")
	isVerify := slices.Contains(command.Args, "verify")
	if selected := command.Selected(); selected != nil {
		isVerify = selected.Name == "verify"
		if !isVerify {
			return
		}
	}
	if isVerify && len(names) == 0 {
		names = []string{os.Getenv("CAPSULELOG_HTML")}
	}
	for _, name := range names {
		if start, _ := files.Start(name, view.ReportStartSize); !view.IsReport(start) {
			continue
		}
		if err := reportFile(name).clear(); err != nil {
			warn("an earlier report is still there: %v", err)
		}
	}
}
