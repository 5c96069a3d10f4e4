package roll

import (
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/nodeconfig"
	"github.com/keelson/keelson/internal/report"
	"github.com/keelson/keelson/internal/state"
	"github.com/keelson/keelson/internal/wire"
)

const (
	lostAfter    = time.Minute
	bootPatience = 10 * time.Minute
)

// View is the cluster at one moment.
type View struct {
	Now         time.Time
	Assignments *state.Assignments
	Groups      map[string]cloud.GroupStatus
	// Machines holds those that are not terminating, by ID.
	Machines map[string]cloud.Machine
	Agents   map[string]report.Agent
	Keepers  []report.Keeper
	// Silent is why no protokube answered. Agents and Keepers are then old.
	Silent error
	// Nodes holds the Nodes by name. It is nil, and NoAPI says why, if the API was not reached or not asked.
	Nodes map[string]Node
	NoAPI error
	// Pods has an entry for each node of an active task whose pods could be listed.
	Pods map[string]Pods
	// Consoles holds the last problem on the console of some machines that have not joined.
	Consoles map[string]string
	// BackedUp is set once this run has backed up etcd.
	BackedUp bool
}

// Watch names what a look must include besides: the pods of these nodes, and the consoles of these machines.
type Watch struct{ Nodes, Consoles []string }

// Node is what a roll needs to know of a Node.
type Node struct {
	Ready bool
	// NeedsUpdate is set by an annotation that asks for the machine to be replaced.
	NeedsUpdate bool
	Mark        Mark
}

// Mark is what a roll itself has put on a Node.
type Mark struct{ Tainted, Cordoned bool }

// Pods sums up one node's pods, each as namespace/name.
type Pods struct {
	// Leaving are those that a drain has yet to see gone, and Refusal why the last eviction failed.
	Leaving []string
	Refusal string
	Unready []Pod
	// Pending are the others that do not run yet.
	Pending []string
	// Newest is when the latest was created.
	Newest time.Time
}

// Pod is one that is not ready.
type Pod struct {
	Name    string
	Created time.Time
	// Critical is set if its node cannot do without it.
	Critical bool
}

// Effects is what should be made so. Each may be repeated.
type Effects struct {
	// Launch sets groups' launch revisions. Zero removes the group.
	Launch  map[string]int
	Targets map[string]wire.Target
	Backup  bool
	Counts  map[string]int
	Remove  []Removal
	Marks   map[string]Mark
	Evict   []string
}

// Removal terminates a machine. With Shrink, its group does not replace it.
type Removal struct {
	Machine cloud.Machine
	Shrink  bool
}

// live returns a group's machines that are not terminating.
func (v *View) live(group string) []cloud.Machine {
	var machines []cloud.Machine
	for _, m := range v.Groups[group].Machines {
		if m.State != cloud.Terminating {
			machines = append(machines, m)
		}
	}
	return machines
}

// lost reports whether a worker has been away for too long to wait for.
func (v *View) lost(m cloud.Machine) bool {
	a := v.Agents[m.ID]
	if m.Role != nodeconfig.Worker || m.State == cloud.Stopped {
		return m.Role == nodeconfig.Worker
	}
	return v.Silent == nil && !a.Connected && v.Now.Sub(a.Received) > lostAfter && v.Now.Sub(m.Launched) > bootPatience
}

// agent returns a machine's report, if it is a current one.
func (v *View) agent(id string) (report.Machine, bool) {
	a := v.Agents[id]
	return a.Report, a.Connected && v.Silent == nil
}
