package api

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/time/rate"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/policy"
)

const codeResigned = "already_logged"

// refusalCode returns the code of a refusal, or "" for any other error.
func refusalCode(err error) string {
	if err == nil {
		return ""
	}
	if f, ok := errors.AsType[*finding.Finding](err); ok {
		return f.Code
	}
	if _, ok := errors.AsType[*log.ResignedError](err); ok {
		return codeResigned
	}
	if errors.Is(err, register.ErrRateLimited) {
		return "rate_limited"
	}
	return ""
}

// One signer gets this many lines for a code at once, and then one in each interval.
const (
	refusalBurst    = 10
	refusalInterval = 10 * time.Second
)

// refusalLog tells the operator which of the policy's keys are being refused. Each
// signer and code has an allowance of its own, so no flood can hide another's lines.
type refusalLog struct {
	logger *slog.Logger

	mu         sync.Mutex
	allowances *simplelru.LRU[refusalSource, *allowance]
}

type refusalSource struct{ signer, code string }

type allowance struct {
	*rate.Limiter
	skipped int // refusals since the last line
}

func newRefusalLog(logger *slog.Logger) *refusalLog {
	allowances, _ := simplelru.NewLRU[refusalSource, *allowance](1<<14, nil) // fails only for a size of 0
	return &refusalLog{logger: logger, allowances: allowances}
}

// record logs no refusal's detail, since that can quote the statement.
func (l *refusalLog) record(results []register.Result) {
	for _, result := range results {
		id := result.Refused
		if id == nil {
			continue
		}
		code := refusalCode(result.Err)
		source := refusalSource{id.Key.Thumbprint.String(), code}
		if id.Method != policy.ByPinnedKey { // a CA can make any number of keys
			source.signer = string(fair.Signer(id))
		}
		if skipped, ok := l.allow(source, time.Now()); ok {
			l.logger.Warn("statement refused", "key", id.Key.Thumbprint.String(), "code", code, "skipped", skipped)
		}
	}
}

// allow reports whether to write a line, and how many refusals got none since the last.
func (l *refusalLog) allow(source refusalSource, now time.Time) (skipped int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a, known := l.allowances.Get(source)
	if !known {
		a = &allowance{Limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
		l.allowances.Add(source, a)
	}
	if !a.AllowN(now, 1) {
		a.skipped++
		return 0, false
	}
	skipped, a.skipped = a.skipped, 0
	return skipped, true
}
