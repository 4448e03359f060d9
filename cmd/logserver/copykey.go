package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
)

// copySigningKey never replaces a file, which may be another log's only key.
func (c initCommand) copySigningKey(folder datadir.Folder) error {
	if c.CopySigningKey == "" {
		return nil
	}
	key, err := os.ReadFile(cmp.Or(folder.KeyFile, folder.Path(datadir.PrivateKey)))
	if err != nil {
		return err
	}
	existing, err := os.ReadFile(c.CopySigningKey)
	if err == nil && !bytes.Equal(existing, key) {
		return fmt.Errorf("%s exists already, and may hold another key; move it away", c.CopySigningKey)
	}
	if !errors.Is(err, os.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(c.CopySigningKey), 0o700); err != nil {
		return err
	}
	return files.Replace(c.CopySigningKey, key, 0o600, true)
}
