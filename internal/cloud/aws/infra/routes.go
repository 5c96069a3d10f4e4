package infra

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	anywhere4, anywhere6 = "0.0.0.0/0", "::/0"
	// tagRoutes is the ledger of the routes that Keelson set. Controllers and people add others.
	tagRoutes = "keelson.dev/routes"
	// external is the egress of a subnet whose routes are the user's business.
	external = "External"
)

// routes maps a destination to its target.
type routes map[string]*ref

func (b *builder) addNetwork() {
	b.addVPC()
	needs, gateway := append(b.addRanges(), b.vpc), b.addGateway()
	var private, translated []spec.Subnet
	var sharing []string // the public subnets that have no routes of their own
	outward := func(s spec.Subnet) routes {
		if gateway == nil {
			b.refuse(fmt.Errorf("subnet %s is public, and %s has no internet gateway", s.Name, b.networkID))
			return routes{}
		}
		if b.networkID != "" && s.IPv6CIDR == "" {
			return routes{anywhere4: gateway}
		}
		return routes{anywhere4: gateway, anywhere6: gateway}
	}
	shared := routes{}
	for _, s := range b.spec.Subnets {
		b.subnet[s.Name] = b.addSubnet(s, needs)
		b.ready[s.Name] = []*ref{b.subnet[s.Name]}
		switch {
		case s.ID != "" || s.Egress == external:
		case !public(s):
			private = append(private, s)
		case publicWithNAT64(b.spec, s):
			translated = append(translated, s)
		case len(s.AdditionalRoutes) > 0:
			b.addRouteTable("public-"+s.Name, outward(s), s.AdditionalRoutes, s.Name)
		default:
			maps.Copy(shared, outward(s))
			sharing = append(sharing, s.Name)
		}
	}
	if len(sharing) > 0 {
		b.addRouteTable("public", shared, nil, sharing...)
	}
	b.addPublicIPv6Routes(translated, gateway, outward)
	b.addPrivateRoutes(private)
}

func (b *builder) addPrivateRoutes(subnets []spec.Subnet) {
	egressGateway := sync.OnceValue(b.addEgressGateway)
	for _, s := range subnets {
		out := routes{}
		if needsNAT(s) {
			out[anywhere4] = b.natFor(s)
		} else {
			out[anywhere4] = b.unchecked(s.Egress)
		}
		if cloud.HasIPv6(b.spec) && translates(s) {
			out[nat64] = out[anywhere4]
		}
		if s.IPv6CIDR != "" {
			if out[anywhere6] = egressGateway(); out[anywhere6] == nil {
				b.refuse(fmt.Errorf("subnet %s has IPv6, and %s has no egress-only gateway", s.Name, b.networkID))
				continue
			}
		}
		b.addRouteTable("private-"+s.Name, out, s.AdditionalRoutes, s.Name)
	}
}

func (c *cluster) describeRouteTables(ctx context.Context, filters []ec2types.Filter) ([]found[ec2types.RouteTable], error) {
	type f = found[ec2types.RouteTable]
	return all(ctx, ec2.NewDescribeRouteTablesPaginator(c.ec2, &ec2.DescribeRouteTablesInput{Filters: filters}), func(page *ec2.DescribeRouteTablesOutput) []f {
		return each(page.RouteTables, func(t ec2types.RouteTable) f {
			return f{item: t, id: val(t.RouteTableId), tags: ec2Tags(t.Tags), inUse: len(t.Associations) > 0}
		})
	})
}

type routeTableSpec struct {
	VPC     *ref
	Subnets []*ref
	Routes  routes
}

func (c *cluster) routeTableKind() *kind[routeTableSpec, ec2types.RouteTable] {
	type f = found[ec2types.RouteTable]
	return &kind[routeTableSpec, ec2types.RouteTable]{
		name: "route-table", uses: "vpc", retag: c.retagEC2,
		load: func(ctx context.Context) ([]f, error) { return c.describeRouteTables(ctx, c.mine()) },
		remove: func(ctx context.Context, t f) error {
			for _, a := range t.item.Associations {
				if err := gone(c.ec2.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: a.RouteTableAssociationId})); err != nil {
					return err
				}
			}
			return gone(c.ec2.DeleteRouteTable(ctx, &ec2.DeleteRouteTableInput{RouteTableId: &t.id}))
		},
		shows: func(w routeTableSpec) settings {
			shown := settings{"subnets": joined(ids(w.Subnets))}
			for destination, target := range w.Routes {
				shown["route "+destination] = target.String()
			}
			return shown
		},
		create: func(ctx context.Context, w routeTableSpec, t tags) (string, error) {
			out, err := c.ec2.CreateRouteTable(ctx, &ec2.CreateRouteTableInput{VpcId: new(w.VPC.String()), TagSpecifications: t.on(ec2types.ResourceTypeRouteTable)})
			return val(val(val(out).RouteTable).RouteTableId), err
		},
		compare: func(_ context.Context, d *resource.Diff, w routeTableSpec, have ec2types.RouteTable) error {
			c.compareRoutes(d, have, w.Routes)
			associated := each(have.Associations, func(a ec2types.RouteTableAssociation) string { return val(a.SubnetId) })
			for _, subnet := range without(ids(w.Subnets), associated) {
				d.Update("subnet", "", subnet, func(ctx context.Context) error { return c.associate(ctx, have.RouteTableId, subnet) })
			}
			return nil
		},
	}
}

func (b *builder) addRouteTable(key string, wanted routes, more []spec.Route, subnetNames ...string) {
	for _, route := range more {
		prefix, _ := netip.ParsePrefix(route.CIDR) // Complete has checked
		wanted[prefix.Masked().String()] = b.unchecked(route.Target)
	}
	subnets := each(subnetNames, func(name string) *ref { return b.subnet[name] })
	table := add(b, b.routeTables, want[routeTableSpec]{
		Key: key, needs: slices.AppendSeq(append([]*ref{b.vpc}, subnets...), maps.Values(wanted)),
		Tags: tags{tagRoutes: ledger(slices.Collect(maps.Keys(wanted)))}, Spec: routeTableSpec{b.vpc, subnets, wanted},
	})
	for _, name := range subnetNames {
		b.ready[name] = append(b.ready[name], table)
	}
}

// associate moves a subnet to a table in one step, so that it is never without routes.
func (c *cluster) associate(ctx context.Context, table *string, subnet string) error {
	tables, err := c.describeRouteTables(ctx, where("association.subnet-id", subnet))
	if err != nil {
		return err
	}
	for _, t := range tables {
		for _, a := range t.item.Associations {
			if val(a.SubnetId) == subnet {
				return only(c.ec2.ReplaceRouteTableAssociation(ctx, &ec2.ReplaceRouteTableAssociationInput{AssociationId: a.RouteTableAssociationId, RouteTableId: table}))
			}
		}
	}
	return only(c.ec2.AssociateRouteTable(ctx, &ec2.AssociateRouteTableInput{RouteTableId: table, SubnetId: &subnet}))
}

func (c *cluster) compareRoutes(d *resource.Diff, table ec2types.RouteTable, wanted routes) {
	have := map[string][]string{} // a route to an instance names its interface too
	for _, r := range table.Routes {
		have[cmp.Or(val(r.DestinationCidrBlock), val(r.DestinationIpv6CidrBlock))] = without([]string{
			val(r.GatewayId), val(r.NatGatewayId), val(r.EgressOnlyInternetGatewayId), val(r.InstanceId),
			val(r.NetworkInterfaceId), val(r.TransitGatewayId), val(r.VpcPeeringConnectionId),
		}, []string{""})
	}
	destinations := slices.Sorted(maps.Keys(wanted))
	for _, destination := range dropped(ec2Tags(table.Tags)[tagRoutes], slices.Collect(maps.Keys(have)), destinations) {
		in := route(table.RouteTableId, destination, "")
		d.Field("route "+destination, joined(have[destination]), "")
		d.Early(func(ctx context.Context) error {
			return gone(c.ec2.DeleteRoute(ctx, &ec2.DeleteRouteInput{
				RouteTableId: in.RouteTableId, DestinationCidrBlock: in.DestinationCidrBlock, DestinationIpv6CidrBlock: in.DestinationIpv6CidrBlock,
			}))
		})
	}
	for _, destination := range destinations {
		target := wanted[destination].String()
		targets, exists := have[destination]
		if slices.Contains(targets, target) {
			continue
		}
		in := route(table.RouteTableId, destination, target)
		d.Update("route "+destination, joined(targets), target, func(ctx context.Context) error {
			if exists {
				return only(c.ec2.ReplaceRoute(ctx, recast[ec2.ReplaceRouteInput](in)))
			}
			return only(c.ec2.CreateRoute(ctx, in))
		})
	}
}

// routeTargets holds the prefixes of the IDs that a route can lead to.
var routeTargets = []string{"igw", "vgw", "nat", "eigw", "i", "eni", "tgw", "pcx"}

func route(table *string, destination, target string) *ec2.CreateRouteInput {
	in := &ec2.CreateRouteInput{RouteTableId: table, DestinationCidrBlock: &destination}
	if strings.Contains(destination, ":") {
		in.DestinationCidrBlock, in.DestinationIpv6CidrBlock = nil, &destination
	}
	switch prefix, _, _ := strings.Cut(target, "-"); prefix {
	case "igw", "vgw":
		in.GatewayId = &target
	case "nat":
		in.NatGatewayId = &target
	case "eigw":
		in.EgressOnlyInternetGatewayId = &target
	case "i":
		in.InstanceId = &target
	case "eni":
		in.NetworkInterfaceId = &target
	case "tgw":
		in.TransitGatewayId = &target
	case "pcx":
		in.VpcPeeringConnectionId = &target
	}
	return in
}

// recast copies the fields that two of the SDK's types have in common, such as those of a request and its answer.
func recast[To, From any](from From) *To {
	to := new(To)
	data, _ := json.Marshal(from) // they hold only plain data
	_ = json.Unmarshal(data, to)
	return to
}
