package sequence

import (
	"slices"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/change"
)

// abort finishes the removals that cannot be undone any more, and undoes all else.
func (n turn) abort() {
	g, size := n.group, n.size()
	size.confirm()
	size.pairSuccessors()
	var unfilled []*progress.Task
	for _, t := range g.Tasks {
		switch exists := n.snap.Exists(t.Machine); {
		case n.puttingBack(t), t.Stage == progress.Done:
		case t.Stage == progress.Removing && (t.Surged || !exists), t.Surplus:
			n.advanceTask(t)
		case t.Stage == progress.Joining:
			n.dropSuccessor(t)
		case !t.Surged:
			t.Drop()
		case t.Successor == "" || !exists:
			unfilled = append(unfilled, t)
		default:
			*t = *size.removal(t.Successor)
		}
		if target := n.snap.Assignments.Targets[t.Machine]; t.Return {
			n.setTarget(t, wire.Target{Revision: t.From, Attempt: n.Roll.ID})
		} else if target.Prefetch != 0 {
			target.Prefetch = 0
			n.setTarget(t, target)
		}
	}
	size.cancelSurges(unfilled)
	if g.Count != nil {
		n.step.WaitingFor = "the cloud to change the size of " + g.Name
	} else if len(n.step.Effects.Targets) == 0 && n.step.WaitingFor == "" && g.TasksDone() {
		g.Phase, g.Known = g.Phase.Abort(), nil
	}
}

// puttingBack returns a machine that is to stay to its balancers, and reports whether that is still under way.
// Its replacement serves until then.
func (n turn) puttingBack(t *progress.Task) bool {
	goes := t.Surplus || t.Stage == progress.Removing && t.Surged
	if !t.Deregistered || goes || !n.snap.Exists(t.Machine) {
		return false
	}
	targets, read := n.snap.Targets[t.Machine]
	if read && !slices.ContainsFunc(targets, func(t cloud.Target) bool { return !t.Registered() }) {
		t.Deregistered = false
		return false
	}
	if slices.ContainsFunc(targets, cloud.Target.Deregistered) {
		n.step.Effects.Register = append(n.step.Effects.Register, n.snap.Machines[t.Machine])
	}
	n.step.WaitingFor = "its balancers to take back " + t.Machine
	return true
}

// dropSuccessor replaces a failed replacement whose predecessor is gone, once the group launches good machines again.
func (n turn) dropSuccessor(t *progress.Task) {
	successor, exists := n.snap.Machines[t.Successor]
	if !exists || !restores(n.Roll, n.group, n.snap) || hasWorked(n.snap, t.Successor) {
		t.Drop()
	} else if n.snap.Assignments.Launch[n.group.Name] == n.group.Good {
		*t = progress.Task{Machine: successor.ID, Node: successor.Node, Action: change.Replace, Stage: progress.Removing, Surplus: true}
	}
}

// hasWorked asks a control-plane machine's etcd too, since its agent may have been healthy on its predecessor's members.
func hasWorked(snap *snapshot.Snapshot, machine string) bool {
	neverServed := func(e report.Etcd) bool { return e.LastQuorum.IsZero() && e.Step != "" }
	return snap.Agents[machine].Report.LastGood != 0 && !slices.ContainsFunc(snap.EtcdOf(machine), neverServed)
}

// restoredLaunches gives the new machines of every group that the roll did not finish its last good revision.
// It waits while a raised count has no machine yet, or the cloud would fill it with one that nobody wants.
func restoredLaunches(roll *progress.Roll, snap *snapshot.Snapshot) map[string]int {
	launch := map[string]int{}
	for _, g := range roll.Groups {
		unfilled := g.Count != nil || g.HasStage(progress.Surging)
		if restores(roll, g, snap) && !unfilled && snap.Assignments.Launch[g.Name] != g.Good {
			launch[g.Name] = g.Good
		}
	}
	return launch
}

// restores reports whether a group's new machines are to get its last good revision again.
func restores(roll *progress.Roll, g *progress.Group, snap *snapshot.Snapshot) bool {
	// Reports chose Good, and the control plane can forge those. An old revision may have rights that the operator has since taken away.
	if g.Good == 0 || g.Good < snap.Assignments.Rolled[g.Name] {
		return false
	}
	if g.Phase == progress.Committed || g.Phase == progress.Halted || g.Phase == progress.Complete && len(g.Tasks) > 0 {
		return false
	}
	return roll.Failure != "" || upgradeCancelled(roll, g, snap)
}

// upgradeCancelled reports whether an upgrade is aborted before any of a group's machines has the new minor version.
// If the group went on launching that version, it would count as upgraded, and the spec could not go back.
func upgradeCancelled(roll *progress.Roll, g *progress.Group, snap *snapshot.Snapshot) bool {
	if !g.OneWay || g.Phase == progress.Pending || g.Phase == progress.Cancelled || snap.Assignments.Published != roll.Published {
		return false
	}
	return !slices.ContainsFunc(snap.Live(g.Name), func(m cloud.Machine) bool {
		applied := snap.Agents[m.ID].Report.Applied
		return applied == 0 || applied > g.Good
	})
}
