package roll

import (
	"slices"

	"github.com/keelson/keelson/internal/change"
)

// resize asks for a group's count to change by so many. Only one such request is open at a time, and no machine is
// removed from the count meanwhile, so asking again for the same number is always safe.
func (r *roller) resize(g *Group, by int) {
	status := r.view.Groups[g.Name]
	g.Count = &Count{To: max(status.Desired+by, status.Min), Up: by > 0}
	r.effects.Counts[g.Name] = g.Count.To
}

// settleCount reports whether the cloud has the count that was asked for.
func (r *roller) settleCount(g *Group) bool {
	if g.Count == nil {
		return true
	}
	desired, live := r.view.Groups[g.Name].Desired, len(r.view.live(g.Name))
	if want := max(g.Count.To, live); g.Count.Up && desired < g.Count.To || !g.Count.Up && desired > want {
		r.effects.Counts[g.Name] = want
		return false
	}
	if surplus := live - g.Count.To; !g.Count.Up && surplus > 0 {
		// These were launched just before the count was lowered.
		ids := r.newcomers(g)
		for _, id := range ids[:min(surplus, len(ids))] {
			g.Tasks = append(g.Tasks, r.dismissal(id))
		}
	}
	g.Count = nil
	return true
}

// dismissal returns the task that removes a surge machine.
func (r *roller) dismissal(id string) *Task {
	return &Task{Machine: id, Node: r.view.Machines[id].Node, Action: Remove, Stage: Draining, Surplus: true}
}

// newcomers returns the group's machines that came during the roll and stand in for no other.
func (r *roller) newcomers(g *Group) []string {
	taken := make(map[string]bool, len(g.Known)+2*len(g.Tasks))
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

// release ends surges that have no use any more, once the count is free to change.
func (r *roller) release(g *Group, surges []*Task) {
	if len(surges) == 0 || g.Count != nil || slices.ContainsFunc(g.Tasks, func(t *Task) bool { return t.Stage == Removing }) {
		return
	}
	for _, t := range surges {
		t.drop()
	}
	r.resize(g, -len(surges))
}
