package infra

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/pkg/spec"
)

// maxRules is AWS' default quota for one direction and address family of a group.
const maxRules = 60

type rulesSpec struct {
	Group *ref
	Rules []rule
}

// addRules declares all rules of a group. They are a resource apart, because groups name each other.
func (b *builder) addRules(group *ref, ingress []rule) {
	rules := append(slices.Clone(ingress), rule{Protocol: allProtocols, Source: existing(anywhere4), Egress: true})
	if cloud.HasIPv6(b.spec) || slices.ContainsFunc(b.spec.Subnets, func(s spec.Subnet) bool { return s.IPv6CIDR != "" }) {
		rules = append(rules, rule{Protocol: allProtocols, Source: existing(anywhere6), Egress: true})
	}
	if b.ref.Inherited.Stage == cloud.Returning {
		rules = nil
	}
	self := &ref{id: engine.ID("security-rules/" + group.key)}
	b.rules[group] = self
	if count := len(set(each(rules, rule.String))); count > maxRules {
		fmt.Fprintf(b.ref.Progress, "Warning: %s has %d rules, and AWS' default quota is %d for each address family\n", group.id, count, maxRules)
	}
	needs := append([]*ref{group}, each(rules, func(r rule) *ref { return r.Source })...)
	declare(b, self, needs, rulesSpec{group, rules}, b.planRules, func() {}) // rules have no listing
}

func (r rule) String() string { return ruleText(r.Egress, r.Protocol, r.From, r.To, r.Source.String()) }

func ruleText(egress bool, protocol string, from, to int, peer string) string {
	direction := " from "
	if egress {
		direction = " to "
	}
	switch {
	case protocol == allProtocols:
		return "all" + direction + peer
	case protocol != "tcp" && protocol != "udp" && protocol != "icmp" && protocol != icmpV6:
		return "protocol " + protocol + direction + peer
	case from == -1:
		return protocol + direction + peer
	case from == to, to == -1: // ICMP of one type, with any code
		return fmt.Sprint(protocol, " ", from, direction, peer)
	}
	return fmt.Sprint(protocol, " ", from, "-", to, direction, peer)
}

func (r rule) permission() ec2types.IpPermission {
	p := ec2types.IpPermission{IpProtocol: &r.Protocol}
	if r.Protocol != allProtocols && r.Protocol != ipInIP {
		p.FromPort, p.ToPort = new(int32(r.From)), new(int32(r.To))
	}
	switch source := r.Source.String(); {
	case strings.HasPrefix(source, "pl-"):
		p.PrefixListIds = []ec2types.PrefixListId{{PrefixListId: &source}}
	case strings.Contains(source, ":"):
		p.Ipv6Ranges = []ec2types.Ipv6Range{{CidrIpv6: &source}}
	case strings.Contains(source, "/"):
		p.IpRanges = []ec2types.IpRange{{CidrIp: &source}}
	default:
		p.UserIdGroupPairs = []ec2types.UserIdGroupPair{{GroupId: &source}}
	}
	return p
}

// planRules adds what is missing, and revokes only what carries the cluster's UID: the rest may be a controller's.
func (c *cluster) planRules(ctx context.Context, w rulesSpec) (*engine.Change, error) {
	var have []ec2types.SecurityGroupRule
	id, exists := w.Group.value.Get()
	change := &engine.Change{Action: engine.Create}
	if exists {
		var err error
		have, err = all(ctx, ec2.NewDescribeSecurityGroupRulesPaginator(c.ec2, &ec2.DescribeSecurityGroupRulesInput{Filters: where("group-id", id)}),
			func(page *ec2.DescribeSecurityGroupRulesOutput) []ec2types.SecurityGroupRule {
				return page.SecurityGroupRules
			})
		if err != nil {
			return nil, err
		}
	}
	var taken []string
	if c.inheriting() && exists {
		change.Action = engine.Update
	}
	missing := map[string]rule{}
	for _, r := range w.Rules {
		missing[r.String()] = r
	}
	revoke, grant := map[bool][]string{}, map[bool][]ec2types.IpPermission{} // by whether they are for egress
	for _, r := range have {
		peer := cmp.Or(val(r.CidrIpv4), val(r.CidrIpv6), val(r.PrefixListId), val(val(r.ReferencedGroupInfo).GroupId))
		text := ruleText(val(r.IsEgress), val(r.IpProtocol), int(val(r.FromPort)), int(val(r.ToPort)), peer)
		ours := c.made(ec2Tags(r.Tags))
		if ours {
			change.Action = engine.Update
		}
		// From the commit on, a rule of kOps' that the spec asks for is Keelson's, so that it goes when the spec no longer does.
		stage := c.ref.Inherited.Stage
		theirs := !ours && c.inheriting() && !stage.Reversible() && ec2Tags(r.Tags)[names.ClusterTag(c.ref.Name)] == "owned"
		if _, wanted := missing[text]; wanted {
			if delete(missing, text); theirs {
				taken = append(taken, val(r.SecurityGroupRuleId))
				change.Diff = append(change.Diff, engine.Field{Path: "owner of " + text, From: "kOps", To: "Keelson"})
			}
		} else if ours || theirs && stage == cloud.Clearing {
			revoke[val(r.IsEgress)] = append(revoke[val(r.IsEgress)], val(r.SecurityGroupRuleId))
			change.Diff = append(change.Diff, engine.Field{Path: "rule", From: text})
		}
	}
	for _, text := range slices.Sorted(maps.Keys(missing)) {
		r := missing[text]
		grant[r.Egress] = append(grant[r.Egress], r.permission())
		change.Diff = append(change.Diff, engine.Field{Path: "rule", To: text})
	}
	if len(change.Diff) == 0 {
		return nil, nil
	}
	change.Apply = func(ctx context.Context) error {
		if len(taken) > 0 {
			if _, err := c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: taken, Tags: c.ruleTags().ec2()}); err != nil {
				return err
			}
		}
		return c.changeRules(ctx, &id, grant, revoke)
	}
	return change, nil
}

func (c *cluster) ruleTags() tags { return tags{names.TagUID: c.ref.UID, tagKey: "rule"} }

// changeRules grants before it revokes, so that a range which grows is never closed.
func (c *cluster) changeRules(ctx context.Context, group *string, grant map[bool][]ec2types.IpPermission, revoke map[bool][]string) (err error) {
	t := c.ruleTags().on(ec2types.ResourceTypeSecurityGroupRule)
	if list := grant[false]; len(list) > 0 {
		err = only(c.ec2.AuthorizeSecurityGroupIngress(ctx, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: group, IpPermissions: list, TagSpecifications: t}))
	}
	if list := grant[true]; len(list) > 0 && err == nil {
		err = only(c.ec2.AuthorizeSecurityGroupEgress(ctx, &ec2.AuthorizeSecurityGroupEgressInput{GroupId: group, IpPermissions: list, TagSpecifications: t}))
	}
	if list := revoke[false]; len(list) > 0 && err == nil {
		err = only(c.ec2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: group, SecurityGroupRuleIds: list}))
	}
	if list := revoke[true]; len(list) > 0 && err == nil {
		err = only(c.ec2.RevokeSecurityGroupEgress(ctx, &ec2.RevokeSecurityGroupEgressInput{GroupId: group, SecurityGroupRuleIds: list}))
	}
	return err
}
