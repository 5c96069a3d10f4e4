package infra

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/firewall"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// The keys of balancers. Each has its scheme in it, which cannot change, so a new scheme makes a new balancer.
const (
	// innerBalancer is the machines' way to the control plane. Being internal, it works whatever kubernetesApiAccess says,
	// and it stays when the operators' way changes.
	innerBalancer  = "cluster"
	publicBalancer = "api"
	tlsBalancer    = "tls"

	// passthroughPort takes client certificates to the API where the balancer ends TLS on 443.
	passthroughPort = 8443
)

// outerBalancer returns the key of the operators' balancer.
func outerBalancer(s *spec.ClusterSpec) string {
	switch lb := s.API.LoadBalancer; {
	case lb.Type != spec.LoadBalancerInternal:
		return publicBalancer
	case lb.SSLCertificate != "":
		return tlsBalancer
	}
	return innerBalancer
}

func bastionBalancer(s *spec.ClusterSpec) string {
	if val(s.Topology.Bastion).LoadBalancer.Type == spec.LoadBalancerInternal {
		return "ssh"
	}
	return "bastion"
}

// balancer is a network load balancer as it should be.
type balancer struct {
	key string
	// placed is the user's choice of subnets, if any.
	placed []spec.LoadBalancerSubnet

	Name           string
	Public         bool
	SecurityGroups []*ref
	Listeners      []listener
	// Subnets holds, for each zone, those that it may be in, the best first.
	Subnets    map[string][]placement
	Attributes settings
}

// placement is a subnet, with the address that the user chose in it, if any.
type placement struct {
	Subnet                           *ref
	AllocationID, PrivateIPv4Address string
}

const (
	crossZone                        = "load_balancing.cross_zone.enabled"
	logEnabled, logBucket, logPrefix = "access_logs.s3.enabled", "access_logs.s3.bucket", "access_logs.s3.prefix"
)

func (b *builder) addBalancers() {
	settings := b.spec.API.LoadBalancer
	inner := &balancer{key: innerBalancer, SecurityGroups: []*ref{b.inner}}
	outer, wanted := inner, []*balancer{inner}
	if key := outerBalancer(b.spec); key != innerBalancer {
		outer = &balancer{key: key, Public: key == publicBalancer}
		wanted = append(wanted, outer)
	}
	for _, lb := range wanted {
		lb.Attributes = map[string]string{crossZone: "true", logEnabled: "false"}
		for _, l := range cloud.Listeners() {
			forward := listener{Port: l.Port, Target: b.addTargetGroup(lb.key, strconv.Itoa(l.Port), l, false)}
			if l.Port == nodeconfig.APIPort && lb == outer && settings.SSLCertificate != "" {
				forward.Port = passthroughPort
				lb.Listeners = append(lb.Listeners, listener{
					Port: l.Port, Certificate: b.unchecked(settings.SSLCertificate).String(), Policy: settings.SSLPolicy,
					Target: b.addTargetGroup(lb.key, "tls", l, true),
				})
			}
			lb.Listeners = append(lb.Listeners, forward)
		}
	}
	outer.SecurityGroups = append(append(outer.SecurityGroups, b.outer), each(settings.AdditionalSecurityGroups, existing)...)
	outer.placed, outer.Attributes[crossZone] = settings.Subnets, strconv.FormatBool(on(settings.CrossZoneLoadBalancing))
	if log := val(settings.AccessLog); log.Bucket != "" {
		outer.Attributes[logEnabled], outer.Attributes[logBucket], outer.Attributes[logPrefix] = "true", log.Bucket, log.BucketPrefix
	}
	if b.model.Has(nodeconfig.Bastion) {
		key, theirs := bastionBalancer(b.spec), val(b.spec.Topology.Bastion).LoadBalancer
		ssh := cloud.Listener{Port: firewall.SSHPort, Roles: []nodeconfig.Role{nodeconfig.Bastion}}
		wanted = append(wanted, &balancer{
			key: key, Public: theirs.Type != spec.LoadBalancerInternal, Attributes: map[string]string{crossZone: "true"},
			SecurityGroups: append(each(theirs.AdditionalSecurityGroups, existing), b.bastion),
			Listeners:      []listener{{Port: ssh.Port, Target: b.addTargetGroup(key, "22", ssh, false)}},
		})
	}
	refs := map[string]*ref{}
	for _, lb := range wanted {
		refs[lb.key] = b.addBalancer(lb)
	}
	b.addRecords(refs)
}

// homes returns, for each zone, the subnets that a balancer may be in, the best first.
func homes(s *spec.ClusterSpec, facesInternet bool, placed []spec.LoadBalancerSubnet) map[string][]spec.Subnet {
	byZone := map[string][]spec.Subnet{}
	rank := func(s spec.Subnet) int {
		return slices.Index([]bool{facesInternet && s.Type == spec.SubnetUtility, !public(s), true}, true)
	}
	for _, subnet := range slices.SortedStableFunc(slices.Values(s.Subnets), func(a, b spec.Subnet) int { return rank(a) - rank(b) }) {
		chosen := slices.ContainsFunc(placed, func(p spec.LoadBalancerSubnet) bool { return p.Name == subnet.Name })
		if chosen || len(placed) == 0 && (public(subnet) || !facesInternet) && !ipv6Only(s, subnet) {
			byZone[subnet.Zone] = append(byZone[subnet.Zone], subnet)
		}
	}
	return byZone
}

// mappings places a balancer. In each zone it stays in the subnet that it is in, if that will do.
func (lb *balancer) mappings(current []string) []elbtypes.SubnetMapping {
	return each(slices.Sorted(maps.Keys(lb.Subnets)), func(zone string) elbtypes.SubnetMapping {
		i := slices.IndexFunc(lb.Subnets[zone], func(p placement) bool { return slices.Contains(current, p.Subnet.String()) })
		p := lb.Subnets[zone][max(i, 0)]
		return elbtypes.SubnetMapping{SubnetId: new(p.Subnet.String()), AllocationId: given(p.AllocationID), PrivateIPv4Address: given(p.PrivateIPv4Address)}
	})
}

func (lb *balancer) scheme() elbtypes.LoadBalancerSchemeEnum {
	if lb.Public {
		return elbtypes.LoadBalancerSchemeEnumInternetFacing
	}
	return elbtypes.LoadBalancerSchemeEnumInternal
}

func mappingText(m elbtypes.SubnetMapping) string {
	return strings.TrimSpace(val(m.SubnetId) + " " + val(m.AllocationId) + val(m.PrivateIPv4Address))
}

func (b *builder) addBalancer(lb *balancer) *ref {
	lb.Name, lb.Subnets = b.balancerName("load-balancer", lb.key), map[string][]placement{}
	needs := slices.Concat(lb.SecurityGroups, each(lb.Listeners, func(l listener) *ref { return l.Target }))
	for zone, subnets := range homes(b.spec, lb.Public, lb.placed) {
		for _, s := range subnets {
			var chosen spec.LoadBalancerSubnet
			for _, p := range lb.placed {
				if p.Name == s.Name {
					chosen = p
				}
			}
			lb.Subnets[zone] = append(lb.Subnets[zone], placement{b.subnet[s.Name], chosen.AllocationID, chosen.PrivateIPv4Address})
			if needs = append(needs, b.subnet[s.Name]); lb.Public {
				needs = append(needs, b.ready[s.Name]...) // the VPC must have its gateway
			}
		}
	}
	for _, p := range lb.placed {
		b.theirs = append(b.theirs, without([]string{p.AllocationID}, []string{""})...)
	}
	return add(b, b.balancers, want[*balancer]{Key: lb.key, Name: lb.Name, needs: needs, Spec: lb})
}

func (c *cluster) compareBalancer(ctx context.Context, d *resource.Diff, lb *balancer, have elbtypes.LoadBalancer) error {
	id := have.LoadBalancerArn
	if err := checkProvisioned(have); err != nil {
		return err
	}
	current := each(have.AvailabilityZones, func(z elbtypes.AvailabilityZone) string { return val(z.SubnetId) })
	mappings := lb.mappings(current)
	var placed []string
	for _, zone := range have.AvailabilityZones {
		m := elbtypes.SubnetMapping{SubnetId: zone.SubnetId}
		fixed := slices.ContainsFunc(mappings, func(w elbtypes.SubnetMapping) bool {
			return val(w.SubnetId) == val(zone.SubnetId) && w.PrivateIPv4Address != nil
		})
		for _, address := range zone.LoadBalancerAddresses {
			if m.AllocationId = address.AllocationId; fixed {
				m.PrivateIPv4Address = address.PrivateIPv4Address
			}
		}
		placed = append(placed, mappingText(m))
	}
	d.Update("subnets", joined(placed), joined(each(mappings, mappingText)), func(ctx context.Context) error {
		return only(c.elb.SetSubnets(ctx, &elb.SetSubnetsInput{LoadBalancerArn: id, SubnetMappings: mappings}))
	})
	if cloud.HasIPv6(c.spec) { // In another cluster the type is the user's to change.
		d.Update("ipAddressType", string(have.IpAddressType), string(c.addressType()), func(ctx context.Context) error {
			return only(c.elb.SetIpAddressType(ctx, &elb.SetIpAddressTypeInput{LoadBalancerArn: id, IpAddressType: c.addressType()}))
		})
	}
	d.Update("securityGroups", joined(have.SecurityGroups), joined(ids(lb.SecurityGroups)), func(ctx context.Context) error {
		return only(c.elb.SetSecurityGroups(ctx, &elb.SetSecurityGroupsInput{LoadBalancerArn: id, SecurityGroups: ids(lb.SecurityGroups)}))
	})
	out, err := c.elb.DescribeLoadBalancerAttributes(ctx, &elb.DescribeLoadBalancerAttributesInput{LoadBalancerArn: id})
	if err != nil {
		return err
	}
	attributes := tagsOf(out.Attributes, func(a elbtypes.LoadBalancerAttribute) (k, v *string) { return a.Key, a.Value })
	if d.Settings(among(attributes, lb.Attributes), lb.Attributes) {
		list := as(lb.Attributes, func(k, v *string) elbtypes.LoadBalancerAttribute {
			return elbtypes.LoadBalancerAttribute{Key: k, Value: v}
		})
		d.Then(func(ctx context.Context) error {
			return only(c.elb.ModifyLoadBalancerAttributes(ctx, &elb.ModifyLoadBalancerAttributesInput{LoadBalancerArn: id, Attributes: list}))
		})
	}
	err = c.compareListeners(ctx, d, id, lb.Listeners)
	c.compareState(d, have)
	return err
}

// among returns those of the settings that are wanted at all.
func among(have, wanted settings) settings {
	maps.DeleteFunc(have, func(key, _ string) bool { _, ok := wanted[key]; return !ok })
	return have
}
