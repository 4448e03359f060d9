// Command release builds the release archives, from the repository's root:
//
//	go run ./internal/release v1.2.3
package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/alecthomas/kong"
)

type release struct {
	Version string   `arg:"" help:"The version that the programs will report."`
	Out     string   `default:"dist" help:"Folder for the archives and SHA256SUMS."`
	Targets []string `default:"linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64" help:"Platforms, as GOOS/GOARCH."`
}

func main() {
	command := kong.Parse(new(release))
	command.FatalIfErrorf(command.Run())
}

func (r *release) Run() error {
	if err := os.MkdirAll(r.Out, 0o755); err != nil {
		return err
	}
	var sums []byte
	for _, target := range r.Targets {
		name, archive, err := r.build(target)
		if err != nil {
			return fmt.Errorf("%s: %w", target, err)
		} else if err := os.WriteFile(filepath.Join(r.Out, name), archive, 0o644); err != nil {
			return err
		}
		sums = fmt.Appendf(sums, "%x  %s\n", sha256.Sum256(archive), name)
		fmt.Println(filepath.Join(r.Out, name))
	}
	return os.WriteFile(filepath.Join(r.Out, "SHA256SUMS"), sums, 0o644)
}

func (r *release) build(target string) (name string, archive []byte, err error) {
	goos, goarch, _ := strings.Cut(target, "/")
	stage, err := os.MkdirTemp("", "capsulelog-release-")
	if err != nil {
		return "", nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(stage)) }()
	name = fmt.Sprintf("capsulelog_%s_%s_%s", r.Version, goos, goarch)
	folder := filepath.Join(stage, name)

	build := exec.Command("go", "build", "-trimpath", "-o", folder+string(filepath.Separator),
		"-ldflags", "-s -w -X github.com/capsulelog/capsulelog/internal/version.release="+r.Version, "./cmd/...")
	build.Env, build.Stderr = append(os.Environ(), "CGO_ENABLED=0", "GOOS="+goos, "GOARCH="+goarch), os.Stderr
	if err := build.Run(); err != nil {
		return "", nil, err
	}
	if err := copyShipped(".", folder); err != nil {
		return "", nil, err
	}

	var packed bytes.Buffer
	if goos == "windows" {
		w := zip.NewWriter(&packed)
		err = errors.Join(w.AddFS(os.DirFS(stage)), w.Close())
		return name + ".zip", packed.Bytes(), err
	}
	compressed := gzip.NewWriter(&packed)
	w := tar.NewWriter(compressed)
	err = errors.Join(w.AddFS(os.DirFS(stage)), w.Close(), compressed.Close())
	return name + ".tar.gz", packed.Bytes(), err
}

// shipped are the manual and what its commands use. They are named, since a checkout may also hold keys.
var shipped = []string{
	"README.md", "CHANGELOG.md", "LICENSE", "docs/*.md", "docs/images/*.png",
	"examples/ledger.jsonl", "examples/*/README.md", "examples/agent/agent.py",
	"python/pyproject.toml", "python/src/capsulelog/*.py", "python/src/capsulelog/py.typed",
}

func copyShipped(root, folder string) error {
	for _, pattern := range shipped {
		names, err := fs.Glob(os.DirFS(root), pattern)
		if err != nil || len(names) == 0 {
			return fmt.Errorf("nothing matches %s; run this from the repository's root", pattern)
		}
		for _, name := range names {
			if err := copyFile(filepath.Join(root, name), filepath.Join(folder, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func copyFile(from, to string) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	return os.WriteFile(to, data, 0o644)
}
