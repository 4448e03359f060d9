package verify

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

// A policy file is a policy statement that carries the ones before it, newest
// first and each with its receipt. Every policy repeats nearly all of the next,
// so each is a Zstandard frame with the file's own payload as its dictionary.

const (
	// A frame may refer to all of the dictionary and all of itself.
	policyWindow = 2 * statement.MaxPolicySize
	// parsedPolicyBytes bounds the text of the earlier policies that stay parsed.
	parsedPolicyBytes = 32 << 20
)

// PolicyFile builds what judges every entry up to a policy as it was judged then.
type PolicyFile struct {
	newest  statement.Statement
	encoder *zstd.Encoder
}

// NewPolicyFile starts a file from its newest policy.
func NewPolicyFile(newest *statement.Statement) (*PolicyFile, error) {
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderDictRaw(0, newest.Payload), zstd.WithEncoderConcurrency(1),
		zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithWindowSize(policyWindow))
	f := &PolicyFile{*newest, encoder}
	f.newest.EarlierPolicies, f.newest.LogStatements = nil, nil
	return f, err
}

// AddEarlier adds the policy before the oldest so far.
func (f *PolicyFile) AddEarlier(s *statement.Statement) {
	f.newest.EarlierPolicies = append(f.newest.EarlierPolicies, f.encoder.EncodeAll(s.Encode(), nil))
}

// Statement returns the file's content.
func (f *PolicyFile) Statement() *statement.Statement { return &f.newest }

func (v *Verifier) addPolicyFile(ctx context.Context, data []byte) error {
	r := (&Verifier{LogKeys: v.LogKeys}).Statement(ctx, data)
	if err := r.Findings.Err(); err != nil {
		return err
	}
	if r.Content.Log != nil {
		return v.AddLogStatement(ctx, data)
	}
	for _, said := range r.Statement.LogStatements {
		if len(v.LogKeys) == 0 { // no receipt will be read, so no time needs disputing
			break
		}
		if err := v.AddLogStatement(ctx, said); err != nil {
			return fmt.Errorf("its log statements are damaged: %w", err)
		}
	}
	p := r.Content.Policy
	if p == nil {
		return errors.New("the statement is not a policy")
	}
	for _, key := range v.LogKeys {
		if newest, err := PlacePolicy(r.Statement, key); err == nil && key.Origin == p.Origin {
			newest.Load = func() (*policy.Policy, error) { return p, nil }
			earlier, err := earlierPolicies(r.Statement, newest, key)
			if err != nil {
				return fmt.Errorf("its earlier policies are damaged: %w", err)
			}
			v.Trust.longHistory = v.Trust.longHistory || len(earlier) > keptParsed(r.Statement)
			return v.Trust.AddLoggedPolicies(p.Origin, append(earlier, newest)...)
		}
	}
	return v.Trust.AddPolicy(p)
}

func keptParsed(file *statement.Statement) int { return max(4, parsedPolicyBytes/len(file.Payload)) }

// WantsLogOrder reports whether there are too many policies to keep parsed. Many
// statements then verify far faster in the order of their log.
func (t *Trust) WantsLogOrder() bool { return t.longHistory }

// PlacePolicy reads a policy's place from its receipt, and leaves the policy
// unparsed. With a nil key it checks nothing.
func PlacePolicy(s *statement.Statement, key *receipts.LogKey) (LoggedPolicy, error) {
	var link struct {
		Previous receipts.Hash `json:"previous"`
	}
	if err := json.Unmarshal(s.Payload, &link); err != nil {
		return LoggedPolicy{}, err
	}
	id := s.ID()
	for _, receipt := range s.Receipts {
		if p, ok := placeIn(receipt, id, key); ok {
			return LoggedPolicy{Index: p.index, Time: p.time, ID: id, Previous: link.Previous}, nil
		}
	}
	return LoggedPolicy{}, errors.New("a policy has no receipt from the log")
}

func placeIn(receipt []byte, id receipts.Hash, key *receipts.LogKey) (place, bool) {
	if key == nil {
		unverified, err := receipts.Parse(receipt)
		if err != nil || len(unverified.Inclusions) == 0 {
			return place{}, false
		}
		return place{index: unverified.Inclusions[0].Index}, true
	}
	inclusion, err := key.VerifyInclusion(receipt, id[:])
	if err != nil {
		return place{}, false
	}
	return placeOf(inclusion, key), inclusion.Capsulelog || key.Origin == ""
}

// earlierPolicies checks that each is the one that its successor names.
func earlierPolicies(file *statement.Statement, newest LoggedPolicy, key *receipts.LogKey) ([]LoggedPolicy, error) {
	decoder, err := zstd.NewReader(nil, zstd.WithDecoderDictRaw(0, file.Payload), zstd.WithDecoderMaxMemory(policyWindow))
	if err != nil {
		return nil, err
	}
	unpack := func(frame []byte) (*statement.Statement, error) {
		data, err := decoder.DecodeAll(frame, nil)
		if err != nil {
			return nil, err
		}
		return statement.Parse(data)
	}
	parsed, _ := lru.New[receipts.Hash, *policy.Policy](keptParsed(file)) // fails only for a size of 0
	var policies []LoggedPolicy
	successor := newest
	// A few at a time, so that a file of junk is refused at its first frames.
	for frames := range slices.Chunk(file.EarlierPolicies, 16) {
		next, err := parallel.Map(frames, func(frame []byte) (LoggedPolicy, error) {
			s, err := unpack(frame)
			if err != nil {
				return LoggedPolicy{}, err
			}
			return PlacePolicy(s, key)
		})
		if err != nil {
			return nil, err
		}
		for i, logged := range next {
			if logged.ID != successor.Previous {
				return nil, fmt.Errorf("entry %d is not the policy that entry %d replaces", logged.Index, successor.Index)
			}
			logged.Load = func() (*policy.Policy, error) {
				if p, ok := parsed.Get(logged.ID); ok {
					return p, nil
				}
				s, err := unpack(frames[i])
				if err != nil {
					return nil, err
				}
				p, err := policy.Parse(s.Payload)
				if err == nil {
					parsed.Add(logged.ID, p)
				}
				return p, err
			}
			policies, successor = append(policies, logged), logged
		}
	}
	return policies, nil
}
