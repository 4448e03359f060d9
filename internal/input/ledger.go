package input

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/internal/files"
)

// sdkState matches what capsule-emit keeps beside a ledger's segments. None of
// it holds capsules.
var sdkState = regexp.MustCompile(`^(manifest\.json|capsule-emit-store\.json|lookup_config\.json|index\.sqlite3?(-wal|-shm|-journal)?|segments|checkpoints|payloads)$`)

// archive is the folder, among the segments, to which the SDK moves closed ones.
const archive = ".archived"

// Segments returns, in order, the files of a ledger that capsule-emit keeps as
// a folder, or nil if the folder is not one.
func Segments(folder string) Group {
	if !files.Exists(filepath.Join(folder, "manifest.json")) {
		return nil
	}
	folder = filepath.Join(folder, "segments")
	segments := append(segmentsIn(folder), segmentsIn(filepath.Join(folder, archive))...)
	slices.SortStableFunc(segments, func(a, b string) int { return strings.Compare(filepath.Base(a), filepath.Base(b)) })
	return segments
}

func segmentsIn(folder string) (segments Group) {
	if !isFolder(folder) {
		return nil
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".jsonl" {
			continue
		}
		path := filepath.Join(folder, entry.Name())
		// A dangling link stays, so that reading it says that a segment is missing.
		if mode, err := followedType(path, entry); err != nil || mode.IsRegular() {
			segments = append(segments, path)
		}
	}
	return segments
}

// addLedger takes a ledger's segments, and counts whatever else is in its
// folder and is not the SDK's own.
func (f *Found) addLedger(folder string, segments Group, entries []fs.DirEntry) {
	const why = "in a ledger's folder, but not one of its segments"
	f.Groups = append(f.Groups, segments)
	for _, entry := range entries {
		if !sdkState.MatchString(entry.Name()) && !ownState.MatchString(entry.Name()) {
			f.skip(filepath.Join(folder, entry.Name()), why)
		}
	}
	archived := filepath.Join(folder, "segments", archive)
	for _, folder := range []string{filepath.Dir(archived), archived} {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			wasRead := slices.Contains(segments, path) || path == archived && len(segmentsIn(path)) > 0
			if !wasRead && !strings.HasSuffix(path, ".manifest.json") {
				f.skip(path, why)
			}
		}
	}
}
