package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/wait"
)

// Options say how long to validate, and how strictly.
type Options struct {
	// Wait is how long the cluster has to become valid. Without it, the first failure is the result.
	Wait time.Duration
	// Count is how many looks in a row must find it valid.
	Count int
	// Interval is the pause between looks. Zero suits it to the size of the cluster.
	Interval   time.Duration
	MaxUnready int
	// Enough, if set, ends the wait at a diagnosis that is not valid.
	Enough func(*Result) bool
}

// confirmation is how long a fault must look final. One that a new revision fixes outlives the old one by a moment.
const confirmation = 10 * time.Second

// Pause is how long to rest between looks at a cluster of this many machines.
func Pause(machines int) time.Duration {
	return time.Second + time.Duration(machines)*4*time.Millisecond
}

// Validate looks until the cluster is valid, cannot become so, or has had its time, and returns the last diagnosis.
// Meanwhile it shows the diagnosis on a terminal, and elsewhere what has changed.
func Validate(ctx context.Context, observe func(context.Context) (*Evidence, error), opts Options, view *live.View) (*Result, error) {
	defer view.Clear()
	log := changes{view: view, start: time.Now(), said: map[report.Cause][]string{}}
	lastNotFinal := log.start
	streak := 0
	for round := range wait.Rounds(ctx) {
		evidence, err := observe(ctx)
		left := opts.Wait - time.Since(log.start)
		round.Pause = Pause(0)
		if err != nil {
			if left <= 0 || ctx.Err() != nil || errors.Is(err, access.ErrNotPublished) {
				return nil, err
			}
			streak = 0
			view.Show([]string{"Retrying: " + err.Error()})
		} else {
			r := Diagnose(evidence, opts.MaxUnready)
			if streak++; !r.Valid() {
				streak = 0
			}
			if !r.Final() {
				lastNotFinal = time.Now()
			}
			switch {
			case streak >= max(opts.Count, 1), streak == 0 && (left <= 0 || time.Since(lastNotFinal) >= confirmation):
				return r, nil
			case opts.Enough != nil && opts.Enough(r):
				return r, nil
			case opts.Wait > 0 && left <= 0:
				return nil, fmt.Errorf("the cluster was valid only %d times in a row within %s, not %d", streak, opts.Wait, opts.Count)
			}
			log.show(r)
			round.Pause = Pause(len(r.Machines))
		}
		if opts.Interval > 0 {
			round.Pause = opts.Interval
		}
		if opts.Wait > 0 {
			round.Pause = min(round.Pause, left)
		}
	}
	return nil, ctx.Err()
}

// changes prints each failure once when it comes, and a fault again when it goes.
type changes struct {
	view  *live.View
	start time.Time
	shown []Failure
	// said holds the keys that were printed since each cause came, because a crash loop goes round a few messages.
	said  map[report.Cause][]string
	waits string
}

func (c *changes) show(r *Result) {
	if c.view.Terminal() {
		c.view.Show(r.Lines())
		return
	}
	say := func(text string) {
		c.view.Print(fmt.Sprintf("%6s  %s", time.Since(c.start).Round(time.Second), text))
	}
	present := map[report.Cause]bool{}
	for _, f := range r.Failures {
		present[f.Cause] = true
	}
	for _, f := range c.shown {
		if !present[f.Cause] && f.Cause != report.InProgress && c.said[f.Cause] != nil {
			delete(c.said, f.Cause)
			say(fmt.Sprintf("Over: %s: %s", f.Cause, f.Subject()))
		}
	}
	for _, f := range r.Failures {
		if !slices.Contains(c.said[f.Cause], f.key) {
			c.said[f.Cause] = append(c.said[f.Cause], f.key)
			for _, line := range f.lines(r.Time) {
				say(line)
			}
		}
	}
	waits := ""
	if len(r.Waiting) > 0 {
		waits = r.Waiting[0].Message
	}
	if waits != "" && waits != c.waits {
		say(waits)
	}
	if c.shown, c.waits = r.Failures, waits; len(r.Failures) > 0 {
		waits = fmt.Sprintf("%s: %s", r.Failures[0].Cause, r.Failures[0].Subject())
	}
	c.view.Await(cmp.Or(waits, "the cluster to stay valid"))
}
