package infra

import (
	"cmp"
	"context"
	"slices"

	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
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

func (c *cluster) balancerKind() *kind[elbtypes.LoadBalancer] {
	type f = found[elbtypes.LoadBalancer]
	return &kind[elbtypes.LoadBalancer]{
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
	}
}

func (c *cluster) targetGroupKind() *kind[elbtypes.TargetGroup] {
	type f = found[elbtypes.TargetGroup]
	return &kind[elbtypes.TargetGroup]{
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
	}
}

// classicKind is the classic balancers, which the cloud controller makes for Services. An item is the ID of its VPC.
func (c *cluster) classicKind() *kind[string] {
	return &kind[string]{
		name: "classic-load-balancer", uses: "controller-security-group security-group subnet internet-gateway",
		load: func(ctx context.Context) ([]found[string], error) {
			listed, err := all(ctx, classic.NewDescribeLoadBalancersPaginator(c.classic, &classic.DescribeLoadBalancersInput{}),
				func(page *classic.DescribeLoadBalancersOutput) []found[string] {
					return each(page.LoadBalancerDescriptions, func(lb classictypes.LoadBalancerDescription) found[string] {
						return found[string]{item: val(lb.VPCId), id: val(lb.LoadBalancerName), name: val(lb.LoadBalancerName)}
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
		remove: func(ctx context.Context, lb found[string]) error {
			return gone(c.classic.DeleteLoadBalancer(ctx, &classic.DeleteLoadBalancerInput{LoadBalancerName: &lb.id}))
		},
	}
}
