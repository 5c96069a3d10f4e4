package network

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	portsTable   = "keelson-hostports"
	localnetPath = "/proc/sys/net/ipv4/conf/" + bridgeName + "/route_localnet"
	// destinationTranslated is IPS_DST_NAT in a connection's status.
	destinationTranslated = 1 << 5
)

var (
	loopback  = netip.MustParsePrefix("127.0.0.0/8")
	protocols = map[string]byte{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP, "sctp": unix.IPPROTO_SCTP}
)

// PortMapping is one hostPort of a pod, as the CNI's portMappings capability gives it.
type PortMapping struct {
	HostPort      uint16 `json:"hostPort"`
	ContainerPort uint16 `json:"containerPort"`
	Protocol      string `json:"protocol"`
	// HostIP is empty or unspecified for every address of the host.
	HostIP netip.Addr `json:"hostIP"`
}

// HostPorts forwards ports of the host to pods of the built-in network, in the calling thread's network namespace.
// It stands in for the portmap plugin, which runs iptables or nft, on hosts that lack them.
//
// Each rule has its sandbox's ID as a comment. Calls must take turns, because a listing can miss rules while another call removes some.
type HostPorts struct{}

// portChains are the base chains of the table.
type portChains struct{ incoming, outgoing, masquerade, guard *nftables.Chain }

func newPortChains(f family) portChains {
	table := f.tableNamed(portsTable)
	nat := func(name string, hook *nftables.ChainHook, priority *nftables.ChainPriority) *nftables.Chain {
		return &nftables.Chain{Table: table, Name: name, Type: nftables.ChainTypeNAT, Hooknum: hook, Priority: priority}
	}
	return portChains{
		incoming:   nat("prerouting", nftables.ChainHookPrerouting, nftables.ChainPriorityNATDest),
		outgoing:   nat("output", nftables.ChainHookOutput, nftables.ChainPriorityNATDest),
		masquerade: nat("postrouting", nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource),
		guard: &nftables.Chain{
			Table: table, Name: "input", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
		},
	}
}

// Open forwards the ports, in the address's family, to a sandbox. Its rules go first, so they win over any that a dead pod has left.
func (HostPorts) Open(sandbox string, pod netip.Addr, ports []PortMapping) error {
	conn, err := nftables.New(LargeBuffers())
	if err != nil {
		return err
	}
	self := netip.PrefixFrom(pod, pod.BitLen())
	// The pod would send its answer to any of these sources to itself.
	chains, sources := newPortChains(familyOf(pod)), []netip.Prefix{self}
	conn.AddTable(chains.guard.Table)
	for _, c := range []*nftables.Chain{chains.incoming, chains.outgoing, chains.masquerade, chains.guard} {
		conn.AddChain(c)
	}
	if pod.Is4() { // IPv6 never routes its loopback address.
		sources = append(sources, loopback)
		conn.FlushChain(chains.guard)
		conn.AddRule(&nftables.Rule{Table: chains.guard.Table, Chain: chains.guard, Exprs: guardLoopback()})
	}
	insert := func(c *nftables.Chain, exprs []expr.Any) {
		conn.InsertRule(&nftables.Rule{Table: c.Table, Chain: c, Exprs: exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, sandbox)})
	}
	for _, port := range ports {
		if port.HostIP.IsValid() && port.HostIP.Is6() != pod.Is6() {
			continue
		}
		exprs, err := forwardPort(port, pod)
		if err != nil {
			return err
		}
		insert(chains.incoming, exprs)
		insert(chains.outgoing, exprs)
	}
	for _, source := range sources {
		insert(chains.masquerade, slices.Concat(
			matchAddress(Source, expr.CmpOpEq, source), matchAddress(Destination, expr.CmpOpEq, self), []expr.Any{&expr.Masq{}}))
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", portsTable, err)
	}
	if pod.Is4() {
		// Without this, what the host sends to 127.0.0.1 cannot leave by the bridge.
		if err := os.WriteFile(localnetPath, []byte("1"), 0o644); err != nil {
			return err
		}
	}
	return forgetFlows(familyOf(pod), ports)
}

func forwardPort(port PortMapping, pod netip.Addr) ([]expr.Any, error) {
	protocol, known := protocols[strings.ToLower(port.Protocol)]
	if !known {
		return nil, fmt.Errorf("hostPort %d: unknown protocol %q", port.HostPort, port.Protocol)
	}
	exprs := append(matchProtocol(protocol),
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, port.HostPort)},
	)
	if port.HostIP.IsValid() && !port.HostIP.IsUnspecified() {
		exprs = append(exprs, matchAddress(Destination, expr.CmpOpEq, netip.PrefixFrom(port.HostIP, pod.BitLen()))...)
	}
	if pod.Is6() { // Translated, a call to ::1 would get no answer at all.
		exprs = append(exprs, matchAddress(Destination, expr.CmpOpNeq, netip.PrefixFrom(netip.IPv6Loopback(), pod.BitLen()))...)
	}
	return append(slices.Concat(exprs, matchLocal(expr.CmpOpEq)),
		&expr.Immediate{Register: 1, Data: pod.AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, port.ContainerPort)},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(pod).table), RegAddrMin: 1, RegProtoMin: 2},
	), nil
}

// guardLoopback keeps pods from the host's loopback services, which route_localnet would open to them. Answers to a forwarded port pass.
func guardLoopback() []expr.Any {
	return slices.Concat([]expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte(bridgeName + "\x00")},
	}, matchAddress(Destination, expr.CmpOpEq, loopback), []expr.Any{
		&expr.Ct{Key: expr.CtKeySTATUS, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, destinationTranslated), Xor: make([]byte, 4)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: make([]byte, 4)},
		&expr.Verdict{Kind: expr.VerdictDrop},
	})
}

// forgetFlows ends the tracking of UDP to the ports. A sender that never pauses would keep its old destination for ever.
func forgetFlows(f family, ports []PortMapping) error {
	var filters []netlink.CustomConntrackFilter
	for _, port := range ports {
		if strings.EqualFold(port.Protocol, "udp") {
			filter := &netlink.ConntrackFilter{}
			if err := errors.Join(filter.AddProtocol(unix.IPPROTO_UDP), filter.AddPort(netlink.ConntrackOrigDstPort, port.HostPort)); err != nil {
				return err
			}
			filters = append(filters, filter)
		}
	}
	if filters == nil {
		return nil
	}
	// On a busy host, flows change during the dump and end before they are deleted. That must not keep the pod from starting.
	_, _ = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.InetFamily(f.netlink), filters...)
	return nil
}

// Close removes a sandbox's rules, if it has any.
func (HostPorts) Close(sandbox string) error {
	return errors.Join(closePorts(ipv4(), sandbox), closePorts(ipv6(), sandbox))
}

func closePorts(f family, sandbox string) error {
	conn, err := nftables.New(LargeBuffers())
	if err != nil {
		return err
	}
	tables, err := conn.ListTablesOfFamily(f.table)
	if !slices.ContainsFunc(tables, func(t *nftables.Table) bool { return t.Name == portsTable }) {
		return err
	}
	chains := newPortChains(f)
	for _, c := range []*nftables.Chain{chains.incoming, chains.outgoing, chains.masquerade} {
		rules, err := conn.GetRules(c.Table, c)
		for _, r := range rules {
			if comment, _ := userdata.GetString(r.UserData, userdata.TypeComment); comment == sandbox {
				err = errors.Join(err, conn.DelRule(r))
			}
		}
		if err != nil {
			return fmt.Errorf("read chain %s of nftables table %s: %w", c.Name, portsTable, err)
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", portsTable, err)
	}
	return nil
}
