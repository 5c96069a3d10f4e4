package adopt

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
)

// bootTime is how long a new machine is waited for before it counts as one that was broken already.
const bootTime = 10 * time.Minute

// patience is how long the API must have been away before an abort goes on without it.
const patience = time.Minute

// observed is all that decides the next step.
type observed struct {
	state.Adoption
	now    time.Time
	groups []cloud.GroupStatus
	// targets has an entry for each control-plane machine, and for the one that is being replaced.
	targets map[string][]cloud.Target
	// nodes holds the Nodes by name, unless noAPI is set.
	nodes    map[string]node
	noAPI    error
	noAPIFor time.Duration
	// leaving are the pods that must still leave the machine that is being replaced.
	leaving []string
	// agents says, by machine, why one of Keelson's is not Ready. It is empty for one that is, and absent for one that has not reported.
	agents map[string]string
	// etcd says which member is not healthy, as far as Keelson's machines can tell. quorum says that one of them sees a quorum.
	etcd   string
	quorum bool
}

type node struct {
	ready, labelled, cordoned bool
	// serves says that its API server is ready, which takes a read through this machine's own etcd members.
	serves  bool
	version string
}

type action int

const (
	done action = iota
	keepWaiting
	label       // the machine's Node as inherited
	choose      // the machine as the next to be replaced
	drainNode   // cordon it and evict its pods
	deregister  // it from its balancers
	markDrained // and so stop asking the API and the balancers about it
	switchGroup // of the machine, to the side that the adoption is going to
	terminate
	forget      // the machine that was replaced, and its Node
	switchJoins // to that side too: the workers' templates, and the balancer's port
)

// step is one thing to do. After it everything is looked at again.
type step struct {
	action  action
	machine cloud.Machine
	says    string
}

func waitFor(format string, args ...any) step {
	return step{action: keepWaiting, says: fmt.Sprintf(format, args...)}
}

func ours(m cloud.Machine) bool { return m.Fingerprint != cloud.Inherited }

// machines lists those that are not going, by group.
func (s observed) machines() (all []cloud.Machine) {
	for _, g := range s.groups {
		all = append(all, g.Machines...)
	}
	return slices.DeleteFunc(all, func(m cloud.Machine) bool { return m.State == cloud.Terminating })
}

func (s observed) controlPlane() []cloud.Machine {
	return slices.DeleteFunc(s.machines(), func(m cloud.Machine) bool { return m.Role != nodeconfig.ControlPlane })
}

func (s observed) controlPlaneOf(group string) []cloud.Machine {
	return slices.DeleteFunc(s.controlPlane(), func(m cloud.Machine) bool { return m.Group != group })
}

// arrived reports whether a machine is of the side that the adoption is going to.
func (s observed) arrived(m cloud.Machine) bool { return ours(m) != s.Aborting }

func (s observed) switched(group string) bool {
	return slices.Contains(s.Switched, group) != s.Aborting
}

// next is the whole order of an adoption and of its abort. One machine is out of service at a time.
func next(s observed) step {
	for _, m := range s.machines() {
		if n, registered := s.nodes[m.Node]; registered && !ours(m) && !n.labelled {
			return step{label, m, "keep Keelson's kube-proxy off " + m.Node}
		}
	}
	if s.Replacing != "" {
		return s.replace()
	}
	for _, g := range s.groups { // Keelson's template may be the reason why it has no machine.
		if s.Aborting && g.Role == nodeconfig.ControlPlane && !s.switched(g.Name) && len(s.controlPlaneOf(g.Name)) == 0 {
			return s.switchGroup(cloud.Machine{Group: g.Name})
		}
	}
	controlPlane := s.controlPlane()
	pending := slices.DeleteFunc(slices.Clone(controlPlane), s.arrived)
	// A broken machine goes first, since the others cannot be spared until it is replaced.
	slices.SortStableFunc(pending, func(a, b cloud.Machine) int { return cmp.Compare(s.lacks(b), s.lacks(a)) })
	reason := s.controlPlaneLacks("")
	switch {
	case s.Aborting && len(pending) > 0 && s.lacks(pending[0]) != "" && s.needs(pending[0]) == "":
		return step{choose, pending[0], "replace " + pending[0].ID + " of " + pending[0].Group + ", although the control plane is not whole"}
	case reason != "":
		return waitFor("%s", reason)
	// New workers need a control-plane machine of their own side, and from now on there is one.
	case len(pending) < len(controlPlane) && s.Joining == s.Aborting:
		return step{action: switchJoins, says: "have new workers join " + s.side()}
	}
	if s.Aborting {
		if todo, found := s.replaceWorkers(); found {
			return todo
		}
	}
	// A machine that was replaced by someone else has come from a template that was not switched.
	if i := slices.IndexFunc(controlPlane, func(m cloud.Machine) bool { return s.arrived(m) && !s.switched(m.Group) }); i >= 0 {
		return s.switchGroup(controlPlane[i])
	}
	if len(pending) > 0 {
		return step{choose, pending[0], "replace " + pending[0].ID + " of " + pending[0].Group}
	}
	return step{}
}

func (s observed) switchGroup(m cloud.Machine) step {
	return step{switchGroup, m, "have " + m.Group + " launch the template of " + s.side()}
}

func (s observed) side() string {
	if s.Aborting {
		return "kOps"
	}
	return "Keelson"
}

// needs says why a control-plane machine cannot go now. It is empty if it can.
// An abort must get through with machines of Keelson's that are broken, so it asks only that no quorum is put at risk.
func (s observed) needs(m cloud.Machine) string {
	reason := s.controlPlaneLacks(m.Group)
	if !s.Aborting || reason == "" || s.noAPI != nil && s.noAPIFor < patience {
		return reason
	}
	for _, g := range s.groups {
		machines := s.controlPlaneOf(g.Name)
		if g.Role == nodeconfig.ControlPlane && len(machines) != 1 || slices.ContainsFunc(machines, func(other cloud.Machine) bool {
			return !ours(other) && s.lacks(other) != "" && s.now.Sub(other.Launched) < bootTime
		}) {
			return reason // A machine of kOps' is on its way.
		}
	}
	if s.etcd == "" || len(s.controlPlane()) == 1 || s.noAPI != nil && !s.quorum {
		return ""
	}
	return reason
}

// replaceWorkers gives back those that were launched from Keelson's templates, while a control-plane machine of Keelson's may still serve them.
func (s observed) replaceWorkers() (_ step, found bool) {
	machines := s.machines()
	for _, g := range s.groups {
		if count := len(slices.DeleteFunc(slices.Clone(machines), func(m cloud.Machine) bool { return m.Group != g.Name })); count < g.Desired && g.LaunchError == "" {
			return waitFor("a new machine of %s", g.Name), true
		}
	}
	i := slices.IndexFunc(machines, func(m cloud.Machine) bool { return m.Role != nodeconfig.ControlPlane && ours(m) })
	if i < 0 || s.Joining {
		return step{}, false
	}
	for _, m := range machines {
		if reason := s.lacks(m); reason != "" && !ours(m) && s.now.Sub(m.Launched) < bootTime {
			return waitFor("%s", reason), true
		}
	}
	return step{choose, machines[i], "replace " + machines[i].ID + " of " + machines[i].Group}, true
}

func (s observed) replace() step {
	machines := s.machines()
	i := slices.IndexFunc(machines, func(m cloud.Machine) bool { return m.ID == s.Replacing })
	if i < 0 {
		return step{forget, cloud.Machine{ID: s.Replacing, Node: s.Replacing}, s.Replacing + " is gone"}
	}
	m := machines[i]
	switch {
	case m.Role != nodeconfig.ControlPlane && s.noAPI != nil:
		return waitFor("the API: %v", s.noAPI)
	// A drain can take long enough for another machine to fail.
	case m.Role == nodeconfig.ControlPlane && s.needs(m) != "" && (!s.Drained || len(s.controlPlane()) > 1):
		return waitFor("%s, before %s can go", s.needs(m), m.ID)
	case !s.Drained:
		return s.empty(m)
	case m.Role == nodeconfig.ControlPlane && !s.switched(m.Group):
		return s.switchGroup(m)
	}
	return step{terminate, m, "terminate " + m.ID}
}

func (s observed) empty(m cloud.Machine) step {
	n, registered := s.nodes[m.Node]
	switch {
	case registered && (!n.cordoned || len(s.leaving) > 0):
		return step{drainNode, m, "drain " + m.Node}
	// The only API server stays in its balancer to the last.
	case m.Role == nodeconfig.ControlPlane && len(s.controlPlane()) == 1:
	case slices.ContainsFunc(s.targets[m.ID], func(t cloud.Target) bool { return !t.Deregistered() }):
		return step{deregister, m, "take " + m.ID + " out of its balancers"}
	case slices.ContainsFunc(s.targets[m.ID], func(t cloud.Target) bool { return t.State == cloud.TargetDraining }):
		return waitFor("the balancers to drain %s", m.ID)
	}
	return step{markDrained, m, m.ID + " is drained"}
}

// controlPlaneLacks says what keeps the control plane from being whole, leaving one group out. It is empty if nothing does.
func (s observed) controlPlaneLacks(except string) string {
	if s.noAPI != nil {
		return "the API: " + s.noAPI.Error()
	}
	for _, g := range s.groups {
		if g.Role != nodeconfig.ControlPlane || g.Name == except {
			continue
		}
		machines := s.controlPlaneOf(g.Name)
		if len(machines) != 1 {
			return strings.TrimSuffix(fmt.Sprintf("%s to have one machine, and not %d: %s", g.Name, len(machines), g.LaunchError), ": ")
		}
		if reason := s.lacks(machines[0]); reason != "" {
			return reason
		}
	}
	if except == "" {
		return s.etcd
	}
	return ""
}

// lacks says what one machine is waited for. It is empty for one that is well.
func (s observed) lacks(m cloud.Machine) string {
	n := s.nodes[m.Node]
	problem, reported := s.agents[m.ID]
	switch {
	case m.State != cloud.Running:
		return m.ID + " to run"
	case m.Role == nodeconfig.Bastion:
		return ""
	case ours(m) && !reported:
		return m.ID + " to join"
	case ours(m) && problem != "":
		return m.ID + ": " + problem
	case !n.ready:
		return "node " + m.Node + " to be Ready"
	case m.Role == nodeconfig.ControlPlane && !n.serves:
		return "the API server of " + m.ID + " to be ready"
	}
	for _, t := range s.targets[m.ID] {
		// kOps' API server fails the check of Keelson's own balancer, since it admits no anonymous call.
		if t.Listener == cloud.APIListener().Name && t.State != cloud.TargetHealthy && (ours(m) || t.State == cloud.TargetRegistering) {
			return fmt.Sprintf("%s to take traffic: %s", m.ID, t)
		}
	}
	return ""
}
