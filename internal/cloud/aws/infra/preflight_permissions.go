package infra

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

const seePolicy = "docs/aws-operator-policy.json has all that keelson needs"

// right is some actions of one service, as SERVICE:ACTION,ACTION.
type right struct {
	// build is what creating takes, and later what a roll and the deletion take besides.
	build, later string
	// on is the resource that they are tried on, since a policy often confines IAM's actions to some names.
	on string
}

// rights returns the writes that the cluster takes. A missing read needs no check: it ends the plan.
func (p preflight) rights(account string) []right {
	s, prefix := p.spec, "arn:"+p.partition+":iam::"+account+":"
	worker := names.Role(p.ref.Name, nodeconfig.Worker)
	ownRoles := slices.ContainsFunc(p.intent.Groups, func(g cloud.Group) bool { return g.Spec.Spec.IAM.Profile == "" })
	hasRecords := len((&builder{cluster: p.cluster, model: p.intent.Model}).dnsNames()) > 0
	// A subnet that has only IPv6 is created with its range.
	addsIPv6 := slices.ContainsFunc(s.Subnets, func(subnet spec.Subnet) bool { return subnet.ID == "" && subnet.IPv6CIDR != "" && !ipv6Only(s, subnet) })
	var needed []right
	for r, wanted := range map[right]bool{
		{build: "ec2:AuthorizeSecurityGroupIngress,AuthorizeSecurityGroupEgress,CreateLaunchTemplate,CreateSecurityGroup,CreateTags,CreateVolume,RunInstances",
			later: "ec2:CreateLaunchTemplateVersion,DeleteLaunchTemplate,DeleteSecurityGroup,DeleteVolume,RevokeSecurityGroupIngress,TerminateInstances"}: true,
		{build: "autoscaling:CreateAutoScalingGroup,CreateOrUpdateTags,PutLifecycleHook",
			later: "autoscaling:DeleteAutoScalingGroup,ResumeProcesses,SuspendProcesses,TerminateInstanceInAutoScalingGroup,UpdateAutoScalingGroup"}: true,
		{build: "elasticloadbalancing:AddTags,CreateListener,CreateLoadBalancer,CreateTargetGroup,ModifyLoadBalancerAttributes,ModifyTargetGroupAttributes",
			later: "elasticloadbalancing:DeleteLoadBalancer,DeleteTargetGroup,DeregisterTargets,RegisterTargets"}: true,
		{build: "ec2:AssociateDhcpOptions,AttachInternetGateway,CreateDhcpOptions,CreateInternetGateway,CreateVpc,ModifyVpcAttribute",
			later: "ec2:DeleteDhcpOptions,DeleteInternetGateway,DeleteVpc,DetachInternetGateway"}: !sharesNetwork(s),
		{build: "ec2:AssociateRouteTable,CreateRoute,CreateRouteTable,CreateSubnet,ModifySubnetAttribute",
			later: "ec2:DeleteRouteTable,DeleteSubnet,DisassociateRouteTable"}: slices.ContainsFunc(s.Subnets, func(s spec.Subnet) bool { return s.ID == "" }),
		{build: "ec2:CreateEgressOnlyInternetGateway", later: "ec2:DeleteEgressOnlyInternetGateway"}: cloud.HasIPv6(s) && !sharesNetwork(s),
		{build: "autoscaling:PutWarmPool", later: "autoscaling:DeleteWarmPool"}:                      slices.ContainsFunc(p.intent.Groups, func(g cloud.Group) bool { return poolOf(g) != nil }),
		{build: "ec2:CreateNatGateway", later: "ec2:DeleteNatGateway"}:                               len(natUsers(s)) > 0,
		{build: "ec2:AllocateAddress", later: "ec2:ReleaseAddress"}:                                  p.newAddresses() > 0,
		{build: "ec2:ImportKeyPair", later: "ec2:DeleteKeyPair"}:                                     s.SSHKeyName == nil && len(p.intent.SSHKeys) > 0,
		{build: "route53:ChangeResourceRecordSets"}:                                                  hasRecords,
		{build: "route53:AssociateVPCWithHostedZone",
			later: "route53:DisassociateVPCFromHostedZone"}: hasRecords && s.Topology.DNS.Type == spec.DNSPrivate && !sharesNetwork(s),
		{build: "ec2:AssociateVpcCidrBlock", later: "ec2:DisassociateVpcCidrBlock"}:                   len(s.AdditionalNetworkCIDRs) > 0 && !sharesNetwork(s),
		{build: "ec2:AssociateSubnetCidrBlock"}:                                                       addsIPv6,
		{build: "iam:AttachRolePolicy", later: "iam:DetachRolePolicy", on: prefix + "role/" + worker}: p.attachesPolicies(),
		{build: "iam:CreateOpenIDConnectProvider,TagOpenIDConnectProvider",
			later: "iam:DeleteOpenIDConnectProvider"}: val(s.ServiceAccountIssuerDiscovery).EnableAWSOIDCProvider,
		{build: "iam:CreateRole,PassRole,PutRolePolicy,TagRole", later: "iam:DeleteRole,DeleteRolePolicy", on: prefix + "role/" + worker}: ownRoles,
		{build: "iam:AddRoleToInstanceProfile,CreateInstanceProfile,TagInstanceProfile",
			later: "iam:DeleteInstanceProfile,RemoveRoleFromInstanceProfile", on: prefix + "instance-profile/" + worker}: ownRoles,
	} {
		if wanted {
			needed = append(needed, r)
		}
	}
	return needed
}

// attachesPolicies reports whether a role that Keelson makes gets a managed policy.
func (p preflight) attachesPolicies() bool {
	for key, arns := range p.spec.ExternalPolicies {
		role, _ := spec.ParseRole(key)
		if len(arns) > 0 && slices.ContainsFunc(p.intent.Groups, func(g cloud.Group) bool { return g.Spec.Spec.Role == role && g.Spec.Spec.IAM.Profile == "" }) {
			return true
		}
	}
	for _, account := range p.spec.IAM.ServiceAccountExternalPermissions {
		if len(account.AWS.PolicyARNs) > 0 {
			return true
		}
	}
	return false
}

func actionsOf(list string) []string {
	service, verbs, _ := strings.Cut(list, ":")
	return each(strings.FieldsFunc(verbs, func(r rune) bool { return r == ',' }), func(verb string) string { return service + ":" + verb })
}

// checkPermissions asks IAM's simulator. It knows only the conditions that it is told of, and errs on those of an
// organization's policies, so a refusal that may come of either is only a warning.
func (p preflight) checkPermissions(ctx context.Context, findings *cloud.Findings) error {
	principal, err := p.principal(ctx)
	if err != nil || principal.Resource == "root" {
		return err
	}
	building, byResource := map[string]bool{}, map[string][]string{}
	for _, r := range p.rights(principal.AccountID) {
		for _, action := range actionsOf(r.build) {
			building[action] = true
		}
		byResource[r.on] = slices.Concat(byResource[r.on], actionsOf(r.build), actionsOf(r.later))
	}
	var build, later, doubtful []string
	for _, resource := range slices.Sorted(maps.Keys(byResource)) {
		results, err := p.simulate(ctx, principal.String(), resource, "", set(byResource[resource]))
		if err != nil {
			return err
		}
		for _, r := range results {
			switch action := val(r.EvalActionName); {
			case r.EvalDecision == iamtypes.PolicyEvaluationDecisionTypeAllowed:
			case len(r.MissingContextValues) > 0 || r.OrganizationsDecisionDetail != nil && !r.OrganizationsDecisionDetail.AllowedByOrganizations:
				doubtful = append(doubtful, action)
			case building[action]:
				build = append(build, action)
			default:
				later = append(later, action)
			}
		}
	}
	report := func(verdict cloud.Verdict, actions []string, format string) {
		if len(actions) > 0 {
			findings.Add(verdict, fmt.Sprintf(format, principal, strings.Join(set(actions), ", ")), seePolicy)
		}
	}
	report(cloud.FailedHere, build, "%s may not call %s")
	report(cloud.Warning, later, "%s could not roll or delete the cluster: it may not call %s")
	report(cloud.Warning, doubtful, "%s may be refused, by a condition or by its organization: %s")
	return p.checkLinkedRoles(ctx, principal, findings)
}

// checkLinkedRoles is about the role that AWS creates, with the caller's rights, when an account first uses a service.
// It only warns, since the role may be there and hidden from the caller.
func (p preflight) checkLinkedRoles(ctx context.Context, principal arn.ARN, findings *cloud.Findings) error {
	const action = "iam:CreateServiceLinkedRole"
	roles := map[string]string{"autoscaling.amazonaws.com": "AWSServiceRoleForAutoScaling", "elasticloadbalancing.amazonaws.com": "AWSServiceRoleForElasticLoadBalancing"}
	if slices.ContainsFunc(p.intent.Groups, func(g cloud.Group) bool { return share(g, true) > 0 }) {
		roles["spot.amazonaws.com"] = "AWSServiceRoleForEC2Spot"
	}
	var lacking []string
	for service, name := range roles {
		resource := fmt.Sprintf("arn:%s:iam::%s:role/aws-service-role/%s/%s", p.partition, principal.AccountID, service, name)
		results, err := p.simulate(ctx, principal.String(), resource, service, []string{action})
		if err != nil {
			return err
		}
		if len(results) == 0 || results[0].EvalDecision == iamtypes.PolicyEvaluationDecisionTypeAllowed {
			continue
		}
		if _, err := p.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: &name}); err != nil {
			lacking = append(lacking, name)
		}
	}
	if len(lacking) > 0 {
		findings.Add(cloud.Warning, fmt.Sprintf("%s may not call %s, which it needs unless the account has %s", principal, action, strings.Join(set(lacking), ", ")), seePolicy)
	}
	return nil
}

// principal returns the caller as IAM knows it. A session's ARN lacks the path of its role.
func (p preflight) principal(ctx context.Context) (arn.ARN, error) {
	caller, err := p.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return arn.ARN{}, err
	}
	parsed, err := arn.Parse(val(caller.Arn))
	session, assumed := strings.CutPrefix(parsed.Resource, "assumed-role/")
	if !assumed {
		return parsed, err
	}
	name, _, _ := strings.Cut(session, "/")
	role, err := p.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: &name})
	if err != nil {
		return arn.ARN{}, err
	}
	return arn.Parse(val(val(role.Role).Arn))
}

// simulate takes a service only if the resource is that service's linked role.
func (p preflight) simulate(ctx context.Context, principal, resource, service string, actions []string) ([]iamtypes.EvaluationResult, error) {
	in := &iam.SimulatePrincipalPolicyInput{PolicySourceArn: &principal, ActionNames: actions, ResourceArns: strings.Fields(resource)}
	for key, value := range map[string]string{
		"aws:RequestedRegion": p.region, "iam:PassedToService": "ec2.amazonaws.com", "iam:PermissionsBoundary": p.spec.IAM.PermissionsBoundary,
		"iam:AWSServiceName": service,
	} {
		// IAM's own endpoint is in one region, whichever the cluster's is.
		if value != "" && (resource == "" || key != "aws:RequestedRegion") {
			in.ContextEntries = append(in.ContextEntries, iamtypes.ContextEntry{
				ContextKeyName: &key, ContextKeyType: iamtypes.ContextKeyTypeEnumString, ContextKeyValues: []string{value},
			})
		}
	}
	return all(ctx, iam.NewSimulatePrincipalPolicyPaginator(p.iam, in),
		func(page *iam.SimulatePrincipalPolicyOutput) []iamtypes.EvaluationResult {
			return page.EvaluationResults
		})
}
