package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/node/reserved"
	"github.com/keelson/keelson/internal/protocol/enrol"
	"github.com/keelson/keelson/internal/protocol/sshclient"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/stored/state"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	kubeletPort, tunnelPort = 10250, 4789
	// probedPeers is how many hosts beside the control plane each one tries the tunnel to, so that the work grows with the hosts.
	probedPeers = 4
)

// candidate is a host that is listed and not enrolled.
type candidate struct {
	spec.Host
	group    string
	template state.EnrolledGroup

	// talk and facts are nil if it could not be asked.
	talk  *conversation
	facts *enrol.Facts
	arch  string
	// skew is how far its clock is from this computer's, at least.
	skew time.Duration
	// resolved holds what its name stands for on this computer.
	resolved []netip.Addr

	node    string
	address netip.Addr
	// ipv6 is set only in a cluster that has that family.
	ipv6     netip.Addr
	problems []enrol.Problem
}

func (h *candidate) problem(remedy, format string, args ...any) {
	h.problems = append(h.problems, enrol.Problem{What: fmt.Sprintf(format, args...), Remedy: remedy})
}

// each runs f for all hosts at once.
func each[T any](hosts []T, f func(T)) {
	var all sync.WaitGroup
	for _, h := range hosts {
		all.Go(func() { f(h) })
	}
	all.Wait()
}

// preflight changes no host, and returns every problem of all. A host that is out of reach is none: it is left for later.
func (c *Cluster) preflight(ctx context.Context, e *state.Enrolment, hosts []*candidate) error {
	clear(c.unreachable)
	if len(hosts) == 0 {
		return nil
	}
	c.progress.printf("Checking %d of the listed hosts.", len(hosts))
	var mu sync.Mutex
	each(hosts, func(h *candidate) {
		switch err := c.inspect(ctx, h); {
		case errors.Is(err, sshclient.ErrUnreachable):
			c.progress.printf("Warning: %s is left out: %v", h.Host.Host, err)
			mu.Lock()
			defer mu.Unlock()
			c.unreachable[h.Host.Host] = err
		case err != nil:
			h.problem("", "%v", err)
		}
	})
	defer each(hosts, func(h *candidate) {
		if h.talk != nil {
			h.talk.close()
		}
	})
	asked := slices.DeleteFunc(slices.Clone(hosts), func(h *candidate) bool { return h.facts == nil })
	judge(c.ref, e, asked)
	c.probe(ctx, asked, e.Members())
	return errors.Join(ctx.Err(), listProblems(hosts))
}

func listProblems(hosts []*candidate) error {
	var lines []string
	for _, h := range hosts {
		for _, p := range h.problems {
			lines = append(lines, "  "+h.Host.Host+": "+p.What)
			if p.Remedy != "" {
				lines = append(lines, "    To fix: "+p.Remedy)
			}
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return &cloud.NotStartedError{Reason: "no host was changed, because of these problems:\n" + strings.Join(lines, "\n")}
}

// ports returns those that a host of a role listens on.
func (c *Cluster) ports(role nodeconfig.Role) []enrol.Port {
	ports := []enrol.Port{{Number: kubeletPort, Use: "the kubelet"}, {Number: reserved.BalancerPort, Use: "the machine's balancer"}}
	if c.ref.Spec.Spec.Networking.Builtin != nil {
		ports = append(ports, enrol.Port{Number: tunnelPort, UDP: true, Use: "the pod network"})
	}
	for _, p := range reserved.Ports() {
		if p.Scope.Has(role) {
			ports = append(ports, enrol.Port{Number: p.Number, Use: p.User})
		}
	}
	return ports
}

func (c *Cluster) inspect(ctx context.Context, h *candidate) (err error) {
	if h.talk, err = c.login.open(ctx, target(h.Host)); err != nil {
		return err
	}
	asked := time.Now()
	answer, err := h.talk.ask(enrol.Request{Inspect: &enrol.Inspect{Ports: c.ports(h.template.Role), EtcdDevice: h.EtcdDevice, IPv6: cloud.HasIPv6(&c.ref.Spec.Spec)}}, nil)
	if err != nil {
		return err
	}
	if answer.Facts == nil {
		return errors.New("its answer has no facts")
	}
	h.facts, h.arch = answer.Facts, h.talk.arch
	h.skew = max(asked.Sub(h.facts.Time), time.Until(h.facts.Time), 0)
	// A name that only a jump host knows does not resolve.
	h.resolved, _ = net.DefaultResolver.LookupNetIP(ctx, "ip4", h.talk.client.HostName())
	for i := range h.resolved {
		h.resolved[i] = h.resolved[i].Unmap()
	}
	return nil
}

// calls reports whether a host of one role calls a port of another.
func calls(from nodeconfig.Role, port enrol.Port, neighbour bool) bool {
	switch {
	case port.UDP:
		return neighbour
	case port.Number == nodeconfig.APIPort, port.Number == reserved.StandbyPort, port.Number == nodeconfig.ProtokubePort:
		return true
	case port.Number == kubeletPort, strings.HasPrefix(port.Use, "etcd"):
		return from != nodeconfig.Worker
	}
	return false
}

// servingPorts returns the ports of enrolled hosts that a new one has to reach. It leaves out those that do not answer
// this computer either, so that a dead host can be replaced.
func servingPorts(ctx context.Context, members []state.EnrolledHost) (serving []enrol.Endpoint) {
	var mu sync.Mutex
	each(members, func(m state.EnrolledHost) {
		address, err := netip.ParseAddr(m.Address)
		if err != nil || m.Role != nodeconfig.ControlPlane {
			return
		}
		for _, p := range reserved.Ports() {
			port := enrol.Port{Number: p.Number, Use: p.User}
			if !calls(nodeconfig.Worker, port, false) || p.Number == reserved.StandbyPort { // Nothing listens there most of the time.
				continue
			}
			conn, err := (&net.Dialer{Timeout: time.Second}).DialContext(ctx, "tcp", net.JoinHostPort(cmp.Or(m.Public, m.Address), strconv.Itoa(p.Number)))
			if err != nil {
				return
			}
			_ = conn.Close()
			mu.Lock()
			serving = append(serving, enrol.Endpoint{Address: address, Port: port, Serving: true})
			mu.Unlock()
		}
	})
	return serving
}

// probe has the new hosts try the control plane's ports, and each other's, on which their conversations listen.
func (c *Cluster) probe(ctx context.Context, hosts []*candidate, members []state.EnrolledHost) {
	serving := servingPorts(ctx, members)
	// A host that has a port in use does not answer on it, which would only repeat that problem.
	listening := slices.DeleteFunc(slices.Clone(hosts), func(h *candidate) bool { return !h.address.IsValid() || len(h.facts.Clashes) > 0 })
	each(listening, func(from *candidate) {
		endpoints := slices.Clone(serving)
		for i, to := range listening {
			distance := (i - slices.Index(listening, from) + len(listening)) % len(listening)
			for _, port := range c.ports(to.template.Role) {
				if to != from && calls(from.template.Role, port, distance <= probedPeers || to.template.Role != nodeconfig.Worker) {
					endpoints = append(endpoints, to.endpoints(port)...)
				}
			}
		}
		if len(endpoints) == 0 {
			return
		}
		answer, err := from.talk.ask(enrol.Request{Probe: endpoints}, nil)
		if err != nil {
			from.problem("", "%v", err)
		}
		for _, e := range answer.Blocked {
			protocol := map[bool]string{false: "tcp", true: "udp"}[e.UDP]
			from.problem("open that port between the hosts, in their firewalls and in any between them",
				"it does not reach %s port %d of %s, which %s needs", protocol, e.Number, e.Address, e.Use)
		}
	})
}
