// Package files reads and writes the files that people handle.
package files

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Text decodes text as its byte-order mark says, and otherwise leaves it alone.
func Text(r io.Reader) io.Reader { return transform.NewReader(r, unicode.BOMOverride(transform.Nop)) }

// Decode is Text for bytes that are already in memory.
func Decode(data []byte) ([]byte, error) {
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return decoded, err
}

// Parse reads and decodes a file, and names it in any error of parse.
func Parse[T any](path string, parse func([]byte) (T, error)) (v T, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return v, err
	}
	if data, err = Decode(data); err == nil {
		v, err = parse(data)
	}
	if err != nil {
		return v, fmt.Errorf("%s: %w", path, err)
	}
	return v, nil
}

// Start returns up to size bytes from the start of a file, to tell what writing
// there would replace. Anything but a regular file is an error.
func Start(path string, size int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would wait for its writer
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, size))
}

// Create writes a new file durably. It never replaces one.
func Create(path string, data []byte, mode os.FileMode) error {
	if err := write(path, data, mode, true); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Replace writes a file so that a reader sees the old content or the new.
// Durable also makes that survive a power cut, and is far slower.
func Replace(path string, data []byte, mode os.FileMode, durable bool) error {
	temporary := filepath.Join(filepath.Dir(path), fmt.Sprintf(".%016x.tmp", rand.Uint64())) // only has to differ
	if err := write(temporary, data, mode, durable); err != nil {
		return err
	} else if err := os.Rename(temporary, path); err != nil {
		return errors.Join(err, os.Remove(temporary))
	} else if durable {
		return SyncDir(filepath.Dir(path))
	}
	return nil
}

func write(path string, data []byte, mode os.FileMode, durable bool) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil && durable {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}

// SyncDir makes a folder's list of files durable. Windows has no such call.
func SyncDir(path string) error {
	if runtime.GOOS == "windows" {
		return nil
	}
	return syncOpened(os.Open(path))
}

// Sync makes a file's content durable.
func Sync(path string) error { return syncOpened(os.OpenFile(path, os.O_RDWR, 0)) }

func syncOpened(file *os.File, err error) error {
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// Exists reports whether a path may exist: only a clear "no" is false.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}
