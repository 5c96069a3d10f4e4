package network

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/protocol/wire"
	"github.com/keelson/keelson/tests/testenv"
)

// twoNodes returns a cloud, its first node, and that node's pod. The second node's pod serves on port 80.
func twoNodes(t *testing.T) (cloud namespace, first *node, pod namespace) {
	cloud = newCloud(t)
	first, second := newNode(t, cloud, 1), newNode(t, cloud, 2)
	first.pass()
	second.pass()
	second.addPod("100.96.2").serve("80")
	return cloud, first, first.addPod("100.96.1")
}

func TestTraffic(t *testing.T) {
	cloud, node, pod := twoNodes(t)
	cloud.serve("80")
	cloud.serve("53")
	for _, c := range []struct {
		name       string
		from       namespace
		to, seenAs string
	}{
		{"pod to pod keeps its address", pod, "100.96.2.2:80", "100.96.1.2"},
		{"node to pod", node.namespace, "100.96.2.2:80", "100.96.1.0"},
		{"pod to the outside is masqueraded", pod, "192.0.2.2:80", "10.0.0.1"},
		{"node to a blocked address", node.namespace, "192.0.2.1:80", "10.0.0.1"},
		{"pod to DNS at a blocked address", pod, "192.0.2.1:53", "10.0.0.1"},
	} {
		if got, err := c.from.seenBy(c.to); got != c.seenAs {
			t.Errorf("%s: seen as %q (%v), want %s", c.name, got, err, c.seenAs)
		}
	}
	if _, err := pod.seenBy("192.0.2.1:80"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("pod to a blocked address: %v, want a refusal", err)
	}
	if config, _ := os.ReadFile(node.host.Path(cniPath)); !strings.Contains(string(config), `"mtu": 1410`) {
		t.Errorf("the CNI config does not have the uplink's MTU less VXLAN's:\n%s", config)
	}
}

func TestAServiceIsRefusedUntilItIsTranslated(t *testing.T) {
	_, node, pod := twoNodes(t)
	const service = "100.64.0.1:443"
	if _, err := pod.seenBy(service); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("before kube-proxy: %v, want a refusal", err)
	}
	node.sh("nft add table ip proxy '{ chain in { type nat hook prerouting priority dstnat; ip daddr 100.64.0.1 tcp dport 443 dnat to 100.96.2.2:80; }; }'")
	if _, err := pod.seenBy(service); err != nil {
		t.Errorf("after kube-proxy: %v", err)
	}
}

func TestTheAPIIsReachedBeforeKubeProxyAndThenThroughIt(t *testing.T) {
	cloud, node, pod := twoNodes(t)
	cloud.servePort(444)
	node.sh("ip link set lo up")
	node.in.API = netip.MustParseAddr(node.in.Address)
	node.servePort(443)
	node.pass()
	if changes := node.pass(); len(changes) > 0 {
		t.Errorf("a second pass changes %v", changes)
	}
	if port, err := pod.seenBy("100.64.0.1:443"); port != "443" {
		t.Errorf("before kube-proxy: %q, %v", port, err)
	}
	node.sh("nft add table ip proxy '{ chain in { type nat hook prerouting priority dstnat; ip daddr 100.64.0.1 tcp dport 443 dnat to 192.0.2.2:444; }; }'")
	if port, err := pod.seenBy("100.64.0.1:443"); port != "444" {
		t.Errorf("after kube-proxy: %q, %v", port, err)
	}
}

// watch returns a function that reports whether a resource was woken since the last call.
func (n *node) watch() func(engine.ID) bool {
	var woken sync.Map
	ctx, stop := context.WithCancel(n.t.Context())
	done := make(chan error)
	go func() {
		done <- n.Watch(ctx, func(ids ...engine.ID) {
			for _, id := range ids {
				woken.Store(id, true)
			}
		})
	}()
	n.t.Cleanup(func() { stop(); must(n.t, <-done) })
	return func(id engine.ID) bool { _, was := woken.LoadAndDelete(id); return was }
}

func await(t testing.TB, woken func(engine.ID) bool, id engine.ID) {
	t.Helper()
	testenv.Eventually(t, func() error {
		if !woken(id) {
			return fmt.Errorf("%s was not woken", id)
		}
		return nil
	})
}

func TestDriftIsSeenAndRepaired(t *testing.T) {
	_, node, pod := twoNodes(t)
	woken := node.watch()
	await(t, woken, tunnelID)
	await(t, woken, TableID)
	for _, c := range []struct {
		drift           string
		wakes, repaired engine.ID
	}{
		{"ip route del 100.96.2.0/24", tunnelID, routesID},
		{"ip route add 100.96.9.0/24 dev keelson-vxlan", tunnelID, routesID},
		{"ip neigh flush dev keelson-vxlan nud all", tunnelID, routesID},
		{"bridge fdb replace 0e:76:0a:00:00:02 dev keelson-vxlan dst 10.0.0.9 self", tunnelID, routesID},
		{"ip link set keelson-vxlan down", tunnelID, tunnelID},
		{"ip link del keelson-vxlan", tunnelID, tunnelID},
		{"ip addr flush dev keelson-pods", bridgeID, bridgeID},
		{"ip route del 100.96.1.0/24", bridgeID, bridgeID},
		{"ip link del keelson-pods", bridgeID, bridgeID},
		{"ip link set eth0 mtu 1400", tunnelID, bridgeID},
		{"nft flush ruleset", TableID, TableID},
		{"nft flush chain ip keelson postrouting", TableID, TableID},
		{"nft insert rule ip keelson forward accept", TableID, TableID},
		{"nft 'chain ip keelson forward { policy drop; }'", TableID, TableID},
	} {
		if changes := node.pass(); len(changes) > 0 {
			t.Fatalf("before %q: an idle pass changed %s: %v", c.drift, changes[0].ID, changes[0].Change.Diff)
		}
		woken(c.wakes)
		node.sh("%s", c.drift)
		await(t, woken, c.wakes)
		if changes := node.pass(); !slices.ContainsFunc(changes, func(r engine.Result) bool { return r.ID == c.repaired }) {
			t.Fatalf("%s: %s was not repaired: %v", c.drift, c.repaired, changes)
		}
		if _, err := pod.seenBy("100.96.2.2:80"); err != nil {
			t.Fatalf("after %q: %v", c.drift, err)
		}
	}
}

func TestRoutesFollowTheTable(t *testing.T) {
	node := newNode(t, newCloud(t), 1)
	routes := func() string { return node.sh("ip route show dev keelson-vxlan | cut -d' ' -f1 | xargs") }
	node.pass()

	node.in.Routes = nil
	if changes := node.pass(); len(changes) > 0 || routes() != "100.96.2.0/24" {
		t.Errorf("without a table: changed %v, routes %s", changes, routes())
	}
	node.in.Routes = []wire.Route{
		route(1), route(3),
		{Node: "same-range", AddressList: iplist.Addresses("10.0.0.9"), PodCIDRList: iplist.PodCIDRs(route(3).PodCIDR)},
		{Node: "same-address", AddressList: iplist.Addresses(route(3).Address), PodCIDRList: iplist.PodCIDRs("100.96.4.0/24")},
		{Node: "our-range", AddressList: iplist.Addresses("10.0.0.9"), PodCIDRList: iplist.PodCIDRs(route(1).PodCIDR)},
		{Node: "outside", AddressList: iplist.Addresses("10.0.0.9"), PodCIDRList: iplist.PodCIDRs("0.0.0.0/0")},
		{Node: "ipv6-only", AddressList: iplist.Addresses("fd00::6"), PodCIDRList: iplist.PodCIDRs("fd01:6::/64")},
		{Node: "no-address", PodCIDRList: iplist.PodCIDRs("100.96.5.0/24")},
	}
	node.pass()
	if changes := node.pass(); len(changes) > 0 || routes() != "100.96.3.0/24 100.96.4.0/24" {
		t.Errorf("with odd nodes: a second pass changed %v, routes %s", changes, routes())
	}
	if fdb := node.sh("bridge fdb show dev keelson-vxlan"); strings.Count(fdb, "dst") != 1 || !strings.Contains(fdb, "10.0.0.3") {
		t.Errorf("forwarding entries:\n%s", fdb)
	}

	node.in.Config.PodCIDRList = iplist.PodCIDRs("fd01::/48", node.in.Config.PodCIDR)
	node.in.Routes = []wire.Route{route(1), {
		Node: "dual-stack", AddressList: iplist.Addresses("fd00::7", "10.0.0.7"), PodCIDRList: iplist.PodCIDRs("fd01:0:0:7::/64", "100.96.7.0/24"),
	}}
	node.pass()
	if fdb := node.sh("bridge fdb show dev keelson-vxlan"); routes() != "100.96.7.0/24" || !strings.Contains(fdb, "10.0.0.7") {
		t.Errorf("with IPv6 first in each list: routes %s, forwarding entries:\n%s", routes(), fdb)
	}

	node.in.Config.Builtin = false
	node.pass()
	_, err := os.Stat(node.host.Path(cniPath))
	if left := node.sh("ip -o link; nft list ruleset"); strings.Contains(left, "keelson-") || strings.Contains(left, "masquerade") || err == nil {
		t.Errorf("with another CNI, the config (%v) or this is left:\n%s", err, left)
	} else if !strings.Contains(left, "ip daddr 192.0.2.1 drop") {
		t.Errorf("with another CNI, nothing is blocked:\n%s", left)
	}
}

func largeCluster(t testing.TB, nodes int) *node {
	node := newNode(t, newCloud(t), 1)
	for i := 3; i <= nodes; i++ {
		node.in.Routes = append(node.in.Routes, route(i))
	}
	return node
}

func TestDriftInALargeCluster(t *testing.T) {
	node := largeCluster(t, 2*fewPeers)
	await(t, node.watch(), tunnelID)
	node.pass()
	node.pass()
	node.sh("ip route del 100.96.77.0/24")
	testenv.Eventually(t, func() error {
		if len(node.pass()) == 0 {
			return errors.New("the route was not put back")
		}
		return nil
	})
}

func BenchmarkRoutes5000Nodes(b *testing.B) {
	node := largeCluster(b, 5000)
	_, peers := sortRoutes(node.in)
	node.pass()
	plan := func(b *testing.B, peers []peer) {
		change, err := node.kernel.planRoutes(peers)
		if must(b, err); change != nil {
			must(b, change.Apply(b.Context()))
		}
	}
	b.Run("write all", func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			plan(b, nil)
			b.StartTimer()
			plan(b, peers)
		}
	})
	b.Run("read all", func(b *testing.B) {
		for b.Loop() {
			plan(b, peers)
		}
	})
	await(b, node.watch(), tunnelID)
	plan(b, peers)
	b.Run("idle", func(b *testing.B) {
		for b.Loop() {
			plan(b, peers)
		}
	})
}
