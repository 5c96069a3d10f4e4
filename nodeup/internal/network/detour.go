package network

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

const detourTable = "keelson-standby"

// Detour leads new connections for one port of this machine to another port. Open connections stay where they are.
type Detour struct {
	// Addresses are those under which the port is called. One that is not the machine's own is left alone.
	Addresses []netip.Addr
	Port      uint16
	// Service is an address that kube-proxy translates to the port. A connection is translated only once, so it needs a rule of its own.
	Service netip.Addr
	// To has the other port, and the machine's address in the family of Service.
	To netip.AddrPort
	// ExceptGroup is the group of the machine's processes that still get the first port.
	ExceptGroup uint32
}

// OpenDetour puts a detour in force, unless it is.
func (n *Network) OpenDetour(ctx context.Context, d Detour) error {
	var tables []table
	for _, f := range []family{ipv4(), ipv6()} {
		if rules := d.rules(f); rules != nil {
			tables = append(tables, table{f.tableNamed(detourTable), d.chains(rules)})
		}
	}
	change, err := n.kernel.planTables(tables)
	if change == nil || err != nil {
		return err
	}
	return change.Apply(ctx)
}

// CloseDetour ends the detour, if there is one.
func (n *Network) CloseDetour() error {
	conn, tables, err := n.detourTables()
	if len(tables) == 0 {
		return err
	}
	for _, t := range tables {
		conn.DelTable(t)
	}
	return conn.Flush()
}

// HasDetour reports whether a detour is in force.
func (n *Network) HasDetour() bool {
	_, tables, _ := n.detourTables() // The pod network's own table reports a kernel that cannot be asked.
	return len(tables) > 0
}

func (n *Network) detourTables() (*nftables.Conn, []*nftables.Table, error) {
	conn, err := nftables.New(nftables.WithNetNSFd(n.kernel.namespace))
	if err != nil {
		return nil, nil, err
	}
	tables, err := conn.ListTables()
	return conn, slices.DeleteFunc(tables, func(t *nftables.Table) bool { return t.Name != detourTable }), err
}

func (d Detour) rules(f family) (rules []rule) {
	port := &expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, d.To.Port())}
	for _, address := range d.Addresses {
		if familyOf(address) != f {
			continue
		}
		match := slices.Concat(matchTCP(netip.AddrPortFrom(address, d.Port)), matchSYN())
		if address == d.Service {
			rules = append(rules, rule{"the Service", slices.Concat(match, translateTo(d.To))})
			continue
		}
		rules = append(rules, rule{address.String(), slices.Concat(match, matchLocal(expr.CmpOpEq), []expr.Any{
			port, &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.table), RegProtoMin: 2, RegProtoMax: 2, Specified: true},
		})})
	}
	return rules
}

// chains come after the machine's own balancer, and before kube-proxy and host ports.
func (d Detour) chains(rules []rule) []chain {
	priority := nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest - 10)
	except := rule{"the server's calls to itself", []expr.Any{
		&expr.Meta{Key: expr.MetaKeySKGID, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, d.ExceptGroup)},
		&expr.Verdict{Kind: expr.VerdictAccept},
	}}
	return []chain{
		{nftables.Chain{Name: "output", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookOutput, Priority: priority}, append([]rule{except}, rules...)},
		{nftables.Chain{Name: "prerouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: priority}, rules},
	}
}

// matchSYN tells a new connection from an open one that the kernel has only now begun to track.
func matchSYN() []expr.Any {
	const flagsOffset, syn = 13, 0x02
	return []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 1, Mask: []byte{syn}, Xor: []byte{0}},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{syn}},
	}
}

// matchLocal is nft's "fib daddr type local".
func matchLocal(op expr.CmpOp) []expr.Any {
	return []expr.Any{
		&expr.Fib{Register: 1, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: op, Register: 1, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
}
