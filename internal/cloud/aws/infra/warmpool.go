package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/control"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/naming"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/pkg/spec"
)

// followsGroup is the pool's maximum when that is the group's own.
const followsGroup = -1

func mayHavePool(role spec.Role) bool { return role == spec.RoleNode || role == spec.RoleAPIServer }

// completePool lays a group's pool over the cluster's.
func completePool(cluster *spec.WarmPool, g *spec.InstanceGroupSpec) {
	if cluster == nil && g.WarmPool == nil || !mayHavePool(g.Role) {
		return
	}
	own, all := val(g.WarmPool), val(cluster)
	g.WarmPool = &spec.WarmPool{
		MinSize: cmp.Or(own.MinSize, all.MinSize), MaxSize: cmp.Or(own.MaxSize, all.MaxSize),
		EnableLifecycleHook:  own.EnableLifecycleHook || all.EnableLifecycleHook,
		LifecycleHookTimeout: cmp.Or(own.LifecycleHookTimeout, all.LifecycleHookTimeout, 600),
	}
}

func (p *problems) checkPool(g *spec.InstanceGroupSpec) {
	const place, mostMachines = "spec.warmPool", 100_000
	pool := g.WarmPool
	switch {
	case !pool.Enabled():
	case !mayHavePool(g.Role):
		p.Add(place, "is only for the roles Node and APIServer")
	case g.MaxPrice != "" || *cmp.Or(val(g.MixedInstancesPolicy).OnDemandAboveBase, new(100)) < 100:
		p.Add(place, "AWS keeps no spot machines in a warm pool; set this group's warmPool.maxSize to 0")
	default:
		p.within(place+".maxSize", val(pool.MaxSize), 0, mostMachines)
		p.within(place+".minSize", pool.MinSize, 0, cmp.Or(val(pool.MaxSize), mostMachines))
		p.within(place+".lifecycleHookTimeout", pool.LifecycleHookTimeout, 30, 7200)
	}
}

// poolTags tell the control plane to ask for a machine's lifecycle state, and keelson whether a warmed one is outdated.
// User-data counts, since a machine that was stopped early still has to fetch the nodeup that it names.
func poolTags(g cloud.Group) tags {
	if !g.Spec.Spec.WarmPool.Enabled() {
		return nil
	}
	return tags{names.TagWarmPool: naming.Digest(g.Fingerprint + string(g.UserData))}
}

// poolSpec is a group's warm pool.
type poolSpec struct {
	Min, Max int32
	// HookSeconds is zero without a launch hook.
	HookSeconds int32
	// Stamp is the tag of the machines that are up to date.
	Stamp string
}

// poolOf returns nil for a group without a pool.
func poolOf(g cloud.Group) *poolSpec {
	pool := g.Spec.Spec.WarmPool
	if !pool.Enabled() {
		return nil
	}
	w := &poolSpec{Min: int32(pool.MinSize), Max: int32(cmp.Or(val(pool.MaxSize), followsGroup)), Stamp: poolTags(g)[names.TagWarmPool]}
	if pool.EnableLifecycleHook {
		w.HookSeconds = int32(pool.LifecycleHookTimeout)
	}
	return w
}

// poolSize returns how many machines a group's pool holds while the group is at its minimum.
func poolSize(g cloud.Group) int {
	pool := g.Spec.Spec.WarmPool
	if !pool.Enabled() {
		return 0
	}
	return max(pool.MinSize, cmp.Or(val(pool.MaxSize), g.Max)-g.Min)
}

// show adds a pool's settings to those of its group.
func (w *poolSpec) show(shown settings) {
	if w != nil {
		shown["warmPool"], shown["launchHook"] = poolText(w.Min, w.Max, astypes.WarmPoolStateStopped, false), w.hookText()
	}
}

func poolText(least, most int32, state astypes.WarmPoolState, reuse bool) string {
	text := fmt.Sprintf("at least %d %s", least, state)
	if most != followsGroup {
		text += fmt.Sprintf(", up to %d with the group's", most)
	}
	if reuse {
		text += ", reused after a scale-in"
	}
	return text
}

func (w *poolSpec) hookText() string {
	if val(w).HookSeconds == 0 {
		return ""
	}
	return fmt.Sprintf("ABANDON after %d s", w.HookSeconds)
}

// comparePool puts the hook first, so that it holds the pool's first machines.
func (c *cluster) comparePool(ctx context.Context, d *resource.Diff, have astypes.AutoScalingGroup, w *poolSpec) error {
	group, pool := have.AutoScalingGroupName, have.WarmPoolConfiguration
	switch err := c.compareLaunchHook(ctx, d, group, w); {
	case err != nil, w == nil && (pool == nil || pool.Status != ""):
		return err
	case val(pool).Status != "":
		return engine.Transient(errors.New("its warm pool is being deleted, and will then be made again"))
	}
	var from string
	if pool != nil {
		from = poolText(val(pool.MinSize), *cmp.Or(pool.MaxGroupPreparedCapacity, new(int32(followsGroup))), pool.PoolState, val(val(pool.InstanceReusePolicy).ReuseOnScaleIn))
	}
	if w == nil {
		d.Update("warmPool", from, "", func(ctx context.Context) error {
			return only(c.autoscaling.DeleteWarmPool(ctx, &autoscaling.DeleteWarmPoolInput{AutoScalingGroupName: group, ForceDelete: new(true)}))
		})
		return nil
	}
	d.Update("warmPool", from, poolText(w.Min, w.Max, astypes.WarmPoolStateStopped, false), func(ctx context.Context) error {
		return only(c.autoscaling.PutWarmPool(ctx, &autoscaling.PutWarmPoolInput{
			AutoScalingGroupName: group, MinSize: &w.Min, MaxGroupPreparedCapacity: &w.Max, PoolState: astypes.WarmPoolStateStopped,
			// A machine that has joined holds credentials, so it never goes back.
			InstanceReusePolicy: &astypes.InstanceReusePolicy{ReuseOnScaleIn: new(false)},
		}))
	})
	if pool == nil {
		return nil
	}
	return c.compareWarmed(ctx, d, group, w.Stamp)
}

func (c *cluster) compareLaunchHook(ctx context.Context, d *resource.Diff, group *string, w *poolSpec) error {
	out, err := c.autoscaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: group})
	var from string
	for _, h := range val(out).LifecycleHooks {
		if val(h.LifecycleHookName) == names.LaunchHook {
			from = fmt.Sprintf("%s after %d s", val(h.DefaultResult), val(h.HeartbeatTimeout))
		}
	}
	d.Update("launchHook", from, w.hookText(), func(ctx context.Context) error {
		if w.hookText() == "" {
			return only(c.autoscaling.DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: group, LifecycleHookName: new(names.LaunchHook)}))
		}
		return only(c.autoscaling.PutLifecycleHook(ctx, &autoscaling.PutLifecycleHookInput{
			AutoScalingGroupName: group, LifecycleHookName: new(names.LaunchHook), HeartbeatTimeout: &w.HookSeconds,
			LifecycleTransition: new("autoscaling:EC2_INSTANCE_LAUNCHING"), DefaultResult: new("ABANDON"),
		}))
	})
	return err
}

// compareWarmed replaces the pool's outdated machines, which run nothing, so that a roll's surge draws only current ones.
func (c *cluster) compareWarmed(ctx context.Context, d *resource.Diff, group *string, stamp string) error {
	if outdated, err := c.outdatedInPool(ctx, group, stamp); err != nil || len(outdated) == 0 {
		return err
	}
	d.Update("warmPool.machines", "outdated", "replaced", func(ctx context.Context) error {
		outdated, err := c.outdatedInPool(ctx, group, stamp) // Some may have gone into service since the plan.
		for batch := range slices.Chunk(outdated, 100) {
			// Auto Scaling's own call refuses a warmed instance.
			err = errors.Join(err, gone(c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: batch})))
		}
		return err
	})
	return nil
}

func (c *cluster) outdatedInPool(ctx context.Context, group *string, stamp string) (ids []string, err error) {
	instances, err := c.describeInstances(ctx, append(c.mine(), where("tag:"+names.TagAutoScalingGroup, *group)...))
	if err != nil {
		return nil, err
	}
	// The pool is read last, so that the answer is as fresh as can be.
	warmed, err := all(ctx, autoscaling.NewDescribeWarmPoolPaginator(c.autoscaling, &autoscaling.DescribeWarmPoolInput{AutoScalingGroupName: group}),
		func(page *autoscaling.DescribeWarmPoolOutput) []astypes.Instance { return page.Instances })
	for _, i := range instances {
		inPool := slices.ContainsFunc(warmed, func(w astypes.Instance) bool { return val(w.InstanceId) == i.id && control.Warmed(w.LifecycleState) })
		if inPool && i.tags[names.TagWarmPool] != stamp && val(i.item.State).Name != ec2types.InstanceStateNameShuttingDown {
			ids = append(ids, i.id)
		}
	}
	return ids, err
}

// inReserve reports whether an instance with a group's tag is in its warm pool, and so none of its machines.
func inReserve(g astypes.AutoScalingGroup, id string) bool {
	return g.WarmPoolConfiguration != nil &&
		!slices.ContainsFunc(g.Instances, func(i astypes.Instance) bool { return val(i.InstanceId) == id && !control.Warmed(i.LifecycleState) })
}

// waking reports whether a group is starting an instance that it has taken from its pool. EC2 still calls that stopped.
func waking(g astypes.AutoScalingGroup, m cloud.Machine) bool {
	return m.State == cloud.Stopped &&
		slices.ContainsFunc(g.Instances, func(i astypes.Instance) bool {
			return val(i.InstanceId) == m.ID && i.LifecycleState == astypes.LifecycleStatePending
		})
}
