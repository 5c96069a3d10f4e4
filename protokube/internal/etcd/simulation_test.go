package etcd

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

var memberships = [][]string{{"a"}, {"b"}, {"a", "b", "c"}, {"a", "b", "d"}, {"c", "d", "e"}, {"a", "b", "c", "d", "e"}}

func (w *world) inject() {
	w.faults++
	n := w.nodes[w.rand.IntN(len(w.nodes))]
	var what string
	switch w.rand.IntN(15) {
	case 0, 1:
		what, n.up, n.running, n.decided, n.covered = n.name+" dies", false, false, nil, ""
	case 2:
		what, n.cutOff = n.name+" is cut off", true
	case 3, 9:
		what = n.name + " is wiped"
		w.wipe(n)
	case 4:
		what, w.storeOut = "the store fails", true
	case 5:
		what, w.wanted = "the membership changes", memberships[w.rand.IntN(len(memberships))]
	case 6:
		what = "settings change"
		for _, n := range w.nodes {
			n.outdated = true
		}
	case 7:
		what, w.permit, w.backedUp = "the store's etcd files are deleted", nil, 0
	case 8:
		what = "a restore is asked for"
		w.restore()
	default:
		what = "all heals"
		w.heal()
	}
	w.log = append(w.log, "FAULT "+what)
}

func (w *world) restore() {
	generation := 1
	if w.permit != nil {
		generation = w.permit.Generation
	}
	w.issue(slices.Max(append(w.generations(), generation)) + 1)
}

func (w *world) heal() {
	w.storeOut = false
	for _, n := range w.nodes {
		n.up, n.cutOff = true, false
	}
}

func (w *world) tick(crashes bool) {
	switch n := w.nodes[w.rand.IntN(len(w.nodes))]; {
	case !n.up:
	case w.rand.IntN(4) == 0:
		w.write()
		w.bootstrap(n)
		if !w.storeOut {
			n.wanted = w.wanted
		}
	case n.decided == nil:
		w.decide(n)
	default:
		w.act(n, crashes && w.rand.IntN(8) == 0)
	}
}

// settle runs without faults, and reports whether the latest generation comes to be just the wanted members, at rest.
func (w *world) settle() bool {
	for range 60 {
		for range 50 {
			w.tick(false)
		}
		latest := slices.Max(append(w.generations(), 0))
		v := w.view(latest)
		if v != nil && slices.Equal(v.names(), w.wanted) && !slices.ContainsFunc(w.nodes, func(n *node) bool {
			return slices.Contains(w.wanted, n.name) && (!v.serving(n.name) || w.decide(n).action != rest)
		}) {
			return true
		}
	}
	return false
}

// recoverable reports whether a majority of the latest generation's voters still have their data.
func (w *world) recoverable() bool {
	latest := slices.Max(append(w.generations(), 0))
	if latest == 0 || w.permit != nil && w.permit.Generation > latest {
		return false
	}
	v, intact := view{peers: w.rafts[latest].peers}, 0
	for _, p := range v.peers {
		if !p.learner && slices.ContainsFunc(w.nodes, func(n *node) bool { return n.hasLog && n.id == p.id }) {
			intact++
		}
	}
	all, _ := v.voters(0)
	return intact > all/2
}

// TestSimulation checks, under any faults, that no generation forms twice, no member returns with amnesia, no
// acknowledged write is lost and no step costs the quorum; and that once the faults end the wanted members serve:
// unaided if a majority kept its data, and otherwise after a restore.
func TestSimulation(t *testing.T) {
	unaided, restored := 0, 0
	for seed := range uint64(1200) {
		w := newWorld(seed, memberships[seed%uint64(len(memberships))])
		for range 12 {
			for range w.rand.IntN(150) {
				w.tick(true)
			}
			w.inject()
		}
		w.heal()
		// Steps that were decided during the faults finish first.
		for range 100 {
			w.tick(false)
		}
		if expected := w.recoverable(); w.settle() {
			unaided++
		} else if expected {
			w.violate("a majority has its data, and the cluster does not settle")
		} else if w.restore(); w.settle() {
			restored++
		} else {
			w.violate("the cluster does not settle after a restore")
		}
		if w.broken != nil {
			for _, n := range w.nodes {
				w.log = append(w.log, fmt.Sprintf("%s would be %q, with %+v", n.name, w.decide(n).says, n.disk))
			}
			t.Fatalf("seed %d: %v\n%s\nwanted %v", seed, w.broken, strings.Join(w.log[max(0, len(w.log)-60):], "\n"), w.wanted)
		}
	}
	if unaided < 100 || restored < 100 {
		t.Errorf("%d histories healed unaided and %d by a restore; the faults no longer cover both", unaided, restored)
	}
}
