package infra

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/firewall"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// carriedGroups holds the security groups that machines and balancers carry.
type carriedGroups struct {
	// groupOf holds a machine group's own security group, by the machine group's name.
	groupOf map[string]*ref
	// inner, outer and bastion are those of the balancers.
	inner, outer, bastion *ref
	// rules holds, for each security group of ours, the resource of its rules.
	rules map[*ref]*ref
}

// rule admits traffic. Its source is a range, a prefix list or a security group.
type rule struct {
	Protocol string
	From, To int
	Source   *ref
	Egress   bool
}

func port(number int, sources ...*ref) []rule {
	return admit(firewall.OverTCP(firewall.Port(number)), sources)
}

const allProtocols, ipInIP = "-1", "4"

// protocols holds AWS' names. ESP and SCTP have none here, so they pass only where everything does.
var protocols = map[firewall.Protocol]string{
	firewall.All: allProtocols, firewall.TCP: "tcp", firewall.UDP: "udp", firewall.ICMP: "icmp", firewall.IPIP: ipInIP,
}

// admit translates traffic into a rule for each source and range of ports.
func admit(traffic []firewall.Traffic, sources []*ref) (rules []rule) {
	for _, t := range traffic {
		name, known := protocols[t.Protocol]
		switch {
		case !known:
			continue
		case t.Ports != nil:
		case t.Protocol == firewall.TCP || t.Protocol == firewall.UDP:
			t.Ports = []firewall.Ports{{First: 1, Last: firewall.MaxPort}}
		default:
			t.Ports = []firewall.Ports{firewall.Port(-1)}
		}
		for _, ports := range t.Ports {
			for _, source := range sources {
				rules = append(rules, rule{Protocol: name, From: ports.First, To: ports.Last, Source: source})
			}
		}
	}
	return rules
}

// between returns all that one role may send another. Ports that adjoin are joined, since each range counts towards a group's quota.
func between(policy []firewall.Rule, from, to nodeconfig.Role) (traffic []firewall.Traffic) {
	var tcp []firewall.Ports
	for _, r := range policy {
		if !slices.Contains(r.From, from) || !slices.Contains(r.To, to) {
			continue
		}
		for _, t := range r.Traffic {
			if t.Protocol == firewall.TCP && t.Ports != nil {
				tcp = append(tcp, t.Ports...)
			} else {
				traffic = append(traffic, t)
			}
		}
	}
	if tcp != nil {
		traffic = append(traffic, firewall.OverTCP(firewall.Join(tcp)...)...)
	}
	return traffic
}

func (b *builder) sources(texts []string) []*ref {
	return each(texts, func(text string) *ref {
		if prefix, err := netip.ParsePrefix(text); err == nil {
			return existing(prefix.Masked().String())
		}
		return b.unchecked(text)
	})
}

func (b *builder) addFirewall() {
	b.groupOf, b.rules = map[string]*ref{}, map[*ref]*ref{}
	// own holds our group for each role, and carried all that the role's machines carry, the user's included.
	own, carried := map[nodeconfig.Role]*ref{}, map[nodeconfig.Role][]*ref{}
	for _, g := range b.model.Groups {
		// Ours stays beside an override, since machines that were launched with it need its rules until they are replaced.
		if own[g.Role] == nil {
			own[g.Role] = b.addSecurityGroup(names.Plural(g.Role))
			carried[g.Role] = []*ref{own[g.Role]}
		}
		b.groupOf[g.Name] = own[g.Role]
		if override := g.Spec.Spec.SecurityGroupOverride; override != "" {
			b.groupOf[g.Name] = existing(override)
		}
		carried[g.Role] = append(carried[g.Role], b.groupOf[g.Name])
	}
	balancers := b.addBalancerRules(slices.Concat(carried[nodeconfig.ControlPlane], carried[nodeconfig.Worker], carried[nodeconfig.APIServer]))
	policy, roles := append(firewall.Rules(b.spec, b.model), podRules(b.spec)...), slices.Sorted(maps.Keys(own))
	for _, role := range roles {
		var rules []rule
		for _, r := range policy {
			if slices.Contains(r.To, role) {
				rules = append(rules, admit(r.Traffic, b.sources(r.Ranges))...)
			}
		}
		if role == nodeconfig.Bastion {
			// The bastions' balancer admits whom they admit, and passes it on.
			b.bastion = b.addSecurityGroup("bastion-elb")
			if b.addRules(b.bastion, rules); firewall.SSHEntrances(b.spec, b.model) != nil {
				rules = append(rules, port(firewall.SSHPort, b.bastion)...)
			}
		}
		for _, from := range roles {
			rules = append(rules, admit(between(policy, from, role), carried[from])...)
		}
		for _, l := range cloud.Listeners() {
			if slices.Contains(l.Roles, role) {
				rules = append(rules, port(l.Port, balancers...)...)
			}
		}
		b.addRules(own[role], betweenMachinesIPv6(b.spec, rules))
	}
}

// listenersFrom admits sources to a balancer's listeners.
func listenersFrom(sources []*ref) (rules []rule) {
	for _, l := range cloud.Listeners() {
		rules = append(rules, port(l.Port, sources...)...)
	}
	return rules
}

// addBalancerRules returns the security groups that the API's balancers carry.
func (b *builder) addBalancerRules(machines []*ref) []*ref {
	b.inner = b.addSecurityGroup(anchor)
	b.addRules(b.inner, listenersFrom(machines))
	lb := b.spec.API.LoadBalancer
	if lb.SecurityGroupOverride != "" {
		b.outer = existing(lb.SecurityGroupOverride)
		return []*ref{b.inner, b.outer}
	}
	b.outer = b.addSecurityGroup("api-elb")
	operators := b.sources(b.spec.KubernetesAPIAccess)
	rules := listenersFrom(operators)
	if inherited := b.ref.Inherited; inherited.Stage.Reversible() && !inherited.Joining { // The port still leads to kops-controller.
		rules = slices.DeleteFunc(rules, func(r rule) bool { return r.From == nodeconfig.ProtokubePort })
	}
	if lb.SSLCertificate != "" {
		rules = append(rules, port(passthroughPort, operators...)...)
	}
	for _, source := range operators {
		if !strings.Contains(source.String(), ":") {
			rules = append(rules, rule{Protocol: "icmp", From: 3, To: 4, Source: source}) // path MTU discovery
		}
	}
	b.addRules(b.outer, fromOperatorsIPv6(b.spec, rules, operators))
	return []*ref{b.inner, b.outer}
}
