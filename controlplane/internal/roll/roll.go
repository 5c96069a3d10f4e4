package roll

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/access"
	"github.com/keelson/keelson/controlplane/internal/live"
	"github.com/keelson/keelson/controlplane/internal/update"
	"github.com/keelson/keelson/internal/state"
	"github.com/keelson/keelson/internal/store"
	"github.com/keelson/keelson/internal/wire"
)

// maxRounds bounds how often a run plans again, for machines that were launched while it ran.
const maxRounds = 5

// Preview plans a roll and changes nothing. If pending is set, it plans as if that update had been applied.
func Preview(ctx context.Context, c *access.Cluster, pending *update.Update, opts Options) (*Plan, error) {
	w, err := connect(ctx, c, opts)
	if err != nil {
		return nil, err
	}
	plan, err := w.plan(ctx, pending, opts)
	if err != nil {
		return nil, err
	}
	if unfinished, _, err := stored(c.State).Get(ctx); err == nil {
		plan.Unfinished = fmt.Sprintf("a roll to revision %d, which %s started at %s", unfinished.Revision, unfinished.Author, unfinished.Started.Format(time.RFC3339))
	} else if !errors.Is(err, store.ErrNotFound) {
		return nil, err
	}
	plan.Warnings = append(plan.Warnings, w.budgetWarnings(ctx, plan.roll)...)
	return plan, nil
}

// Pending plans a roll from what the caller has already seen of the cluster.
func Pending(ctx context.Context, c *access.Cluster, view *View) (*Plan, error) {
	return (&cluster{Cluster: c}).planFrom(ctx, view, nil, Options{})
}

// Run finishes an interrupted roll, if there is one, and rolls whatever else needs it. The caller holds the lock.
// announce is given each plan before it is carried out.
func Run(ctx context.Context, c *access.Cluster, opts Options, out *live.View, announce func(*Plan)) error {
	w, err := connect(ctx, c, opts)
	if err != nil {
		return err
	}
	resumed, err := w.resume(ctx, opts, out, false)
	if err != nil || resumed != nil && opts.Machine != "" && resumed.Machine == opts.Machine {
		return err
	}
	for round := range maxRounds {
		// What a roll was told to replace, it has replaced.
		opts.Force = opts.Force && round == 0 && (resumed == nil || !resumed.Forced)
		plan, err := w.plan(ctx, nil, opts)
		if err != nil {
			return err
		}
		plan.Warnings = append(plan.Warnings, w.budgetWarnings(ctx, plan.roll)...)
		if !plan.Empty() || round == 0 && resumed == nil {
			announce(plan)
		}
		roll := plan.roll
		if len(roll.Groups) == 0 {
			return nil
		}
		roll.ID, roll.Author, roll.Started = strings.ToLower(rand.Text()[:10]), access.Author(), time.Now().UTC()
		if err := w.finish(ctx, roll, opts, out); err != nil || opts.Machine != "" {
			return err
		}
	}
	return fmt.Errorf("machines still need changing after %d rounds; `keelson rolling-update cluster` shows which", maxRounds)
}

// Abort takes back an interrupted roll's surge machines, cordons and taints. It reports whether there was one.
func Abort(ctx context.Context, c *access.Cluster, opts Options, out *live.View) (bool, error) {
	w, err := connect(ctx, c, opts)
	if err != nil {
		return false, err
	}
	roll, err := w.resume(ctx, opts, out, true)
	return roll != nil, err
}

// resume finishes the stored roll, and returns it. One whose revision has been superseded is aborted, and does not count.
func (w *cluster) resume(ctx context.Context, opts Options, out *live.View, abort bool) (*Roll, error) {
	roll, version, err := stored(w.State).Get(ctx)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	published, err := w.Published(ctx)
	if err != nil {
		return nil, err
	}
	superseded := roll.Published != published.Number
	if superseded {
		roll.Failure = "" // the launch revisions are the newer update's now
	}
	if roll.Aborting = roll.Aborting || abort || superseded; roll.Aborting {
		out.Print(fmt.Sprintf("Taking back the unfinished roll to revision %d.", roll.Revision))
	} else {
		out.Print(fmt.Sprintf("Resuming the roll to revision %d that %s started.", roll.Revision, roll.Author))
	}
	// It may have been killed between storing a launch revision and changing the template.
	w.version, w.unsynced, w.resized = version, true, true
	if err := w.finish(ctx, roll, opts, out); err != nil || roll.Aborting && !abort {
		return nil, err
	}
	return roll, nil
}

// finish drives a roll to its end, and removes it from the store.
func (w *cluster) finish(ctx context.Context, roll *Roll, opts Options, out *live.View) error {
	if err := drive(ctx, w, roll, opts, out); err != nil {
		return fmt.Errorf("%w\nThe roll is saved: run the command again to go on, or add --abort to take back its surge machines, cordons and taints", err)
	}
	if w.resized {
		// A surge may have raised a group's maximum.
		if err := update.Sync(ctx, w.Cluster); err != nil {
			return err
		}
	}
	if err := w.State.Store.Delete(ctx, stored(w.State).Key); err != nil {
		return err
	}
	w.version, w.resized = "", false
	if roll.Failure != "" {
		return fmt.Errorf("%s\nThe roll has stopped, and new machines get the last good revision. Fix the spec and update, or run `keelson rollback`", roll.Failure)
	}
	return w.forgetGone(ctx)
}

// forgetGone drops the targets of the machines that no longer exist.
func (w *cluster) forgetGone(ctx context.Context) error {
	_, err := w.State.Assignments().Update(ctx, func(a *state.Assignments) error {
		maps.DeleteFunc(a.Targets, func(id string, _ wire.Target) bool {
			_, alive := w.last.Machines[id]
			return !alive && !w.last.Agents[id].Connected
		})
		return nil
	})
	return err
}

func (w *cluster) plan(ctx context.Context, pending *update.Update, opts Options) (*Plan, error) {
	view, err := w.observe(ctx, nil)
	if err != nil {
		return nil, err
	}
	plan, err := w.planFrom(ctx, view, pending, opts)
	if err == nil && view.Silent != nil {
		plan.Warnings = append(plan.Warnings, fmt.Sprintf("no protokube answers, so this goes by the last stored reports: %v", view.Silent))
	}
	return plan, err
}

func (w *cluster) planFrom(ctx context.Context, view *View, pending *update.Update, opts Options) (*Plan, error) {
	p := &planner{view: view, opts: opts, admitted: map[string]int{}}
	p.revision = func(number int) (*state.Revision, error) {
		if pending != nil && number == pending.Next.Number {
			return pending.Next, nil
		}
		return w.Revision(ctx, number)
	}
	if pending != nil {
		view.Assignments = pending.Assignments
	}
	var err error
	if p.target, err = p.revision(view.Assignments.Published); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(slices.Collect(maps.Keys(view.Machines)), func(id string) bool { return view.Agents[id].Report.Applied == 0 }) {
		bindings, _, err := w.State.Bindings().GetOrZero(ctx)
		if err != nil {
			return nil, err
		}
		for id, binding := range bindings.Machines {
			p.admitted[id] = binding.Revision
		}
	}
	return p.run()
}
