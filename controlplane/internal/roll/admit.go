package roll

import (
	"math"

	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/wire"
)

// load counts a group's tasks.
type load struct {
	// proven counts the machines that are healthy on the new revision because of this roll.
	proven int
	// changing counts the active tasks that put the new revision to the test.
	changing            int
	surged, unavailable int
	removing            bool
}

func measure(g *Group) (l load) {
	for _, t := range g.Tasks {
		tests := t.Action != change.Nothing && t.Action != Remove && t.Action != Retire
		switch {
		case t.Stage == Done && tests:
			l.proven++
		case t.active():
			l.count(t)
			l.removing = l.removing || t.Stage == Removing
		}
	}
	return l
}

func (l *load) count(t *Task) {
	if t.Action != Remove && t.Action != Retire {
		l.changing++
	}
	if t.Surged {
		l.surged++
	} else if t.Action != change.Live {
		l.unavailable++
	}
}

// admit starts as many waiting tasks as the limits allow: one canary, then one more at once for each that has
// succeeded, so that the waves double.
func (r *roller) admit(g *Group) {
	l, surges := measure(g), 0
	serial := g.Role == nodeconfig.ControlPlane || r.opts.Confirm != nil
	paused := r.view.Now.Before(r.resume) || r.opts.Confirm != nil && len(r.finished) > 0
	for _, t := range g.Tasks {
		if t.Stage != Waiting {
			continue
		}
		if _, alive := r.view.Machines[t.Machine]; !alive {
			t.drop()
			continue
		}
		if t.Action == change.Nothing {
			r.aim(t, wire.Target{Revision: r.Revision, Attempt: r.ID})
			if r.view.Assignments.Targets[t.Machine].Revision == r.Revision {
				t.Stage = Done
			}
			continue
		}
		if t.Action == change.Restart || t.Action == change.Upgrade {
			r.prefetch(t)
		}
		if paused || serial && l.changing+l.unavailable > 0 {
			continue
		}
		if t.Action != Remove && t.Action != Retire && l.changing > l.proven {
			continue
		}
		// A surge does without maxUnavailable. Everything else needs at least one machine out.
		unavailable := max(1, g.MaxUnavailable)
		switch {
		case t.Action == change.Live:
			unavailable = math.MaxInt
		case t.Action == change.Replace && l.surged < g.MaxSurge:
			if g.Count != nil || l.removing {
				continue
			}
			t.Surged, unavailable = true, math.MaxInt
			surges++
		case t.Action == change.Replace && g.MaxSurge > 0:
			unavailable = g.MaxUnavailable
		}
		if l.unavailable < unavailable {
			r.enter(t, firstStage(t))
			l.count(t)
		}
	}
	if surges > 0 {
		// A machine that is there already is not the capacity that these ask for.
		g.Known = append(g.Known, r.newcomers(g)...)
		r.resize(g, surges)
	}
}

func firstStage(t *Task) Stage {
	if t.Surged {
		return Surging
	}
	return Fetching
}

// prefetch has a machine download the new revision's assets, and keeps it on the target that it has.
func (r *roller) prefetch(t *Task) {
	target := r.view.Assignments.Targets[t.Machine]
	if target.Revision == 0 {
		target.Revision = t.From
	}
	target.Prefetch = r.Revision
	r.aim(t, target)
}

func (r *roller) aim(t *Task, target wire.Target) {
	if r.view.Assignments.Targets[t.Machine] != target {
		r.effects.Targets[t.Machine] = target
	}
}
