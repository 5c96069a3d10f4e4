package infra

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	classic "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	classictypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/keelson/keelson/internal/cloud"
)

// attachment is a target group or a classic balancer that is attached to an Auto Scaling group.
type attachment interface {
	name() string
	// states returns those of the instances that it lists. One to which no balancer can send traffic has the state "".
	states(ctx context.Context) (map[string]cloud.TargetState, error)
	register(ctx context.Context, instance string) error
	deregister(ctx context.Context, instance string) error
}

// membership is one instance in one attachment.
type membership struct {
	cloud.Target
	instance string
	in       attachment
}

// Targets implements cloud.Balancer.
func (c *cluster) Targets(ctx context.Context, machines []cloud.Machine) (map[string][]cloud.Target, error) {
	listed, err := c.memberships(ctx, machines)
	targets := map[string][]cloud.Target{}
	for _, m := range listed {
		targets[m.instance] = append(targets[m.instance], m.Target)
	}
	return targets, err
}

// Deregister implements cloud.Drainer.
func (c *cluster) Deregister(ctx context.Context, machine cloud.Machine) error {
	listed, err := c.memberships(ctx, []cloud.Machine{machine})
	for _, m := range listed {
		if m.Deregistered() {
			continue
		}
		if err := m.in.deregister(ctx, m.instance); err != nil {
			return fmt.Errorf("take %s out of %s: %w", m.instance, m.Name, brief(err))
		}
	}
	return err
}

// Register implements cloud.Drainer.
func (c *cluster) Register(ctx context.Context, machine cloud.Machine) error {
	listed, err := c.memberships(ctx, []cloud.Machine{machine})
	for _, m := range listed {
		if !m.Deregistered() {
			continue
		}
		if err := m.in.register(ctx, m.instance); err != nil {
			return fmt.Errorf("put %s back into %s: %w", m.instance, m.Name, brief(err))
		}
	}
	return err
}

// memberships leaves out the machines that do not run: they get no traffic, and AWS would not register them.
func (c *cluster) memberships(ctx context.Context, machines []cloud.Machine) (listed []membership, _ error) {
	byGroup := map[string][]string{}
	for _, m := range machines {
		if m.State == cloud.Running {
			byGroup[m.Group] = append(byGroup[m.Group], m.ID)
		}
	}
	for key, instances := range byGroup {
		groups, err := c.describeGroups(ctx, key, false)
		if err != nil {
			return nil, brief(err)
		}
		for _, g := range groups {
			more, err := c.membershipsIn(ctx, g.item, instances)
			if err != nil {
				return nil, err
			}
			listed = append(listed, more...)
		}
	}
	return listed, nil
}

func (c *cluster) membershipsIn(ctx context.Context, g astypes.AutoScalingGroup, instances []string) (listed []membership, _ error) {
	attached := slices.Concat(
		each(g.TargetGroupARNs, func(arn string) attachment { return targetGroup{c.elb, arn} }),
		each(g.LoadBalancerNames, func(name string) attachment { return classicBalancer{c.classic, name} }))
	registers := !slices.ContainsFunc(g.SuspendedProcesses, func(p astypes.SuspendedProcess) bool { return val(p.ProcessName) == "AddToLoadBalancer" })
	for _, a := range attached {
		states, err := a.states(ctx)
		if absent(err) {
			continue // A group keeps the name of a balancer that was deleted.
		} else if err != nil {
			return nil, fmt.Errorf("read the health of %s: %w", a.name(), brief(err))
		}
		for _, id := range instances {
			state, known := states[id]
			if !known && registers {
				state = cloud.TargetUnregistered
			}
			if state != "" {
				listed = append(listed, membership{cloud.Target{Name: a.name(), Listener: c.listenerOf(a.name()), State: state}, id, a})
			}
		}
	}
	return listed, nil
}

// listenerOf returns the name of the listener that one of Keelson's target groups serves, and "" for any other.
func (c *cluster) listenerOf(targetGroup string) string {
	for _, balancer := range []string{innerBalancer, outerBalancer(c.spec)} {
		for _, l := range cloud.Listeners() {
			if targetGroup == c.balancerName("target-group", balancer+"-"+strconv.Itoa(l.Port)) {
				return l.Name
			}
		}
	}
	if targetGroup == c.balancerName("target-group", outerBalancer(c.spec)+"-tls") {
		return cloud.APIListener().Name
	}
	return ""
}

type targetGroup struct {
	client *elb.Client
	arn    string
}

// targetStates leaves out "unused": the target group has no listener, or the balancer is not in the instance's zone.
var targetStates = map[elbtypes.TargetHealthStateEnum]cloud.TargetState{
	elbtypes.TargetHealthStateEnumInitial:           cloud.TargetRegistering,
	elbtypes.TargetHealthStateEnumHealthy:           cloud.TargetHealthy,
	elbtypes.TargetHealthStateEnumUnavailable:       cloud.TargetHealthy, // health checks are off
	elbtypes.TargetHealthStateEnumUnhealthy:         cloud.TargetUnhealthy,
	elbtypes.TargetHealthStateEnumDraining:          cloud.TargetDraining,
	elbtypes.TargetHealthStateEnumUnhealthyDraining: cloud.TargetUnhealthy, // it is registered, and only failed its checks
}

func (g targetGroup) name() string { return targetGroupName(g.arn) }

func (g targetGroup) states(ctx context.Context) (map[string]cloud.TargetState, error) {
	out, err := g.client.DescribeTargetHealth(ctx, &elb.DescribeTargetHealthInput{TargetGroupArn: &g.arn})
	states := map[string]cloud.TargetState{}
	for _, d := range val(out).TargetHealthDescriptions {
		if health := val(d.TargetHealth); health.Reason != elbtypes.TargetHealthReasonEnumNotRegistered {
			states[val(val(d.Target).Id)] = targetStates[health.State]
		}
	}
	return states, err
}

func (g targetGroup) register(ctx context.Context, instance string) error {
	return only(g.client.RegisterTargets(ctx, &elb.RegisterTargetsInput{TargetGroupArn: &g.arn, Targets: []elbtypes.TargetDescription{{Id: &instance}}}))
}

func (g targetGroup) deregister(ctx context.Context, instance string) error {
	return only(g.client.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &g.arn, Targets: []elbtypes.TargetDescription{{Id: &instance}}}))
}

type classicBalancer struct {
	client *classic.Client
	id     string
}

func (b classicBalancer) name() string { return b.id }

func (b classicBalancer) states(ctx context.Context) (map[string]cloud.TargetState, error) {
	out, err := b.client.DescribeInstanceHealth(ctx, &classic.DescribeInstanceHealthInput{LoadBalancerName: &b.id})
	states := map[string]cloud.TargetState{}
	for _, s := range val(out).InstanceStates {
		// This API has no code for either passage, only a fixed list of descriptions.
		switch id, description := val(s.InstanceId), val(s.Description); {
		case strings.Contains(description, "deregistration"):
			states[id] = cloud.TargetDraining
		case strings.Contains(description, "registration"):
			states[id] = cloud.TargetRegistering
		case val(s.State) == "InService":
			states[id] = cloud.TargetHealthy
		default:
			states[id] = cloud.TargetUnhealthy
		}
	}
	return states, err
}

func (b classicBalancer) register(ctx context.Context, instance string) error {
	return only(b.client.RegisterInstancesWithLoadBalancer(ctx, &classic.RegisterInstancesWithLoadBalancerInput{
		LoadBalancerName: &b.id, Instances: []classictypes.Instance{{InstanceId: &instance}},
	}))
}

func (b classicBalancer) deregister(ctx context.Context, instance string) error {
	return only(b.client.DeregisterInstancesFromLoadBalancer(ctx, &classic.DeregisterInstancesFromLoadBalancerInput{
		LoadBalancerName: &b.id, Instances: []classictypes.Instance{{InstanceId: &instance}},
	}))
}
