package adopt

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// world is a cluster of one-machine groups, which does what a step says. A new machine takes a few rounds to boot.
type world struct {
	observed
	launched int
	booting  map[string]int
	// broken says that no machine of Keelson's becomes Ready, and noLaunch that none is launched.
	broken, noLaunch bool
}

func newWorld(controlPlane int) *world {
	w := &world{observed: observed{now: time.Now(), nodes: map[string]node{}, agents: map[string]string{}, quorum: true}, booting: map[string]int{}}
	for i := range controlPlane + 1 {
		w.groups = append(w.groups, cloud.GroupStatus{Name: fmt.Sprint("group-", i), Role: nodeconfig.ControlPlane, Desired: 1})
	}
	w.groups[controlPlane].Role = nodeconfig.Worker
	for range 5 {
		w.tick()
	}
	return w
}

func (w *world) tick() {
	for i, g := range w.groups {
		switched := slices.Contains(w.Switched, g.Name)
		if len(g.Machines) == 0 && (!switched || !w.noLaunch) {
			w.launched++
			m := cloud.Machine{ID: fmt.Sprint("i-", w.launched), Group: g.Name, Role: g.Role, State: cloud.Running, Launched: w.now, Fingerprint: cloud.Inherited}
			if m.Node = m.ID; switched {
				m.Fingerprint = "keelson"
			}
			w.groups[i].Machines, w.booting[m.ID] = []cloud.Machine{m}, 3
		}
	}
	for _, m := range w.machines() {
		if w.booting[m.ID]--; w.booting[m.ID] == 0 {
			w.nodes[m.Node], w.agents[m.ID] = node{ready: !w.broken || !ours(m), serves: true}, ""
		}
	}
}

func (w *world) do(todo step) {
	m, n := todo.machine, w.nodes[todo.machine.Node]
	switch todo.action {
	case label, drainNode:
		n.labelled, n.cordoned = true, n.cordoned || todo.action == drainNode
		w.nodes[m.Node] = n
	case choose:
		w.Replacing, w.Drained = m.ID, false
	case markDrained:
		w.Drained = true
	case switchGroup:
		switchGroups(&w.Adoption, m.Group)
	case switchJoins:
		w.Joining = !w.Aborting
		switchGroups(&w.Adoption, w.groups[len(w.groups)-1].Name)
	case terminate:
		w.groups[slices.IndexFunc(w.groups, func(g cloud.GroupStatus) bool { return g.Name == m.Group })].Machines = nil
	case forget:
		w.Replacing, w.Drained = "", false
	}
}

// run takes up to that many steps, and reports whether they have come to an end. No step may put the quorum at risk.
func (w *world) run(t *testing.T, steps int) bool {
	t.Helper()
	for range steps {
		todo := next(w.observed)
		if todo.action == done {
			return true
		}
		if todo.action == terminate && todo.machine.Role == nodeconfig.ControlPlane {
			up := slices.DeleteFunc(w.controlPlane(), func(m cloud.Machine) bool { return w.booting[m.ID] > 0 || m.ID == todo.machine.ID })
			if len(up) < len(w.groups)-2 {
				t.Fatalf("%s while only %v are up", todo.says, up)
			}
		}
		w.do(todo)
		w.tick()
	}
	return false
}

// abort does as Adoption.spare, and runs to the end.
func (w *world) abort(t *testing.T) {
	t.Helper()
	w.Aborting = true
	for _, m := range w.machines() {
		if m.ID == w.Replacing && !ours(m) {
			switchGroups(&w.Adoption, m.Group)
			w.Replacing, w.Drained = "", false
		}
	}
	if !w.run(t, 200) || slices.ContainsFunc(w.machines(), ours) || len(w.machines()) != len(w.groups) || len(w.Switched) > 0 || w.Joining {
		t.Fatalf("the abort has come to %q, with %+v and %+v", next(w.observed).says, w.machines(), w.Adoption)
	}
}

func TestAnAdoptionReplacesOnlyTheControlPlane(t *testing.T) {
	for _, size := range []int{1, 3, 5} {
		w := newWorld(size)
		if !w.run(t, 200) || !w.Joining || len(w.Switched) != size+1 {
			t.Fatalf("%d machines: it has come to %q, with %+v", size, next(w.observed).says, w.Adoption)
		}
		for _, m := range w.machines() {
			if ours(m) != (m.Role == nodeconfig.ControlPlane) {
				t.Errorf("%d machines: there is %+v", size, m)
			}
		}
	}
}

func TestAnAbortComesThroughFromAnyStep(t *testing.T) {
	for seed := range uint64(400) {
		random := rand.New(rand.NewPCG(seed, 0))
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(1 + 2*random.IntN(3))
			w.broken, w.noLaunch = random.IntN(4) == 0, random.IntN(4) == 0
			w.run(t, random.IntN(60))
			if worker := &w.groups[len(w.groups)-1]; w.Joining && !w.noLaunch && random.IntN(2) == 0 { // The autoscaler replaces it.
				worker.Machines = nil
				w.tick()
			}
			w.abort(t)
		})
	}
}

func TestAnAbortComesThroughWhenAllOfKeelsonsNodesFail(t *testing.T) {
	w := newWorld(3)
	w.run(t, 200)
	for _, m := range w.controlPlane() {
		w.nodes[m.Node] = node{serves: true}
	}
	w.abort(t)
}

func TestAnAbortGoesOnWithoutTheAPIOnlyOnceItIsLost(t *testing.T) {
	for _, size := range []int{1, 3} {
		w := newWorld(size)
		w.run(t, 200)
		w.Aborting, w.noAPI, w.nodes = true, errors.New("refused"), nil
		if todo := next(w.observed); todo.action != keepWaiting {
			t.Errorf("%d machines: after one failed call: %s", size, todo.says)
		}
		if w.noAPIFor = patience; next(w.observed).action != choose {
			t.Errorf("%d machines: without an API: %s", size, next(w.observed).says)
		}
		if w.etcd = "one member is down"; size == 3 && next(w.observed).action != keepWaiting {
			t.Errorf("the quorum is put at risk: %s", next(w.observed).says)
		}
		w.Replacing, w.Drained = w.groups[size].Machines[0].ID, false
		if todo := next(w.observed); todo.action != keepWaiting {
			t.Errorf("%d machines: a worker goes undrained: %s", size, todo.says)
		}
	}
}
