package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
)

// blame turns a refusal to delete a VPC, subnet or security group into a permanent error if someone else's things are
// in the way. Otherwise the refusal stands, to be tried again: our own interfaces linger for minutes.
// filter is EC2's for things in it.
func (c *cluster) blame(ctx context.Context, filter, id string, refusal error) error {
	if code(refusal) != "DependencyViolation" {
		return refusal
	}
	blockers, err := c.foreignInterfaces(ctx, where(filter, id))
	if err == nil && filter == "vpc-id" {
		var more []string
		more, err = c.foreignParts(ctx, id)
		blockers = append(blockers, more...)
	}
	if err != nil || len(blockers) == 0 {
		return cmp.Or(err, refusal)
	}
	const shown = 5
	if blockers = set(blockers); len(blockers) > shown {
		blockers = append(blockers[:shown], fmt.Sprintf("%d more", len(blockers)-shown))
	}
	return fmt.Errorf("%s is used by what is not the cluster's: %s; remove that, and run this again", id, strings.Join(blockers, ", "))
}

func (c *cluster) foreignInterfaces(ctx context.Context, filters []ec2types.Filter) (blockers []string, err error) {
	interfaces, interfaceErr := c.describeInterfaces(ctx, filters)
	instances, instanceErr := c.describeInstances(ctx, c.mine())
	balancers, balancerErr := c.balancerKind().load(ctx)
	classics, classicErr := c.classicKind().load(ctx)
	nats, natErr := c.describeNATs(ctx, nil)
	if err := cmp.Or(interfaceErr, instanceErr, balancerErr, classicErr, natErr); err != nil {
		return nil, err
	}
	// An interface that AWS manages names its owner only in its description.
	owners := slices.Concat(strangers(c, balancers), strangers(c, classics), strangers(c, nats))
	for _, n := range interfaces {
		instance, description := val(val(n.item.Attachment).InstanceId), val(n.item.Description)
		words := strings.FieldsFunc(description, func(r rune) bool { return r == ' ' || r == '/' })
		switch {
		case c.claims(n.tags), slices.ContainsFunc(instances, func(i found[ec2types.Instance]) bool { return i.id == instance }):
		case instance != "":
			blockers = append(blockers, "the instance "+instance)
		case (strings.HasPrefix(description, "ELB ") || n.item.InterfaceType == "nat_gateway" || strings.HasPrefix(description, "Interface for NAT")) &&
			!slices.ContainsFunc(words, func(word string) bool { return slices.Contains(owners, word) }):
		default:
			blockers = append(blockers, fmt.Sprintf("the interface %s (%s)", n.id, cmp.Or(description, "no description")))
		}
	}
	return blockers, nil
}

func (c *cluster) foreignParts(ctx context.Context, vpc string) ([]string, error) {
	subnets, subnetErr := c.describeSubnets(ctx, where("vpc-id", vpc))
	groups, groupErr := c.describeSecurityGroups(ctx, where("vpc-id", vpc))
	tables, tableErr := c.describeRouteTables(ctx, where("vpc-id", vpc))
	gateways, gatewayErr := c.describeGateways(ctx, where("attachment.vpc-id", vpc))
	groups = slices.DeleteFunc(groups, func(g found[ec2types.SecurityGroup]) bool { return val(g.item.GroupName) == "default" })
	tables = slices.DeleteFunc(tables, func(t found[ec2types.RouteTable]) bool {
		return slices.ContainsFunc(t.item.Associations, func(a ec2types.RouteTableAssociation) bool { return val(a.Main) })
	})
	return slices.Concat(strangers(c, subnets), strangers(c, groups), strangers(c, tables), strangers(c, gateways)), cmp.Or(subnetErr, groupErr, tableErr, gatewayErr)
}

// strangers returns the names or IDs of what is not the cluster's.
func strangers[T any](c *cluster, listed []found[T]) (ids []string) {
	for _, f := range listed {
		if !c.claims(f.tags) {
			ids = append(ids, cmp.Or(f.name, f.id))
		}
	}
	return ids
}
