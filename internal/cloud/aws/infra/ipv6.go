package infra

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/protocol/iplist"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	// nat64 holds the addresses that DNS64 makes up for IPv4 hosts, and that a NAT gateway translates back.
	nat64 = "64:ff9b::/96"
	// resolverIPv6 is the VPC's name server.
	resolverIPv6 = "fd00:ec2::253"

	icmpV6, packetTooBig = "icmpv6", 2
)

// ipv6Only reports whether a subnet has no IPv4. As in kOps, a private subnet that should have both is of the type DualStack, or has a cidr.
func ipv6Only(s *spec.ClusterSpec, subnet spec.Subnet) bool {
	return cloud.HasIPv6(s) && subnet.Type == spec.SubnetPrivate && subnet.CIDR == ""
}

func inIPv6OnlySubnet(s *spec.ClusterSpec, g *spec.InstanceGroupSpec) bool {
	return slices.ContainsFunc(g.Subnets, func(name string) bool { return ipv6Only(s, subnetNamed(s, name)) })
}

// completeIPv6 gives cluster DNS a name server that its pods can reach.
func completeIPv6(s *spec.ClusterSpec) {
	if cloud.HasIPv6(s) && len(s.KubeDNS.UpstreamNameservers) == 0 {
		s.KubeDNS.UpstreamNameservers = []string{resolverIPv6}
	}
}

func (p *problems) checkIPv6(s *spec.ClusterSpec, groups []*spec.InstanceGroup) {
	if !cloud.HasIPv6(s) {
		return
	}
	for i, subnet := range s.Subnets {
		if subnet.IPv6CIDR == "" && subnet.ID == "" {
			p.Add(fmt.Sprintf("spec.subnets[%d].ipv6CIDR", i), "is missing, and every subnet of a cluster with IPv6 needs one, such as /64#%x", i)
		}
	}
	for i, placed := range s.API.LoadBalancer.Subnets {
		if ipv6Only(s, subnetNamed(s, placed.Name)) {
			p.Add(fmt.Sprintf("spec.api.loadBalancer.subnets[%d]", i), "%s has only IPv6, and a balancer needs IPv4 too", placed.Name)
		}
	}
	for _, g := range groups {
		if g.Spec.Role != spec.RoleNode && inIPv6OnlySubnet(s, &g.Spec) {
			p.InGroup(g.Metadata.Name, func() {
				p.Add("spec.subnets", "the balancers reach a machine of the role %s over IPv4, which a Private subnet without a cidr lacks; use one of the type DualStack", g.Spec.Role)
			})
		}
	}
}

// checkMachineTypeForIPv6 refuses the older types, on which EC2 delegates no prefix.
func checkMachineTypeForIPv6(s *spec.ClusterSpec, g *spec.InstanceGroupSpec, t ec2types.InstanceTypeInfo) error {
	if cloud.HasIPv6(s) && g.Role != spec.RoleBastion && t.Hypervisor == ec2types.InstanceTypeHypervisorXen {
		return fmt.Errorf("the machine type %s cannot have an IPv6 prefix for its pods; use one on the Nitro system, such as t3.medium", t.InstanceType)
	}
	return nil
}

// checkSubnetForIPv6 holds one of the user's subnets against what the spec says of it.
func checkSubnetForIPv6(s *spec.ClusterSpec, subnet spec.Subnet, have ec2types.Subnet) error {
	switch {
	case !cloud.HasIPv6(s):
	case len(have.Ipv6CidrBlockAssociationSet) == 0:
		return fmt.Errorf("subnet %s: %s has no IPv6 range, which a cluster with IPv6 needs", subnet.Name, subnet.ID)
	case val(have.Ipv6Native) && !ipv6Only(s, subnet):
		return fmt.Errorf("subnet %s: %s has only IPv6; give it the type Private, and no cidr", subnet.Name, subnet.ID)
	}
	return nil
}

// createSubnet needs the IPv6 range at once only for a subnet that has no other.
func (c *cluster) createSubnet(ctx context.Context, w subnetSpec, t tags) (string, error) {
	in := &ec2.CreateSubnetInput{VpcId: new(w.VPC.String()), CidrBlock: given(w.CIDR), AvailabilityZone: &w.Zone, TagSpecifications: t.on(ec2types.ResourceTypeSubnet)}
	if w.CIDR == "" {
		block, err := c.ipv6Range(ctx, w, w.VPC.String())
		if err != nil {
			return "", err
		}
		in.Ipv6Native, in.Ipv6CidrBlock = new(true), &block
	}
	out, err := c.ec2.CreateSubnet(ctx, in)
	return val(val(val(out).Subnet).SubnetId), err
}

// compareIPv6Only turns on DNS64, through which such a subnet's machines reach the services of AWS that have only IPv4.
func (c *cluster) compareIPv6Only(d *resource.Diff, have ec2types.Subnet, current, wanted string) error {
	if current != wanted {
		return fmt.Errorf("its only range, %s, cannot change to %s; add a subnet with another name", current, wanted)
	}
	d.Update("dns64", strconv.FormatBool(val(have.EnableDns64)), "true", func(ctx context.Context) error {
		return only(c.ec2.ModifySubnetAttribute(ctx, &ec2.ModifySubnetAttributeInput{SubnetId: have.SubnetId, EnableDns64: &ec2types.AttributeBooleanValue{Value: new(true)}}))
	})
	return nil
}

// translates reports whether a private subnet's way out for IPv4 also serves NAT64.
func translates(s spec.Subnet) bool {
	return needsNAT(s) || strings.HasPrefix(s.Egress, "nat-") || strings.HasPrefix(s.Egress, "tgw-")
}

// publicWithNAT64 reports whether a subnet is a public one that Keelson routes, and whose pods reach IPv4 through a NAT gateway.
func publicWithNAT64(s *spec.ClusterSpec, subnet spec.Subnet) bool {
	return cloud.HasIPv6(s) && subnet.Type == spec.SubnetPublic && subnet.ID == "" && subnet.Egress != external
}

// addPublicIPv6Routes gives each public subnet a table of its own, since its pods reach IPv4 through their zone's NAT gateway.
// That gateway may be in the same subnet, so it waits for the internet gateway and not for the table.
func (b *builder) addPublicIPv6Routes(subnets []spec.Subnet, gateway *ref, outward func(spec.Subnet) routes) {
	for _, s := range subnets {
		if gateway != nil {
			b.ready[s.Name] = append(b.ready[s.Name], gateway)
		}
	}
	gateways := each(subnets, b.natFor)
	for i, s := range subnets {
		out := outward(s)
		out[nat64] = gateways[i]
		b.addRouteTable("public-"+s.Name, out, s.AdditionalRoutes, s.Name)
	}
}

// natFor returns the NAT gateway of a subnet's zone and address, which it declares once.
func (b *builder) natFor(s spec.Subnet) *ref {
	if b.nat[natKey(s)] == nil {
		b.nat[natKey(s)] = b.addNAT(s)
	}
	return b.nat[natKey(s)]
}

// launchWithIPv6 gives each machine an address that it keeps. Its prefix comes from protokube, since EC2 has refused to launch with both.
func launchWithIPv6(s *spec.ClusterSpec, g *spec.InstanceGroupSpec, data *ec2types.RequestLaunchTemplateData) {
	if !cloud.HasIPv6(s) || g.Role == spec.RoleBastion {
		return
	}
	data.NetworkInterfaces[0].Ipv6AddressCount, data.NetworkInterfaces[0].PrimaryIpv6 = new(int32(1)), new(true)
	data.MetadataOptions.HttpProtocolIpv6 = ec2types.LaunchTemplateInstanceMetadataProtocolIpv6Enabled
	names := data.PrivateDnsNameOptions
	names.EnableResourceNameDnsARecord, names.EnableResourceNameDnsAAAARecord = new(!inIPv6OnlySubnet(s, g)), new(true)
}

func (c *cluster) addressType() elbtypes.IpAddressType {
	if cloud.HasIPv6(c.spec) {
		return elbtypes.IpAddressTypeDualstack
	}
	return elbtypes.IpAddressTypeIpv4
}

// betweenMachinesIPv6 lets ICMPv6 pass wherever ICMP does.
func betweenMachinesIPv6(s *spec.ClusterSpec, rules []rule) []rule {
	for _, r := range rules {
		if cloud.HasIPv6(s) && r.Protocol == "icmp" && r.From == -1 {
			r.Protocol = icmpV6
			rules = append(rules, r)
		}
	}
	return rules
}

// fromOperatorsIPv6 adds path MTU discovery to the rules of the operators' balancer. It takes IPv6 off a public one's port
// for protokube: the balancer would show such a caller under its own private address, and protokube take it for a machine.
func fromOperatorsIPv6(s *spec.ClusterSpec, rules []rule, operators []*ref) []rule {
	if !cloud.HasIPv6(s) {
		return rules
	}
	isIPv6 := func(source *ref) bool { return iplist.FamilyOf(source.String()) == iplist.V6 }
	rules = slices.DeleteFunc(rules, func(r rule) bool {
		return outerBalancer(s) == publicBalancer && r.From == nodeconfig.ProtokubePort && isIPv6(r.Source)
	})
	for _, source := range operators {
		if isIPv6(source) {
			rules = append(rules, rule{Protocol: icmpV6, From: packetTooBig, To: -1, Source: source})
		}
	}
	return rules
}
