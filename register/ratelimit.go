package register

import (
	"errors"
	"fmt"

	"golang.org/x/time/rate"
)

// ErrRateLimited reports an issuer that is past the rate that the policy gives it.
var ErrRateLimited = errors.New("the issuer is past its rate limit")

// limit comes after the signature check and after repeats are answered, or anyone
// could spend an issuer's allowance.
func (r *Registrar) limit(c *Candidate) error {
	perSecond := c.identity.Rights.RateLimit
	if perSecond == 0 || c.IsPolicy() {
		return nil
	}
	limiter, ok := r.limiters.Get(c.signedBy)
	if !ok {
		limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond)
		if racing, ok, _ := r.limiters.PeekOrAdd(c.signedBy, limiter); ok {
			limiter = racing
		}
	}
	if limiter.Burst() != perSecond {
		limiter.SetLimit(rate.Limit(perSecond))
		limiter.SetBurst(perSecond)
	}
	if !limiter.Allow() {
		return fmt.Errorf("%w of %d statements a second", ErrRateLimited, perSecond)
	}
	return nil
}
