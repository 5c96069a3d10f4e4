package engine

import "time"

const (
	// A permanent error is retried too, since a person may lift its cause, but less eagerly.
	firstPermanentBackoff = time.Second
	maxPermanentBackoff   = 20 * time.Second

	// A resource is contested after this many repairs, each within quietPeriod of the one before.
	contestedAfter = 10
	quietPeriod    = 45 * time.Second
	maxHold        = 30 * time.Second
)

// pace decides how soon a Loop may look at one resource again.
type pace struct {
	held  bool
	timer *time.Timer

	failures   int
	repairs    int
	lastRepair time.Time
}

// next returns how long to wait after a result, and whether a wake-up must wait too. It sets Contested.
func (p *pace) next(result *Result) (wait time.Duration, hold bool) {
	if time.Since(p.lastRepair) > quietPeriod {
		p.repairs = 0
	}
	repaired := result.Drift && result.State == Changed
	if repaired {
		p.repairs, p.lastRepair = p.repairs+1, time.Now()
	}
	result.Contested = p.repairs >= contestedAfter
	if result.State != Failed {
		p.failures = 0
		if repaired && result.Contested {
			return doubled(firstBackoff, p.repairs-contestedAfter, maxHold), true
		}
		return 0, false
	}
	p.failures++
	if IsTransient(result.Err) {
		return doubled(firstBackoff, p.failures-1, maxBackoff), result.Change != nil
	}
	return doubled(firstPermanentBackoff, p.failures-1, maxPermanentBackoff), result.Change != nil
}

func doubled(first time.Duration, times int, limit time.Duration) time.Duration {
	return min(first<<min(times, 16), limit)
}
