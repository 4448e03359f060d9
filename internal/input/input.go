// Package input finds the capsules and statements in the files that a user
// names, however those files were saved.
package input

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/sign1"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/verify/trace"
)

// maxItem is the largest statement or JSON value that is read: the largest
// that a log admits, with room for receipts.
const maxItem = statement.MaxPolicySize + 64<<10

// Kind says what a Source holds.
type Kind int

// The kinds. A Capsule stands alone; a Ledger is the store for its capsules.
const (
	Statement Kind = iota
	Capsule
	Ledger
	Delegation
	Trace
	Evidence
)

// Item is one capsule, statement or record.
type Item struct {
	File string
	Line int // 0 in a binary file
	Data []byte
}

func (i Item) String() string {
	if i.Line == 0 {
		return i.File
	}
	return fmt.Sprintf("%s:%d", i.File, i.Line)
}

// Source is the content of one file, or of the files of one ledger.
type Source struct {
	Kind  Kind
	Items []Item
}

// Group is the files that make up a Source.
type Group []string

// ReadFile returns a file's bytes, or standard input's for "-".
func ReadFile(path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(os.Stdin)
	}
	return os.ReadFile(path)
}

// Rereader returns Read as a function that may be called again. Only what cannot
// be read twice, such as a pipe, is kept in memory for that.
func (g Group) Rereader() func() (*Source, error) {
	if info, err := os.Stat(g[0]); g[0] != "-" && err == nil && info.Mode().IsRegular() {
		return g.Read
	}
	return sync.OnceValues(g.Read)
}

// Read reads a group. A value that is not valid JSON is still an Item, for the
// verifier to name its fault, so that one bad line does not hide the others.
func (g Group) Read() (*Source, error) {
	source := &Source{Kind: Capsule}
	for _, path := range g {
		data, err := ReadFile(path)
		if err != nil {
			return nil, err
		}
		if path == "-" {
			path = "(standard input)"
		}
		extension := strings.ToLower(filepath.Ext(path))
		namedAsStatement := extension == ".cose" || extension == ".cbor"
		if len(g) == 1 && (sign1.Sniff(data) || namedAsStatement && len(data) > 0) {
			source.Kind, source.Items = Statement, []Item{{File: path, Data: data}}
			break
		} else if data, err = files.Decode(data); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		source.Items = append(source.Items, Split(path, data, 1)...)
		if len(source.Items) > 1 || extension == ".jsonl" || extension == ".ndjson" {
			source.Kind = Ledger
		}
	}
	if len(source.Items) == 0 {
		return nil, fmt.Errorf("%s: there is no capsule or statement in it", g[0])
	}
	if source.Kind != Statement {
		if err := source.classify(); err != nil {
			return nil, err
		}
	}
	if i := slices.IndexFunc(source.Items, func(item Item) bool { return len(item.Data) > maxItem }); i >= 0 {
		return nil, errors.New(source.Items[i].String() + ": larger than the limit of 8 MiB")
	}
	return source, nil
}

// classify unwraps a list, and tells from the first value what the others are.
// It refuses the SDK's packages of capsules by name.
func (s *Source) classify() error {
	whole, isList := s.Items[0], false
	if len(s.Items) == 1 {
		var elements []Item
		// An array without any object is one wrong value, not a ledger of them.
		isObject := func(element Item) bool { return element.Data[0] == '{' }
		if elements, isList = splitList(whole); slices.ContainsFunc(elements, isObject) {
			s.Kind, s.Items = Ledger, elements
		}
	}
	var first *jcs.Value
	if len(s.Items[0].Data) <= maxItem {
		first, _ = jcs.Parse(s.Items[0].Data)
	}
	switch {
	case first.Get("format_version") != nil:
	case isList && (first.Is(jcs.Array) && len(first.Items) == 0 || delegation.Sniff(first) || first == nil && bytes.Contains(whole.Data, []byte(`"granted_scopes"`))):
		s.Kind, s.Items = Delegation, []Item{whole}
	case trace.Sniff(first):
		s.Kind = Trace
	case len(s.Items) == 1 && verify.SniffEvidence(first):
		s.Kind = Evidence
	default:
		return refusePackages(s.Items)
	}
	return nil
}
