// Package render turns a node config and a host's facts into the resources that the agent keeps,
// in the order in which they may start, and checks the health of what they run.
package render

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/asset"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/wait"
	"github.com/keelson/keelson/nodeup/internal/containerd"
	"github.com/keelson/keelson/nodeup/internal/facts"
	"github.com/keelson/keelson/nodeup/internal/health"
	"github.com/keelson/keelson/nodeup/internal/kubelet"
	"github.com/keelson/keelson/nodeup/internal/layout"
	"github.com/keelson/keelson/nodeup/internal/network"
	"github.com/keelson/keelson/nodeup/internal/staticpod"
	"github.com/keelson/keelson/nodeup/internal/system"
)

// rewatchDelay is the pause before a watch that ended, as containerd's does at each restart, begins again.
const rewatchDelay = 250 * time.Millisecond

// ErrWaiting marks the error of a resource or a check that waits for something else, and has no fault of its own.
var ErrWaiting = health.ErrWaiting

// Check is the health of one service.
type Check = health.Check

// Input is all that a machine's resources follow from.
type Input struct {
	Config *nodeconfig.Config
	// LastGood is the latest config that the machine was healthy on, or nil.
	LastGood *nodeconfig.Config
	// Upgrading is set while the config's version of Kubernetes is not the last good one.
	Upgrading bool
	// Provisional is set while the config has yet to prove itself against LastGood.
	Provisional bool
	Facts       facts.Facts
	Self        cloud.Machine
	// Balancer is the balancer's internal address or name.
	Balancer string
	// ControlPlane holds the addresses to use in place of Balancer, on a cloud without one.
	ControlPlane []string
	Etcd         wire.EtcdAddresses
	// Routes is the whole table of pod routes, or nil if none has ever arrived.
	Routes      []wire.Route
	Credentials layout.Credentials
	// BeforePods are resources of the caller's that the built-in network needs before it starts a pod.
	BeforePods []engine.ID
}

func (in Input) system() system.Input {
	return system.Input{
		Config: in.Config, Facts: in.Facts, Addresses: in.Self.Addresses(), Balancer: in.Balancer, ControlPlane: in.ControlPlane, Etcd: in.Etcd,
	}
}

func (in Input) network() network.Input {
	api := in.Balancer // On a cloud without one it is the first control-plane machine.
	if in.Config.Control != nil {
		api = in.Self.Address
	}
	address, _ := netip.ParseAddr(api) // A balancer that has only a name is of no use to a rule.
	return network.Input{
		API: address, Config: in.Config.Network, Host: in.Config.Host, Facts: in.Facts,
		Node: in.Self.Node, Address: cmp.Or(iplist.V4.In(in.Self.Addresses()), in.Self.Address), Routes: in.Routes, BeforePods: in.BeforePods,
	}
}

func (in Input) pods() ([]*staticpod.Pod, error) {
	// The API server refuses to advertise an address of another family than the primary one.
	address := in.Config.Network.NodeAddresses(in.Self.Addresses())[0]
	return staticpod.Pods(staticpod.Input{
		Config: in.Config, Address: address, Stamps: in.Credentials.Stamps, Restores: in.Credentials.Restores, Proxy: in.system().Proxy(),
	})
}

// Machine holds what outlives one config: connections, caches and open gates.
type Machine struct {
	host    *host.Host
	fetcher *asset.Fetcher
	wake    func(...engine.ID)

	system  *system.System
	network *network.Network
	runtime *containerd.Runtime
	kubelet kubelet.Checker
	tokens  kubelet.Tokens
	lock    kubelet.ShutdownLock
	gates   health.Gates

	kubeletIncludes, runtimeIncludes health.Includes
	// checkedRange is the latest range that every pod's address was found to be in.
	checkedRange atomic.Pointer[netip.Prefix]
}

// New touches nothing. wake is told of resources that should be planned again, which need not be declared.
func New(h *host.Host, fetcher *asset.Fetcher, wake func(...engine.ID)) *Machine {
	return &Machine{
		host: h, fetcher: fetcher, wake: wake,
		system: system.New(h), network: network.New(h), runtime: containerd.New(h, fetcher), gates: health.Gates{Wake: wake},
	}
}

// Resources returns all that follows from the input. They need the credentials of each layout.Consumer that runs.
func (m *Machine) Resources(in Input) ([]engine.Resource, error) {
	g := graph{Machine: m, in: in}
	if err := g.build(); err != nil {
		return nil, report.Because(report.HostSettingFailed, fmt.Errorf("render: %w", err))
	}
	m.gates.Keep(g.resources)
	return g.resources, nil
}

// Files returns the files that the input declares, on any machine. It leaves out the two that
// depend on what only the machine can see: the CNI config, and the lines in /etc/hosts.
func Files(in Input) ([]host.File, error) {
	resources, err := New(&host.Host{}, &asset.Fetcher{Dir: layout.AssetDir}, nil).Resources(in)
	return host.Files(resources), err
}

// Watch passes on the events of netlink and containerd until ctx ends.
func (m *Machine) Watch(ctx context.Context) {
	var wg sync.WaitGroup
	for name, watch := range map[string]func(context.Context, func(...engine.ID)) error{"netlink": m.network.Watch, "containerd": m.runtime.Watch} {
		wg.Go(func() {
			for {
				err := watch(ctx, m.wake)
				if !wait.Sleep(ctx, rewatchDelay) {
					return
				}
				slog.DebugContext(ctx, "watch begins again", "source", name, "error", err)
			}
		})
	}
	wg.Wait()
}
