package enrolment

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"

	"github.com/keelson/keelson/internal/node/host"
	podnetwork "github.com/keelson/keelson/nodeup/internal/network"
)

// The names that Keelson, kube-proxy, the kubelet and the pod networks give their links, tables and chains.
var (
	clusterLink  = regexp.MustCompile(`^(keelson|kube-ipvs|cni0|flannel|cali|vxlan\.calico|wireguard\.cali|cilium_|lxc_health|nodelocaldns)`)
	podLink      = regexp.MustCompile(`^veth[0-9a-f]{8}$`)
	clusterTable = regexp.MustCompile(`^(keelson|kube-proxy|cni_|flannel|calico)`)
	clusterChain = regexp.MustCompile(`^(KUBE-|CNI-|FLANNEL-|cali-|CILIUM_)`)
	// legacyLine matches, in the output of iptables-save, such a chain and each rule that is in it or leads to it.
	legacyLine = regexp.MustCompile(`(^:|^-A | -[jg] )` + clusterChain.String()[1:])
)

func tableName(t *nftables.Table) string { return fmt.Sprint(t.Family, " ", t.Name) }

func chainName(c *nftables.Chain) string { return tableName(c.Table) + " " + c.Name }

// tableNames returns the names of the tables, and of their chains.
func tableNames() (names []string, err error) {
	conn := new(nftables.Conn)
	tables, err := conn.ListTables()
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		names = append(names, tableName(t))
	}
	chains, err := conn.ListChains()
	for _, c := range chains {
		names = append(names, chainName(c))
	}
	return names, err
}

// clearNetwork removes what has the cluster's names. Rules that the host's owner has added since the enrolment stay.
func clearNetwork(ctx context.Context, h *host.Host, f found) error {
	links, err := netlink.LinkList()
	for _, link := range links {
		if isClusters(link, links) && !slices.Contains(f.Links, link.Attrs().Name) {
			_ = netlink.LinkDel(link) // One end of a pair goes with the other.
		}
	}
	return errors.Join(err, clearTables(f), clearLegacy(ctx, h, "iptables"), clearLegacy(ctx, h, "ip6tables"))
}

// isClusters also holds for a pod's link, unless it is on another's bridge. That would last as long as anything holds the pod's namespace.
func isClusters(link netlink.Link, all []netlink.Link) bool {
	attrs := link.Attrs()
	return clusterLink.MatchString(attrs.Name) || podLink.MatchString(attrs.Name) && !slices.ContainsFunc(all, func(bridge netlink.Link) bool {
		return bridge.Attrs().Index == attrs.MasterIndex && !clusterLink.MatchString(bridge.Attrs().Name)
	})
}

func clearTables(f found) error {
	conn, err := nftables.New(podnetwork.LargeBuffers())
	if err != nil {
		return err
	}
	tables, err := conn.ListTables()
	if err != nil {
		return err
	}
	chains, err := conn.ListChains()
	for _, table := range tables {
		own := slices.DeleteFunc(slices.Clone(chains), func(c *nftables.Chain) bool { return tableName(c.Table) != tableName(table) })
		if clusterTable.MatchString(table.Name) {
			conn.DelTable(table)
		} else if slices.ContainsFunc(own, func(c *nftables.Chain) bool { return clusterChain.MatchString(c.Name) }) {
			err = errors.Join(err, clearChains(conn, table, own, f))
		}
	}
	return errors.Join(err, conn.Flush())
}

// clearChains takes the cluster's chains out of a table that it shares. iptables made the table and its base chains
// on the way: those that are new go too, if nothing else is in them.
func clearChains(conn *nftables.Conn, table *nftables.Table, chains []*nftables.Chain, f found) error {
	var unused []*nftables.Chain
	for _, chain := range chains {
		if clusterChain.MatchString(chain.Name) {
			conn.FlushChain(chain)
			unused = append(unused, chain)
			continue
		}
		rules, err := conn.GetRules(table, chain)
		if err != nil {
			return fmt.Errorf("read chain %s of table %s: %w", chain.Name, table.Name, err)
		}
		keep := slices.Contains(f.Tables, chainName(chain)) || chain.Policy == nil || *chain.Policy != nftables.ChainPolicyAccept
		for _, rule := range rules {
			if !slices.ContainsFunc(rule.Exprs, leadsToCluster) {
				keep = true
			} else if err := conn.DelRule(rule); err != nil {
				return err
			}
		}
		if !keep {
			unused = append(unused, chain)
		}
	}
	for _, chain := range unused {
		conn.DelChain(chain)
	}
	if len(unused) == len(chains) && !slices.Contains(f.Tables, tableName(table)) {
		conn.DelTable(table)
	}
	return nil
}

func leadsToCluster(e expr.Any) bool {
	verdict, ok := e.(*expr.Verdict)
	return ok && clusterChain.MatchString(verdict.Chain)
}

// clearLegacy needs the host's own program. kube-proxy chooses the legacy tables only on a host that uses them already.
func clearLegacy(ctx context.Context, h *host.Host, program string) error {
	saved, err := h.Run(ctx, program+"-legacy-save")
	if err != nil {
		return nil //nolint:nilerr // The host lacks the program or the tables.
	}
	var kept bytes.Buffer
	for line := range strings.Lines(string(saved)) {
		if !legacyLine.MatchString(line) {
			kept.WriteString(line)
		}
	}
	if kept.Len() == len(saved) {
		return nil
	}
	restore := exec.CommandContext(ctx, program+"-legacy-restore")
	restore.Stdin = &kept
	return h.Exec(restore)
}
