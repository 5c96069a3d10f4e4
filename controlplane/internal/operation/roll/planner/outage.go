package planner

import (
	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// warnOfOutage says that the cluster loses its API when its only control-plane machine is replaced.
// A surge does not help, since the new machine gets etcd's volumes only when the old one is gone.
func (p *planner) warnOfOutage(g *progress.Group, m cloud.Machine, action change.Action) {
	if action != change.Replace || g.Role != nodeconfig.ControlPlane || p.lacks.Disks { // Without disks the roll refuses.
		return
	}
	for _, other := range p.Machines {
		if other.Role == nodeconfig.ControlPlane && other.Group != g.Name && other.State != cloud.Terminating {
			return
		}
	}
	p.plan.Warnings = append(p.plan.Warnings,
		m.ID+" is the only control-plane machine: calls to the API wait, and may time out, until its replacement has etcd; running pods carry on")
}
