package roll

import (
	"slices"

	"github.com/keelson/keelson/internal/change"
)

// fail turns the roll around. Machines that it has changed for the better stay as they are.
func (r *roller) fail(why string) {
	if !r.Aborting {
		r.Aborting, r.Failure = true, why
	}
}

// takeBack ends a task that has not removed its machine, and gives up its surge.
func (r *roller) takeBack(g *Group, t *Task) {
	switch {
	case !t.Surged:
		r.enter(t, Done)
	case g.Count != nil:
		// The count has to settle before it can be lowered.
	case t.Successor != "":
		*t = Task{Machine: t.Successor, Node: r.view.Machines[t.Successor].Node, Action: Remove}
		r.enter(t, Draining)
	case !slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage == Removing }):
		// All that lack a successor go at once, so that none is still surging while the count falls.
		count := r.view.Groups[g.Name].Desired
		for _, other := range g.Tasks {
			if other.Stage == Surging && other.Successor == "" || other == t {
				count--
				other.Surged = false
				r.enter(other, Done)
			}
		}
		r.setCount(g, count)
	}
	if t.Stage == Done {
		t.Action = change.Nothing // it has proved nothing
	}
}

// abortGroup finishes the removals that are past the point of return, and takes back all else.
func (r *roller) abortGroup(g *Group) string {
	counted := r.settleCount(g)
	r.claim(g)
	for _, t := range g.Tasks {
		surplus := t.Action == Remove && !slices.Contains(g.Known, t.Machine) && t.Stage != Waiting
		switch {
		case t.Stage == Done:
		case t.Stage == Removing || surplus:
			r.advanceTask(g, t)
		case t.Stage == Joining:
			r.dropSuccessor(g, t)
		default:
			r.takeBack(g, t)
		}
		if target := r.view.Assignments.Targets[t.Machine]; target.Prefetch != 0 {
			target.Prefetch = 0
			r.effects.Targets[t.Machine] = target
		}
	}
	if !counted || g.Count != nil {
		return "the cloud to change the size of " + g.Name
	}
	if !slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage != Done }) {
		g.Done, g.Known, g.Aborted = true, nil, true
	}
	return ""
}

// dropSuccessor replaces a failed replacement whose predecessor is gone, once the group launches good machines again.
func (r *roller) dropSuccessor(g *Group, t *Task) {
	successor, alive := r.view.Machines[t.Successor]
	if machine, _ := r.view.agent(t.Successor); !alive || r.Failure == "" || g.Good == 0 || machine.LastGood != 0 {
		r.enter(t, Done)
	} else if r.view.Assignments.Launch[g.Name] == g.Good {
		*t = Task{Machine: successor.ID, Node: successor.Node, Action: change.Nothing}
		r.enter(t, Removing)
	}
}

// restoreLaunch gives the new machines of every group that the roll did not finish its last good revision.
// It waits while a raised count has no machine yet, or the cloud would fill it with one that nobody wants.
func (r *roller) restoreLaunch() {
	for _, g := range r.Groups {
		unfilled := g.Count != nil || slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage == Surging })
		if r.Failure != "" && (!g.Done || g.Aborted) && g.Good != 0 && !unfilled && r.view.Assignments.Launch[g.Name] != g.Good {
			r.effects.Launch[g.Name] = g.Good
		}
	}
}
