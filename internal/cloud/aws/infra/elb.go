package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/keelson/keelson/internal/cloud/resource"
)

// tagsPerCall is how many resources ELB gives the tags of at once.
const tagsPerCall = 20

func (t tags) elb() []elbtypes.Tag {
	return as(t, func(k, v *string) elbtypes.Tag { return elbtypes.Tag{Key: k, Value: v} })
}

func (c *cluster) retagELB(ctx context.Context, id string, set tags, unset []string) error {
	if len(unset) > 0 {
		return only(c.elb.RemoveTags(ctx, &elb.RemoveTagsInput{ResourceArns: []string{id}, TagKeys: unset}))
	}
	return only(c.elb.AddTags(ctx, &elb.AddTagsInput{ResourceArns: []string{id}, Tags: set.elb()}))
}

// fillTags asks for tags, which ELB's listings neither have nor filter by. One thing that was deleted
// meanwhile fails the whole call, so then it asks for each alone.
func fillTags[T any](ctx context.Context, listed []found[T], size int, ask func(ctx context.Context, ids []string) (map[string]tags, error)) error {
	for part := range slices.Chunk(listed, size) {
		byID, err := ask(ctx, each(part, func(f found[T]) string { return f.id }))
		if absent(err) && len(part) > 1 {
			if err := fillTags(ctx, part, 1, ask); err != nil {
				return err
			}
			continue
		} else if err != nil && !absent(err) {
			return err
		}
		for i := range part {
			part[i].tags = byID[part[i].id]
		}
	}
	return nil
}

func (c *cluster) elbTags(ctx context.Context, arns []string) (map[string]tags, error) {
	out, err := c.elb.DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: arns})
	byARN := map[string]tags{}
	for _, d := range val(out).TagDescriptions {
		byARN[val(d.ResourceArn)] = tagsOf(d.Tags, func(t elbtypes.Tag) (k, v *string) { return t.Key, t.Value })
	}
	return byARN, err
}

func (c *cluster) balancerKind() *kind[*balancer, elbtypes.LoadBalancer] {
	type f = found[elbtypes.LoadBalancer]
	return &kind[*balancer, elbtypes.LoadBalancer]{
		name: "load-balancer", uses: "target-group controller-security-group security-group subnet internet-gateway", retag: c.retagELB,
		load: func(ctx context.Context) ([]f, error) {
			listed, err := all(ctx, elb.NewDescribeLoadBalancersPaginator(c.elb, &elb.DescribeLoadBalancersInput{}), func(page *elb.DescribeLoadBalancersOutput) []f {
				return each(page.LoadBalancers, func(lb elbtypes.LoadBalancer) f {
					return f{item: lb, id: val(lb.LoadBalancerArn), name: val(lb.LoadBalancerName)}
				})
			})
			return listed, cmp.Or(err, fillTags(ctx, listed, tagsPerCall, c.elbTags))
		},
		remove: func(ctx context.Context, lb f) error {
			return gone(c.elb.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerArn: &lb.id}))
		},
		shows: func(w *balancer) settings {
			shown := settings{
				"name": w.Name, "scheme": string(w.scheme()), "subnets": joined(each(w.mappings(nil), mappingText)), "securityGroups": joined(ids(w.SecurityGroups)),
			}
			maps.Copy(shown, w.Attributes)
			for _, l := range w.Listeners {
				shown[fmt.Sprint("listener ", l.Port)] = l.String()
			}
			return shown
		},
		create: func(ctx context.Context, w *balancer, t tags) (string, error) {
			out, err := c.elb.CreateLoadBalancer(ctx, &elb.CreateLoadBalancerInput{
				Name: &w.Name, Type: elbtypes.LoadBalancerTypeEnumNetwork, Scheme: w.scheme(), IpAddressType: c.addressType(),
				SubnetMappings: w.mappings(nil), SecurityGroups: ids(w.SecurityGroups), Tags: t.elb(),
			})
			if err != nil || len(out.LoadBalancers) == 0 {
				return "", err
			}
			return val(out.LoadBalancers[0].LoadBalancerArn), nil
		},
		compare: c.compareBalancer, share: c.shareBalancer,
	}
}

type targetGroupSpec struct {
	VPC         *ref
	Name        string
	Protocol    elbtypes.ProtocolEnum
	Port        int
	HealthCheck elb.ModifyTargetGroupInput
	Attributes  settings
}

func (c *cluster) targetGroupKind() *kind[targetGroupSpec, elbtypes.TargetGroup] {
	type f = found[elbtypes.TargetGroup]
	return &kind[targetGroupSpec, elbtypes.TargetGroup]{
		name: "target-group", uses: "security-group vpc", retag: c.retagELB,
		load: func(ctx context.Context) ([]f, error) {
			listed, err := all(ctx, elb.NewDescribeTargetGroupsPaginator(c.elb, &elb.DescribeTargetGroupsInput{}), func(page *elb.DescribeTargetGroupsOutput) []f {
				return each(page.TargetGroups, func(g elbtypes.TargetGroup) f {
					return f{item: g, id: val(g.TargetGroupArn), name: val(g.TargetGroupName)}
				})
			})
			return listed, cmp.Or(err, fillTags(ctx, listed, tagsPerCall, c.elbTags))
		},
		remove: func(ctx context.Context, g f) error {
			return gone(c.elb.DeleteTargetGroup(ctx, &elb.DeleteTargetGroupInput{TargetGroupArn: &g.id}))
		},
		shows: func(w targetGroupSpec) settings {
			return settings{"name": w.Name, "port": fmt.Sprint(w.Protocol, " ", w.Port)}
		},
		create: func(ctx context.Context, w targetGroupSpec, t tags) (string, error) {
			in := recast[elb.CreateTargetGroupInput](w.HealthCheck)
			in.Name, in.VpcId, in.Protocol, in.Port = &w.Name, new(w.VPC.String()), w.Protocol, new(int32(w.Port))
			in.TargetType, in.Tags = elbtypes.TargetTypeEnumInstance, t.elb()
			out, err := c.elb.CreateTargetGroup(ctx, in)
			if err != nil || len(out.TargetGroups) == 0 {
				return "", err
			}
			return val(out.TargetGroups[0].TargetGroupArn), nil
		},
		compare: func(ctx context.Context, d *resource.Diff, w targetGroupSpec, have elbtypes.TargetGroup) error {
			if d.Settings(among(flat(have), flat(w.HealthCheck)), flat(w.HealthCheck)) {
				in := w.HealthCheck
				in.TargetGroupArn = have.TargetGroupArn
				d.Then(func(ctx context.Context) error { return only(c.elb.ModifyTargetGroup(ctx, &in)) })
			}
			out, err := c.elb.DescribeTargetGroupAttributes(ctx, &elb.DescribeTargetGroupAttributesInput{TargetGroupArn: have.TargetGroupArn})
			current := tagsOf(val(out).Attributes, func(a elbtypes.TargetGroupAttribute) (k, v *string) { return a.Key, a.Value })
			if d.Settings(among(current, w.Attributes), w.Attributes) {
				list := as(w.Attributes, func(k, v *string) elbtypes.TargetGroupAttribute {
					return elbtypes.TargetGroupAttribute{Key: k, Value: v}
				})
				d.Then(func(ctx context.Context) error {
					return only(c.elb.ModifyTargetGroupAttributes(ctx, &elb.ModifyTargetGroupAttributesInput{TargetGroupArn: have.TargetGroupArn, Attributes: list}))
				})
			}
			return err
		},
	}
}

// classicKind is the classic balancers, which the cloud controller makes for Services.
func (c *cluster) classicKind() *kind[unmanaged, classictypes.LoadBalancerDescription] {
	type f = found[classictypes.LoadBalancerDescription]
	return &kind[unmanaged, classictypes.LoadBalancerDescription]{
		name: "classic-load-balancer", uses: "controller-security-group security-group subnet internet-gateway",
		load: func(ctx context.Context) ([]f, error) {
			listed, err := all(ctx, classic.NewDescribeLoadBalancersPaginator(c.classic, &classic.DescribeLoadBalancersInput{}),
				func(page *classic.DescribeLoadBalancersOutput) []f {
					return each(page.LoadBalancerDescriptions, func(lb classictypes.LoadBalancerDescription) f {
						return f{item: lb, id: val(lb.LoadBalancerName), name: val(lb.LoadBalancerName)}
					})
				})
			return listed, cmp.Or(err, fillTags(ctx, listed, tagsPerCall, func(ctx context.Context, ids []string) (map[string]tags, error) {
				out, err := c.classic.DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: ids})
				byName := map[string]tags{}
				for _, d := range val(out).TagDescriptions {
					byName[val(d.LoadBalancerName)] = tagsOf(d.Tags, func(t classictypes.Tag) (k, v *string) { return t.Key, t.Value })
				}
				return byName, err
			}))
		},
		remove: func(ctx context.Context, lb f) error {
			return gone(c.classic.DeleteLoadBalancer(ctx, &classic.DeleteLoadBalancerInput{LoadBalancerName: &lb.id}))
		},
	}
}
