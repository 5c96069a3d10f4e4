package planner

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/change"
)

// reboots plans a roll that reboots machines, and changes no revision, template or size.
func (p *planner) reboots(groups []*progress.Group) (*Plan, error) {
	p.plan.Reboot = true
	left := p.leftToReboot()
	for _, g := range groups {
		if !p.Scope.Selects(g.Name, g.Role) {
			continue
		}
		if !g.RunsNodeup() {
			p.plan.Warnings = append(p.plan.Warnings, fmt.Sprintf("group %s has no nodeup, and is not rebooted", g.Name))
			continue
		}
		g.Retire, g.OneWay, g.Etcd = false, false, ""
		machines := p.Live(g.Name)
		slices.SortFunc(machines, func(a, b cloud.Machine) int { return cmp.Compare(a.ID, b.ID) })
		for _, m := range machines {
			if left != nil && !left[m.ID] {
				continue
			}
			if err := p.addReboot(g, m); err != nil {
				return nil, err
			}
		}
		if len(g.Tasks) > 0 {
			p.plan.Roll.Groups = append(p.plan.Roll.Groups, g)
		}
	}
	return &p.plan, nil
}

// leftToReboot returns the machines that an unfinished roll of the same reboots has yet to do, or nil if there is no such roll.
func (p *planner) leftToReboot() map[string]bool {
	if !p.Unfinished.ResumedBy(p.Scope, p.target.Number) || p.Unfinished.Scope.String() != p.Scope.String() {
		return nil
	}
	left := map[string]bool{}
	for _, g := range p.Unfinished.Groups {
		for _, t := range g.Tasks {
			left[t.Machine] = t.Stage != progress.Done
		}
	}
	return left
}

func (p *planner) addReboot(g *progress.Group, m cloud.Machine) error {
	agent, connected := p.Report(m.ID)
	switch {
	case m.Fingerprint == cloud.Inherited:
		p.plan.Warnings = append(p.plan.Warnings, m.ID+" is still kOps', and is not rebooted")
		return nil
	case connected && agent.Applied != 0 && agent.BootID == "":
		return fmt.Errorf("%s reports no boot ID, so it or the control plane runs an earlier release: run `keelson reconcile cluster --yes` first", m.ID)
	case p.Scope.OnlyWanted && agent.RebootWanted == "":
		if !connected {
			p.plan.Warnings = append(p.plan.Warnings, m.ID+" does not answer, so it is not known whether it wants a reboot")
		}
		return nil
	case p.Unreachable(m):
		p.plan.Warnings = append(p.plan.Warnings, m.ID+" does not answer, and will be skipped unless it comes back")
	}
	p.add(g, m, change.Difference{Action: progress.Reboot}, agent.WhyReboot())
	if connected { // An older report may be from a boot that has ended already.
		g.Tasks[len(g.Tasks)-1].BootID = agent.BootID
	}
	return nil
}
