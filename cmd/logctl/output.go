package main

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// printf writes to standard output. Nothing in it can act on a terminal.
func (g *globals) printf(format string, args ...any) {
	fmt.Fprintln(g.out, inert.Text(fmt.Sprintf(format, args...)))
}

func warn(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "logctl:", inert.Text(fmt.Sprintf(format, args...)))
}

func encodeJSON[T any](v T, options ...json.Options) ([]byte, error) {
	data, err := json.Marshal(v, append(options, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))...)
	return []byte(inert.Lines(string(data)) + "\n"), err
}

func printJSON[T any](g *globals, v T, options ...json.Options) error {
	line, err := encodeJSON(v, options...)
	if err == nil {
		_, err = g.out.Write(line)
	}
	return err
}

// result prints a command's outcome as JSON or as a line for a person.
func result[T any](g *globals, v T, format string, args ...any) error {
	if g.JSON {
		return printJSON(g, v)
	}
	g.printf(format, args...)
	return nil
}

// replaceStatement writes over nothing but a statement of the same type, since
// CAPSULELOG_OUT may still name a key from another command.
func replaceStatement(path string, s *statement.Statement, mode os.FileMode) error {
	if !files.Exists(path) {
		return files.Replace(path, s.Encode(), mode, true)
	}
	target, err := regularTarget(path)
	if err != nil {
		return err
	}
	if old, err := files.Parse(target, statement.Parse); err != nil || old.ContentType != s.ContentType {
		return fmt.Errorf("%s exists already, and holds something else", path)
	}
	return files.Replace(target, s.Encode(), mode, true)
}

// regularTarget returns the regular file that an existing path leads to, so
// that replacing it replaces no link, pipe or device.
func regularTarget(path string) (string, error) {
	if _, err := files.Start(path, 0); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}
