package stage

import (
	"slices"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// drain takes the machine out of its group's balancers, and then empties its node. A balancer that is slow gets only
// half of the timeout to itself, so that the pods are not left without any.
func drain(in Input) Result {
	left := leavesBalancers(in)
	if left.Status != Done && (in.DrainTimeout == 0 || in.elapsed() < in.DrainTimeout/2) {
		return left
	}
	r := emptyNode(in)
	if r.Status == Done {
		return left
	}
	r.Deregister = left.Deregister
	return r
}

// leavesBalancers is done once no balancer sends traffic to a machine that is to go. The only control-plane machine
// stays in: no other can serve the API before it is gone, so draining it would only lengthen the outage.
func leavesBalancers(in Input) Result {
	if !in.CanDeregister || !in.Task.Terminates() || in.leavesStopped() || in.Group.Role == nodeconfig.ControlPlane && in.controlPlanes() == 1 {
		return done
	}
	targets, read := in.Targets[in.Task.Machine]
	if !read {
		return waiting("the state of its balancers")
	}
	i := slices.IndexFunc(targets, func(t cloud.Target) bool { return t.State != cloud.TargetUnregistered })
	if i < 0 {
		return done
	}
	if r := keepsQuorum(in); r.Status != Done {
		return r
	}
	r := waiting("its balancers to drain it: %s", targets[i])
	r.Deregister = slices.ContainsFunc(targets, func(t cloud.Target) bool { return !t.Deregistered() })
	return r
}

// targetBaseline excuses the targets in which a machine is unhealthy before it is replaced. A health check may never have
// passed, and gone unnoticed: a balancer without a healthy target sends traffic to all.
func targetBaseline(in Input) *progress.Baseline {
	b := &progress.Baseline{}
	for _, t := range in.Targets[in.Task.Machine] {
		if t.State == cloud.TargetUnhealthy {
			b.Excused = append(b.Excused, t.Name)
		}
	}
	return b
}

// successorInService is done once the balancers have registered a replacement, and find it healthy for each of the
// cluster's own listeners that it can serve yet. In a user's balancer a node may have good reason to be unhealthy.
func successorInService(in Input) Result {
	if in.Targets == nil || in.ValidateCount == 0 {
		return done
	}
	id := in.Task.Successor
	targets, read := in.Targets[id]
	if !read {
		return waiting("the state of its balancers")
	}
	noEtcd := lacksEtcd(in)
	for _, t := range targets {
		serves := t.Listener != "" && (!noEtcd || t.Listener != cloud.APIListener().Name)
		if !t.Registered() || serves && t.State != cloud.TargetHealthy && !slices.Contains(in.Task.Excused, t.Name) {
			return waiting("its replacement %s to be in service: %s", id, t)
		}
	}
	return done
}
