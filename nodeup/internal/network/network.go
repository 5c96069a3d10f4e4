// Package network keeps the built-in pod network, a bridge on each node and VXLAN between them,
// and the nftables table that masquerades pods and keeps them from the metadata service.
package network

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/node/host"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/report"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/facts"
	"github.com/keelson/keelson/nodeup/internal/health"
)

// TableID names the nftables table. No pod should run before it is there.
const TableID engine.ID = "nftables/" + tableName

const (
	linkKind              = "interface"
	tunnelID    engine.ID = linkKind + "/" + tunnelName
	bridgeID    engine.ID = linkKind + "/" + bridgeName
	routesID    engine.ID = "routes/" + tunnelName
	cniPath               = "/etc/cni/net.d/10-keelson.conflist"
	minHostBits           = 2 // a range's first address, its gateway, and one pod
)

// Input is what the network of one machine follows from.
type Input struct {
	Config nodeconfig.Network
	Host   nodeconfig.Host
	Facts  facts.Facts
	// Node and Address are the machine's own. The tunnel runs over IPv4, whichever families it carries.
	Node, Address string
	// API is an address at which the API answers, if one is known.
	API netip.Addr
	// Routes is the whole table, or nil if none has ever arrived.
	Routes []wire.Route
	// BeforePods are other resources that the CNI config waits for.
	BeforePods []engine.ID
}

// Network declares one host's network.
type Network struct {
	host   *host.Host
	kernel *kernel
}

// New also tells the host how to remove the links.
func New(h *host.Host) *Network {
	n := &Network{host: h, kernel: &kernel{}}
	h.OnRemove(linkKind, func(_ context.Context, name, _ string) error { return n.kernel.removeLink(name) })
	return n
}

// Watch calls wake, until ctx ends, with the resources that netlink's events may concern.
func (n *Network) Watch(ctx context.Context, wake func(...engine.ID)) error {
	return n.kernel.watch(ctx, func() { wake(tunnelID, bridgeID, routesID) }, wake)
}

// Resources declares the table and, on the built-in network, the links, routes and CNI config.
func (n *Network) Resources(in Input) ([]engine.Resource, error) {
	tables, err := tablesFor(in.Config, in.API)
	if err != nil {
		return nil, err
	}
	resources := []engine.Resource{health.Resource(TableID, report.HostSettingFailed, nil, func(context.Context) (*engine.Change, error) {
		return n.kernel.planTables(tables)
	})}
	if !in.Config.Builtin {
		return resources, nil
	}
	address, err := netip.ParseAddr(in.Address)
	if err != nil || !address.Is4() && !in.Config.Delegated {
		return nil, fmt.Errorf("the machine's address %q is not IPv4", in.Address)
	}
	self, peers := sortRoutes(in)
	if self.pods == nil {
		// Whatever an earlier range made stays declared, and so stays: running pods depend on it.
		for _, id := range []engine.ID{tunnelID, bridgeID, host.FileID(cniPath)} {
			resources = append(resources, engine.Func{Name: id, Compare: func(context.Context) (*engine.Change, error) { return nil, nil }})
		}
		return resources, nil
	}
	self.address = address
	links := []engine.Resource{n.link(bridgeID, self, bridgeFor)}
	if self.tunnelled {
		links = append(links, n.link(tunnelID, self, tunnelFor), health.Resource(routesID, report.NoCNI, []engine.ID{tunnelID}, func(context.Context) (*engine.Change, error) {
			return n.kernel.planRoutes(peers)
		}))
	}
	return slices.Concat(resources, links, []engine.Resource{n.cniConfig(self, in, links)}), nil
}

func (n *Network) link(id engine.ID, self own, declare func(own, uplink) link) engine.Resource {
	return health.Resource(id, report.NoCNI, nil, func(context.Context) (*engine.Change, error) {
		up, err := n.kernel.findUplink(self.address)
		if err != nil {
			return nil, err
		}
		change, err := n.kernel.planLink(declare(self, up))
		if change != nil {
			apply := change.Apply
			change.Apply = func(ctx context.Context) error {
				if err := n.host.Own(id, ""); err != nil {
					return err
				}
				return apply(ctx)
			}
		}
		return change, err
	})
}

// sortRoutes skips a route that cannot be followed, so that one odd Node does not cut off the others.
// Of two that claim one range, as when a deleted Node lingers, the machine's own wins, and then the first by name.
func sortRoutes(in Input) (self own, peers []peer) {
	self.tunnelled = !in.Config.Delegated
	routes := slices.SortedFunc(slices.Values(in.Routes), func(a, b wire.Route) int { return cmp.Compare(a.Node, b.Node) })
	families, taken := podFamilies(in.Config), map[netip.Addr]bool{}
	for _, f := range families {
		cluster, _ := f.allPods(in.Config) // tablesFor has checked it.
		for _, route := range routes {
			pods, podsErr := f.rangeIn(route.PodCIDRs())
			via := iplist.V4.In(route.Addresses())
			address, _ := netip.ParseAddr(via)
			switch {
			case podsErr != nil, pods.Addr().BitLen()-pods.Bits() < minHostBits, pods.Bits() < cluster.Bits(), !cluster.Contains(pods.Addr()):
			case route.Node == in.Node:
				self.pods = append(self.pods, pods)
			case address.Is4() && via != in.Address && !taken[pods.Addr()]:
				peers, taken[pods.Addr()] = append(peers, peer{address, pods}), true
			}
		}
	}
	if len(self.pods) != len(families) {
		self.pods = nil
	}
	return self, slices.DeleteFunc(peers, func(p peer) bool { return slices.ContainsFunc(self.pods, p.pods.Overlaps) })
}

// HasRange reports whether the routes give this machine addresses for its pods.
func (in Input) HasRange() bool {
	pods, _ := in.Ranges()
	return pods.IsValid()
}

// Ranges returns the addresses of this machine's pods, which are not valid while it has none, and those of all pods.
// They are of the family that containerd names a pod's address in: IPv4, if pods have that.
func (in Input) Ranges() (pods, cluster netip.Prefix) {
	in.Routes = slices.DeleteFunc(slices.Clone(in.Routes), func(r wire.Route) bool { return r.Node != in.Node })
	if self, _ := sortRoutes(in); self.pods != nil {
		pods = self.pods[0]
	}
	cluster, _ = podFamilies(in.Config)[0].allPods(in.Config) // tablesFor has checked it.
	return pods, cluster
}

// Serves reports whether the CNI config on disk gives pods their addresses from a range.
func (n *Network) Serves(pods netip.Prefix) bool {
	var list conflist
	content, _ := health.ReadConfig(n.host.Path(cniPath))
	return json.Unmarshal(content, &list) == nil && slices.ContainsFunc(list.Plugins, func(p plugin) bool { return p.IPAM != nil && p.IPAM.Subnet == pods })
}

// Starting reports whether containerd cannot be expected to have the CNI config yet: it was never written, or only just.
func (n *Network) Starting() bool {
	const timeToRead = 5 * time.Second
	if info, err := os.Stat(n.host.Path(cniPath)); err == nil {
		return n.host.Now().Sub(info.ModTime()).Abs() < timeToRead
	}
	_, written := n.host.Owned(host.FileID(cniPath))
	return !written
}

// cniConfig comes last, because it is what turns the node Ready. Its MTU is known only on the machine.
func (n *Network) cniConfig(self own, in Input, links []engine.Resource) engine.Resource {
	needs := append([]engine.ID{TableID}, in.BeforePods...)
	for _, r := range links {
		needs = append(needs, r.ID())
	}
	return host.Watch(health.Resource(host.FileID(cniPath), report.NoCNI, needs, func(ctx context.Context) (*engine.Change, error) {
		up, err := n.kernel.findUplink(self.address)
		if err != nil {
			return nil, err
		}
		content, err := json.MarshalIndent(conflistFor(self.pods, self.podMTU(up), in.Facts.IPTables), "", "  ")
		if err != nil {
			return nil, err
		}
		return n.host.File(host.File{Path: cniPath, Content: append(content, '\n')}).Plan(ctx)
	}), cniPath)
}
