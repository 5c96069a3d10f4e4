package stage

import (
	"fmt"
	"slices"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/stored/change"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const (
	// A new machine has no last good revision to return to, so the roll judges it: a launch error, or a fault of
	// the machine's own, is blamed on the change once it has lasted this long.
	launchTimeout = 45 * time.Second
	faultTimeout  = 2 * time.Minute
	// overrideTimeout is longer than a restart that is under way.
	overrideTimeout = 15 * time.Second
	// A restart that takes longer than fastRestart is watched for longer, by up to maxLag.
	fastRestart, maxLag = 4 * time.Second, 5 * time.Second

	// unreadyNode stands in Baseline.Excused for the Node itself.
	unreadyNode = "node"
)

// localFault returns a machine's first fault that it does not owe to a control plane that it waits for.
func localFault(machine report.Machine) (report.Problem, bool) {
	for _, p := range machine.Problems {
		if !p.Waiting && p.Cause.Has(report.Local) {
			return p, true
		}
	}
	return report.Problem{}, false
}

// condition says in a few words how a machine is doing.
func condition(in Input, id string) string {
	machine, connected := in.Report(id)
	switch {
	case in.NoProtokube != nil:
		return "no protokube answers"
	case in.Machines[id].State == cloud.Stopped:
		return "it is stopped"
	case !connected && in.Consoles[id] != "":
		return "its console says " + in.Consoles[id]
	case !connected:
		return "its agent is not connected"
	case len(machine.Problems) > 0 && machine.Problems[0].Waiting: // Its cause would read like a failure.
		return machine.Problems[0].Message
	case len(machine.Problems) > 0:
		return fmt.Sprintf("%s: %s", machine.Problems[0].Cause, machine.Problems[0].Message)
	}
	return "it is " + string(machine.Phase)
}

// staysHealthy is done once a check of health has been done in several snapshots in a row.
func staysHealthy(in Input, health Result) Result {
	timers := in.Task.Timers
	if health.Status != Done {
		timers.Passes, health.Timers = 0, &timers
		return health
	}
	if timers.Passes++; timers.Passes == 1 {
		timers.Healthy = in.Now
	}
	// A restarted kubelet may mark probed pods unready, and one that was slow to start is as slow to say so.
	var lag time.Duration
	if (in.Task.Action == change.Restart || in.Task.Action == progress.Reboot) && in.ValidateCount > 0 {
		lag = min((timers.Healthy.Sub(timers.Entered)-fastRestart)/3, maxLag)
	}
	if timers.Passes < in.ValidateCount || in.Now.Sub(timers.Healthy) < lag {
		health = waiting("it to stay healthy")
	}
	health.Timers = &timers
	return health
}

// healthyInPlace checks a machine that has been given its target.
func healthyInPlace(in Input) Result {
	t := in.Task
	machine, connected := in.Report(t.Machine)
	if f := machine.Failed; f != nil && f.Revision == in.Revision && f.Attempt == in.Attempt {
		outcome := fmt.Sprintf("went back to revision %d", machine.Applied)
		if f.Kept != "" {
			outcome = "stays on it, because " + f.Kept
		}
		r := failed("%s of %s failed on revision %d and %s: %s: %s", t.Machine, in.Group.Name, in.Revision, outcome, f.Problem.Cause, f.Problem.Message)
		r.RolledBack = f.Kept == ""
		return r
	}
	switch {
	case in.ValidateCount == 0 && machine.Applied == in.Revision:
		return done
	case !connected || machine.LastGood != in.Revision:
		return notHealthyYet(in)
	case t.Action == change.Live:
		return done
	}
	return allOf(settingsInForce(in), membersHealthy(in, t.Machine), nodeHealthy(in, t.Node))
}

func notHealthyYet(in Input) Result {
	if machine, connected := in.Report(in.Task.Machine); connected && machine.Phase == report.Ready {
		return waiting("it to be healthy on revision %d", in.Revision) // it has not begun
	}
	return waiting("it to be healthy on revision %d: %s", in.Revision, condition(in, in.Task.Machine))
}

// settingsInForce fails a machine that has passed nodeup's checks, if its etcd runs with other settings.
func settingsInForce(in Input) Result {
	p, overridden := in.Overridden(in.Task.Machine)
	switch {
	case !overridden:
		return done
	case !in.IgnoreValidateErrors && in.elapsed() > overrideTimeout:
		return failed("%s of %s does not run revision %d: %s: %s", in.Task.Machine, in.Group.Name, in.Revision, p.Cause, p.Message)
	}
	return waiting("its settings to be in force: %s", p.Message)
}

// nodeHealthy checks a Node and its pods. It leaves out those that were not ready before the change, and those that
// have been created since, unless the node needs them.
func nodeHealthy(in Input, name string) Result {
	before := in.Task.Baseline
	if in.CloudOnly || slices.Contains(before.Excused, unreadyNode) {
		return done
	}
	if in.Nodes == nil {
		return waiting("the Kubernetes API: %v", in.NoAPI)
	}
	if _, listed := in.Pods[name]; !listed || !in.Nodes[name].Ready {
		return waiting("node %s to be Ready", name)
	}
	var unready []string
	for _, pod := range in.Pods[name].Unready {
		if !slices.Contains(before.Excused, pod.Name) && (pod.Critical || !pod.Created.After(before.Newest)) {
			unready = append(unready, pod.Name)
		}
	}
	if len(unready) > 0 {
		return waiting("pods to be ready: %s", Some(unready))
	}
	return done
}

// successorHealthy checks a machine's replacement. Until the old control-plane machine is gone, its
// replacement has no volumes. Unless it borrows the old one's members, it can only show that it boots and joins.
func successorHealthy(in Input) Result {
	g, id := in.Group, in.Task.Successor
	if id == "" {
		return notLaunchedYet(in)
	}
	if !g.RunsNodeup() || in.ValidateCount == 0 {
		if in.Machines[id].State != cloud.Running {
			return waiting("its replacement %s to run", id)
		}
		return done
	}
	notYet := waiting("its replacement %s: %s", id, condition(in, id))
	machine, connected := in.Report(id)
	if !connected {
		return notYet
	}
	noEtcd := lacksEtcd(in)
	if p, ok := localFault(machine); ok && (!noEtcd || p.Cause != report.KubeletFailed) {
		if machine.Time.Sub(p.Since) > faultTimeout {
			return failed("the new machine %s of %s does not work: %s: %s", id, g.Name, p.Cause, p.Message)
		}
		return notYet
	}
	switch {
	case noEtcd && machine.Applied != 0:
		if in.NoProtokube == nil && len(in.EtcdOf(id)) == 0 && in.elapsed() < faultTimeout {
			return waiting("its replacement %s to install etcd", id)
		}
		return done
	case machine.Phase != report.Ready:
		return notYet
	case in.Task.Stage == progress.Surging:
		return nodeHealthy(in, in.Machines[id].Node)
	}
	return allOf(membersHealthy(in, id), nodeHealthy(in, in.Machines[id].Node))
}

// lacksEtcd reports whether a replacement's API server is not waited for until the old machine has gone.
func lacksEtcd(in Input) bool {
	if in.Group.Role != nodeconfig.ControlPlane || in.Task.Stage != progress.Surging {
		return false
	}
	// What keeps a replacement from being Ready may be the old machine's fault, such as a controller that leads and does nothing.
	clusters := in.EtcdOf(in.Task.Successor)
	return len(clusters) == 0 || in.CloudOnly || in.elapsed() > in.ValidationTimeout/2 || slices.ContainsFunc(clusters, func(e report.Etcd) bool {
		return !e.Borrowed || !slices.ContainsFunc(e.Members, func(m report.EtcdMember) bool { return m.Name == e.Member && m.Healthy })
	})
}

func notLaunchedYet(in Input) Result {
	switch status := in.Groups[in.Group.Name]; {
	case status.LaunchError == "":
		return waiting("the cloud to launch its replacement")
	case in.elapsed() > launchTimeout && in.Now.Sub(status.LaunchErrorSince) > launchTimeout:
		return failed("the cloud cannot launch a machine in %s: %s", in.Group.Name, status.LaunchError)
	default:
		return waiting("the cloud to launch its replacement: %s", status.LaunchError)
	}
}
