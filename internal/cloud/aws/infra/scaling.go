package infra

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/pkg/spec"
)

// machineTypes returns the types that a group launches, in the order of preference.
func machineTypes(g *spec.InstanceGroupSpec) []string {
	if types := val(g.MixedInstancesPolicy).Instances; len(types) > 0 {
		return slices.Clone(types)
	}
	return strings.Split(g.MachineType, ",")
}

func mixed(g *spec.InstanceGroupSpec) bool {
	return g.MixedInstancesPolicy != nil || len(machineTypes(g)) > 1
}

// scaling returns the settings of an Auto Scaling group that has count machines. It gives every value,
// since an update leaves alone what it does not name.
func (b *builder) scaling(g cloud.Group, template *ref, count int) *autoscaling.UpdateAutoScalingGroupInput {
	s := &g.Spec.Spec
	in := &autoscaling.UpdateAutoScalingGroupInput{
		MinSize: new(int32(g.Min)), MaxSize: new(int32(max(g.Max, count))), HealthCheckType: new("EC2"),
		VPCZoneIdentifier: new(joined(each(s.Subnets, func(name string) string { return b.subnet[name].String() }))),
		CapacityRebalance: &s.CapacityRebalance, NewInstancesProtectedFromScaleIn: &s.InstanceProtection,
		MaxInstanceLifetime: new(int32(time.Duration(s.MaxInstanceLifetime).Seconds())),
	}
	from := &astypes.LaunchTemplateSpecification{LaunchTemplateId: new(template.String()), Version: new(latest)}
	if !mixed(s) {
		in.LaunchTemplate = from
		return in
	}
	p := val(s.MixedInstancesPolicy)
	onDemand, spotStrategy := 100, "price-capacity-optimized"
	if s.MaxPrice != "" {
		onDemand = 0
	}
	if p.SpotInstancePools != nil {
		spotStrategy = "lowest-price"
	}
	in.MixedInstancesPolicy = &astypes.MixedInstancesPolicy{
		LaunchTemplate: &astypes.LaunchTemplate{
			LaunchTemplateSpecification: from,
			Overrides: each(machineTypes(s), func(t string) astypes.LaunchTemplateOverrides {
				return astypes.LaunchTemplateOverrides{InstanceType: &t}
			}),
		},
		InstancesDistribution: &astypes.InstancesDistribution{
			OnDemandAllocationStrategy:          new(cmp.Or(p.OnDemandAllocationStrategy, "prioritized")),
			OnDemandBaseCapacity:                new(int32(val(p.OnDemandBase))),
			OnDemandPercentageAboveBaseCapacity: new(int32(*cmp.Or(p.OnDemandAboveBase, &onDemand))),
			SpotAllocationStrategy:              new(cmp.Or(p.SpotAllocationStrategy, spotStrategy)),
			SpotMaxPrice:                        &s.MaxPrice,
		},
	}
	if d := in.MixedInstancesPolicy.InstancesDistribution; *d.SpotAllocationStrategy == "lowest-price" {
		d.SpotInstancePools = new(int32(cmp.Or(val(p.SpotInstancePools), 2)))
	}
	return in
}

func (b *builder) compareScaling(d *diff, have astypes.AutoScalingGroup, in *autoscaling.UpdateAutoScalingGroupInput) {
	current := flat(autoscaling.UpdateAutoScalingGroupInput{
		MinSize: have.MinSize, MaxSize: have.MaxSize, HealthCheckType: have.HealthCheckType,
		VPCZoneIdentifier: new(joined(strings.Split(val(have.VPCZoneIdentifier), ","))),
		CapacityRebalance: have.CapacityRebalance, NewInstancesProtectedFromScaleIn: have.NewInstancesProtectedFromScaleIn,
		MaxInstanceLifetime: have.MaxInstanceLifetime, LaunchTemplate: have.LaunchTemplate, MixedInstancesPolicy: have.MixedInstancesPolicy,
	})
	wanted := flat(in)
	maps.DeleteFunc(current, func(path, _ string) bool { // AWS adds these by itself
		return strings.HasSuffix(path, ".LaunchTemplateName") || strings.HasSuffix(path, ".SpotInstancePools") && wanted[path] == ""
	})
	if !d.settings(current, wanted) {
		return
	}
	in.AutoScalingGroupName = have.AutoScalingGroupName
	if val(have.DesiredCapacity) < *in.MinSize {
		in.DesiredCapacity = in.MinSize
	}
	d.steps = append(d.steps, func(ctx context.Context) error { return only(b.autoscaling.UpdateAutoScalingGroup(ctx, in)) })
}
