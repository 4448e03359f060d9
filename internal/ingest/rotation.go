package ingest

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
)

var (
	packedSuffix = regexp.MustCompile(`\.(gz|bz2|zst|xz|lz4|lzma|lzo|br|zip|Z)$`)
	// numbering is a count or a date in a file's name.
	numbering = regexp.MustCompile(`[0-9]+([-_.:T][0-9]+)*Z?`)
	// rotationSuffix is what logrotate and its kind add to a name.
	rotationSuffix = regexp.MustCompile(`^[-_.]` + numbering.String() + `$`)
)

// timeSlack allows for tools and file systems that round a file's time.
const timeSlack = 2 * time.Second

// shape is what the names in one series of rotations have in common. A number
// in the ledger's own name stays, since it sets agent-1 apart from agent-2.
func (t *tail) shape(name string) string {
	mask := func(text string) string { return numbering.ReplaceAllString(text, "#") }
	name = packedSuffix.ReplaceAllString(name, "")
	base := filepath.Base(t.path)
	stem := strings.TrimSuffix(base, filepath.Ext(base))
	if before, after, found := strings.Cut(name, stem); found {
		return mask(before) + stem + mask(after)
	}
	if mask(name) == mask(base) {
		return name
	}
	return mask(name)
}

// current returns the ledger's own files: one, or an SDK's segments.
func (t *tail) current() (current []*ledgerFile, err error) {
	info, err := os.Stat(t.path)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []*ledgerFile{{path: t.path, info: info, role: named}}, nil
	}
	for _, path := range input.Segments(t.path) {
		info, err := os.Stat(path)
		if err != nil && !files.Exists(path) {
			return nil, errChanged
		}
		if err != nil {
			return nil, err
		}
		current = append(current, &ledgerFile{path: path, info: info, role: segment})
	}
	return current, nil
}

// list returns the files to read, oldest first, and apart from them the
// rotations from before the ledger was first followed.
func (t *tail) list() (list, earlier []*ledgerFile, err error) {
	current, err := t.current()
	if err != nil {
		return nil, nil, err
	}
	isNew := func(f *ledgerFile) bool {
		return !slices.ContainsFunc(current, f.sameAs) && !slices.ContainsFunc(list, f.sameAs)
	}
	for _, f := range t.rotations() {
		switch {
		case !isNew(f):
		case f.info.ModTime().Before(t.Since):
			earlier = append(earlier, f)
		default:
			list = append(list, f)
		}
	}
	for _, held := range t.held {
		info, err := held.Stat()
		if err != nil {
			continue // as on NFS, once another machine has deleted it
		}
		if f := (&ledgerFile{path: held.Name(), info: info, role: unlinked, content: held}); isNew(f) {
			list = append(list, f)
		}
	}
	slices.SortStableFunc(list, func(a, b *ledgerFile) int { return a.info.ModTime().Compare(b.info.ModTime()) })
	return append(list, current...), earlier, nil
}

// isRotation reports whether a name is the ledger's with a number or a date after it.
func (t *tail) isRotation(name string) bool {
	suffix, ok := strings.CutPrefix(packedSuffix.ReplaceAllString(name, ""), filepath.Base(t.path))
	return ok && rotationSuffix.MatchString(suffix)
}

// rotations returns the files that have a rotation's name, or one like a name
// under which the ledger has been found.
func (t *tail) rotations() (found []*ledgerFile) {
	home := filepath.Dir(filepath.Clean(t.path))
	found = regularFiles(home, t.isRotation)
	for _, known := range t.Shapes {
		folder, pattern := filepath.Split(known)
		found = append(found, regularFiles(filepath.Join(home, folder), func(name string) bool { return t.shape(name) == pattern })...)
	}
	// While a file is being compressed, the original is still there.
	return slices.DeleteFunc(found, func(f *ledgerFile) bool {
		original := packedSuffix.ReplaceAllString(f.path, "")
		_, err := os.Stat(original)
		return original != f.path && original != filepath.Clean(t.path) && err == nil && time.Since(f.info.ModTime()) < timeSlack
	})
}

// regularFiles finds nothing in a folder that cannot be listed. If the ledger
// went there, it is reported as lost.
func regularFiles(folder string, wanted func(name string) bool) (found []*ledgerFile) {
	entries, _ := os.ReadDir(filepath.Clean(folder))
	for _, entry := range entries {
		if !wanted(entry.Name()) {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			found = append(found, &ledgerFile{path: path, info: info, role: rotated})
		}
	}
	return found
}

// nearFolders returns the ledger's folder, and then those just below it.
func (t *tail) nearFolders() []string {
	home := filepath.Dir(filepath.Clean(t.path))
	folders := []string{home}
	entries, _ := os.ReadDir(home)
	for _, entry := range entries {
		folder := filepath.Join(home, entry.Name())
		if input.Segments(folder) != nil {
			folder = filepath.Join(folder, "segments")
		}
		if info, err := os.Stat(folder); err == nil && info.IsDir() {
			folders = append(folders, folder)
		}
	}
	return folders
}

// search looks for the file that a position belongs to under any name, in the
// near folders. If it finds it, list has it from then on, with the others of its series.
func (t *tail) search(at *position) (found bool) {
	for _, folder := range t.nearFolders() {
		for _, f := range regularFiles(folder, func(name string) bool { return filepath.Ext(name) != ".cose" }) {
			if !f.info.ModTime().Before(at.Newest.Modified.Add(-timeSlack)) && t.continues(f, at) {
				return t.adopt(f)
			}
		}
	}
	return false
}

// continues reports whether a file is the one that a position belongs to.
func (t *tail) continues(f *ledgerFile, at *position) bool {
	if at.Offset == 0 { // there was no content to know it by
		return at.Newest.Inode != 0 && inode(f.info) == at.Newest.Inode
	}
	err := f.open([]*position{at}, t.folder)
	f.close()
	return err == nil && f.at == at && !f.stale
}

// learnFolders finds the folders that rotations are moved to, by their names
// alone. A start needs that, since the ledger may have had no content when it was
// last seen. A folder with a file of the ledger's own name is another agent's.
func (t *tail) learnFolders() {
	for _, folder := range t.nearFolders()[1:] {
		if files.Exists(filepath.Join(folder, filepath.Base(t.path))) {
			continue
		}
		for _, f := range regularFiles(folder, t.isRotation) {
			t.learnShape(f)
		}
	}
}

// adopt reports whether list will now have more than before.
func (t *tail) adopt(f *ledgerFile) (news bool) {
	if modified := f.info.ModTime(); modified.Before(t.Since) {
		t.Since, news = modified, true
	}
	return !slices.ContainsFunc(t.rotations(), f.sameAs) && t.learnShape(f) || news
}

func (t *tail) learnShape(f *ledgerFile) (news bool) {
	folder, err := filepath.Rel(filepath.Dir(filepath.Clean(t.path)), filepath.Dir(f.path))
	shape := filepath.Join(folder, t.shape(filepath.Base(f.path)))
	if err != nil || slices.Contains(t.Shapes, shape) {
		return false
	}
	t.Shapes = append(t.Shapes, shape)
	return true
}
