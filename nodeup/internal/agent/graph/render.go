package graph

import (
	"cmp"
	"errors"
	"os"
	"slices"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/containerd"
	"github.com/keelson/keelson/nodeup/internal/credential"
	"github.com/keelson/keelson/nodeup/internal/facts"
	"github.com/keelson/keelson/nodeup/internal/policy"
	"github.com/keelson/keelson/nodeup/internal/record"
	"github.com/keelson/keelson/nodeup/internal/render"
)

// inputs is all that the graph depends on.
type inputs struct {
	config, lastGood *nodeconfig.Config
	provisional      bool
	credentials      *credential.Set
	self             cloud.Machine
	balancer         string
	controlPlane     iplist.List
	etcd             *wire.EtcdAddresses
	routes           *record.Routes
	facts            facts.Facts
}

func (g *Graph) inputs() (inputs, error) {
	r := g.State.Get()
	in := inputs{
		config: r.Revision.Applied.Config, lastGood: r.Revision.LastGood.Config, provisional: r.Revision.Provisional(), credentials: r.Credentials,
		self: r.Self, balancer: r.Balancer, controlPlane: r.ControlPlane, etcd: r.Etcd, routes: g.State.Routes(),
	}
	in.self.Node = cmp.Or(r.Identity.Node, r.Self.Node)
	var err error
	in.facts, err = facts.Probe(g.Host.Path("/"))
	return in, err
}

// own returns the agent's own resources, which stay declared whatever becomes of the config.
func (g *Graph) own(in inputs) []engine.Resource {
	resources := g.Programs.Resources(in.config, in.lastGood)
	return append(resources, g.Host.File(host.File{Path: record.KeyPath, Content: g.keyPEM, Mode: 0o600, Secret: true}))
}

// render returns everything that a config declares.
func (g *Graph) render(in inputs) ([]engine.Resource, *render.Input, error) {
	input := render.Input{
		Config: in.config, LastGood: in.lastGood, Facts: in.facts, Self: in.self, Balancer: in.balancer, Routes: in.routes.Table,
		ControlPlane: in.controlPlane.All(), Credentials: in.credentials.Rendering(in.config), Provisional: in.provisional,
	}
	input.Upgrading = in.lastGood != nil && in.lastGood.KubernetesVersion != in.config.KubernetesVersion
	if in.etcd != nil {
		input.Etcd = *in.etcd
	}
	policies := g.policyResources(in.config)
	for _, r := range policies {
		input.BeforePods = append(input.BeforePods, r.ID())
	}
	services, err := g.Services.Resources(input)
	if err != nil {
		return nil, nil, err
	}
	credentials, err := in.credentials.Resources(g.Host, in.config)
	if err != nil {
		return nil, nil, err
	}
	return slices.Concat(g.own(in), credentials, services, policies), &input, nil
}

// policyResources are the agent's to declare, because the CNI plugin is its own program.
func (g *Graph) policyResources(config *nodeconfig.Config) []engine.Resource {
	if !config.Network.Builtin {
		return nil
	}
	return g.Policies.Resources(policy.Input{
		PluginDir: containerd.PluginDir(config), Nodeup: g.Programs.Nodeup(config), Requires: []engine.ID{host.AssetID(asset.Nodeup)},
	})
}

// InForce returns the saved revision's resources, for an agent that is not running.
func (g *Graph) InForce() ([]engine.Resource, error) {
	in, err := g.inputs()
	if err != nil {
		return nil, err
	} else if in.config == nil {
		return nil, errors.New("this machine has no config yet; `nodeup status` says why")
	}
	if g.keyPEM, err = os.ReadFile(g.Host.Path(record.KeyPath)); err != nil {
		return nil, err
	}
	resources, _, err := g.render(in)
	return resources, err
}
