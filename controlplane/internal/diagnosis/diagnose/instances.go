package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/planner"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// phaseUnknown is the phase of a machine that has reported before, and does not now.
const phaseUnknown report.Phase = "Unknown"

// phaseKops is that of a machine in an adopted cluster that has no nodeup of Keelson's yet.
const phaseKops report.Phase = "kOps"

// Instance is one machine in a listing.
type Instance struct {
	ID       string             `json:"id"`
	Node     string             `json:"node"`
	Group    string             `json:"group"`
	Role     nodeconfig.Role    `json:"role"`
	State    cloud.MachineState `json:"state"`
	Address  string             `json:"address,omitempty"`
	Zone     string             `json:"zone,omitempty"`
	Launched time.Time          `json:"launched,omitzero"`
	// Version is that of Kubernetes in its revision.
	Version string `json:"version,omitempty"`
	// Revision is the one that it last said it runs.
	Revision int          `json:"revision"`
	Phase    report.Phase `json:"phase,omitempty"`
	// Pending is what a roll would do to it, and Reason why.
	Pending change.Action `json:"pending,omitempty"`
	Reason  string        `json:"reason,omitempty"`
	// RebootWanted says why its system asks for a reboot, if it does.
	RebootWanted string `json:"rebootWanted,omitempty"`
	// Cause and Error are its present problem, or else that of a revision which it refuses, or else its cordon.
	Cause report.Cause `json:"cause,omitempty"`
	Error string       `json:"error,omitempty"`
}

// Instances lists the machines by group and then ID, with warnings about what could not be learnt.
// Given a machine's ID or node name, it lists only that one, and given groups, only theirs.
func (o *Observer) Instances(ctx context.Context, machine string, groups ...string) (instances []Instance, warnings []string, err error) {
	e, err := o.Observe(ctx)
	if err != nil {
		return nil, nil, err
	}
	if e.NoCloud != nil {
		return nil, nil, fmt.Errorf("list the machines: %w", e.NoCloud)
	}
	if e.NoProtokube != nil {
		warnings = append(warnings, "phases and revisions are the store's last copies, because no protokube answers")
	}
	if roll := e.unfinishedRoll(); roll != nil {
		warnings = append(warnings, clean(roll.Message)+"; "+finishRoll)
	}
	view := snapshot.New(e.Assignments, e.Groups, e.Reports, e.NoProtokube)
	view.Nodes = map[string]snapshot.Node{}
	for name, node := range e.Nodes {
		view.Nodes[name] = snapshot.Node{NeedsUpdate: node.NeedsUpdate}
	}
	plan, err := roll.Pending(ctx, o.Cluster, view)
	if err != nil {
		plan, warnings = &planner.Plan{}, append(warnings, "pending actions are unknown: "+err.Error())
	}
	machines, err := Diagnose(e, 0).Select(machine)
	for _, name := range groups {
		// A group that has left the spec may still have machines.
		if _, ok := e.Revision.Groups[name]; !ok && !slices.ContainsFunc(e.Groups, func(g cloud.GroupStatus) bool { return g.Name == name }) {
			return nil, nil, fmt.Errorf("the cluster has no instance group %q; `keelson get instancegroups` lists them", name)
		}
	}
	instances = slices.DeleteFunc(listInstances(machines, plan.Changes), func(i Instance) bool { return len(groups) > 0 && !slices.Contains(groups, i.Group) })
	o.addVersions(ctx, instances)
	return instances, warnings, err
}

// addVersions needs no API. A revision that cannot be read leaves the version out.
func (o *Observer) addVersions(ctx context.Context, instances []Instance) {
	for n, i := range instances {
		if i.Revision == 0 {
			continue
		}
		if revision, err := o.Cluster.Revision(ctx, i.Revision); err == nil {
			instances[n].Version = revision.Groups[i.Group].Versions().Kubernetes
		}
	}
}

func listInstances(machines []Machine, changes []*planner.Change) []Instance {
	pending := map[string]Instance{}
	for _, c := range changes {
		action := Instance{Pending: c.Action, Reason: reason(c)}
		for _, id := range c.Machines {
			pending[id] = action
		}
	}
	instances := make([]Instance, 0, len(machines))
	for _, m := range machines {
		i := pending[m.ID]
		i.Launched = m.Launched
		i.ID, i.Node, i.Group, i.Role, i.State, i.Address, i.Zone = m.ID, m.Node, m.Group, m.Role, m.State, m.Address, m.Zone
		if i.Revision, i.Phase = m.Report.Applied, report.Phase(clean(string(m.Report.Phase))); i.Phase != "" && (!m.Current || m.State != cloud.Running) {
			i.Phase = phaseUnknown
		}
		if i.Phase == "" && m.Fingerprint == cloud.Inherited {
			i.Phase = phaseKops
		}
		i.RebootWanted = m.Report.WhyReboot()
		if p := m.Problem; p != nil {
			i.Cause, i.Error = p.Cause, p.Message
		} else if f := m.Report.Failed; f != nil {
			i.Cause, i.Error = report.RevisionFailed, clean(fmt.Sprintf("revision %d: %s: %s", f.Revision, f.Problem.Cause, f.Problem.Message))
		} else if m.Cordoned {
			i.Cause, i.Error = report.NodeCordoned, "it takes no new pods"
		}
		instances = append(instances, i)
	}
	return instances
}

// reason gives the planner's words, or else the first fields that differ.
func reason(c *planner.Change) string {
	const shown = 2
	if c.Reason != "" {
		return c.Reason
	}
	var paths []string
	for _, field := range c.Fields[:min(len(c.Fields), shown)] {
		paths = append(paths, field.Path)
	}
	if more := len(c.Fields) - shown; more > 0 {
		paths = append(paths, fmt.Sprintf("%d more", more))
	}
	return strings.Join(paths, ", ")
}
