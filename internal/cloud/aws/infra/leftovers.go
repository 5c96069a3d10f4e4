package infra

import (
	"context"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// The kinds that only kOps makes. A record is inherited if Keelson takes it over, and else a leftover.
const (
	inheritedRecord = "inherited-record"
	leftoverRecord  = "kops-record"
	leftoverHook    = "kops-hook"
	leftoverQueue   = "kops-queue"
	leftoverRule    = "kops-event-rule"
)

// gatherLeftovers lists those of these kinds that the survey claimed, and that are still there.
func (inv *inventory) gatherLeftovers() {
	inv.gatherClaimed(leftoverRecord, "", inv.hasRecord, inv.removeLeftoverRecord)
	inv.gatherClaimed(leftoverHook, "", inv.hasHook, inv.removeHook)
	inv.gatherClaimed(leftoverRule, leftoverQueue, inv.hasEventRule, inv.removeEventRule)
	inv.gatherClaimed(leftoverQueue, "", inv.hasQueue, func(ctx context.Context, url string) error {
		return only(inv.queues.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &url}))
	})
}

func (inv *inventory) gatherClaimed(name, uses string, exists func(context.Context, string) (bool, error), remove func(context.Context, string) error) {
	gather(inv, &kind[unmanaged, string]{
		name: name, uses: uses,
		remove: func(ctx context.Context, f found[string]) error { return remove(ctx, f.id) },
		load: func(ctx context.Context) (present []found[string], _ error) {
			for claim := range inv.ref.Inherited.Claims {
				id, ofKind := strings.CutPrefix(claim, name+"/")
				if !ofKind {
					continue
				}
				if there, err := exists(ctx, id); err != nil {
					return nil, err
				} else if there {
					present = append(present, found[string]{id: id})
				}
			}
			return present, nil
		},
	}, nil)
}

// A record's ID is its zone, a slash and its name. One that Keelson has taken since is no leftover.
func (c *cluster) hasRecord(ctx context.Context, id string) (bool, error) {
	have, err := c.readRecord(ctx, path.Dir(id), path.Base(id))
	return have.address != nil && !have.ours, gone(0, err)
}

func (c *cluster) removeLeftoverRecord(ctx context.Context, id string) error {
	have, err := c.readRecord(ctx, path.Dir(id), path.Base(id))
	if err != nil || have.address == nil || have.ours {
		return err
	}
	return c.changeRecords(ctx, path.Dir(id), dnstypes.ChangeActionDelete, have.address, have.ipv6)
}

// A hook's ID is its group, a slash and its name.
func (c *cluster) hasHook(ctx context.Context, id string) (bool, error) {
	out, err := c.autoscaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{
		AutoScalingGroupName: new(path.Dir(id)), LifecycleHookNames: []string{path.Base(id)},
	})
	if code(err) == "ValidationError" { // Its group is gone.
		return false, nil
	}
	return len(val(out).LifecycleHooks) > 0, err
}

func (c *cluster) removeHook(ctx context.Context, id string) error {
	_, err := c.autoscaling.DeleteLifecycleHook(ctx, &autoscaling.DeleteLifecycleHookInput{AutoScalingGroupName: new(path.Dir(id)), LifecycleHookName: new(path.Base(id))})
	if code(err) == "ValidationError" {
		return nil
	}
	return err
}

func (c *cluster) hasEventRule(ctx context.Context, name string) (bool, error) {
	_, err := c.events.DescribeRule(ctx, &eventbridge.DescribeRuleInput{Name: &name})
	if code(err) == "ResourceNotFoundException" {
		return false, nil
	}
	return err == nil, err
}

func (c *cluster) removeEventRule(ctx context.Context, name string) error {
	out, err := c.events.ListTargetsByRule(ctx, &eventbridge.ListTargetsByRuleInput{Rule: &name})
	if targets := each(val(out).Targets, func(t eventtypes.Target) string { return val(t.Id) }); len(targets) > 0 {
		_, err = c.events.RemoveTargets(ctx, &eventbridge.RemoveTargetsInput{Rule: &name, Ids: targets})
	}
	if err != nil {
		return err
	}
	return only(c.events.DeleteRule(ctx, &eventbridge.DeleteRuleInput{Name: &name}))
}

func (c *cluster) hasQueue(ctx context.Context, url string) (bool, error) {
	out, err := c.queues.ListQueues(ctx, &sqs.ListQueuesInput{QueueNamePrefix: new(path.Base(url))})
	for _, listed := range val(out).QueueUrls {
		if path.Base(listed) == path.Base(url) {
			return true, nil
		}
	}
	return false, err
}
