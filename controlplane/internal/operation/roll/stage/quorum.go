package stage

import (
	"cmp"
	"maps"
	"slices"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/release/versions"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// keepsQuorum is done if every etcd cluster keeps its quorum without the machine. No option skips it.
func keepsQuorum(in Input) Result {
	if in.Group.Role != nodeconfig.ControlPlane {
		return done
	}
	// Without a volume, even a member that is down or alone has something to lose: its copy of the data.
	losesData := in.Group.EtcdOnMachine && in.Task.Terminates()
	if !losesData && (in.controlPlanes() == 1 || in.Machines[in.Task.Machine].State == cloud.Stopped && !in.Group.Retire) {
		return done // there is no quorum that waiting could keep
	}
	if in.NoProtokube != nil {
		return waiting("a protokube to tell whether etcd would keep its quorum: %v", in.NoProtokube)
	}
	reports := map[string][]report.Etcd{}
	for _, protokube := range in.Protokubes {
		for _, e := range protokube.Etcd {
			reports[e.Cluster] = append(reports[e.Cluster], e)
		}
	}
	if len(reports) == 0 {
		return waiting("a protokube to report on etcd")
	}
	for _, cluster := range slices.Sorted(maps.Keys(reports)) {
		if r := canLose(reports[cluster], in.Task.Machine, in.Group.Retire, losesData); r.Status != Done {
			return waiting("etcd %s to keep its quorum without this machine: %s", cluster, r.Reason)
		}
	}
	return done
}

// controlPlanes counts the control plane's groups, each of which has one member.
func (in Input) controlPlanes() (n int) {
	for _, status := range in.Groups {
		if status.Role == nodeconfig.ControlPlane {
			n++
		}
	}
	return n
}

// canLose is done if one etcd cluster can lose a machine. Every report that has a quorum must agree that it can.
func canLose(reports []report.Etcd, machine string, retiring, losesData bool) Result {
	if slices.ContainsFunc(reports, func(e report.Etcd) bool { return e.Quorum }) {
		reports = slices.DeleteFunc(slices.Clone(reports), func(e report.Etcd) bool { return !e.Quorum })
	}
	for _, e := range reports {
		voters, others, needed := 0, 0, losesData
		var down []string
		for _, m := range e.Members {
			here := m.Machine == machine
			if here && retiring {
				return waiting("member %s has not left yet", m.Name)
			}
			if m.Learner {
				continue
			}
			voters++
			needed = needed || here && (m.Healthy || e.Member == m.Name && !e.Quorum)
			if m.Healthy && !here {
				others++
			} else if !here {
				down = append(down, m.Name)
			}
		}
		if voters == 0 || retiring && !e.Quorum {
			return waiting("its members are not known")
		}
		if needed && others <= voters/2 {
			return waiting("only %d of its %d members would be left (down: %s)", others, voters, Some(down))
		}
	}
	return done
}

// membersHealthy checks a control-plane machine's own etcd members.
func membersHealthy(in Input, machine string) Result {
	if in.Group.Role != nodeconfig.ControlPlane {
		return done
	}
	clusters := in.EtcdOf(machine)
	if len(clusters) == 0 {
		return waiting("its protokube to report on etcd")
	}
	for _, e := range clusters {
		own := slices.IndexFunc(e.Members, func(m report.EtcdMember) bool { return m.Name == e.Member && m.Healthy && !m.Learner })
		if e.Step != "" || own < 0 {
			return waiting("its member of etcd %s: %s", e.Cluster, cmp.Or(e.Step, "it is not healthy"))
		}
		if runs := e.Members[own].Version; versions.Older(runs, in.Group.Etcd) {
			return waiting("its member of etcd %s to go from %s to %s", e.Cluster, runs, in.Group.Etcd)
		}
	}
	return done
}
