// Package snapshot holds what a roll observed of a cluster at one moment. Planning and every later decision read only this.
package snapshot

import (
	"errors"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

const (
	// A worker is unreachable once it has not reported for reportTimeout, unless it is younger than BootTimeout.
	reportTimeout = time.Minute
	BootTimeout   = 10 * time.Minute

	// NeedsUpdateAnnotation, on a Node, asks for its machine to be replaced.
	NeedsUpdateAnnotation = "kops.k8s.io/needs-update"
)

var errNotAsked = errors.New("--cloudonly")

// Snapshot is the cluster at one moment.
type Snapshot struct {
	Now         time.Time
	Assignments *state.Assignments
	Groups      map[string]cloud.GroupStatus
	// Machines holds those that are not terminating, by ID.
	Machines   map[string]cloud.Machine
	Agents     map[string]report.Agent
	Protokubes []report.Protokube
	// NoProtokube is why no protokube answered. Agents and Protokubes are then old.
	NoProtokube error
	// CloudOnly is set if the operator chose to roll without the Kubernetes API.
	CloudOnly bool
	// Nodes holds the Nodes by name. It is nil, and NoAPI says why, if the API was not reached or not asked.
	Nodes map[string]Node
	NoAPI error
	// Pods has an entry for each node of an active task whose pods could be listed.
	Pods map[string]Pods
	// Consoles holds the last problem on the console of some machines that have not joined.
	Consoles map[string]string
	// Targets has an entry for each machine whose balancers were asked. It is nil on a cloud with no cloud.Balancer.
	Targets map[string][]cloud.Target
	// CanDeregister is set if a machine can be taken out of its balancers before it is terminated.
	CanDeregister bool
	// RebootErrors holds, by machine, why the latest request to reboot it failed.
	RebootErrors map[string]error
	// BackedUp is set once this run has backed up etcd.
	BackedUp bool
}

// Request names the costly details that a snapshot must include: the pods of these nodes, and the consoles and
// the balancers' targets of these machines.
type Request struct{ Nodes, Consoles, Targets []string }

// Node is what a roll needs to know of a Node.
type Node struct {
	Ready bool
	// NeedsUpdate is set if it has NeedsUpdateAnnotation.
	NeedsUpdate bool
	Mark        Mark
	// BootID is the boot in which its kubelet last reported.
	BootID string
}

// Mark is what a roll itself has put on a Node.
type Mark struct{ Tainted, Cordoned bool }

// Pods sums up one node's pods, each as namespace/name.
type Pods struct {
	// Leaving are those that a drain must still remove, and Refusal is why the last eviction failed.
	Leaving []string
	Refusal string
	// Unevicted counts those of Leaving that have not been told to.
	Unevicted int
	Unready   []Pod
	// Pending are the others that do not run yet.
	Pending []string
	// Newest is when the latest was created.
	Newest time.Time
}

// Pod is one that is not ready.
type Pod struct {
	Name    string
	Created time.Time
	// Critical is set if its node needs it to work.
	Critical bool
}

// New returns a snapshot of these groups and reports, without the Kubernetes API's part.
// noProtokube is set if the reports are the store's last copies.
func New(assignments *state.Assignments, groups []cloud.GroupStatus, reports report.Cluster, noProtokube error) *Snapshot {
	s := &Snapshot{
		Now: time.Now(), Assignments: assignments, Groups: map[string]cloud.GroupStatus{}, Machines: map[string]cloud.Machine{},
		Agents: reports.Agents(), Protokubes: reports.Protokubes, NoProtokube: noProtokube, NoAPI: errNotAsked,
	}
	for _, g := range groups {
		s.Groups[g.Name] = g
		for _, m := range s.Live(g.Name) {
			s.Machines[m.ID] = m
		}
	}
	return s
}

// Live returns a group's machines that are not terminating.
func (s *Snapshot) Live(group string) []cloud.Machine {
	var machines []cloud.Machine
	for _, m := range s.Groups[group].Machines {
		if m.State != cloud.Terminating {
			machines = append(machines, m)
		}
	}
	return machines
}

// Exists reports whether the cloud has a machine, and is not terminating it.
func (s *Snapshot) Exists(id string) bool {
	_, ok := s.Machines[id]
	return ok
}

// Unreachable reports whether a worker is stopped, or has been disconnected for too long to wait for.
func (s *Snapshot) Unreachable(m cloud.Machine) bool {
	a := s.Agents[m.ID]
	if m.Role != nodeconfig.Worker || m.State == cloud.Stopped {
		return m.Role == nodeconfig.Worker
	}
	return s.NoProtokube == nil && !a.Connected && s.Now.Sub(a.Received) > reportTimeout && s.Now.Sub(m.Launched) > BootTimeout
}

// Report returns a machine's last report, and whether its agent is connected, so that the report is current.
func (s *Snapshot) Report(id string) (_ report.Machine, connected bool) {
	a := s.Agents[id]
	return a.Report, a.Connected && s.NoProtokube == nil
}

// Overridden returns the problem of a machine on which some process does not run with the revision's settings.
func (s *Snapshot) Overridden(id string) (report.Problem, bool) {
	machine, connected := s.Report(id)
	for _, k := range s.Protokubes {
		if k.Machine == id {
			machine.Problems = slices.Concat(machine.Problems, k.Problems)
		}
	}
	problem, ok := FirstProblem(machine, report.SettingsOverridden)
	return problem, ok && connected
}

// FirstProblem returns a machine's first fault that has one of these causes. A part that only waits has none.
func FirstProblem(machine report.Machine, causes ...report.Cause) (report.Problem, bool) {
	i := slices.IndexFunc(machine.Problems, func(p report.Problem) bool { return !p.Waiting && slices.Contains(causes, p.Cause) })
	if i < 0 {
		return report.Problem{}, false
	}
	return machine.Problems[i], true
}

// EtcdOf returns what a machine's protokube reports of its etcd clusters.
func (s *Snapshot) EtcdOf(machine string) []report.Etcd {
	if i := slices.IndexFunc(s.Protokubes, func(k report.Protokube) bool { return k.Machine == machine }); i >= 0 {
		return s.Protokubes[i].Etcd
	}
	return nil
}
