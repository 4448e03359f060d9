package register

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/logstatement"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// ErrClockRight reports that there is no head to dispute.
var ErrClockRight = errors.New("no head has a time to dispute")

// CorrectClock disputes the times of the heads that are dated since or later, and
// lets the log go on at this server's time. With a zero since, it disputes those
// that lie in the future, if the newest is too far there for a server to go on.
func (r *Registrar) CorrectClock(ctx context.Context, signer *receipts.Signer, since time.Time) (logstatement.Dispute, error) {
	s, inForce, err := r.Policy(ctx)
	if err != nil {
		return logstatement.Dispute{}, err
	}
	now := r.Log.Now().UTC()
	after, err := lastRightHead(ctx, s, now, since)
	if err != nil {
		return logstatement.Dispute{}, err
	}
	said := []logstatement.Statement{{Kind: logstatement.KindClock, After: &after, At: now}}
	if inForce.Version < policy.Rules {
		said = slices.Insert(said, 0, logstatement.Statement{Kind: logstatement.KindRules, Rules: policy.Rules})
	}
	var encoded [][]byte
	for _, payload := range said {
		signed, err := payload.Sign(signer)
		if err != nil {
			return logstatement.Dispute{}, err
		}
		encoded = append(encoded, signed.Encode())
	}
	result := r.register(ctx, r.rules.Parse, encoded)[len(encoded)-1]
	return logstatement.Dispute{After: after, Index: result.Position, Size: result.Size, Time: r.Log.Snapshot().Time}, result.Err
}

// lastRightHead returns the size of the last head that CorrectClock leaves alone.
func lastRightHead(ctx context.Context, s *log.Snapshot, now, since time.Time) (uint64, error) {
	named := !since.IsZero()
	if !named && s.Time.Sub(now) <= log.MaxClockSkew {
		return 0, ErrClockRight
	}
	if !named {
		since = now.Add(time.Nanosecond)
	}
	disputes, err := Disputes(ctx, s.Index())
	if err != nil {
		return 0, err
	}
	after, err := LoggedBefore(ctx, s, disputes, since)
	switch {
	case err != nil:
		return 0, err
	case after == s.Size:
		return 0, ErrClockRight
	case after == 0 && !named:
		return 0, fmt.Errorf("this clock says %s, which is before the log was made; if it is right all the same, name that time with --since", now.Format(time.RFC3339))
	}
	return after, nil
}

// LoggedBefore returns how many entries are known to have been logged before a time.
func LoggedBefore(ctx context.Context, s *log.Snapshot, disputes logstatement.Disputes, t time.Time) (uint64, error) {
	return s.LoggedBefore(ctx, t, func(head *log.Head) time.Time {
		by, _ := disputes.TimeOf(head.Size, head.Time)
		return by
	})
}

// Disputes returns the clock statements among the entries in view.
func Disputes(ctx context.Context, history index.View) (disputes logstatement.Disputes, err error) {
	for r, err := range history.Scan(ctx, index.Query{All: [][]index.Key{{keyClock.Key("")}}}) {
		if err != nil {
			return nil, err
		}
		after, err := readNote[uint64](r)
		if err != nil {
			return nil, err
		}
		disputes = append(disputes, logstatement.Dispute{After: after, Index: r.Position, Size: r.Position + 1, Time: time.UnixMicro(r.Time).UTC()})
	}
	return disputes, nil
}

func (c *Candidate) admitClock(position uint64, r *index.Record) error {
	after := *c.content.Log.After
	if !c.underRules2() || after >= position {
		return finding.Errorf(CheckHistory, "clock_invalid", "a clock statement takes admission rules %d, and must dispute an earlier head", policy.Rules2)
	}
	r.Keys, r.Note = append(r.Keys, keyClock.Key("")), strictcbor.Encode(after)
	return nil
}
