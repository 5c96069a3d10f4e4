package roll

import (
	"testing"
	"time"

	"github.com/keelson/keelson/controlplane/internal/operation/roll/progress"
	"github.com/keelson/keelson/controlplane/internal/operation/roll/snapshot"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

func TestPlan(t *testing.T) {
	nodes := func(edit func(*groupDesign)) func(*rig) {
		return func(r *rig) { r.publish(func(d *design) { edit(d.groups["nodes"]) }) }
	}
	for name, c := range map[string]struct {
		change func(*rig)
		want   []string
	}{
		"nothing":             {func(*rig) {}, nil},
		"limits alone":        {nodes(func(g *groupDesign) { g.limits.MaxSurge = "2" }), nil},
		"a count within size": {nodes(func(g *groupDesign) { g.min, g.max = 1, 9 }), nil},
		"a lower maximum":     {nodes(func(g *groupDesign) { g.min, g.max = 1, 1 }), []string{"nodes remove 2 the group has more than its maxSize of 1"}},
		"a label":             {nodes(func(g *groupDesign) { g.label = "web" }), []string{"nodes live 3 node.labels.tier"}},
		"an image and a label": {
			nodes(func(g *groupDesign) { g.image, g.label = "new", "web" }), []string{"nodes replace 3 image node.labels.tier"},
		},
		"a minor version": {
			func(r *rig) { r.publish(func(d *design) { d.kubernetes = "1.34.3" }) },
			[]string{"cp-a upgrade 1 kubernetesVersion", "nodes upgrade 3 kubernetesVersion"},
		},
		"a group that is gone": {
			func(r *rig) { r.publish(func(d *design) { delete(d.groups, "nodes") }) }, []string{"nodes retire 3 the spec no longer has this group"},
		},
		"a group without machines": {func(r *rig) {
			r.publish(func(d *design) { d.groups["empty"] = &groupDesign{} })
			r.publish(func(d *design) { d.kubernetes = "1.33.5" })
			r.opts.Groups = []string{"empty"}
		}, []string{"empty template 0 kubernetesVersion"}},
		"the annotation": {
			func(r *rig) { r.edit(func() { r.machine("nodes", 1).needsUpdate = true }) },
			[]string{"nodes replace 1 its Node has the annotation kops.k8s.io/needs-update"},
		},
		"force, for one role": {
			func(r *rig) { r.opts.Force, r.opts.Roles = true, []nodeconfig.Role{nodeconfig.ControlPlane} }, []string{
				"cp-a replace 1 --force",
				"cp-a-00001 is the only control-plane machine: calls to the API wait, and may time out, until its replacement has etcd; running pods carry on",
			},
		},
		"drainAndTerminate false": {func(r *rig) {
			r.publish(func(d *design) {
				g := d.groups["cp-a"]
				g.image, g.label, g.limits.DrainAndTerminate = "new", "web", new(false)
			})
		}, []string{"cp-a live 1 node.labels.tier", "cp-a-00001 needs replacing, and stays: group cp-a has drainAndTerminate false"}},
		"a worker that is away": {func(r *rig) {
			r.edit(func() { r.machine("nodes", 0).off = true })
			time.Sleep(snapshot.BootTimeout + time.Second)
			nodes(func(g *groupDesign) { g.label = "web" })(r)
		}, []string{"nodes live 3 node.labels.tier", "nodes-00002 does not answer, and will be skipped unless it comes back"}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, newDesign(1, 3), func(r *rig) {
				c.change(r)
				steps := r.Steps
				want(r, "plan", r.plan(), c.want)
				want(r, "effects of a plan", r.Steps-steps, 0)
			})
		})
	}
}

func TestRefusals(t *testing.T) {
	for says, scope := range map[string]progress.Scope{
		"the cluster has no group nope":           {Groups: []string{"nope"}},
		"the cluster has no machine or node nope": {Machine: "nope"},
		"the kubelets of nodes would be newer":    {Groups: []string{"cp-a", "nodes"}},
	} {
		t.Run(says, func(t *testing.T) {
			simulate(t, newDesign(3, 1), func(r *rig) {
				r.publish(func(d *design) { d.kubernetes = "1.34.3" })
				r.opts.Scope = scope
				r.roll(says)
				want(r, "events", r.events, nil)
			})
		})
	}
}
