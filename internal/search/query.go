// Package search answers a reader's questions about a log's entries. No result,
// cursor or error depends on an entry that the reader may not read.
package search

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

// Page sizes.
const (
	defaultLimit = 50
	maxLimit     = 1000
)

// textFilters are compared exactly. The ones that narrow most come first.
var textFilters = []struct {
	name string
	kind index.Kind
}{
	{"authz_ref", register.KeyDelegation}, {"action_id", register.KeyAction}, {"memory_domain", register.KeyMemoryDomain},
	{"developer", register.KeyDeveloper}, {"issuer", register.KeyIssuer}, {"operator", register.KeyOperator},
	{"verdict_class", register.KeyVerdict}, {"effect_status", register.KeyEffect}, {"kind", register.KeyKind},
}

// Parameters returns the name of everything that Parse accepts.
func Parameters() []string {
	names := []string{
		"capsule_id", "memory_root", "ancestors_of", "descendants_of", "children_of", "signers_of",
		"open", "since", "until", "logged_since", "logged_until", "order", "limit", "cursor",
	}
	for _, filter := range textFilters {
		names = append(names, filter.name)
	}
	return names
}

// Query is a parsed search.
type Query struct {
	index.Query
	Limit int

	effective, logged period
	// A capsule is listed once, as its first statement by issuer, if that is set.
	issuer      index.Key
	everySigner bool

	relation string    // the parameter that names a relative, if any
	relative index.Key // that capsule
	cursor   []uint64  // the last position given, then whatever the walk needs to go on
}

// period is a range of time. Either end may be open.
type period struct{ since, until *time.Time }

// Parse reads a search from URL parameters. It refuses what it does not know,
// since a misspelt filter would otherwise widen the search.
func Parse(values url.Values) (*Query, error) {
	q := &Query{Limit: defaultLimit}
	known := Parameters()
	for name, list := range values {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("unknown parameter %.40q", name)
		} else if len(list) > 1 {
			return nil, fmt.Errorf("%s is given more than once", name)
		}
	}
	for _, name := range known {
		if !values.Has(name) {
			continue
		} else if err := q.set(name, values.Get(name)); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	if values.Has("issuer") {
		q.issuer = register.KeyIssuer.Key(values.Get("issuer"))
	}
	q.everySigner = values.Has("signers_of")
	if values.Has("order") && (q.relation == "ancestors_of" || q.relation == "descendants_of") {
		return nil, errors.New("order: ancestors always come nearest first, and descendants oldest first")
	}
	return q, nil
}

func (q *Query) set(name, value string) (err error) {
	require := func(keys ...index.Key) { q.All = append(q.All, keys) }
	switch name {
	case "capsule_id", "signers_of", "ancestors_of", "descendants_of", "children_of":
		if _, ok := keys.ParseHex64(value); !ok {
			return errors.New("want a capsule id of 64 lowercase hex digits")
		} else if name == "capsule_id" || name == "signers_of" {
			require(register.CapsuleKey(register.KeyCapsule, value), register.CapsuleKey(register.KeyCopy, value))
		} else if q.relation != "" {
			return fmt.Errorf("cannot be combined with %s", q.relation)
		} else {
			q.relation, q.relative = name, register.CapsuleKey(register.KeyCapsule, value)
		}
	case "memory_root":
		root, err := keys.ParseDigest(value)
		require(register.KeyMemoryRoot.Key(string(root[:])))
		return err
	case "open":
		if q.Unclosed = value == "true"; !q.Unclosed {
			return errors.New("the only value is true")
		}
		require(register.KeyOpen.Key(""))
	case "since":
		q.effective.since, err = parseTime(value)
	case "until":
		q.effective.until, err = parseTime(value)
	case "logged_since":
		q.logged.since, err = parseTime(value)
	case "logged_until":
		q.logged.until, err = parseTime(value)
	case "order":
		if q.Newest = value == "newest"; !q.Newest && value != "oldest" {
			return errors.New("want oldest or newest")
		}
	case "limit":
		if q.Limit, err = strconv.Atoi(value); err != nil || q.Limit < 1 || q.Limit > maxLimit {
			return fmt.Errorf("want a number from 1 to %d", maxLimit)
		}
	case "cursor":
		q.cursor, err = decodeCursor(value)
	default:
		for _, filter := range textFilters {
			if filter.name == name {
				require(filter.kind.Key(value))
			}
		}
	}
	return err
}

func parseTime(text string) (*time.Time, error) {
	t, err := wire.ParseTime(text)
	return &t, err
}

const (
	// maxCursor is the most positions that a cursor carries.
	maxCursor   = 256
	maxPosition = 1 << 62
)

func encodeCursor(positions []uint64) string {
	return keys.EncodeBase64(appendPositions(nil, positions))
}

func appendPositions(b []byte, positions []uint64) []byte {
	for _, position := range positions {
		b = binary.AppendUvarint(b, position)
	}
	return b
}

func decodeCursor(text string) (positions []uint64, err error) {
	b, err := keys.DecodeBase64(text)
	for err == nil && len(b) > 0 && len(positions) < maxCursor {
		position, n := binary.Uvarint(b)
		if n <= 0 || position >= maxPosition {
			break
		}
		positions, b = append(positions, position), b[n:]
	}
	if len(positions) == 0 || len(b) > 0 {
		return nil, errors.New("not a cursor that this log gave out")
	}
	return positions, nil
}
