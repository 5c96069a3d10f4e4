package roll

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/internal/change"
)

const (
	// minPause lies between two looks. A cluster that is slow to look at is looked at less often.
	minPause = 150 * time.Millisecond
	// errorPatience is how long the store or the cloud may keep failing before the run ends.
	errorPatience = time.Minute
)

// ErrDeclined means that the operator chose not to go on.
var ErrDeclined = errors.New("stopped as asked")

// world is the cluster, or a simulation of one.
type world interface {
	// observe includes the pods of the given nodes.
	observe(ctx context.Context, nodes []string) (*View, error)
	save(ctx context.Context, roll *Roll) error
	do(ctx context.Context, effects Effects) error
}

// drive runs a roll to its end. After an error, the roll is still to be finished.
func drive(ctx context.Context, w world, roll *Roll, opts Options, out *live.View) error {
	defer out.Clear()
	r := &roller{Roll: roll, opts: opts}
	var saved string
	var failingSince time.Time
	for {
		start := time.Now()
		ended, err := r.step(ctx, w, &saved)
		lines := r.progress(out)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = start
			fallthrough
		case time.Since(failingSince) < errorPatience:
			lines = append(lines, "trying again after: "+err.Error())
		default:
			return err
		}
		if r.stop != nil || ended && err == nil {
			return r.stop
		}
		out.Show(lines)
		if len(r.finished) > 0 && opts.Confirm != nil && !r.Aborting {
			if out.Clear(); !opts.Confirm() {
				return ErrDeclined
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(max(minPause, min(2*time.Since(start), 5*time.Second))):
		}
	}
}

// step looks, decides, saves and only then acts.
func (r *roller) step(ctx context.Context, w world, saved *string) (ended bool, err error) {
	r.finished = nil
	view, err := w.observe(ctx, r.watched())
	if err != nil {
		return false, err
	}
	effects, ended := r.advance(view)
	now, err := json.Marshal(r.Roll)
	if err != nil {
		return false, err
	}
	if string(now) != *saved {
		if err := w.save(ctx, r.Roll); err != nil {
			return false, err
		}
		*saved = string(now)
	}
	return ended, w.do(ctx, effects)
}

// watched returns the nodes whose pods the next step needs.
func (r *roller) watched() []string {
	var nodes []string
	for _, g := range r.Groups {
		for _, t := range g.Tasks {
			if !t.active() || t.Action == change.Live {
				continue
			}
			if t.Stage != Removing && t.Stage != Joining {
				nodes = append(nodes, t.Node)
			}
			if r.view != nil && t.Successor != "" {
				nodes = append(nodes, r.view.Machines[t.Successor].Node)
			}
		}
	}
	return nodes
}

// progress prints the machines that were just finished, and returns a line for each that is under way.
func (r *roller) progress(out *live.View) []string {
	for _, t := range r.finished {
		if t.Successor != "" {
			out.Print(fmt.Sprintf("%s: replaced by %s", t.Machine, t.Successor))
		} else {
			out.Print(fmt.Sprintf("%s: %s: done", t.Machine, t.Action))
		}
	}
	var lines []string
	for _, g := range r.Groups {
		if !g.Started || g.Done {
			continue
		}
		done, first := 0, len(lines)
		lines = append(lines, "")
		for _, t := range g.Tasks {
			if t.Stage == Done {
				done++
			} else if t.wait != "" {
				lines = append(lines, fmt.Sprintf("%s: %s: waiting for %s", t.Machine, t.Action, t.wait))
			}
		}
		lines[first] = fmt.Sprintf("%s: %d of %d machines done", g.Name, done, len(g.Tasks))
		if r.Aborting {
			lines[first] = g.Name + ": taking back the roll's own machines, cordons and taints"
		}
	}
	if r.wait != "" {
		lines = append(lines, "waiting for "+r.wait)
	}
	return lines
}
