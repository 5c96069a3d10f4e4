package engine

import (
	"errors"
	"fmt"
	"time"
)

// State is how far a resource came in a run.
type State string

// The states of a resource.
const (
	Pending  State = "Pending" // a Loop has not finished its first look
	InSync   State = "InSync"
	Planned  State = "Planned" // it differs, and the run only plans
	Changed  State = "Changed"
	Retrying State = "Retrying" // seen only by Options.Observe
	Failed   State = "Failed"
	Blocked  State = "Blocked" // something that it needs failed, or the run ended first
)

// Result is the outcome for one resource.
type Result struct {
	ID        ID
	State     State
	Change    *Change
	Err       error
	BlockedBy ID // the failed resource at the root
	Started   time.Time
	Took      time.Duration
	// Drift is set by a Loop for a change to a resource that had been in sync.
	Drift bool
	// Contested is set by a Loop while something keeps undoing its repairs.
	Contested bool
}

func (r Result) good() bool { return r.State == InSync || r.State == Changed }

// Results are in the order in which the resources were given.
type Results []Result

// Err joins the errors of the resources that failed. Blocked ones are consequences and are left out.
func (rs Results) Err() error {
	var errs []error
	for _, r := range rs {
		if r.State == Failed {
			errs = append(errs, fmt.Errorf("%s: %w", r.ID, r.Err))
		}
	}
	return errors.Join(errs...)
}

// Changes returns the results of the resources that were, or would be, changed.
func (rs Results) Changes() Results {
	var out Results
	for _, r := range rs {
		if r.State == Planned || r.State == Changed {
			out = append(out, r)
		}
	}
	return out
}
