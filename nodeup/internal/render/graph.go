package render

import (
	"context"
	"fmt"
	"slices"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/nodeup/internal/balancer"
	"github.com/keelson/keelson/nodeup/internal/containerd"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/kubelet"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/network"
	"github.com/keelson/keelson/nodeup/internal/staticpod"
	"github.com/keelson/keelson/nodeup/internal/system"
)

// graph collects the resources of one input, and orders the parts against each other.
//
// Much of the order holds only for a service's first start. Then no pod should run on a half-made
// host; later, a failed hook or a dead package mirror must not keep the kubelet from being repaired.
type graph struct {
	*Machine
	in        Input
	resources []engine.Resource

	pods         []*staticpod.Pod
	hooks        []system.Hook
	base, images []engine.ID
	// daemons are the settings of the host's network daemons.
	daemons []engine.ID
	// upgraded is what must not be newer than this machine's API server waits for.
	upgraded []engine.ID
}

func (g *graph) add(resources ...engine.Resource) []engine.ID {
	g.resources = append(g.resources, resources...)
	ids := make([]engine.ID, len(resources))
	for i, r := range resources {
		ids[i] = r.ID()
	}
	return ids
}

func (g *graph) build() (err error) {
	if n, own := g.in.Config.Network, g.in.Self.Addresses(); n.HasIPv6() && slices.Contains(n.NodeAddresses(own), "") {
		return fmt.Errorf("the cluster has the IP families %v, and the machine only the addresses %v", n.Families(), own)
	}
	if g.pods, err = g.in.pods(); err != nil {
		return err
	}
	if g.hooks, err = system.Hooks(g.in.Config, containerd.FullName); err != nil {
		return err
	}
	for _, step := range []func() error{g.addHost, g.addBalancer, g.addRuntime, g.addUpgradeGate, g.addKubelet} {
		if err := step(); err != nil {
			return err
		}
	}
	g.addHooks()
	g.addPods()
	return nil
}

func (g *graph) made(id engine.ID) bool {
	_, owned := g.host.Owned(id)
	return owned
}

func (g *graph) apiServerIsNew() bool { return len(g.pods) > 0 && !g.made(g.pods[0].ID()) }

func (g *graph) addHost() error {
	base, err := g.system.Base(g.in.system())
	if err != nil {
		return err
	}
	upkeep, err := g.system.Upkeep(g.in.system())
	if err != nil {
		return err
	}
	links, err := g.network.Resources(g.in.network())
	g.base, g.daemons = g.add(base...), g.add(g.network.DaemonSettings(g.in.network())...)
	g.add(slices.Concat(upkeep, links, []engine.Resource{g.system.Hosts(g.in.system())})...)
	return err
}

// addBalancer has the machine balance for itself, on a cloud that lacks a balancer.
func (g *graph) addBalancer() error {
	if len(g.in.ControlPlane) == 0 {
		return nil
	}
	resources, err := balancer.Resources(g.host, g.in.ControlPlane, iplist.Primary(g.in.Config.Network.ServiceCIDR))
	g.add(resources...)
	return err
}

// hooksBefore returns the hooks that ask to run before a unit.
func (g *graph) hooksBefore(unit string) []engine.ID {
	var ids []engine.ID
	for _, hook := range g.hooks {
		if slices.Contains(hook.Before, unit) {
			ids = append(ids, hook.ID())
		}
	}
	return ids
}

func (g *graph) addRuntime() error {
	in := containerd.Input{
		Config: g.in.Config, Facts: g.in.Facts, DockerConfig: g.in.Credentials.DockerConfig,
		Proxy: g.in.system().Proxy(), Requires: system.MountIDs(g.in.Config.Host),
	}
	if !g.made(host.UnitID(containerd.Unit)) {
		in.Requires = slices.Concat(g.base, g.hooksBefore(containerd.Unit))
	}
	for _, pod := range g.pods {
		in.Pulled = append(in.Pulled, pod.Image)
		if g.apiServerIsNew() && pod.Name != layout.Scheduler { // No node is Ready without the other two.
			in.First = append(in.First, pod.Image)
		}
	}
	for _, hook := range g.hooks {
		if hook.Image != "" {
			in.Pulled = append(in.Pulled, hook.Image)
		}
	}
	resources, imported, err := g.runtime.Resources(in)
	g.add(resources...)
	g.images = imported
	return err
}

// addKubelet starts a new kubelet as late as costs nothing, since each refused connection doubles its waits:
// on a worker once the API answers, and on the control plane once it can start the API server at once.
func (g *graph) addKubelet() error {
	id := host.UnitID(kubelet.Unit)
	needs := slices.Concat(system.MountIDs(g.in.Config.Host), g.upgraded)
	if !g.made(id) {
		needs = slices.Concat(g.base, g.daemons, g.hooksBefore(kubelet.Unit),
			[]engine.ID{system.HostsID, network.TableID, containerd.ImageID(g.in.Config.Containerd.SandboxImage)})
		if len(g.pods) > 0 {
			needs = append(needs, g.pods[0].ID())
		} else {
			// A pod that finds its image missing tries to pull it, and then backs off.
			needs = slices.Concat(needs, g.images, g.add(g.gates.Resource(health.Gate{
				ID: "gate/api", For: "the API", Cause: report.APIServerFailed, Requires: []engine.ID{system.HostsID, layout.Kubelet.ID()},
				Probe: kubelet.API(g.host, g.in.Config, "/readyz").Probe, Passed: func() bool { return g.made(id) },
			})))
		}
	}
	in := kubelet.Input{
		Config: g.in.Config, LastGood: g.in.LastGood, Facts: g.in.Facts, Self: g.in.Self, DockerConfig: g.in.Credentials.DockerConfig, Requires: needs,
	}
	if g.apiServerIsNew() {
		in.BeforeKubectl = g.images
	}
	resources, err := kubelet.Resources(g.host, g.fetcher, in)
	if err != nil {
		return report.Because(report.KubeletFailed, fmt.Errorf("kubelet: %w", err))
	}
	g.add(resources...)
	return nil
}

// addPods holds the API server back for etcd, and the others for the API server.
func (g *graph) addPods() {
	if len(g.pods) == 0 {
		return
	}
	api, others := g.pods[0], g.pods[1:]
	around := staticpod.Surroundings{Host: g.host, Runtime: g.runtime, Detours: g.network, Provisional: g.in.Provisional}
	g.add(api.Resources(around, g.add(g.gates.Resource(health.Gate{
		ID: "gate/etcd", For: "etcd", Cause: report.EtcdNotFormed, Requires: []engine.ID{layout.APIServer.ID()},
		Probe: func(ctx context.Context) error { return api.ProbeEtcd(ctx, g.host) }, Passed: func() bool { return g.made(api.ID()) },
	}))...)...)
	restart := g.addKubeletRestart(api)
	for _, pod := range others {
		needs := g.upgraded
		if !g.made(pod.ID()) {
			needs = slices.Concat(restart, g.add(g.gates.Resource(health.Gate{
				ID: engine.ID("gate/" + pod.Name), For: "the API server", Cause: report.APIServerFailed, Requires: []engine.ID{api.ID(), pod.Name.ID()},
				Probe: func(ctx context.Context) error { return api.ProbeAccess(ctx, g.host, pod) }, Passed: func() bool { return g.made(pod.ID()) },
			})))
			if pod.Name == layout.Scheduler { // The first pods that it places here must find their images.
				needs = append(needs, g.images...)
			}
		}
		g.add(pod.Resources(around, needs...)...)
	}
}

// addKubeletRestart restarts a new machine's kubelet once, when the API server that it started first answers.
// By then its waits to register and to list have grown to many seconds, and only a restart ends them.
func (g *graph) addKubeletRestart(api *staticpod.Pod) []engine.ID {
	const id engine.ID = "restart/kubelet"
	if g.made(id) {
		return nil
	}
	gate := g.add(g.gates.Resource(health.Gate{
		ID: "gate/api", For: "the API server", Cause: report.APIServerFailed, Requires: []engine.ID{api.ID(), host.UnitID(kubelet.Unit)},
		Probe: kubelet.API(g.host, g.in.Config, "/api/v1/nodes/"+g.in.Self.Node).Admits, Passed: func() bool { return g.made(id) },
	}))
	return g.add(health.Resource(id, report.KubeletFailed, gate, func(context.Context) (*engine.Change, error) {
		if g.made(id) {
			return nil, nil
		}
		return &engine.Change{Action: engine.Update, Diff: []engine.Field{{Path: "restart", To: "the API server answers"}}, Apply: func(ctx context.Context) error {
			if err := g.host.Own(id, ""); err != nil {
				return err
			}
			return engine.Transient(g.host.Systemd.Submit(ctx, host.Restart, kubelet.Unit))
		}}, nil
	}))
}

// addHooks repeats in the graph the order that hooks ask for, since systemd orders only jobs that it has at once.
// Each also waits for the journal, because a hook may run only once.
func (g *graph) addHooks() {
	for _, hook := range g.hooks {
		needs := slices.Concat(g.base, g.hooksBefore(hook.Name()), []engine.ID{host.UnitID(system.JournalUnit)})
		if hook.Image != "" {
			needs = append(needs, containerd.ImageID(hook.Image))
		}
		for _, unit := range hook.After {
			if unit == containerd.Unit || unit == kubelet.Unit || slices.ContainsFunc(g.hooks, func(k system.Hook) bool { return k.Name() == unit }) {
				needs = append(needs, host.UnitID(unit))
			}
		}
		g.add(g.system.Hook(hook, needs)...)
	}
}
