package network

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

const tableName = "keelson"

// LargeBuffers lets a connection take a transaction of many rules, which is one netlink write, and its answers.
func LargeBuffers() nftables.ConnOption {
	const size = 256 << 20
	return nftables.WithSockOptions(func(c *netlink.Conn) error { return errors.Join(c.SetReadBuffer(size), c.SetWriteBuffer(size)) })
}

// portOffset is that of the destination port, in a TCP or UDP header.
const portOffset = 2

// table is one of ours, in one family.
type table struct {
	*nftables.Table
	chains []chain
}

// chain is a base chain of our table, with its rules.
type chain struct {
	nftables.Chain
	rules []rule
}

type rule struct {
	comment string
	exprs   []expr.Any
}

// tablesFor returns the chains of our table in each family. A cluster without IPv6 has no table of that family.
func tablesFor(config nodeconfig.Network, api netip.Addr) (tables []table, err error) {
	families := []family{ipv4()}
	if config.HasIPv6() {
		families = append(families, ipv6())
	}
	for _, f := range families {
		chains, err := f.chainsFor(config, api)
		if err != nil {
			return nil, err
		}
		tables = append(tables, table{f.tableNamed(tableName), chains})
	}
	return tables, nil
}

// chainsFor returns the rules that keep pods from blocked addresses and, on the built-in network,
// masquerade them and refuse what they send to a Service that kube-proxy does not know yet.
func (f family) chainsFor(config nodeconfig.Network, api netip.Addr) ([]chain, error) {
	forward := chain{Chain: nftables.Chain{Name: "forward", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityMangle}}
	for _, text := range config.Blocked {
		blocked, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("blocked range: %w", err)
		}
		if familyOf(blocked.Addr()) == f {
			forward.rules = append(forward.rules, block(blocked)...)
		}
	}
	nat := chain{Chain: nftables.Chain{Name: "postrouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource}}
	if !config.Builtin || !slices.Contains(podFamilies(config), f) {
		return []chain{forward, nat}, nil
	}
	services, err := f.rangeIn(iplist.Split(config.ServiceCIDR))
	if err != nil {
		return nil, fmt.Errorf("serviceCIDR: %w", err)
	}
	forward.rules = append(forward.rules, refuseUntranslated(services)...)
	if !config.Delegated {
		nat.rules, err = f.masquerade(config)
	}
	chains := []chain{forward, nat}
	if api.IsValid() && familyOf(api) == f && config.Families()[0] == f.Family {
		chains = append(chains, earlyAPI(services.Addr().Next(), api))
	}
	return chains, err
}

// earlyAPI leads pods to the API until kube-proxy does, whose rules come first. CoreDNS would otherwise start with a back-off.
// IPVS has no such rules, but makes the address local.
func earlyAPI(service, api netip.Addr) chain {
	return chain{
		nftables.Chain{Name: "prerouting", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest + 10)},
		[]rule{{"the Service kubernetes, before kube-proxy knows it", slices.Concat(
			matchTCP(netip.AddrPortFrom(service, nodeconfig.APIPort)), matchLocal(expr.CmpOpNeq), translateTo(netip.AddrPortFrom(api, nodeconfig.APIPort)),
		)}},
	}
}

// masquerade takes a nonMasqueradeCIDR of ::/0 only as the choice of IPv6: the machines' network has no route back to a pod.
func (f family) masquerade(config nodeconfig.Network) ([]rule, error) {
	pods, err := f.allPods(config)
	if err != nil {
		return nil, fmt.Errorf("podCIDR: %w", err)
	}
	exprs := slices.Concat(matchAddress(Source, expr.CmpOpEq, pods), matchAddress(Destination, expr.CmpOpNeq, pods))
	if text := f.In(iplist.Split(config.NonMasqueradeCIDR)); text != "" {
		inside, err := netip.ParsePrefix(text)
		if err != nil {
			return nil, fmt.Errorf("nonMasqueradeCIDR: %w", err)
		}
		if f == ipv4() || inside.Bits() > 0 {
			exprs = append(exprs, matchAddress(Destination, expr.CmpOpNeq, inside)...)
		}
	}
	return []rule{{"masquerade pods that leave the cluster", slices.Concat(
		exprs, matchAddress(Destination, expr.CmpOpNeq, f.multicast), []expr.Any{&expr.Masq{FullyRandom: true}},
	)}}, nil
}

// block stops what is forwarded to a range, which is all that pods send there, whatever their CNI calls its links.
// DNS passes, because GCE's resolver has the metadata service's address. TCP is reset, so that SDKs give up at once.
func block(blocked netip.Prefix) []rule {
	to := matchAddress(Destination, expr.CmpOpEq, blocked)
	acceptDNS := []expr.Any{
		&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseTransportHeader, Offset: portOffset, Len: 2},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{0, 53}},
		&expr.Verdict{Kind: expr.VerdictAccept},
	}
	tcp, udp := matchProtocol(unix.IPPROTO_TCP), matchProtocol(unix.IPPROTO_UDP)
	return []rule{
		{"allow DNS over UDP to " + blocked.String(), slices.Concat(to, udp, acceptDNS)},
		{"allow DNS over TCP to " + blocked.String(), slices.Concat(to, tcp, acceptDNS)},
		{"reset TCP to " + blocked.String(), slices.Concat(to, tcp, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})},
		{"drop all else to " + blocked.String(), slices.Concat(to, []expr.Any{&expr.Verdict{Kind: expr.VerdictDrop}})},
	}
}

// refuseUntranslated answers for Service addresses that no rule has translated. Let out, such a packet would leave
// a connection-tracking entry that keeps its retries untranslated too, until the client gives up: 30 seconds in Go.
func refuseUntranslated(services netip.Prefix) []rule {
	portUnreachable := familyOf(services.Addr()).portUnreachable
	to := matchAddress(Destination, expr.CmpOpEq, services)
	return []rule{
		{"reset TCP to an unknown Service", slices.Concat(to, matchProtocol(unix.IPPROTO_TCP), []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}})},
		{"refuse all else to an unknown Service", slices.Concat(to, []expr.Any{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}})},
	}
}

func matchAddress(end End, op expr.CmpOp, prefix netip.Prefix) []expr.Any {
	size := prefix.Addr().BitLen() / 8
	return []expr.Any{
		end.Load(size),
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(size), Mask: net.CIDRMask(prefix.Bits(), 8*size), Xor: make([]byte, size)},
		&expr.Cmp{Op: op, Register: 1, Data: prefix.Masked().Addr().AsSlice()},
	}
}

func matchProtocol(protocol byte) []expr.Any {
	return []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{protocol}},
	}
}

// planTables returns one change for all the tables that differ.
func (k *kernel) planTables(tables []table) (all *engine.Change, _ error) {
	var steps []func(context.Context) error
	for _, t := range tables {
		change, err := k.planTable(t)
		switch {
		case err != nil:
			return nil, err
		case change == nil:
			continue
		case all == nil:
			all = &engine.Change{Action: change.Action}
		}
		all.Diff, steps = append(all.Diff, change.Diff...), append(steps, change.Apply)
	}
	if all != nil {
		all.Apply = func(ctx context.Context) (err error) {
			for _, step := range steps {
				err = errors.Join(err, step(ctx))
			}
			return err
		}
	}
	return all, nil
}

// planTable compares the kernel's table with the chains, and replaces it whole in one transaction.
func (k *kernel) planTable(want table) (*engine.Change, error) {
	conn, err := nftables.New(nftables.WithNetNSFd(k.namespace))
	if err != nil {
		return nil, err
	}
	change := &engine.Change{Action: engine.Update, Apply: func(context.Context) error { return replaceTable(conn, want) }}
	tables, err := conn.ListTablesOfFamily(want.Family)
	if err != nil {
		return nil, fmt.Errorf("list nftables tables: %w", err)
	}
	i := slices.IndexFunc(tables, func(t *nftables.Table) bool { return t.Name == want.Name })
	switch {
	case i < 0:
		change.Action = engine.Create
	case tables[i].Flags != 0:
		change.Diff = []engine.Field{{Path: "state", From: "dormant", To: "active"}}
	default:
		if change.Diff, err = diffChains(conn, want); err != nil || len(change.Diff) == 0 {
			return nil, err
		}
	}
	return change, nil
}

// diffChains asks for our chains by name: listing all would also read kube-proxy's thousands.
func diffChains(conn *nftables.Conn, t table) ([]engine.Field, error) {
	var diff []engine.Field
	for _, want := range t.chains {
		have, err := conn.ListChain(t.Table, want.Name)
		if err != nil || have.Hooknum == nil || *have.Hooknum != *want.Hooknum || *have.Policy != nftables.ChainPolicyAccept {
			diff = append(diff, engine.Field{Path: "chain " + want.Name, From: "missing or edited", To: "as declared"})
			continue
		}
		rules, err := conn.GetRules(t.Table, have)
		if err != nil {
			return nil, fmt.Errorf("read chain %s: %w", want.Name, err)
		}
		if !slices.EqualFunc(rules, want.rules, func(a *nftables.Rule, b rule) bool { return slices.EqualFunc(a.Exprs, b.exprs, sameExpr) }) {
			diff = append(diff, engine.Field{Path: "chain " + want.Name, From: fmt.Sprintf("%d rules", len(rules)), To: fmt.Sprintf("%d declared rules", len(want.rules))})
		}
	}
	return diff, nil
}

func sameExpr(a, b expr.Any) bool {
	x, errA := expr.Marshal(unix.NFPROTO_IPV4, a)
	y, errB := expr.Marshal(unix.NFPROTO_IPV4, b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}

func replaceTable(conn *nftables.Conn, t table) error {
	conn.DelTable(conn.AddTable(t.Table)) // Adding first makes the deletion hold whether or not it exists.
	conn.AddTable(t.Table)
	for _, c := range t.chains {
		c.Table = t.Table
		conn.AddChain(&c.Chain)
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: t.Table, Chain: &c.Chain, Exprs: r.exprs, UserData: userdata.AppendString(nil, userdata.TypeComment, r.comment)})
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("write nftables table %s: %w", t.Name, err)
	}
	return nil
}
