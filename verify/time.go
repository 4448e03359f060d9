package verify

import (
	"time"

	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/finding"
)

const (
	// MaxSkew is how far an agent's clock may differ from a log's.
	MaxSkew = 5 * time.Minute
	// MaxDelay is how long after its timestamp a capsule may be logged without being marked late.
	MaxDelay = time.Hour
)

// Times say when a capsule's action happened, as far as a receipt bears that
// out. Logging bounds an action from above, and nothing bounds it from below.
type Times struct {
	// Effective is the earlier of the capsule's timestamp and its logging.
	Effective time.Time `json:"effective_time"`
	// Postdated marks a timestamp that is over MaxSkew after the logging.
	Postdated bool `json:"timestamp_after_logging,omitzero"`
	// Late marks a logging that is over MaxDelay after the timestamp.
	Late bool `json:"logged_late,omitzero"`
	// Disputed marks a receipt whose time the log has taken back. The logging is
	// then dated by the correction, which came at some later time.
	Disputed bool `json:"time_disputed,omitzero"`
}

// TimesOf returns the times of a statement that was first logged at a time. One
// that has no timestamp of its own has that time.
func TimesOf(fields *capsule.Fields, logged time.Time) Times {
	claimed, ok := fields.Time()
	if !ok {
		return Times{Effective: logged}
	}
	t := Times{Effective: claimed, Postdated: claimed.After(logged.Add(MaxSkew)), Late: logged.After(claimed.Add(MaxDelay))}
	if logged.Before(claimed) {
		t.Effective = logged
	}
	return t
}

// DisputedTimesOf is TimesOf for a statement whose head was signed with a wrong
// time, and corrected at another.
func DisputedTimesOf(fields *capsule.Fields, signed, corrected time.Time) Times {
	t := TimesOf(fields, corrected)
	if _, ok := fields.Time(); !ok && signed.Before(corrected) {
		t.Effective = signed // which is all that such a statement claims
	}
	t.Late, t.Disputed = false, true
	return t
}

// checkTime holds a capsule's timestamp against its earliest receipt. Any
// receipt can show it to be too late, but only a first one can clear it.
func (v *Verifier) checkTime(r *Report, c *capsule.Capsule) {
	earliest, logged := r.places.earliest()
	if _, valid := c.Time(); !valid || !logged {
		return
	}
	if v.Seen != nil { // another signer may have logged it earlier
		earliest, _ = v.Seen.with(r).places.earliest()
	}
	times := TimesOf(&c.Fields, earliest.time)
	times.Late, times.Disputed = times.Late && earliest.first, !earliest.disputed.IsZero()
	r.Times = &times
	at := earliest.time.Format(time.RFC3339)
	switch {
	case times.Postdated:
		r.fail(finding.Time, "timestamp_after_logging", "the capsule is dated %.40s, but it was in the log by %s", c.Timestamp, at)
	case times.Disputed:
		r.Findings.Note(finding.Time, "time_disputed", "the log has said that the receipt's time is wrong, so it shows only that the capsule was in the log by %s", at)
	case !earliest.first:
		r.Findings.Note(finding.Time, "receipt_not_first", "the capsule was in the log by %s; the receipt does not show that it is the first, so not how much earlier", at)
	default:
		r.ran(finding.Time)
	}
	if times.Late {
		r.Findings.Warn(finding.Time, "logged_late", "the capsule was logged only at %s, so its timestamp %.40s is the agent's word", at, c.Timestamp)
	}
}
