package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/platform"
	"github.com/keelson/keelson/internal/cloud/naming"
	"github.com/keelson/keelson/internal/engine"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
)

// accountKeys returns the key of each role that the spec gives a service account, by the namespace and name that kOps tags it with.
func (s *surveyor) accountKeys() map[[2]string]string {
	keys := map[[2]string]string{}
	add := func(namespace, name string) {
		keys[[2]string{strings.ReplaceAll(namespace, "*", "wildcard"), name}] = accountKey(namespace, name)
	}
	for _, account := range platform.Accounts(s.ref.Spec, s.partition) {
		if s.spec.IAM.UseServiceAccountExternalPermissions {
			add(account.Namespace, account.Name)
		}
	}
	for _, account := range s.spec.IAM.ServiceAccountExternalPermissions {
		add(account.Namespace, account.Name)
	}
	return keys
}

func (s *surveyor) surveyBalancers(ctx context.Context) error {
	balancers, err := theirs(ctx, s, s.balancers)
	for _, lb := range balancers {
		key := map[string]string{"api": outerBalancer(s.spec), "bastion": bastionBalancer(s.spec)}[s.shortName(lb.tags)]
		if key == "" { // a Service's
			continue
		}
		if len(lb.item.SecurityGroups) == 0 {
			s.obstacle("with kOps 1.29 or later, which replaces it: `"+s.kopsUpdate()+"`, a rolling update, and the update again with --prune",
				"the balancer %s has no security group, and AWS cannot give it one", lb.name)
		}
		claim := cloud.Claim{Key: key, Displaced: map[string]string{wasSecurityGroups: joined(lb.item.SecurityGroups)}}
		if err := s.surveyListeners(ctx, lb.id, claim); err != nil {
			return err
		}
		s.claim("load-balancer", lb.id, claim)
		s.Names[engine.ID("load-balancer/"+key)] = lb.name
	}
	return err
}

// surveyListeners claims each target group for the port that leads to it.
func (s *surveyor) surveyListeners(ctx context.Context, balancer string, claim cloud.Claim) error {
	listeners, err := all(ctx, elb.NewDescribeListenersPaginator(s.elb, &elb.DescribeListenersInput{LoadBalancerArn: &balancer}),
		func(page *elb.DescribeListenersOutput) []elbtypes.Listener { return page.Listeners })
	for _, l := range listeners {
		port, target := int(val(l.Port)), ""
		for _, action := range l.DefaultActions {
			target = cmp.Or(val(action.TargetGroupArn), target)
		}
		purpose := strconv.Itoa(port)
		switch {
		case port == nodeconfig.ProtokubePort:
			claim.Displaced[wasController], s.controllerTargets = target, target
			s.claim("target-group", target, cloud.Claim{})
			continue
		case l.Protocol == elbtypes.ProtocolEnumTls:
			purpose = "tls"
		case port == passthroughPort:
			purpose = strconv.Itoa(nodeconfig.APIPort)
		case port != nodeconfig.APIPort && port != 22:
			s.obstacle("move it to a balancer of your own, and name that in the group's externalLoadBalancers", "the balancer %s has a listener on port %d, which Keelson would delete", path.Base(path.Dir(balancer)), port)
			continue
		}
		s.claim("target-group", target, cloud.Claim{Key: claim.Key + "-" + purpose})
		s.Names[engine.ID("target-group/"+claim.Key+"-"+purpose)] = targetGroupName(target)
	}
	return err
}

func (s *surveyor) surveyGroups(ctx context.Context) error {
	listed, err := s.listGroups(ctx, "", false)
	if err != nil {
		return err
	}
	for _, have := range listed {
		i := slices.IndexFunc(s.model.Groups, func(g cloud.Group) bool { return names.Group(s.ref.Name, g.Name, g.Role) == have.id })
		from := launchTemplateOf(have.item.LaunchTemplate, have.item.MixedInstancesPolicy)
		if i < 0 || from == nil {
			s.obstacle("delete it, or give it an instance group and run `"+s.kopsUpdate()+"`", "the Auto Scaling group %s has the cluster's tag, and is not what kOps makes of any instance group", have.id)
			continue
		}
		g := s.model.Groups[i]
		was := map[string]string{wasTemplate: val(from.LaunchTemplateId), wasVersion: val(from.Version), wasTargetGroups: joined(have.item.TargetGroupARNs)}
		if slices.Contains(have.item.TargetGroupARNs, s.controllerTargets) {
			was[wasController] = s.controllerTargets
		}
		if value, ok := have.tags[controllerLabelTag]; ok {
			was[wasLabel] = value
		}
		s.claim("group", have.id, cloud.Claim{Key: g.Name, Tags: tags{names.TagRole: string(g.Role)}, Displaced: was})
		// kOps' template keeps its name, and stays as it is.
		s.Names[engine.ID("launch-template/"+g.Name)] = naming.Fit("keelson."+have.id, 128)
		hooks, err := s.autoscaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &have.id})
		if err != nil {
			return err
		}
		for _, hook := range hooks.LifecycleHooks {
			if name := val(hook.LifecycleHookName); name == g.Name+"-NTHLifecycleHook" {
				s.claim(leftoverHook, have.id+"/"+name, cloud.Claim{})
			}
		}
	}
	for _, g := range s.model.Groups {
		s.need("group", g.Name)
	}
	return nil
}

// surveyRecords claims the API's names. Those that are no alias are written by kOps' DNS controller, and stay with it for now.
func (s *surveyor) surveyRecords(ctx context.Context) error {
	wanted := slices.Concat(slices.Collect(maps.Values((&builder{cluster: s.cluster, model: s.model}).dnsNames()))...)
	if len(wanted) == 0 {
		return nil
	}
	zones, err := s.hostedZones(ctx)
	if err != nil {
		return err
	}
	for _, name := range set(append([]string{nodeconfig.APIName(s.ref.Name), "kops-controller.internal." + s.ref.Name}, wanted...)) {
		zone, err := pickZone(zones, s.spec, name)
		if err != nil {
			s.obstacle("put the zone's ID in spec.dnsZone, and run `"+s.kopsUpdate()+"`", "%v", err)
			continue
		}
		have, err := s.readRecord(ctx, zoneID(zone), name)
		switch id := zoneID(zone) + "/" + name; {
		case err != nil:
			return err
		case !slices.Contains(wanted, name):
			s.claim(leftoverRecord, id, cloud.Claim{})
		default:
			if s.claim(inheritedRecord, id, cloud.Claim{Key: id}); have.address != nil && have.address.AliasTarget == nil {
				s.HeldNames = append(s.HeldNames, name)
			}
		}
	}
	return nil
}

// surveyQueue claims the termination handler's queue, and the rules that feed it.
func (s *surveyor) surveyQueue(ctx context.Context) error {
	if !slices.ContainsFunc(slices.Collect(maps.Keys(s.Claims)), func(claim string) bool { return strings.HasPrefix(claim, leftoverHook+"/") }) {
		return nil
	}
	prefix := strings.ReplaceAll(s.ref.Name, ".", "-")
	queues, err := s.queues.ListQueues(ctx, &sqs.ListQueuesInput{QueueNamePrefix: new(prefix[:min(len(prefix), 60)])})
	account, accountErr := s.account(ctx)
	if err = errors.Join(err, accountErr); err != nil {
		return fmt.Errorf("find the termination handler's queue: %w", err)
	}
	for _, url := range queues.QueueUrls {
		t, err := s.queues.ListQueueTags(ctx, &sqs.ListQueueTagsInput{QueueUrl: &url})
		if err != nil {
			return err
		}
		if t.Tags[names.ClusterTag(s.ref.Name)] != "owned" || !strings.HasSuffix(url, "-nth") {
			continue
		}
		s.claim(leftoverQueue, url, cloud.Claim{})
		queue := arn.ARN{Partition: s.partition, Service: "sqs", Region: s.region, AccountID: account, Resource: path.Base(url)}
		rules, err := s.events.ListRuleNamesByTarget(ctx, &eventbridge.ListRuleNamesByTargetInput{TargetArn: new(queue.String())})
		if err != nil {
			return err
		}
		for _, name := range rules.RuleNames {
			s.claim(leftoverRule, name, cloud.Claim{})
		}
	}
	return nil
}
