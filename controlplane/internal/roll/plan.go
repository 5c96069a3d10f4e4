package roll

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/keelson/keelson/internal/change"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/state"
)

// Plan is what a roll would do.
type Plan struct {
	Revision int `json:"revision"`
	// Changes has an entry for each set of a group's machines that need the same for the same reason.
	Changes  []*Change `json:"changes"`
	Warnings []string  `json:"warnings,omitempty"`
	// Unfinished describes an interrupted roll, which a run would finish first.
	Unfinished string `json:"unfinished,omitempty"`

	roll *Roll
}

// Change is the action that some machines of a group need, and why.
type Change struct {
	Group    string         `json:"group"`
	Action   change.Action  `json:"action"`
	Machines []string       `json:"machines"`
	Reason   string         `json:"reason,omitempty"`
	Fields   []engine.Field `json:"fields,omitempty"`
}

// Empty reports whether a roll would disturb no machine.
func (p *Plan) Empty() bool { return len(p.Changes) == 0 && p.Unfinished == "" }

// planner works a plan out of a view. It does nothing else.
type planner struct {
	view     *View
	opts     Options
	target   *state.Revision
	revision func(number int) (*state.Revision, error)
	// admitted maps a machine to the revision that it joined with.
	admitted map[string]int

	plan        Plan
	changes     map[[3]string]*Change
	differences map[groupRevision]change.Difference
}

type groupRevision struct {
	group  string
	number int
}

var roleOrder = []nodeconfig.Role{nodeconfig.Bastion, nodeconfig.ControlPlane, nodeconfig.APIServer, nodeconfig.Worker}

func (p *planner) run() (*Plan, error) {
	p.plan = Plan{Revision: p.target.Number, Changes: []*Change{}, roll: &Roll{
		Version: state.Format, Revision: p.target.Number, Published: p.target.Number,
		Forced: p.opts.Force, Machine: p.opts.Machine,
	}}
	p.changes, p.differences = map[[3]string]*Change{}, map[groupRevision]change.Difference{}
	for _, name := range p.opts.Groups {
		if _, ok := p.view.Assignments.Launch[name]; !ok {
			return nil, fmt.Errorf("the cluster has no group %s", name)
		}
	}
	var groups []*Group
	for _, name := range slices.Sorted(maps.Keys(p.view.Assignments.Launch)) {
		g, err := p.describe(name)
		if err != nil {
			return nil, err
		}
		groups = append(groups, g)
	}
	// A control-plane group that retires goes first, since its etcd members are leaving anyway. Workers go last.
	rank := func(g *Group) int {
		if g.Retire == (g.Role == nodeconfig.ControlPlane) {
			return 2 * slices.Index(roleOrder, g.Role)
		}
		return 2*slices.Index(roleOrder, g.Role) + 1
	}
	slices.SortStableFunc(groups, func(a, b *Group) int { return cmp.Compare(rank(a), rank(b)) })
	if p.opts.Machine != "" {
		return p.single(groups)
	}
	skipped := ""
	for _, g := range groups {
		if !p.selected(g) {
			if g.Role != nodeconfig.Worker && p.behind(g) {
				skipped = g.Name
			}
			continue
		}
		if skipped != "" && g.Role == nodeconfig.Worker && p.behind(g) {
			return nil, fmt.Errorf("the kubelets of %s would be newer than the API server of %s; roll that group first", g.Name, skipped)
		}
		if err := p.fill(g); err != nil {
			return nil, fmt.Errorf("group %s: %w", g.Name, err)
		}
		if len(g.Tasks) > 0 || g.Retire || p.view.Assignments.Launch[g.Name] != p.target.Number || p.view.Groups[g.Name].Desired > g.Max {
			p.plan.roll.Groups = append(p.plan.roll.Groups, g)
		}
	}
	return &p.plan, nil
}

func (p *planner) selected(g *Group) bool {
	return (len(p.opts.Groups) == 0 || slices.Contains(p.opts.Groups, g.Name)) && (len(p.opts.Roles) == 0 || slices.Contains(p.opts.Roles, g.Role))
}

// describe returns a group's limits, without tasks.
func (p *planner) describe(name string) (*Group, error) {
	wanted, ok := p.target.Groups[name]
	if !ok {
		launch, err := p.revision(p.view.Assignments.Launch[name])
		if err != nil {
			return nil, err
		}
		wanted = launch.Groups[name]
	}
	g := &Group{Name: name, Role: wanted.Role, Retire: !ok, Max: wanted.Max, MaxSurge: 1}
	limits, size := wanted.Spec.Spec.RollingUpdate, len(p.view.live(name))
	var err error
	if limits.MaxSurge != "" {
		if g.MaxSurge, err = limits.MaxSurge.Of(size, true); err != nil {
			return nil, fmt.Errorf("group %s: maxSurge: %w", name, err)
		}
	}
	if limits.MaxUnavailable != "" {
		if g.MaxUnavailable, err = limits.MaxUnavailable.Of(size, false); err != nil {
			return nil, fmt.Errorf("group %s: maxUnavailable: %w", name, err)
		}
	}
	if p.opts.NoSurge {
		g.MaxSurge = 0
	}
	return g, nil
}

// running returns the revision that a machine runs, or will once it has joined.
func (p *planner) running(m cloud.Machine) int {
	return cmp.Or(p.view.Agents[m.ID].Report.Applied, p.admitted[m.ID], p.view.Assignments.Launch[m.Group])
}

// behind reports whether a group has, or would launch, a machine of an older minor version.
func (p *planner) behind(g *Group) bool {
	numbers := []int{p.view.Assignments.Launch[g.Name]}
	for _, m := range p.view.live(g.Name) {
		numbers = append(numbers, p.running(m))
	}
	return slices.ContainsFunc(numbers, func(number int) bool {
		r, err := p.revision(number)
		return err != nil || change.Minor(r.Cluster.Spec.KubernetesVersion) < change.Minor(p.target.Cluster.Spec.KubernetesVersion)
	})
}

func (p *planner) single(groups []*Group) (*Plan, error) {
	for _, g := range groups {
		for _, m := range p.view.live(g.Name) {
			if m.ID == p.opts.Machine || m.Node == p.opts.Machine {
				// The replacement is whatever the group launches now.
				p.plan.roll.Revision, g.Retire, g.Max = p.view.Assignments.Launch[g.Name], false, max(g.Max, p.view.Groups[g.Name].Desired)
				p.add(g, m, change.Difference{Action: change.Replace}, "asked for")
				p.plan.roll.Groups = []*Group{g}
				return &p.plan, nil
			}
		}
	}
	return nil, fmt.Errorf("the cluster has no machine or node %s", p.opts.Machine)
}

// fill gives a group its tasks, in the order in which they start.
func (p *planner) fill(g *Group) error {
	wanted, machines := p.target.Groups[g.Name], p.view.live(g.Name)
	if g.Retire {
		for _, m := range machines {
			p.add(g, m, change.Difference{Action: Retire}, "the spec no longer has this group")
		}
		if len(machines) == 0 {
			p.plan.Changes = append(p.plan.Changes, &Change{Group: g.Name, Action: Retire, Machines: []string{}, Reason: "the spec no longer has this group"})
		}
		return nil
	}
	// The machines that are worth least come first, and are the ones to go if there are too many.
	worth := func(m cloud.Machine) (n int) {
		if _, connected := p.view.agent(m.ID); connected {
			n += 2
		}
		if m.Fingerprint == wanted.Fingerprint {
			n++
		}
		return n
	}
	slices.SortFunc(machines, func(a, b cloud.Machine) int { return cmp.Or(cmp.Compare(worth(a), worth(b)), cmp.Compare(a.ID, b.ID)) })
	excess := max(0, len(machines)-g.Max)
	for _, m := range machines[:excess] {
		p.add(g, m, change.Difference{Action: Remove}, fmt.Sprintf("the group has more than its maxSize of %d", g.Max))
	}
	// The canary is a machine that works now, so that its failure means something.
	for _, m := range slices.Backward(machines[excess:]) {
		if err := p.consider(g, wanted, m); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) consider(g *Group, wanted state.Group, m cloud.Machine) error {
	number := p.running(m)
	running, err := p.revision(number)
	if err != nil {
		return err
	}
	d, err := p.difference(running, wanted)
	if err != nil {
		return err
	}
	if d.Action != change.Nothing || m.Fingerprint != wanted.Fingerprint {
		if running.Groups[g.Name].Fingerprint == m.Fingerprint {
			g.Good = max(g.Good, number)
		}
		if g.Role == nodeconfig.ControlPlane && running.Groups[g.Name].Versions() != wanted.Versions() {
			p.plan.roll.Backup = true
		}
	}
	reason := ""
	switch {
	case m.Fingerprint != wanted.Fingerprint && running.Groups[g.Name].Fingerprint == m.Fingerprint:
		d = change.Difference{Action: change.Replace, Fields: append(change.Fields(running.Groups[g.Name].Machine, wanted.Machine), d.Fields...)}
	case m.Fingerprint != wanted.Fingerprint:
		d.Action, reason = change.Replace, "launched from another template"
	case p.opts.Force:
		d.Action, reason = change.Replace, "--force"
	case p.view.Nodes[m.Node].NeedsUpdate:
		d.Action, reason = change.Replace, "its Node has the annotation "+needsUpdate
	}
	if allowed := wanted.Spec.Spec.RollingUpdate.DrainAndTerminate; d.Action == change.Replace && allowed != nil && !*allowed {
		p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf("%s needs replacing, and stays: group %s has drainAndTerminate false", m.ID, g.Name))
		return nil
	}
	// A machine with nothing to change is still given the new number, which also ends a failed target.
	target := cmp.Or(p.view.Assignments.Targets[m.ID].Revision, number)
	if d.Action != change.Nothing || wanted.Config != nil && target != p.target.Number {
		p.add(g, m, d, reason)
	}
	return nil
}

func (p *planner) difference(running *state.Revision, wanted state.Group) (change.Difference, error) {
	key := groupRevision{wanted.Name, running.Number}
	d, ok := p.differences[key]
	if !ok {
		var err error
		if d, err = change.Configs(running.Groups[wanted.Name].Config, wanted.Config); err != nil {
			return d, err
		}
		p.differences[key] = d
	}
	return d, nil
}

func (p *planner) add(g *Group, m cloud.Machine, d change.Difference, reason string) {
	task := &Task{Machine: m.ID, Node: m.Node, Action: d.Action, From: p.running(m), Stage: Waiting}
	g.Tasks = append(g.Tasks, task)
	if d.Action == change.Nothing {
		return
	}
	key := [3]string{g.Name, string(d.Action) + reason, fmt.Sprint(task.From, m.Fingerprint)}
	if p.changes[key] == nil {
		p.changes[key] = &Change{Group: g.Name, Action: d.Action, Reason: reason, Fields: d.Fields}
		p.plan.Changes = append(p.plan.Changes, p.changes[key])
	}
	p.changes[key].Machines = append(p.changes[key].Machines, m.ID)
}
