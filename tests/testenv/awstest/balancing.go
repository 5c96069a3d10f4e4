package awstest

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
)

// balancerOf returns what a call to Elastic Load Balancing is checked against. What it creates has no tags yet.
func balancerOf(ctx context.Context, cfg aws.Config, c Call) (resource, error) {
	r := resource{arn: "*", tags: map[string]string{}}
	name := cmp.Or(c.Params.Get("LoadBalancerName"), c.Params.Get("LoadBalancerNames.member.1"))
	arn := cmp.Or(c.Params.Get("ListenerArn"), c.Params.Get("LoadBalancerArn"), c.Params.Get("TargetGroupArn"), c.Params.Get("ResourceArns.member.1"))
	switch {
	case c.Action == "CreateLoadBalancer":
	case name != "":
		out, err := classic.NewFromConfig(cfg).DescribeTags(ctx, &classic.DescribeTagsInput{LoadBalancerNames: []string{name}})
		if err != nil {
			return r, err
		}
		for _, tag := range out.TagDescriptions[0].Tags {
			r.tags[*tag.Key] = aws.ToString(tag.Value)
		}
	case arn != "":
		out, err := elb.NewFromConfig(cfg).DescribeTags(ctx, &elb.DescribeTagsInput{ResourceArns: []string{arn}})
		if err != nil {
			return r, err
		}
		r.arn = arn
		for _, tag := range out.TagDescriptions[0].Tags {
			r.tags[*tag.Key] = aws.ToString(tag.Value)
		}
	}
	return r, nil
}

// withTagging gives a call's resources the tags that it sets. A creation with tags is also checked as the tagging of what it makes.
func withTagging(c Call, resources []resource) []resource {
	keys := map[string]string{}
	for name := range c.Params {
		if pair, ok := strings.CutSuffix(name, ".Key"); ok && tagParam.MatchString(name) {
			keys["aws:RequestTag/"+c.Params.Get(name)] = c.Params.Get(pair + ".Value")
		}
	}
	tagging, known := map[string]string{"ec2": "CreateTags", "elasticloadbalancing": "AddTags"}[c.Service]
	if len(keys) == 0 || !known {
		return resources
	}
	for i := range resources {
		// EC2 gives the request's tags only with the resource that gets them.
		if !strings.Contains(resources[i].arn, ":vpc/") {
			resources[i].keys = keys
		}
	}
	if c.Action == tagging {
		return resources
	}
	keys[c.Service+":CreateAction"] = c.Action
	return append(slices.Clone(resources), resource{arn: resources[0].arn, action: tagging, keys: keys})
}
