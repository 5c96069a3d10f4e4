package infra

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/resource"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const (
	// tagMax holds the spec's maxSize. The group's own is higher while it has more machines, since AWS would remove them undrained.
	tagMax = "keelson.dev/max"
	// tagBalancers is the ledger of the balancers that Keelson attached. Controllers and people attach others.
	tagBalancers = "keelson.dev/balancers"

	autoscalerPrefix = "k8s.io/cluster-autoscaler/"
	drainSeconds     = 300
)

func groupTags(g astypes.AutoScalingGroup) tags {
	return tagsOf(g.Tags, func(t astypes.TagDescription) (k, v *string) { return t.Key, t.Value })
}

// group returns the tags of an Auto Scaling group. Its machines take theirs from the template.
func (t tags) group(name string) []astypes.Tag {
	return as(t, func(k, v *string) astypes.Tag {
		return astypes.Tag{Key: k, Value: v, ResourceId: &name, ResourceType: new("auto-scaling-group"), PropagateAtLaunch: new(false)}
	})
}

// describeGroups lists the cluster's groups, or the one with a key.
func (c *cluster) describeGroups(ctx context.Context, key string, instances bool) ([]found[astypes.AutoScalingGroup], error) {
	listed, err := c.listGroups(ctx, key, instances)
	return slices.DeleteFunc(claimed(c, "group", listed), func(g found[astypes.AutoScalingGroup]) bool {
		return !c.made(g.tags) || key != "" && g.tags[tagKey] != key
	}), err
}

func (c *cluster) listGroups(ctx context.Context, key string, instances bool) ([]found[astypes.AutoScalingGroup], error) {
	type f = found[astypes.AutoScalingGroup]
	in := &autoscaling.DescribeAutoScalingGroupsInput{
		IncludeInstances: &instances, Filters: *recast[[]astypes.Filter](c.mine()),
	}
	if key != "" && !c.inheriting() {
		in.Filters = append(in.Filters, astypes.Filter{Name: new("tag:" + tagKey), Values: []string{key}})
	}
	return all(ctx, autoscaling.NewDescribeAutoScalingGroupsPaginator(c.autoscaling, in), func(page *autoscaling.DescribeAutoScalingGroupsOutput) []f {
		return each(page.AutoScalingGroups, func(g astypes.AutoScalingGroup) f {
			return f{item: g, id: val(g.AutoScalingGroupName), tags: groupTags(g)}
		})
	})
}

// inUseByMachines names the kinds that stay until the machines are gone, or that their controllers would make again.
const inUseByMachines = "launch-template instance-profile role key-pair subnet route-table nat-gateway security-group target-group load-balancer " +
	"classic-load-balancer controller-security-group controller-dns-record interface volume"

type groupSpec struct {
	Name string
	// Scaling lacks the template and the subnets, which request fills in.
	Scaling                     *autoscaling.UpdateAutoScalingGroupInput
	Template                    *ref
	Subnets, TargetGroups       []*ref
	ClassicBalancers, Suspended []string
	Drains                      bool
	Pool                        *poolSpec `json:",omitempty"`
}

func (c *cluster) groupKind() *kind[groupSpec, astypes.AutoScalingGroup] {
	type f = found[astypes.AutoScalingGroup]
	return &kind[groupSpec, astypes.AutoScalingGroup]{
		name: "group", uses: inUseByMachines,
		load:  func(ctx context.Context) ([]f, error) { return c.describeGroups(ctx, "", false) },
		retag: c.retagGroup, share: c.shareGroup,
		remove: func(ctx context.Context, g f) error {
			left, err := c.describeGroups(ctx, g.tags[tagKey], false)
			if err == nil && len(left) > 0 && left[0].item.Status == nil {
				if _, err = c.autoscaling.DeleteAutoScalingGroup(ctx, &autoscaling.DeleteAutoScalingGroupInput{AutoScalingGroupName: &g.id, ForceDelete: new(true)}); err == nil {
					left, err = c.describeGroups(ctx, g.tags[tagKey], false)
				}
			}
			if err == nil && len(left) > 0 {
				return engine.Transient(errors.New("its machines are terminating"))
			}
			return err
		},
		shows: func(w groupSpec) settings {
			shown := flat(w.request(0))
			shown["name"], shown["balancers"], shown["suspended"] = w.Name, joined(append(ids(w.TargetGroups), w.ClassicBalancers...)), joined(w.Suspended)
			if w.Drains {
				shown["lifecycleHook"] = names.LifecycleHook
			}
			w.Pool.show(shown)
			return shown
		},
		create: func(ctx context.Context, w groupSpec, t tags) (string, error) {
			in := recast[autoscaling.CreateAutoScalingGroupInput](w.request(0))
			in.AutoScalingGroupName, in.DesiredCapacity, in.Tags = &w.Name, in.MinSize, t.group(w.Name)
			in.TargetGroupARNs, in.LoadBalancerNames, in.MaxInstanceLifetime = ids(w.TargetGroups), w.ClassicBalancers, given(val(in.MaxInstanceLifetime))
			if mix := in.MixedInstancesPolicy; mix != nil {
				mix.InstancesDistribution.SpotMaxPrice = given(val(mix.InstancesDistribution.SpotMaxPrice))
			}
			return w.Name, only(c.autoscaling.CreateAutoScalingGroup(ctx, in))
		},
		compare: func(ctx context.Context, d *resource.Diff, w groupSpec, have astypes.AutoScalingGroup) error {
			if have.Status != nil {
				return engine.Transient(errors.New("it is being deleted, and will then be made again"))
			}
			c.compareScaling(d, have, w.request(int(val(have.DesiredCapacity))))
			c.compareBalancers(d, have, ids(w.TargetGroups), w.ClassicBalancers)
			c.compareProcesses(d, have, w.Suspended)
			return errors.Join(c.compareHook(ctx, d, &w.Name, w.Drains), c.comparePool(ctx, d, have, w.Pool))
		},
	}
}

func (c *cluster) retagGroup(ctx context.Context, name string, set tags, unset []string) error {
	if len(unset) > 0 {
		list := each(unset, func(key string) astypes.Tag {
			return astypes.Tag{Key: &key, ResourceId: &name, ResourceType: new("auto-scaling-group")}
		})
		return only(c.autoscaling.DeleteTags(ctx, &autoscaling.DeleteTagsInput{Tags: list}))
	}
	return only(c.autoscaling.CreateOrUpdateTags(ctx, &autoscaling.CreateOrUpdateTagsInput{Tags: set.group(name)}))
}

func (b *builder) addGroups() {
	keyName, keyPair := b.addKeyPair()
	profiles := map[nodeconfig.Role]*ref{}
	for _, g := range b.model.Groups {
		l := launch{Group: g, keyName: keyName, keyPair: keyPair}
		if i := slices.IndexFunc(g.Spec.Spec.Subnets, func(name string) bool { return b.subnet[name] == nil }); i >= 0 {
			b.refuse(fmt.Errorf("group %s still launches in the subnet %s; drop the subnet once a rolling update has moved or removed the group", g.Name, g.Spec.Spec.Subnets[i]))
			continue
		}
		if theirs := g.Spec.Spec.IAM.Profile; theirs != "" {
			l.profile = b.theirProfile(g.Name, theirs)
		} else {
			if profiles[g.Role] == nil {
				profiles[g.Role] = b.addProfile(g.Role)
			}
			l.profile = profiles[g.Role]
		}
		b.addGroup(g, b.addTemplate(l))
	}
}

func (b *builder) addGroup(g cloud.Group, template *ref) {
	s, name := &g.Spec.Spec, names.Group(b.ref.Name, g.Name, g.Role)
	needs := append([]*ref{template, b.rules[b.groupOf[g.Name]]}, b.targets[g.Role]...)
	for _, subnet := range s.Subnets {
		needs = append(needs, b.ready[subnet]...)
	}
	t := b.machineTags(g)
	maps.Copy(t, autoscalerTags(b.ref.Name, withGPUMarks(g)))
	if g.AutoRepaired() {
		t[names.TagAutoRepair] = "true"
	}
	// A target group's ARN is not known yet, so the ledger has its name.
	balancers := each(b.targets[g.Role], func(r *ref) string { return b.balancerName("target-group", r.key) })
	targets, classics := slices.Clone(b.targets[g.Role]), []string(nil)
	for _, lb := range s.ExternalLoadBalancers {
		if lb.TargetGroupARN != "" {
			targets, balancers = append(targets, b.unchecked(lb.TargetGroupARN)), append(balancers, targetGroupName(lb.TargetGroupARN))
		} else {
			classics = append(classics, b.unchecked(lb.LoadBalancerName).String())
		}
	}
	t[tagMax], t[tagBalancers] = strconv.Itoa(g.Max), ledger(append(balancers, classics...))
	add(b, b.groups, want[groupSpec]{
		Key: g.Name, needs: needs, Tags: t,
		Spec: groupSpec{
			Name: name, Scaling: scaling(g), Template: template, Subnets: each(s.Subnets, func(name string) *ref { return b.subnet[name] }),
			TargetGroups: targets, ClassicBalancers: classics, Suspended: s.SuspendProcesses, Drains: b.drains(g.Role), Pool: poolOf(g),
		},
	})
}

// autoscalerTags let the cluster autoscaler find a group, and know its nodes while it has none.
func autoscalerTags(cluster string, g *spec.InstanceGroupSpec) tags {
	if g.Role != spec.RoleNode || !on(g.Autoscale) {
		return nil
	}
	t := tags{autoscalerPrefix + "enabled": "true", autoscalerPrefix + names.ClusterID(cluster): "owned"}
	for key, value := range g.NodeLabels {
		t[autoscalerPrefix+"node-template/label/"+key] = value
	}
	for _, taint := range g.Taints {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		t[autoscalerPrefix+"node-template/taint/"+key] = value + ":" + effect
	}
	return t
}

func targetGroupName(targetARN string) string { return path.Base(path.Dir(targetARN)) }

func (c *cluster) compareBalancers(d *resource.Diff, have astypes.AutoScalingGroup, targets, classics []string) {
	name, remembered := have.AutoScalingGroupName, groupTags(have)[tagBalancers]
	for _, target := range without(have.TargetGroupARNs, targets) {
		if len(dropped(remembered, []string{targetGroupName(target)}, nil)) > 0 && d.Field("targetGroup", target, "") {
			d.Early(func(ctx context.Context) error {
				return only(c.autoscaling.DetachLoadBalancerTargetGroups(ctx, &autoscaling.DetachLoadBalancerTargetGroupsInput{AutoScalingGroupName: name, TargetGroupARNs: []string{target}}))
			})
		}
	}
	for _, lb := range dropped(remembered, have.LoadBalancerNames, classics) {
		d.Field("loadBalancer", lb, "")
		d.Early(func(ctx context.Context) error {
			return only(c.autoscaling.DetachLoadBalancers(ctx, &autoscaling.DetachLoadBalancersInput{AutoScalingGroupName: name, LoadBalancerNames: []string{lb}}))
		})
	}
	for _, target := range without(targets, have.TargetGroupARNs) {
		d.Update("targetGroup", "", target, func(ctx context.Context) error {
			return only(c.autoscaling.AttachLoadBalancerTargetGroups(ctx, &autoscaling.AttachLoadBalancerTargetGroupsInput{AutoScalingGroupName: name, TargetGroupARNs: []string{target}}))
		})
	}
	for _, lb := range without(classics, have.LoadBalancerNames) {
		d.Update("loadBalancer", "", lb, func(ctx context.Context) error {
			return only(c.autoscaling.AttachLoadBalancers(ctx, &autoscaling.AttachLoadBalancersInput{AutoScalingGroupName: name, LoadBalancerNames: []string{lb}}))
		})
	}
}

func (c *cluster) compareProcesses(d *resource.Diff, have astypes.AutoScalingGroup, wanted []string) {
	suspended := each(have.SuspendedProcesses, func(p astypes.SuspendedProcess) string { return val(p.ProcessName) })
	resume, suspend := without(suspended, wanted), without(wanted, suspended)
	d.Update("suspended", joined(resume), "", func(ctx context.Context) error {
		return only(c.autoscaling.ResumeProcesses(ctx, &autoscaling.ResumeProcessesInput{AutoScalingGroupName: have.AutoScalingGroupName, ScalingProcesses: resume}))
	})
	d.Update("suspended", "", joined(suspend), func(ctx context.Context) error {
		return only(c.autoscaling.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: have.AutoScalingGroupName, ScalingProcesses: set(wanted)}))
	})
}

// drains reports whether a scale-in waits for the node to be drained.
func (b *builder) drains(role nodeconfig.Role) bool {
	return (role == nodeconfig.Worker || role == nodeconfig.APIServer) && on(b.spec.NodeTerminationHandler.Enabled)
}

func (c *cluster) compareHook(ctx context.Context, d *resource.Diff, group *string, wanted bool) error {
	out, err := c.autoscaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: group})
	text := func(transition, result *string, seconds *int32) string {
		return fmt.Sprintf("%s, %s after %d s", val(transition), val(result), val(seconds))
	}
	var from, to string
	for _, h := range val(out).LifecycleHooks {
		if val(h.LifecycleHookName) == names.LifecycleHook {
			from = text(h.LifecycleTransition, h.DefaultResult, h.HeartbeatTimeout)
		}
	}
	in := &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: group, LifecycleHookName: new(names.LifecycleHook), HeartbeatTimeout: new(int32(drainSeconds)),
		LifecycleTransition: new("autoscaling:EC2_INSTANCE_TERMINATING"), DefaultResult: new("CONTINUE"),
	}
	if wanted {
		to = text(in.LifecycleTransition, in.DefaultResult, in.HeartbeatTimeout)
	}
	d.Update("lifecycleHook", from, to, func(ctx context.Context) error {
		if wanted {
			return only(c.autoscaling.PutLifecycleHook(ctx, in))
		}
		return only(c.autoscaling.DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: group, LifecycleHookName: in.LifecycleHookName}))
	})
	return err
}
