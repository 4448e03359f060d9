package input

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// extensions are those of the files that are read from a folder.
var extensions = []string{".cose", ".cbor", ".json", ".jsonl", ".ndjson"}

// ownState matches the hidden files and folders that logctl keeps beside its receipts.
var ownState = regexp.MustCompile(`^\.(follow(ing)?-[0-9a-f]{16}|[0-9a-f]{16}\.tmp)$`)

// Skipped is something in a folder that was not read.
type Skipped struct{ Path, Why string }

func (s Skipped) String() string { return s.Path + ": " + s.Why }

// Found is what the paths that a user names turn out to hold.
type Found struct {
	// Groups includes what is missing or closed to us, for its reader to report.
	Groups  []Group
	Skipped []Skipped

	// visited has the resolved path of each folder, and whether it holds any input.
	visited map[string]bool
}

// Find is Add for each path. It stops at the first error.
func Find(paths []string) (*Found, error) {
	found := new(Found)
	for _, path := range paths {
		if err := found.Add(path); err != nil {
			return nil, err
		}
	}
	return found, nil
}

// Add expands a path: "-" is standard input, and a folder gives the statements
// and JSON files below it, through symbolic links too. An SDK's ledger folder
// is one group. A folder is read once, however many paths lead to it.
func (f *Found) Add(path string) error {
	if path == "-" || !isFolder(path) {
		f.Groups = append(f.Groups, Group{path})
		return nil
	}
	if f.visited == nil {
		f.visited = map[string]bool{}
	}
	before := len(f.Skipped)
	if f.addFolder(path, "") {
		return nil
	}
	err := fmt.Errorf("%s: the folder has no .json, .jsonl, .cose or .cbor files", path)
	if skipped := f.Skipped[before:]; len(skipped) > 0 {
		err = fmt.Errorf("%w; %d skipped, such as %v", err, len(skipped), skipped[0])
	}
	return err
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (f *Found) skip(path, why string) { f.Skipped = append(f.Skipped, Skipped{path, why}) }

// addFolder reports whether a folder holds any input. parent is the resolved
// path of the folder in which it was found.
func (f *Found) addFolder(path, parent string) (hasInput bool) {
	resolved, err := resolve(path)
	if err != nil {
		f.Groups = append(f.Groups, Group{path})
		return true
	}
	if hasInput, visited := f.visited[resolved]; visited {
		return hasInput
	}
	// Following it would take in everything around the folder that was named.
	if strings.HasPrefix(parent, strings.TrimSuffix(resolved, separator)+separator) {
		f.skip(path, "a link to a folder above it")
		return false
	}
	f.visited[resolved] = false
	defer func() { f.visited[resolved] = hasInput }()

	entries, err := os.ReadDir(path)
	if err != nil {
		f.Groups = append(f.Groups, Group{path})
		return true
	}
	if segments := Segments(path); segments != nil {
		f.addLedger(path, segments, entries)
		return true
	}
	for _, entry := range entries {
		if f.addEntry(filepath.Join(path, entry.Name()), entry, resolved) {
			hasInput = true
		}
	}
	return hasInput
}

// addEntry reports whether an entry of a folder is, or holds, any input.
func (f *Found) addEntry(path string, entry fs.DirEntry, parent string) bool {
	if strings.HasPrefix(entry.Name(), ".") {
		if !ownState.MatchString(entry.Name()) {
			f.skip(path, "hidden")
		}
		return false
	}
	namedAsInput := slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
	mode, err := followedType(path, entry)
	switch {
	case err != nil && !namedAsInput && !errors.Is(err, fs.ErrPermission):
		f.skip(path, "a link that leads nowhere")
	case err != nil, mode.IsRegular() && namedAsInput:
		f.Groups = append(f.Groups, Group{path})
		return true
	case mode.IsDir():
		return f.addFolder(path, parent)
	case mode.IsRegular():
		f.skip(path, "its extension is none of "+strings.Join(extensions, " "))
	default:
		f.skip(path, "not a regular file") // reading a pipe or a device may never end
	}
	return false
}

const separator = string(filepath.Separator)

// followedType returns the type of an entry, or of what it links to.
func followedType(path string, entry fs.DirEntry) (fs.FileMode, error) {
	if entry.IsDir() || entry.Type().IsRegular() {
		return entry.Type(), nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Mode().Type(), nil
}

// resolve returns the one name that a folder has without links.
func resolve(path string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	here, err := os.Getwd()
	if err != nil {
		return "", err
	}
	here, err = filepath.EvalSymlinks(here)
	return filepath.Join(here, path), err
}
