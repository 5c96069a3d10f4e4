package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/pkg/spec"
)

// survey is what must be read from the account before the resources can be declared.
type survey struct {
	accountID string
	stored    bucket
	issuerURL string
	// networkID is that of the user's VPC, if the cluster uses one; gatewayID and egressGatewayID are those attached to it.
	networkID, gatewayID, egressGatewayID string
	// cidrs holds the IPv4 range of each subnet that Keelson makes, by name.
	cidrs map[string]string
	// zoneOf holds the hosted zone of each DNS name.
	zoneOf map[string]dnstypes.HostedZone
}

func (b *builder) look(ctx context.Context) error {
	b.survey = &survey{}
	return together(ctx, b.refuseNamesake, b.lookAtNetwork, b.lookAtZones, b.lookAtSecurityGroups,
		func(ctx context.Context) (err error) { b.accountID, err = b.account(ctx); return err },
		func(ctx context.Context) (err error) { b.stored, err = b.stateBucket(ctx); return err },
		func(ctx context.Context) (err error) { b.issuerURL, err = b.issuer(ctx); return err },
	)
}

// refuseNamesake refuses to create a cluster where another has its name, since controllers know only the name.
// Once it exists, its own controllers make things with the name's tag and no UID. Volumes do not count:
// those that an earlier cluster's deletion kept are meant to be used again.
func (b *builder) refuseNamesake(ctx context.Context) error {
	if vpc, err := b.ownNetwork(ctx, b.kinds); err != nil || vpc != "" || b.inheriting() {
		return err
	}
	vpcs, vpcErr := b.describeVPCs(ctx, b.named())
	subnets, subnetErr := b.describeSubnets(ctx, b.named())
	groups, groupErr := b.describeSecurityGroups(ctx, b.named())
	instances, instanceErr := b.describeInstances(ctx, b.named())
	balancers, balancerErr := b.balancers.list(ctx)
	if err := cmp.Or(vpcErr, subnetErr, groupErr, instanceErr, balancerErr); err != nil {
		return err
	}
	others := slices.Concat(namesakes(b.cluster, vpcs), namesakes(b.cluster, subnets), namesakes(b.cluster, groups),
		namesakes(b.cluster, instances), namesakes(b.cluster, balancers))
	if len(others) > 0 {
		return fmt.Errorf("another cluster in %s has this name: %s has the tag %s without %s=%s; delete that cluster, or choose another name",
			b.region, others[0], names.ClusterTag(b.ref.Name), names.TagUID, b.ref.UID)
	}
	return nil
}

func namesakes[T any](c *cluster, listed []found[T]) (ids []string) {
	for _, f := range listed {
		if f.tags[names.ClusterTag(c.ref.Name)] == "owned" && f.tags[names.TagUID] != c.ref.UID {
			ids = append(ids, f.id)
		}
	}
	return ids
}

// ownNetwork returns the VPC that the cluster is proved to be in, or "" if it is in none yet.
func (c *cluster) ownNetwork(ctx context.Context, k *kinds) (string, error) {
	groups, err := made(ctx, c, k.securityGroups)
	if err != nil {
		return "", err
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		return val(groups[key][0].item.VpcId), nil
	}
	vpc, err := find(ctx, c, k.vpcs, mainKey)
	return val(vpc).id, err
}

// theirSubnet finds the existing subnet that the spec has at an index.
func (c *cluster) theirSubnet(ctx context.Context, index int, id string) (none ec2types.Subnet, err error) {
	listed, err := c.describeSubnets(ctx, where("subnet-id", id))
	if err != nil || len(listed) == 0 {
		return none, cmp.Or(err, fmt.Errorf("spec.subnets[%d].id: there is no subnet %s in %s", index, id, c.region))
	}
	return listed[0].item, nil
}

func (b *builder) lookAtNetwork(ctx context.Context) error {
	b.networkID = b.spec.NetworkID
	for i, subnet := range b.spec.Subnets {
		if subnet.ID == "" {
			continue
		}
		have, err := b.theirSubnet(ctx, i, subnet.ID)
		if err != nil {
			return err
		}
		if err := checkSubnetForIPv6(b.spec, subnet, have); err != nil {
			return err
		}
		b.networkID = cmp.Or(b.networkID, val(have.VpcId))
		if val(have.VpcId) != b.networkID || val(have.AvailabilityZone) != subnet.Zone {
			return fmt.Errorf("spec.subnets[%d].id: %s is in %s and %s, not in %s and %s",
				i, subnet.ID, val(have.VpcId), val(have.AvailabilityZone), b.networkID, subnet.Zone)
		}
	}
	if b.networkID == "" {
		return b.assignRanges(ctx, b.spec.NetworkCIDR, nil)
	}
	vpcs, err := b.describeVPCs(ctx, where("vpc-id", b.networkID))
	if err != nil {
		return err
	}
	if len(vpcs) == 0 {
		return fmt.Errorf("spec.networkID: there is no VPC %s in %s", b.networkID, b.region)
	}
	if !slices.ContainsFunc(b.spec.Subnets, func(s spec.Subnet) bool { return s.ID == "" }) {
		return nil
	}
	neighbours, subnetErr := b.describeSubnets(ctx, where("vpc-id", b.networkID))
	gateways, gatewayErr := b.describeGateways(ctx, where("attachment.vpc-id", b.networkID))
	egress, egressErr := b.describeEgressGateways(ctx, nil)
	if err := cmp.Or(subnetErr, gatewayErr, egressErr); err != nil {
		return err
	}
	for _, g := range gateways {
		b.gatewayID = g.id
	}
	for _, g := range egress {
		if len(g.item.Attachments) > 0 && val(g.item.Attachments[0].VpcId) == b.networkID {
			b.egressGatewayID = g.id
		}
	}
	return b.assignRanges(ctx, cmp.Or(b.spec.NetworkCIDR, val(vpcs[0].item.CidrBlock)), neighbours)
}

// lookAtSecurityGroups finds the user's groups now, since a launch template would take any ID.
func (b *builder) lookAtSecurityGroups(ctx context.Context) error {
	lb := b.spec.API.LoadBalancer
	wanted := slices.Concat(lb.AdditionalSecurityGroups, []string{lb.SecurityGroupOverride}, val(b.spec.Topology.Bastion).LoadBalancer.AdditionalSecurityGroups)
	for _, g := range b.model.Groups {
		wanted = append(append(wanted, g.Spec.Spec.AdditionalSecurityGroups...), g.Spec.Spec.SecurityGroupOverride)
	}
	if wanted = without(wanted, []string{""}); len(wanted) == 0 {
		return nil
	}
	listed, err := b.describeSecurityGroups(ctx, []ec2types.Filter{{Name: new("group-id"), Values: wanted}})
	if missing := without(wanted, each(listed, func(f found[ec2types.SecurityGroup]) string { return f.id })); err == nil && len(missing) > 0 {
		return fmt.Errorf("there is no security group %s in %s", strings.Join(missing, " or "), b.region)
	}
	return err
}
