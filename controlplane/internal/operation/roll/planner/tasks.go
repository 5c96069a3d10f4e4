package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

// addTasks gives a group its tasks, in the order in which they start.
func (p *planner) addTasks(g *progress.Group) error {
	wanted, machines := p.target.Groups[g.Name], p.Live(g.Name)
	if g.Retire {
		const reason = "the spec no longer has this group"
		for _, m := range machines {
			p.add(g, m, change.Difference{Action: progress.Retire}, reason)
		}
		if len(machines) == 0 {
			p.plan.Changes = append(p.plan.Changes, &Change{Group: g.Name, Action: progress.Retire, Machines: []string{}, Reason: reason})
		}
		return nil
	}
	machines = slices.DeleteFunc(machines, func(m cloud.Machine) bool {
		leaves := m.Host != "" && !slices.ContainsFunc(wanted.Hosts, func(h spec.Host) bool { return h.Host == m.Host })
		if leaves {
			p.add(g, m, change.Difference{Action: progress.Remove}, "the group no longer lists its host")
		}
		return leaves
	})
	// The least healthy machines come first, and are the ones to go if there are too many.
	health := make(map[string]int, len(machines))
	for _, m := range machines {
		if agent, connected := p.Report(m.ID); connected && agent.Phase == report.Ready {
			health[m.ID] = 4
		} else if connected {
			health[m.ID] = 2
		}
		if m.Fingerprint == wanted.Fingerprint {
			health[m.ID]++
		}
	}
	slices.SortFunc(machines, func(a, b cloud.Machine) int {
		return cmp.Or(cmp.Compare(health[a.ID], health[b.ID]), cmp.Compare(b.ID, a.ID))
	})
	excess := max(0, len(machines)-g.Max-p.Unfinished.Surges(g.Name))
	for _, m := range machines[:excess] {
		p.add(g, m, change.Difference{Action: progress.Remove}, fmt.Sprintf("the group has more than its maxSize of %d", g.Max))
	}
	// The canary is a machine that is still on trial from an earlier roll, or else one that works now,
	// so that its failure means something.
	for _, onTrial := range []bool{true, false} {
		for _, m := range slices.Backward(machines[excess:]) {
			if p.onTrial(m) != onTrial || p.Handled[m.ID] {
				continue
			}
			if err := p.addTask(g, wanted, m); err != nil {
				return err
			}
		}
	}
	if len(machines) > 0 {
		return nil
	}
	launch, err := p.Revision(p.Assignments.Launch[g.Name])
	if err != nil {
		return err
	}
	d, err := p.difference(launch, wanted)
	if d.Fields = slices.Concat(change.Fields(launch.Groups[g.Name].Machine, wanted.Machine), d.Fields); len(d.Fields) > 0 {
		p.plan.Changes = append(p.plan.Changes, &Change{Group: g.Name, Action: Template, Machines: []string{}, Fields: d.Fields})
	}
	return err
}

// onTrial reports whether a machine has left a good revision for one that has not proved itself.
func (p *planner) onTrial(m cloud.Machine) bool {
	agent := p.Agents[m.ID].Report
	return agent.LastGood != 0 && agent.LastGood != agent.Applied
}

// addTask gives a machine the task that it needs, if any.
func (p *planner) addTask(g *progress.Group, wanted state.Group, m cloud.Machine) error {
	running, err := p.Revision(p.running(m))
	if err != nil {
		return err
	}
	had := running.Groups[g.Name]
	if from, to := had.Versions().Kubernetes, wanted.Versions().Kubernetes; g.ServesAPI() && versions.Minor(to) > versions.Minor(from)+1 {
		return fmt.Errorf("%s runs Kubernetes %s, and %s skips a minor version", m.ID, from, to)
	}
	if from, to := had.Versions().Etcd, wanted.Versions().Etcd; versions.Older(to, from) {
		p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf("etcd on %s stays at %s: it never goes back to %s", m.ID, from, to))
	}
	d, reason, err := p.inPlace(running, wanted, m)
	if err != nil {
		return err
	}
	if d.Action != change.Nothing || m.Fingerprint != wanted.Fingerprint {
		p.noteGood(g, m, had)
		p.plan.Roll.Backup = p.plan.Roll.Backup || had.Versions().Etcd != "" && had.Versions() != wanted.Versions()
	}
	if why, needed := p.replacement(had, wanted, m); needed || d.Action == change.Replace {
		if allowed := wanted.Spec.Spec.RollingUpdate.DrainAndTerminate; allowed == nil || *allowed {
			d.Action, d.Fields, reason = change.Replace, slices.Concat(change.Fields(had.Machine, wanted.Machine), d.Fields), cmp.Or(d.Reason, why)
		} else {
			p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf("%s needs replacing, and stays: group %s has drainAndTerminate false", m.ID, g.Name))
			p.plan.Kept = append(p.plan.Kept, m.ID)
			if d.Action == change.Replace {
				return nil // It cannot take the new config in place.
			}
		}
	}
	// A machine with nothing to change is still given the new number, which also ends a failed target.
	target := cmp.Or(p.Assignments.Targets[m.ID].Revision, running.Number)
	if d.Action != change.Nothing || wanted.Config != nil && target != p.target.Number {
		p.add(g, m, d, reason)
	}
	if d.Action != change.Nothing && d.Action != change.Replace && p.Unreachable(m) {
		p.plan.Warnings = append(p.plan.Warnings, m.ID+" does not answer, and will be skipped unless it comes back")
	}
	return nil
}

// inPlace returns the least that takes a machine to the wanted config.
func (p *planner) inPlace(running *state.Revision, wanted state.Group, m cloud.Machine) (d change.Difference, reason string, err error) {
	if d, err = p.difference(running, wanted); err != nil || d.Action != change.Nothing || !p.onTrial(m) {
		return d, d.Reason, err
	}
	good, err := p.Revision(p.Agents[m.ID].Report.LastGood)
	if err == nil {
		d, err = p.difference(good, wanted)
	}
	return d, fmt.Sprintf("it has revision %d, and has not been healthy on it yet", running.Number), err
}

// replacement reports whether only a new machine will do. Where changed fields say why, the reason is empty.
func (p *planner) replacement(had, wanted state.Group, m cloud.Machine) (reason string, needed bool) {
	switch {
	case m.Fingerprint == cloud.Inherited:
		return "it is still kOps'", true
	case m.Fingerprint != wanted.Fingerprint && m.Fingerprint == had.Fingerprint:
		return "", true
	case m.Fingerprint != wanted.Fingerprint:
		return "launched from another template", true
	case p.Scope.Force:
		return "--force", true
	}
	return "its Node has the annotation " + snapshot.NeedsUpdateAnnotation, p.Nodes[m.Node].NeedsUpdate
}

// noteGood takes the newest revision that one of a group's machines was both launched from and healthy on.
func (p *planner) noteGood(g *progress.Group, m cloud.Machine, running state.Group) {
	number := p.Agents[m.ID].Report.LastGood
	if number <= g.Good || number == p.target.Number {
		return
	}
	revision, err := p.Revision(number)
	if err != nil {
		return
	}
	good := revision.Groups[g.Name]
	behind := versions.Minor(good.Versions().Kubernetes) < versions.Minor(running.Versions().Kubernetes)
	if good.Fingerprint == m.Fingerprint && (!behind || !g.ServesAPI()) {
		g.Good = number
	}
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

func (p *planner) add(g *progress.Group, m cloud.Machine, d change.Difference, reason string) {
	task := &progress.Task{Machine: m.ID, Node: m.Node, Action: d.Action, From: p.running(m), Stage: progress.Waiting}
	g.Tasks = append(g.Tasks, task)
	if d.Action == change.Nothing {
		return
	}
	p.warnOfOutage(g, m, d.Action)
	key := fmt.Sprintln(g.Name, d.Action, reason, d.Fields)
	if p.changes[key] == nil {
		p.changes[key] = &Change{Group: g.Name, Action: d.Action, Reason: reason, Fields: d.Fields}
		p.plan.Changes = append(p.plan.Changes, p.changes[key])
	}
	p.changes[key].Machines = append(p.changes[key].Machines, m.ID)
}
