package roll

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/wire"
)

// roller holds a roll, and the little that a run remembers without saving it.
type roller struct {
	*Roll
	opts Options

	view    *View
	effects Effects
	// wait is what the roll as a whole waits for, and waitSince since when.
	wait      string
	waitSince time.Time
	// resume is when the operator's pause after a machine ends.
	resume time.Time
	// finished holds the tasks that the last step completed.
	finished []*Task
	// stop ends the run, and leaves the roll to be resumed.
	stop error
}

// advance takes the roll as far as one view allows. It reports whether the roll has ended.
func (r *roller) advance(view *View) (Effects, bool) {
	r.view, r.finished = view, nil
	r.effects = Effects{Launch: map[string]int{}, Targets: map[string]wire.Target{}, Counts: map[string]int{}, Marks: map[string]Mark{}}
	var current *Group
	wait := ""
	for _, g := range r.Groups {
		if !g.Done && !r.Aborting {
			wait = r.advanceGroup(g)
		}
		if !g.Done && r.Aborting {
			wait = r.abortGroup(g)
		}
		if !g.Done {
			current = g
			break
		}
	}
	if r.Aborting {
		r.restoreLaunch()
	}
	if wait == "" || r.wait == "" {
		r.waitSince = view.Now
	}
	if r.wait = wait; wait != "" && view.Now.Sub(r.waitSince) > r.opts.ValidationTimeout {
		r.stop = fmt.Errorf("waited %s for %s", r.opts.ValidationTimeout, wait)
	}
	r.mark(current)
	e := r.effects
	return e, current == nil && len(e.Marks) == 0 && len(e.Launch) == 0 && len(e.Targets) == 0
}

// advanceGroup returns what the group as a whole waits for, if anything.
func (r *roller) advanceGroup(g *Group) string {
	if wait := r.prepare(g); wait != "" {
		return wait
	}
	counted := r.settleCount(g)
	r.claim(g)
	for _, t := range g.Tasks {
		if t.active() && !r.Aborting {
			r.advanceTask(g, t)
		}
	}
	if r.Aborting {
		return ""
	}
	r.admit(g)
	if !counted {
		return fmt.Sprintf("the cloud to change the size of %s", g.Name)
	}
	if slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage != Done }) {
		return ""
	}
	return r.conclude(g)
}

// prepare does what comes before a group's first machine. All that is rolled earlier is done by now,
// so a new machine may have the new version.
func (r *roller) prepare(g *Group) string {
	r.Backup = r.Backup && !r.view.BackedUp
	if r.Backup && g.Role == nodeconfig.ControlPlane {
		r.effects.Backup = true
		return "a backup of etcd"
	}
	if !g.Started {
		g.Started = true
		for _, m := range r.view.Groups[g.Name].Machines {
			g.Known = append(g.Known, m.ID)
		}
	}
	if !g.Retire && r.view.Assignments.Launch[g.Name] != r.Revision {
		r.effects.Launch[g.Name] = r.Revision
		return "the template of " + g.Name
	}
	return ""
}

func (r *roller) conclude(g *Group) string {
	if _, assigned := r.view.Assignments.Launch[g.Name]; g.Retire && assigned {
		r.effects.Launch[g.Name] = 0
		return "the cloud to remove " + g.Name
	}
	// A count can be too high without there being a machine to remove, if the cloud could not launch it.
	shrinks := len(g.Tasks) == 0 || slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Action == Remove })
	if !g.Retire && shrinks && r.view.Groups[g.Name].Desired > g.Max && len(r.view.live(g.Name)) <= g.Max {
		r.setCount(g, g.Max)
		return ""
	}
	g.Done, g.Known = true, nil
	return ""
}

func (r *roller) setCount(g *Group, count int) {
	g.Count = &count
	r.effects.Counts[g.Name] = count
}

// settleCount reports whether the cloud has the count that was asked for. Until then, nothing else
// changes the count, so that asking again is always safe.
func (r *roller) settleCount(g *Group) bool {
	if g.Count == nil {
		return true
	}
	desired, live := r.view.Groups[g.Name].Desired, len(r.view.live(g.Name))
	raising := slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage == Surging })
	if want := max(*g.Count, live); raising && desired < *g.Count || !raising && desired > want {
		r.effects.Counts[g.Name] = want
		return false
	}
	if !raising && live > *g.Count {
		r.removeNewcomers(g, live-*g.Count) // launched just before the count was lowered
	}
	g.Count = nil
	return true
}

// newcomers returns the group's machines that came during the roll and stand in for no other.
func (r *roller) newcomers(g *Group) []string {
	taken := make(map[string]bool, len(g.Known)+len(g.Tasks))
	for _, id := range g.Known {
		taken[id] = true
	}
	for _, t := range g.Tasks {
		taken[t.Successor], taken[t.Machine] = true, true
	}
	var ids []string
	for _, m := range r.view.live(g.Name) {
		if !taken[m.ID] {
			ids = append(ids, m.ID)
		}
	}
	slices.Sort(ids)
	return ids
}

// claim pairs each replacement that is under way with a new machine.
func (r *roller) claim(g *Group) {
	free := r.newcomers(g)
	for _, t := range g.Tasks {
		if t.Action != change.Replace || !t.active() || !t.Surged && t.Stage != Joining {
			continue
		}
		if _, alive := r.view.Machines[t.Successor]; !alive {
			t.Successor = ""
			if len(free) > 0 {
				t.Successor, free = free[0], free[1:]
			}
		}
	}
}

func (r *roller) removeNewcomers(g *Group, n int) {
	ids := r.newcomers(g)
	for _, id := range ids[:min(n, len(ids))] {
		g.Tasks = append(g.Tasks, &Task{Machine: id, Node: r.view.Machines[id].Node, Action: Remove, Stage: Draining})
	}
}

// mark asks for our taint on the nodes that are yet to be drained, our cordon on those being drained, and neither elsewhere.
func (r *roller) mark(current *Group) {
	wanted := map[string]Mark{}
	if current != nil && current.Started {
		for _, t := range current.Tasks {
			switch {
			case !drains(t.Action), t.Stage == Done && (t.Action != Retire || r.Aborting):
			case t.Stage == Waiting || t.Stage == Fetching || t.Stage == Surging:
				wanted[t.Node] = Mark{Tainted: true}
			default:
				wanted[t.Node] = Mark{Tainted: true, Cordoned: true}
			}
		}
	}
	// The Node of a machine that is gone stays cordoned until protokube removes it.
	alive := make(map[string]bool, len(r.view.Machines))
	for _, m := range r.view.Machines {
		alive[m.Node] = true
	}
	for name, node := range r.view.Nodes {
		if alive[name] && node.Mark != wanted[name] {
			r.effects.Marks[name] = wanted[name]
		}
	}
}

func drains(action change.Action) bool {
	return action == change.Upgrade || action == change.Replace || action == Remove || action == Retire
}
