package stage

import (
	"cmp"
	"slices"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/change"
)

// apiTimeout tells an API that is down from one that has missed a call.
const apiTimeout = 10 * time.Second

// fetch holds a task until nothing but its own disruption is left to do.
func fetch(in Input) Result {
	t := in.Task
	if t.Action == progress.Reboot {
		return prepareReboot(in)
	}
	if t.Action != change.Live && t.Action != change.Restart && t.Action != change.Upgrade {
		r := keepsQuorum(in)
		r.Baseline = targetBaseline(in)
		return r
	}
	if in.Unreachable(in.Machines[t.Machine]) {
		return Result{Status: Skipped}
	}
	if _, connected := in.Report(t.Machine); !connected {
		return waiting("its agent: %s", condition(in, t.Machine))
	}
	if t.Action == change.Live {
		return keepsQuorum(in)
	}
	r := allOf(hasAssets(in), canWatchPods(in))
	if r.Status == Done {
		r = keepsQuorum(in)
		r.Baseline = baseline(in)
	}
	r.Target = Prefetch(in.Snapshot, &t, in.Revision)
	return r
}

// Prefetch returns the target that makes a machine download a revision's assets, and stay on the revision that it has.
func Prefetch(s *snapshot.Snapshot, t *progress.Task, revision int) wire.Target {
	target := s.Assignments.Targets[t.Machine]
	if target.Revision == 0 {
		target.Revision = t.From
	}
	target.Prefetch = revision
	return target
}

func hasAssets(in Input) Result {
	id := in.Task.Machine
	machine, _ := in.Report(id)
	if machine.Prefetched == in.Revision || machine.Applied == in.Revision {
		return done
	}
	if p, ok := snapshot.FirstProblem(machine, report.AssetMissing, report.AssetDigestMismatch); ok && in.elapsed() > faultTimeout {
		return failed("%s of %s cannot fetch revision %d: %s: %s", id, in.Group.Name, in.Revision, p.Cause, p.Message)
	}
	if machine.Phase == report.Ready {
		return waiting("its assets")
	}
	return waiting("its assets: %s", condition(in, id))
}

// canWatchPods holds a worker while the API is down, because nothing would show what the change does to its pods.
// An API server is held only briefly: the change may be what brings the API back.
func canWatchPods(in Input) Result {
	if in.Nodes == nil && !in.CloudOnly && (!in.Group.ServesAPI() || in.elapsed() < apiTimeout) {
		return waiting("the Kubernetes API (--cloudonly does not need it): %v", in.NoAPI)
	}
	return done
}

func baseline(in Input) *progress.Baseline {
	pods := in.Pods[in.Task.Node]
	b := &progress.Baseline{Excused: slices.Clone(pods.Pending), Newest: pods.Newest}
	for _, pod := range pods.Unready {
		b.Excused = append(b.Excused, pod.Name)
	}
	if !in.Nodes[in.Task.Node].Ready {
		b.Excused = append(b.Excused, unreadyNode)
	}
	return b
}

// surge waits for the replacement that was launched beside the machine.
func surge(in Input) Result {
	in.Task.Baseline = *targetBaseline(in)
	r := allOf(successorHealthy(in), successorInService(in), keepsQuorum(in))
	r.Baseline = &in.Task.Baseline
	return r
}

// emptyNode evicts the node's pods. It checks the quorum again, because a drain can take long enough for another member to fail.
func emptyNode(in Input) Result {
	node, registered := in.Nodes[in.Task.Node]
	pods, listed := in.Pods[in.Task.Node]
	switch {
	case in.CloudOnly || !in.Group.RunsNodeup():
	case hasRebooted(in):
		return done
	case in.Nodes == nil:
		return waiting("the Kubernetes API, to drain it (--cloudonly does not need it): %v", in.NoAPI)
	case !registered:
	case !node.Mark.Cordoned || !listed:
		return waiting("its cordon")
	case in.leavesStopped() && (pods.Unevicted == 0 || pods.Refusal != ""):
		// Its pods do not run, so none will end and no budget can save one. Evicting them only has them replaced sooner.
	case len(pods.Leaving) > 0:
		r := waiting("its pods to leave: %s", cmp.Or(pods.Refusal, Some(pods.Leaving)))
		r.Evict = true
		return r
	case in.Task.Action != change.Upgrade && node.Ready:
		timers := in.Task.Timers
		if timers.Drained.IsZero() {
			timers.Drained = in.Now
		}
		r := waiting("load balancers to stop sending it traffic")
		if in.Now.Sub(timers.Drained) >= in.PostDrainDelay {
			r = keepsQuorum(in)
		}
		r.Timers = &timers
		return r
	}
	return keepsQuorum(in)
}

// leavesStopped reports whether the task terminates a machine that is powered off.
func (in Input) leavesStopped() bool {
	return in.Task.Terminates() && in.Machines[in.Task.Machine].State == cloud.Stopped
}

// apply gives the machine its target, and waits until it is healthy on it.
func apply(in Input) Result {
	if hasTarget(in) {
		return staysHealthy(in, healthyInPlace(in))
	}
	// Much may have happened between saving this stage and resuming it.
	if r := keepsQuorum(in); r.Status != Done {
		return r
	}
	r := notHealthyYet(in)
	r.Target = wire.Target{Revision: in.Revision, Attempt: in.Attempt, Final: in.NoRollback}
	return r
}

// hasTarget reports whether the store holds the target that this roll gives the machine.
func hasTarget(in Input) bool {
	target := in.Assignments.Targets[in.Task.Machine]
	return target.Revision == in.Revision && target.Attempt == in.Attempt
}

// remove terminates the machine.
func remove(in Input) Result {
	if !in.Exists(in.Task.Machine) {
		return done
	}
	if r := keepsQuorum(in); r.Status != Done {
		return r
	}
	r := waiting("the cloud to terminate it")
	r.Terminate = true
	return r
}

// join waits for the replacement of a machine that is gone.
func join(in Input) Result {
	return staysHealthy(in, allOf(successorHealthy(in), successorInService(in)))
}
