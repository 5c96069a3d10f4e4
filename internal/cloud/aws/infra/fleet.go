package infra

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/control"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// describeInstances leaves out those that are terminated.
func (c *cluster) describeInstances(ctx context.Context, filters []ec2types.Filter) ([]found[ec2types.Instance], error) {
	type f = found[ec2types.Instance]
	filters = append(filters, ec2types.Filter{Name: new("instance-state-name"), Values: []string{"pending", "running", "shutting-down", "stopping", "stopped"}})
	return all(ctx, ec2.NewDescribeInstancesPaginator(c.ec2, &ec2.DescribeInstancesInput{Filters: filters, MaxResults: new(int32(1000))}),
		func(page *ec2.DescribeInstancesOutput) (listed []f) {
			for _, reservation := range page.Reservations {
				for _, i := range reservation.Instances {
					listed = append(listed, f{item: i, id: val(i.InstanceId), tags: ec2Tags(i.Tags)})
				}
			}
			return listed
		})
}

// staying returns the IDs of a group's machines that are not on their way out.
func staying(g astypes.AutoScalingGroup) (ids []string) {
	for _, i := range g.Instances {
		if state := string(i.LifecycleState); !strings.HasPrefix(state, "Terminat") && !strings.HasPrefix(state, "Detach") && !control.Warmed(i.LifecycleState) {
			ids = append(ids, val(i.InstanceId))
		}
	}
	return ids
}

func specMax(g found[astypes.AutoScalingGroup]) int {
	if n, err := strconv.Atoi(g.tags[tagMax]); err == nil {
		return n
	}
	return int(val(g.item.MaxSize))
}

// Groups implements cloud.Fleet.
func (c *cluster) Groups(ctx context.Context) ([]cloud.GroupStatus, error) {
	var groups []found[astypes.AutoScalingGroup]
	var instances []found[ec2types.Instance]
	err := together(ctx,
		func(ctx context.Context) (err error) { groups, err = c.describeGroups(ctx, "", true); return err },
		func(ctx context.Context) (err error) { instances, err = c.describeInstances(ctx, c.mine()); return err })
	if err != nil {
		return nil, err
	}
	slices.SortFunc(instances, func(a, b found[ec2types.Instance]) int { return cmp.Compare(a.id, b.id) })
	var out []cloud.GroupStatus
	for _, g := range groups {
		status := cloud.GroupStatus{
			Name: g.tags[tagKey], Role: nodeconfig.Role(g.tags[names.TagRole]),
			Min: int(val(g.item.MinSize)), Max: specMax(g), Desired: int(val(g.item.DesiredCapacity)), Machines: []cloud.Machine{},
		}
		members, live := each(g.item.Instances, func(i astypes.Instance) string { return val(i.InstanceId) }), staying(g.item)
		for _, i := range instances {
			if i.tags[names.TagAutoScalingGroup] != g.id || inReserve(g.item, i.id) {
				continue
			}
			m := control.Machine(i.item)
			if m.Fingerprint == "" && c.inheriting() {
				m.Group, m.Role, m.Fingerprint = status.Name, status.Role, cloud.Inherited
			}
			if slices.Contains(members, m.ID) && !slices.Contains(live, m.ID) {
				m.State = cloud.Terminating // while the hook holds it, EC2 calls it running
			}
			if waking(g.item, m) {
				m.State = cloud.Pending
			}
			status.Machines = append(status.Machines, m)
		}
		if len(live) < status.Desired {
			if status.LaunchError, status.LaunchErrorSince, err = c.launchError(ctx, g.id); err != nil {
				return nil, brief(err)
			}
		}
		out = append(out, status)
	}
	slices.SortFunc(out, func(a, b cloud.GroupStatus) int { return cmp.Compare(a.Name, b.Name) })
	return out, nil
}

// launchError returns the words of the newest launch if it failed, and since when launches have failed.
// Only the newest page is read: it is enough to know that they have failed for long.
func (c *cluster) launchError(ctx context.Context, group string) (words string, since time.Time, err error) {
	out, err := c.autoscaling.DescribeScalingActivities(ctx, &autoscaling.DescribeScalingActivitiesInput{AutoScalingGroupName: &group})
	for _, a := range val(out).Activities {
		if !strings.HasPrefix(val(a.Description), "Launching") {
			continue
		}
		if a.StatusCode != astypes.ScalingActivityStatusCodeFailed && a.StatusCode != astypes.ScalingActivityStatusCodeCancelled {
			break
		}
		words, since = cmp.Or(words, val(a.StatusMessage)), val(a.StartTime)
	}
	return words, since, err
}

// Surge implements cloud.Fleet.
func (c *cluster) Surge(ctx context.Context, group string, count int) error {
	groups, err := c.describeGroups(ctx, group, true)
	if err != nil || len(groups) == 0 {
		return cmp.Or(brief(err), fmt.Errorf("AWS has no group %s of this cluster", group))
	}
	g := groups[0]
	count = max(count, len(staying(g.item)))
	return brief(only(c.autoscaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
		AutoScalingGroupName: &g.id, DesiredCapacity: new(int32(count)),
		MinSize: new(min(val(g.item.MinSize), int32(count))), MaxSize: new(int32(max(specMax(g), count))),
	})))
}

// Remove implements cloud.Fleet.
func (c *cluster) Remove(ctx context.Context, m cloud.Machine, shrink bool) error {
	groups, err := c.describeGroups(ctx, m.Group, true)
	i := slices.IndexFunc(groups, func(g found[astypes.AutoScalingGroup]) bool { return slices.Contains(staying(g.item), m.ID) })
	if i >= 0 {
		err = c.terminate(ctx, groups[i], m.ID, shrink)
	}
	if err != nil {
		return fmt.Errorf("terminate %s: %w", m.ID, brief(err))
	}
	return nil
}

func (c *cluster) terminate(ctx context.Context, g found[astypes.AutoScalingGroup], id string, shrink bool) error {
	if err := c.holdZones(ctx, g); err != nil {
		return err
	}
	count := val(g.item.DesiredCapacity) - 1
	if shrink = shrink && count >= 0; shrink && count < val(g.item.MinSize) {
		if _, err := c.autoscaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &g.id, MinSize: &count}); err != nil {
			return err
		}
	}
	_, err := c.autoscaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &id, ShouldDecrementDesiredCapacity: &shrink,
	})
	if err != nil {
		return err
	}
	// The caller has drained the node and its targets, or does not want to, so the machine need not wait out the hook.
	if err := gone(c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{id}})); err != nil {
		return err
	}
	if !shrink || int(val(g.item.MaxSize)) <= specMax(g) {
		return nil
	}
	// Others may have shrunk the group meanwhile, and a maximum below its count would remove a machine.
	groups, err := c.describeGroups(ctx, g.tags[tagKey], false)
	if err != nil || len(groups) == 0 {
		return err
	}
	limit := max(int32(specMax(g)), val(groups[0].item.DesiredCapacity))
	return only(c.autoscaling.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{AutoScalingGroupName: &g.id, MaxSize: &limit}))
}

// holdZones keeps a group from evening out its zones, by which it would take a second machine beyond a roll's limits.
// The update that ends the roll resumes that.
func (c *cluster) holdZones(ctx context.Context, g found[astypes.AutoScalingGroup]) error {
	if !strings.Contains(val(g.item.VPCZoneIdentifier), ",") {
		return nil
	}
	suspended := each(g.item.SuspendedProcesses, func(p astypes.SuspendedProcess) string { return val(p.ProcessName) })
	if slices.Contains(suspended, "AZRebalance") {
		return nil
	}
	return only(c.autoscaling.SuspendProcesses(ctx, &autoscaling.SuspendProcessesInput{AutoScalingGroupName: &g.id, ScalingProcesses: append(suspended, "AZRebalance")}))
}

// Console implements cloud.Fleet.
func (c *cluster) Console(ctx context.Context, m cloud.Machine) ([]byte, error) {
	out, err := c.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &m.ID, Latest: new(true)})
	if code(err) == "UnsupportedOperation" { // older machine types keep only the output of their boot
		out, err = c.ec2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &m.ID})
	}
	if err != nil {
		return nil, brief(err)
	}
	return base64.StdEncoding.DecodeString(val(out.Output))
}
