package staticpod

import (
	"maps"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"

	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/nodeup/internal/network"
	"github.com/keelson/keelson/nodeup/internal/overlay"
)

// serverGroup is the group of the API servers' processes. It keeps a server's calls to itself out of the detour.
const serverGroup = 65443

// renderStandby renders the same API server on another port. There is none if the spec moves the server itself.
func (p *Pod) renderStandby(in Input, component nodeconfig.Component) error {
	if p.port != nodeconfig.APIPort || p.address() != "127.0.0.1" {
		return nil
	}
	port := strconv.Itoa(reserved.StandbyPort)
	s := *p
	s.podName, s.flags = reserved.StandbyPod, maps.Clone(p.flags)
	s.expectedAt = []string{net.JoinHostPort("127.0.0.1", port), net.JoinHostPort(in.Address, port)}
	s.flags["secure-port"], s.flags["endpoint-reconciler-type"] = []string{port}, []string{"none"}
	// Two servers would write over each other's lines.
	if log := overlay.Value(p.flags, "audit-log-path", "-"); path.IsAbs(log) && !strings.HasPrefix(log, "/dev/") {
		s.flags["audit-log-path"] = []string{strings.TrimSuffix(log, path.Ext(log)) + "-standby" + path.Ext(log)}
	}
	// The kubelet would evict other pods to make room for a request, and annotations may give a pod a name in DNS.
	component.Requests, component.Limits, component.Annotations = nil, nil, nil
	// A config whose addresses do not parse fails where the network is rendered.
	address, _ := netip.ParseAddr(in.Address)
	services, _ := netip.ParsePrefix(iplist.Primary(in.Config.Network.ServiceCIDR))
	p.standby, p.detour = &s, network.Detour{
		Port: nodeconfig.APIPort, Service: services.Masked().Addr().Next(), To: netip.AddrPortFrom(address, reserved.StandbyPort), ExceptGroup: serverGroup,
	}
	return s.render(in, component)
}
