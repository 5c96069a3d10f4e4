package infra

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// This file has all that Keelson does to kOps' own resources while kOps can have the cluster back.

// The settings that are displaced. Those of a group, and then of a balancer.
const (
	wasTemplate, wasVersion = "template", "version"
	// wasController is the target group of kops-controller, which has protokube's port.
	wasController   = "controller"
	wasTargetGroups = "targetGroups"
	wasLabel        = "controllerLabel"

	wasSecurityGroups = "securityGroups"
)

// controllerLabelTag gives a group's Nodes the label that draws kops-controller to them.
const controllerLabelTag = autoscalerPrefix + "node-template/label/kops.k8s.io/kops-controller-pki"

func (c *cluster) returning() bool { return c.ref.Inherited.Stage == cloud.Returning }

// shareVolume sets the tags by which protokube finds a volume, and may attach it.
func (c *cluster) shareVolume(_ context.Context, d *resource.Diff, _ ec2.CreateVolumeInput, have found[ec2types.Volume]) error {
	ours := tags{names.TagUID: c.ref.UID}
	maps.Copy(ours, have.claim.Tags)
	present := among(maps.Clone(have.carried), ours)
	if !c.returning() {
		compareTags(d, present, ours, func(ctx context.Context, set tags, _ []string) error { return c.retagEC2(ctx, have.id, set, nil) })
		return nil
	}
	keys := slices.Sorted(maps.Keys(present))
	d.Update("tags", joined(keys), "", func(ctx context.Context) error { return c.retagEC2(ctx, have.id, nil, keys) })
	return nil
}

// dropManagerTags keeps any etcd-manager from a volume that is Keelson's for good.
func (c *cluster) dropManagerTags(d *resource.Diff, have ec2types.Volume) {
	keys := slices.DeleteFunc(slices.Sorted(maps.Keys(ec2Tags(have.Tags))), func(key string) bool { return !strings.HasPrefix(key, managerTagPrefix) })
	if c.inheriting() {
		d.Update("tags", joined(keys), "", func(ctx context.Context) error { return c.retagEC2(ctx, val(have.VolumeId), nil, keys) })
	}
}

// shareRole puts Keelson's policy beside kOps', on the roles of machines.
func (c *cluster) shareRole(ctx context.Context, d *resource.Diff, w role, have found[iamtypes.Role]) error {
	if !slices.Contains(c.machineRoleNames(), have.id) {
		return nil
	}
	inline, _, err := c.policiesOf(ctx, &have.id)
	if err != nil {
		return err
	}
	own := role{Name: have.id, Inline: map[string][]json.RawMessage{}}
	if statements := w.Inline[ownPolicy]; statements != nil && !c.returning() {
		own.Inline[ownPolicy] = statements
	}
	return c.compareInline(ctx, d, own, slices.DeleteFunc(inline, func(name string) bool { return name != ownPolicy }))
}

// checkRoom fails if a role's policies do not fit beside kOps'. IAM counts no white space.
func (c *cluster) checkRoom(ctx context.Context, r role) error {
	theirs, err := c.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &r.Name, PolicyName: &r.Name})
	if err != nil {
		return err
	}
	text, err := url.PathUnescape(val(theirs.PolicyDocument))
	if size := len(strings.Join(strings.Fields(text), "")) + r.size(); err == nil && size > maxInline {
		return fmt.Errorf("with kOps' policy, those of the role %s would have %d characters, and AWS allows %d; "+
			"move spec.additionalPolicies to spec.externalPolicies, or give the addons roles of their own with spec.iam.useServiceAccountExternalPermissions", r.Name, size, maxInline)
	}
	return err
}

// shareBalancer leads protokube's port to protokube once machines join through it, and to where it led until then.
func (c *cluster) shareBalancer(ctx context.Context, d *resource.Diff, w *balancer, have found[elbtypes.LoadBalancer]) error {
	was := have.claim.Displaced
	groups := strings.Split(was[wasSecurityGroups], ",")
	if !c.returning() {
		groups = set(append(groups, ids(w.SecurityGroups)...))
	}
	d.Update("securityGroups", joined(have.item.SecurityGroups), joined(groups), func(ctx context.Context) error {
		return only(c.elb.SetSecurityGroups(ctx, &elb.SetSecurityGroupsInput{LoadBalancerArn: &have.id, SecurityGroups: groups}))
	})
	var wanted []listener
	if c.ref.Inherited.Joining && !c.returning() {
		wanted = slices.DeleteFunc(slices.Clone(w.Listeners), func(l listener) bool { return l.Port != nodeconfig.ProtokubePort })
	} else if was[wasController] != "" {
		wanted = []listener{{Port: nodeconfig.ProtokubePort, Target: existing(was[wasController])}}
	}
	return c.compareListeners(ctx, d, &have.id, wanted, nodeconfig.ProtokubePort)
}

// launchTemplateOf returns the part of a group's settings that names its template, which a copy of the settings shares.
func launchTemplateOf(template *astypes.LaunchTemplateSpecification, mix *astypes.MixedInstancesPolicy) *astypes.LaunchTemplateSpecification {
	return cmp.Or(val(val(mix).LaunchTemplate).LaunchTemplateSpecification, template)
}

// shareGroup has a group launch Keelson's template or kOps'. kOps' own is never changed, so it is the way back.
func (c *cluster) shareGroup(_ context.Context, d *resource.Diff, w groupSpec, have found[astypes.AutoScalingGroup]) error {
	was, switched := have.claim.Displaced, c.ref.Inherited.Switches(have.claim.Key)
	theirs := without(strings.Split(was[wasTargetGroups], ","), []string{""})
	ours := without(ids(w.TargetGroups), theirs)
	template, version, attached, detached := was[wasTemplate], was[wasVersion], []string{was[wasController]}, ours
	switch {
	case switched:
		template, version, attached, detached = w.Template.String(), latest, ours, attached
	case !c.returning(): // Keelson's workers reach the API through its own balancer, so only protokube's port is taken away.
		detached = slices.DeleteFunc(slices.Clone(ours), func(arn string) bool { return c.listenerOf(targetGroupName(arn)) != cloud.ProtokubeListener().Name })
	}
	c.shareLabel(d, have, switched)
	for _, arn := range without(have.item.TargetGroupARNs, without(have.item.TargetGroupARNs, detached)) {
		c.detachTargetGroup(d, have.id, arn)
	}
	for _, arn := range without(attached, append(have.item.TargetGroupARNs, "")) {
		d.Update("targetGroup", "", arn, func(ctx context.Context) error {
			return only(c.autoscaling.AttachLoadBalancerTargetGroups(ctx, &autoscaling.AttachLoadBalancerTargetGroupsInput{AutoScalingGroupName: &have.id, TargetGroupARNs: []string{arn}}))
		})
	}
	in := recast[autoscaling.UpdateAutoScalingGroupInput](autoscaling.UpdateAutoScalingGroupInput{
		AutoScalingGroupName: &have.id, LaunchTemplate: have.item.LaunchTemplate, MixedInstancesPolicy: have.item.MixedInstancesPolicy,
	})
	if from := launchTemplateOf(in.LaunchTemplate, in.MixedInstancesPolicy); from != nil {
		current := val(from.LaunchTemplateId)
		*from = astypes.LaunchTemplateSpecification{LaunchTemplateId: &template, Version: &version}
		d.Update("launchTemplate", current, template, func(ctx context.Context) error { return only(c.autoscaling.UpdateAutoScalingGroup(ctx, in)) })
	}
	if c.returning() { // Removing a worker has held the zones.
		c.compareProcesses(d, have.item, w.Suspended)
	}
	return nil
}

func (c *cluster) detachTargetGroup(d *resource.Diff, group, arn string) {
	d.Update("targetGroup", arn, "", func(ctx context.Context) error {
		return only(c.autoscaling.DetachLoadBalancerTargetGroups(ctx, &autoscaling.DetachLoadBalancerTargetGroupsInput{AutoScalingGroupName: &group, TargetGroupARNs: []string{arn}}))
	})
}

// shareLabel keeps kops-controller from Keelson's machines.
func (c *cluster) shareLabel(d *resource.Diff, have found[astypes.AutoScalingGroup], switched bool) {
	_, tagged := have.carried[controllerLabelTag]
	value, had := have.claim.Displaced[wasLabel]
	switch {
	case tagged && switched:
		d.Update("tags", controllerLabelTag, "", func(ctx context.Context) error { return c.retagGroup(ctx, have.id, nil, []string{controllerLabelTag}) })
	case had && !tagged && !switched:
		d.Update("tags", "", controllerLabelTag, func(ctx context.Context) error {
			list := tags{controllerLabelTag: value}.group(have.id)
			list[0].PropagateAtLaunch = new(true)
			return only(c.autoscaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: list}))
		})
	}
}
