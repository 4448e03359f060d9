package register

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/log/sqldb"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// capsuleNote is what later admissions need of a capsule. For most it is empty.
type capsuleNote struct {
	Document [32]byte         `cbor:"1,keyasint,omitzero"`
	Deferral capsule.Deferral `cbor:"2,keyasint,omitzero"`
}

func readNote[T any](r *index.Record) (note T, err error) {
	if len(r.Note) > 0 {
		err = strictcbor.Unmarshal(r.Note, &note)
	}
	return note, err
}

// CapsuleKey returns the key of a kind for a capsule id in hex.
func CapsuleKey(kind index.Kind, id string) index.Key {
	raw, _ := keys.ParseHex64(id) // anything else finds nothing
	return kind.Key(string(raw[:]))
}

// StatementsOf yields every statement of the capsule that a record stands for, oldest first.
func StatementsOf(ctx context.Context, history index.View, r *index.Record) iter.Seq2[*index.Record, error] {
	return func(yield func(*index.Record, error) bool) {
		first, err := FirstStatement(ctx, history, r)
		if !yield(first, err) || err != nil {
			return
		}
		id, _ := first.Value(KeyCapsule)
		history.Scan(ctx, index.Query{All: [][]index.Key{{KeyCopy.Key(id)}}, From: first.Position})(yield)
	}
}

// FirstStatement returns the entry that first logged the same capsule, which is
// the one that children link to and closures close. For most entries it is r.
func FirstStatement(ctx context.Context, history index.View, r *index.Record) (*index.Record, error) {
	id, isCopy := r.Value(KeyCopy)
	if !isCopy {
		return r, nil
	}
	first, err := history.Latest(ctx, KeyCapsule.Key(id))
	if err == nil && first == nil {
		err = fmt.Errorf("%w: the index lacks the capsule that entry %d repeats", sqldb.ErrCorrupt, r.Position)
	}
	return first, err
}

// amongStrangers reports whether an operator's other entries may be anyone's.
// A producer can then close, and report on, only its own actions.
func (c *Candidate) amongStrangers(operator string) bool {
	return operator == policy.NoTenant && c.underRules2()
}

func (c *Candidate) admitCapsule(ctx context.Context, history index.View, r *index.Record) error {
	cp := c.content.Capsule
	if at, ok := cp.Time(); ok {
		r.Time = at.UnixMicro()
	}
	r.Keys = append(r.Keys, KeyOperator.Key(cp.Operator), KeyAction.Key(cp.ActionID), KeyDeveloper.Key(cp.Developer))
	if cp.VerdictClass != "" {
		r.Keys = append(r.Keys, KeyVerdict.Key(cp.VerdictClass))
	}
	if cp.EffectStatus != "" {
		r.Keys = append(r.Keys, KeyEffect.Key(cp.EffectStatus))
	}
	if cp.IsOpen() {
		r.Keys = append(r.Keys, KeyOpen.Key(""))
	}

	parent, demands, err := c.findParent(ctx, history)
	if err != nil {
		return err
	}
	// The id covers the operator, so this can only find the issuer's own tenant's.
	first, err := history.Latest(ctx, CapsuleKey(KeyCapsule, cp.ID))
	if err != nil {
		return err
	} else if first != nil {
		note, err := readNote[capsuleNote](first)
		if err == nil && note.Document != cp.Document {
			err = finding.Errorf(CheckHistory, "capsule_id_conflict", "the log already has another document under capsule id %s", cp.ID)
		}
		r.Keys = append(r.Keys, CapsuleKey(KeyCopy, cp.ID))
		return err
	}

	r.Keys = append(r.Keys, CapsuleKey(KeyCapsule, cp.ID))
	if note := (capsuleNote{cp.Document, cp.Deferral(demands)}); note != (capsuleNote{}) {
		r.Note = strictcbor.Encode(note)
	}
	if parent == nil {
		return nil
	}
	r.Keys = append(r.Keys, KeyParent.Number(parent.Position))
	if !cp.ClosesParent() || !parent.Has(KeyOperator.Key(cp.Operator)) {
		return nil
	}
	// Only the first statement shows whose it is, since anyone can log a copy.
	if c.amongStrangers(cp.Operator) && !slices.ContainsFunc(c.ownEntries(), parent.Has) {
		return nil
	}
	if r.Closes = parent.Position; cp.Relation != "supersedes" {
		return nil
	}
	key := keySupersedes.Number(parent.Position)
	winner, err := history.First(ctx, index.Query{All: [][]index.Key{{key}}, From: parent.Position})
	if winner != nil {
		key = KeyRival.Key("")
	}
	r.Keys = append(r.Keys, key)
	return err
}

// findParent returns the capsule's parent, if it names one, and what that demands of it.
func (c *Candidate) findParent(ctx context.Context, history index.View) (*index.Record, capsule.Deferral, error) {
	cp, rights := c.content.Capsule, &c.identity.Rights
	if cp.Parent == "" {
		return nil, capsule.Deferral{}, nil
	}
	parent, err := history.Latest(ctx, CapsuleKey(KeyCapsule, cp.Parent))
	if err != nil {
		return nil, capsule.Deferral{}, err
	}
	if parent != nil {
		if operator, _ := parent.Value(KeyOperator); policy.Covers(rights.Operators, operator) || policy.Covers(rights.Cite, operator) {
			note, err := readNote[capsuleNote](parent)
			return parent, note.Deferral, errors.Join(err, cp.CheckClosure(note.Deferral).Err())
		}
	}
	// One answer for both cases, so that it tells nothing about other tenants.
	return nil, capsule.Deferral{}, finding.Errorf("6", "chain_parent_missing",
		"parent %s is not in the log under an operator that this issuer may write for or cite", cp.Parent)
}

// maxSubjectReadings bounds the lookups for one outcome.
const maxSubjectReadings = 64

// admitOutcome finds the action that the sub names. Both an operator and an
// action id may contain colons, so a sub can have several readings.
func (c *Candidate) admitOutcome(ctx context.Context, history index.View, r *index.Record) error {
	name, ok := strings.CutPrefix(c.statement.Subject, capsule.SubjectPrefix)
	found, readings := 0, 0
	for i := 0; ok && i < min(len(name), policy.MaxName+1); i++ {
		if name[i] != ':' || !policy.Covers(c.identity.Rights.Operators, name[:i]) {
			continue
		} else if readings++; readings > maxSubjectReadings {
			return finding.Errorf(finding.Outcome, "action_ambiguous", "sub has more than the limit of %d readings", maxSubjectReadings)
		}
		operator, action := KeyOperator.Key(name[:i]), KeyAction.Key(name[i+1:])
		conditions := [][]index.Key{{action}, {operator}, {KeyKind.Key(verify.KindCapsule)}}
		if c.amongStrangers(name[:i]) {
			conditions = append(conditions, c.ownEntries())
		}
		original, err := history.First(ctx, index.Query{All: conditions, Newest: true})
		if err != nil {
			return err
		} else if original != nil {
			found, r.Keys = found+1, append(r.Keys, operator, action)
		}
	}
	if found == 0 {
		return finding.Errorf(finding.Outcome, "action_unknown", "sub names no registered action of this issuer's operators")
	} else if found > 1 {
		return finding.Errorf(finding.Outcome, "action_ambiguous", "sub names %d registered actions", found)
	}
	return nil
}
