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

const apiTableName = "keelson-api"

// APIRules is the nftables table of a machine that balances its own calls to the API.
type APIRules struct {
	// Front is translated to Listener. So the balancer leaves the API's port free for an ingress controller
	// on the host's network, and a pod with that host port does not get the API's calls.
	Front, Listener netip.AddrPort
	// Service is the address of the Service kubernetes. Its new connections all go to Detour, if that is set.
	Service, Detour netip.AddrPort
	// Reset lists servers whose connections through the Service are reset at their next packet.
	Reset []netip.AddrPort
}

// Keep puts the rules in force, unless they are.
func (r APIRules) Keep(ctx context.Context) error {
	change, err := new(kernel).planTable(table{ipv4().tableNamed(apiTableName), r.chains()})
	if change == nil || err != nil {
		return err
	}
	return change.Apply(ctx)
}

// RemoveAPIRules removes the table, if it is there.
func RemoveAPIRules() error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	conn.DelTable(conn.AddTable(ipv4().tableNamed(apiTableName)))
	return conn.Flush()
}

func (r APIRules) chains() []chain {
	// A connection's first translation is its only one, so ours come before those of kube-proxy and of host ports.
	first := nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest - 20)
	front := []rule{{"the API's internal name", slices.Concat(matchTCP(r.Front), translateTo(r.Listener))}}
	var detour, masquerade, reset []rule
	if r.Detour.IsValid() {
		detour = []rule{{"the Service kubernetes, while a server is down", slices.Concat(matchTCP(r.Service), translateTo(r.Detour))}}
		masquerade = []rule{{"have answers come back this way", slices.Concat(matchTCP(r.Detour), matchTranslated(), []expr.Any{&expr.Masq{FullyRandom: true}})}}
	}
	for _, server := range r.Reset {
		reset = append(reset, rule{"reset calls to a silent server", slices.Concat(matchTCP(server), matchTranslated(), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})})
	}
	base := func(name string, kind nftables.ChainType, hook *nftables.ChainHook, priority *nftables.ChainPriority, rules []rule) chain {
		return chain{nftables.Chain{Name: name, Type: kind, Hooknum: hook, Priority: priority}, rules}
	}
	return []chain{
		base("output", nftables.ChainTypeNAT, nftables.ChainHookOutput, first, slices.Concat(front, detour)),
		base("prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, first, detour),
		base("postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, nftables.ChainPriorityNATSource, masquerade),
		base("filter-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, nftables.ChainPriorityFilter, reset),
		base("filter-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, nftables.ChainPriorityFilter, reset),
	}
}

func matchTCP(to netip.AddrPort) []expr.Any {
	return slices.Concat(
		matchAddress(Destination, expr.CmpOpEq, netip.PrefixFrom(to.Addr(), to.Addr().BitLen())),
		matchProtocol(unix.IPPROTO_TCP),
		[]expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
			&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		})
}

// matchTranslated is nft's "ct status dnat".
func matchTranslated() []expr.Any {
	const destinationNAT = 1 << 5
	return []expr.Any{
		&expr.Ct{Register: 1, Key: expr.CtKeySTATUS},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: binary.NativeEndian.AppendUint32(nil, destinationNAT), Xor: make([]byte, 4)},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: make([]byte, 4)},
	}
}

// translateTo spells out what the kernel would fill in, so that the rule reads back as it was written.
func translateTo(to netip.AddrPort) []expr.Any {
	return []expr.Any{
		&expr.Immediate{Register: 1, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(to.Addr()).table), RegAddrMin: 1, RegAddrMax: 1, RegProtoMin: 2, RegProtoMax: 2, Specified: true},
	}
}
