package infra

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/tests/testenv/awstest"
)

const behindNAT = `cluster: {subnets: [{name: a, zone: us-east-2a, type: Private}, {name: u, zone: us-east-2a, type: Utility}]}`

func (p *plan) preflight() preflight {
	infra, c, groups := p.connect()
	intent := cloud.Intent{New: true, Model: cloud.Model{SSHKeys: p.sshKeys, Volumes: []cloud.VolumeSpec{{Etcd: "main", Member: c.Spec.EtcdClusters[0].Members[0]}}}}
	for _, g := range groups {
		intent.Groups = append(intent.Groups, cloud.Group{Name: g.Metadata.Name, Role: nodeconfig.Role(g.Spec.Role), Min: *g.Spec.MinSize, Max: *g.Spec.MaxSize, Spec: g})
	}
	return preflight{infra.(*cluster), intent}
}

// wantFindings runs the checks of one name. Each wanted text is part of one finding, in order.
func (p *plan) wantFindings(check string, wanted ...string) {
	p.t.Helper()
	run := p.preflight()
	checks := slices.DeleteFunc(run.Capabilities().Preflight(run.intent), func(c cloud.Check) bool { return c.Name != check })
	got := each(cloud.RunChecks(p.t.Context(), checks...), func(f cloud.Finding) string { return fmt.Sprint(f.Verdict, ": ", f.Message, "; ", f.Remedy) })
	if len(checks) == 0 || !slices.EqualFunc(got, wanted, strings.Contains) {
		p.t.Errorf("%s: got\n%s\nwant\n%s", check, strings.Join(got, "\n"), strings.Join(wanted, "\n"))
	}
}

func TestPreflightOfMachines(t *testing.T) {
	p := open(t).newPlan("checked.k8s.local")
	p.wantFindings("machine types")
	p.wantFindings("images")
	// us-east-1e is the zone that has none of the newer types.
	east := p.with(`cluster: {subnets: [{name: a, zone: us-east-1e, type: Public}, {name: z, zone: us-east-1z, type: Public}]}
groups: {nodes: {machineType: "m4.large,m6i.large"}}`)
	east.wantFindings("machine types", "failed: this account has no zone us-east-1z; choose among us-east-1a,",
		"failed: group control-plane: us-east-1e does not offer t3.medium; choose another machine type, or one of the zones us-east-1a,",
		"warning: group nodes: us-east-1e does not offer m6i.large")
	p.with(`groups: {control-plane: {image: ubuntu/no-such-*}, nodes: {rootVolumeSize: 4}, arm: {role: Node, minSize: 0, maxSize: 0, subnets: [a], machineType: m6g.large, image: `+p.Server.Image("amd64")+`}}`).
		wantFindings("images", "failed: group arm: the machine type m6g.large cannot run", "failed: group control-plane: us-east-2 has no image", "and the root volume only 4")
}

func TestPreflightOfQuotas(t *testing.T) {
	a, ctx := open(t), t.Context()
	// Other tests leave some in the account.
	addresses := float64(len(ok(a.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{})).Addresses))
	balancers := float64(len(ok(a.elb.DescribeLoadBalancers(ctx, &elb.DescribeLoadBalancersInput{})).LoadBalancers))
	neighbour := a.newPlan("neighbour.k8s.local", behindNAT) // 4 vCPUs, 2 balancers and an address
	defer func() { must(t, neighbour.remove(context.Background(), true)) }()
	neighbour.apply()
	vpcs := float64(len(ok(a.ec2.DescribeVpcs(ctx, &ec2.DescribeVpcsInput{})).Vpcs))

	p := a.newPlan("checked.k8s.local", behindNAT, `groups: {nodes: {minSize: 2, maxSize: 9, machineType: m5.xlarge}}`)
	p.wantFindings("quotas")
	a.Inject(awstest.Faults{Refuse: readOnly, Quotas: map[string]float64{
		"ec2/L-1216C47A": 18, "vpc/L-F678F1CE": vpcs + 1, "ec2/L-0263D0A3": addresses + 2, "elasticloadbalancing/L-69A177A2": balancers + 4, "ebs/L-7A658B76": 1,
	}})
	p.wantFindings("quotas")
	a.Inject(awstest.Faults{Refuse: readOnly, Quotas: map[string]float64{
		"ec2/L-1216C47A": 17, "vpc/L-F678F1CE": vpcs, "ec2/L-0263D0A3": addresses + 1, "elasticloadbalancing/L-69A177A2": balancers + 3, "ec2/L-3819A6DF": 0,
	}})
	p.wantFindings("quotas",
		"warning: vCPUs of standard on-demand machines: a rolling update needs 14, and us-east-2 has 13 of 17 free; "+
			"aws service-quotas request-service-quota-increase --region us-east-2 --service-code ec2 --quota-code L-1216C47A --desired-value 18",
		"failed: VPCs: the cluster needs 1, and us-east-2 has 0 of", "failed: elastic addresses: the cluster needs 1", "failed: network load balancers: the cluster needs 2")

	a.Inject(awstest.Faults{Quotas: map[string]float64{"ec2/L-3819A6DF": 0, "ec2/L-DB2E81BA": 8, "ebs/L-7A658B76": 1}})
	p.with(`groups: {nodes: {minSize: 4, rootVolumeSize: 300, mixedInstancesPolicy: {instances: [g5.xlarge], onDemandBase: 1, onDemandAboveBase: 0}}}`).
		wantFindings("quotas", "failed: vCPUs of G and VT spot machines: the cluster needs 12,", "failed: GiB of gp3 volumes: the cluster needs 1284,")
}

func TestPreflightOfPermissions(t *testing.T) {
	a := open(t)
	defer a.HoldOperatorTo(operatorPolicy(t))
	p := a.newPlan("checked.k8s.local")
	p.wantFindings("permissions")
	hold := func(more ...policy.Statement) {
		document := operatorPolicy(t)
		for i, s := range document.Statement {
			document.Statement[i].Action = without(s.Action, []string{"ec2:CreateVpc", "ec2:CreateNatGateway", "ec2:CreateVolume", "ec2:DeleteVolume", "iam:CreateRole"})
		}
		document.Statement = append(document.Statement, more...)
		a.HoldOperatorTo(document)
	}
	hold()
	p.wantFindings("permissions", "may not call ec2:CreateVolume, ec2:CreateVpc, iam:CreateRole;", "could not roll or delete the cluster: it may not call ec2:DeleteVolume;")
	hold(policy.Allow("*", "ec2:CreateVpc").If("StringEquals", "aws:RequestedRegion", "us-east-2"), policy.Allow("*", "ec2:DeleteVolume"),
		policy.Allow("arn:aws:iam::*:role/*.checked.k8s.local", "iam:CreateRole"), policy.Allow("*", "ec2:CreateVolume").If("StringEquals", "aws:RequestTag/team", "a"))
	p.wantFindings("permissions", "may be refused, by a condition or by its organization: ec2:CreateVolume;")

	a.HoldOperatorTo(&policy.Document{Statement: []policy.Statement{policy.Allow("*", "ec2:Describe*", "elasticloadbalancing:Describe*", "s3:ListBucket")}})
	p.wantFindings("permissions", "unchecked: IAM SimulatePrincipalPolicy: AccessDenied")
	p.wantFindings("quotas", slices.Repeat([]string{"this check needs servicequotas:GetServiceQuota"}, 4)...)
	p.wantFindings("bucket", slices.Repeat([]string{"unchecked: S3 Get"}, 4)...)
	p.wantFindings("images", "unchecked: image ssm:")
	a.For(t) // those refusals were meant
}

func TestThePreflightAsksAboutEveryWrite(t *testing.T) {
	a := open(t)
	p := a.newPlan("writes.k8s.local", behindNAT)
	p.sshKeys = []string{sshKey}
	var build, later []string
	for _, r := range p.preflight().rights(awstest.Account) {
		build, later = append(build, actionsOf(r.build)...), append(later, actionsOf(r.later)...)
	}
	writes := func() (actions []string) {
		for _, c := range a.Calls() {
			if c.Writes() {
				actions = append(actions, c.Service+":"+c.Action)
			}
		}
		return actions
	}
	p.apply()
	if missing := without(writes(), build); len(missing) > 0 {
		t.Errorf("creating also takes %v", missing)
	}
	must(t, p.remove(t.Context(), true))
	if missing := without(writes(), append(build, later...)); len(missing) > 0 {
		t.Errorf("deleting also takes %v", missing)
	}
}

func TestPreflightOfBuckets(t *testing.T) {
	a, ctx := open(t), t.Context()
	state, discovery := a.s3In("eu-west-1"), a.s3In("us-east-1")
	p := a.newPlan("checked.k8s.local", `cluster: {serviceAccountIssuerDiscovery: {discoveryStore: "s3://discovery/checked"}}`)
	p.wantFindings("bucket", "warning: state keeps no versions")

	version := func(status s3types.BucketVersioningStatus) {
		ok(state.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{Bucket: new("state"), VersioningConfiguration: &s3types.VersioningConfiguration{Status: status}}))
	}
	expire := func(prefix string) {
		ok(state.PutBucketLifecycleConfiguration(ctx, &s3.PutBucketLifecycleConfigurationInput{Bucket: new("state"), LifecycleConfiguration: &s3types.BucketLifecycleConfiguration{
			Rules: []s3types.LifecycleRule{{
				Status: "Enabled", Filter: &s3types.LifecycleRuleFilter{Prefix: &prefix}, NoncurrentVersionExpiration: &s3types.NoncurrentVersionExpiration{NoncurrentDays: new(int32(7))},
			}},
		}}))
	}
	version("Enabled")
	defer version("Suspended")
	p.wantFindings("bucket", "warning: state keeps every version")
	expire("logs/")
	p.wantFindings("bucket", "warning: state keeps every version")
	expire("checked")
	p.wantFindings("bucket")

	ok(state.PutBucketEncryption(ctx, &s3.PutBucketEncryptionInput{Bucket: new("state"), ServerSideEncryptionConfiguration: &s3types.ServerSideEncryptionConfiguration{
		Rules: []s3types.ServerSideEncryptionRule{{ApplyServerSideEncryptionByDefault: &s3types.ServerSideEncryptionByDefault{SSEAlgorithm: "aws:kms"}}},
	}}))
	ok(discovery.PutPublicAccessBlock(ctx, &s3.PutPublicAccessBlockInput{Bucket: new("discovery"), PublicAccessBlockConfiguration: &s3types.PublicAccessBlockConfiguration{
		BlockPublicAcls: new(true), IgnorePublicAcls: new(true), BlockPublicPolicy: new(true), RestrictPublicBuckets: new(true),
	}}))
	a.Inject(awstest.Faults{PublicBucket: "state"})
	p.wantFindings("bucket", "warning: the policy of state is public", "warning: state has a KMS key and no bucket key", "failed: the discovery store's bucket discovery blocks public access")
	ok(state.DeleteBucketEncryption(ctx, &s3.DeleteBucketEncryptionInput{Bucket: new("state")}))
	ok(discovery.DeletePublicAccessBlock(ctx, &s3.DeletePublicAccessBlockInput{Bucket: new("discovery")}))
}

func (a *account) s3In(region string) *s3.Client {
	return s3.NewFromConfig(a.Config(), func(o *s3.Options) { o.Region, o.UsePathStyle = region, true })
}

func TestPreflightFindsARuleThatExpiresTheStore(t *testing.T) {
	a, ctx := open(t), t.Context()
	state, p := a.s3In("eu-west-1"), a.newPlan("checked.k8s.local")
	defer func() { ok(state.DeleteBucketLifecycle(ctx, &s3.DeleteBucketLifecycleInput{Bucket: new("state")})) }()
	type filter = s3types.LifecycleRuleFilter
	month, whole := s3types.LifecycleExpiration{Days: new(int32(30))}, filter{Prefix: new("")}
	for name, c := range map[string]struct {
		status s3types.ExpirationStatus
		filter filter
		expiry s3types.LifecycleExpiration
		fails  bool
	}{
		"the whole bucket":    {"Enabled", whole, month, true},
		"a part of the store": {"Enabled", filter{Prefix: new("checked.k8s.local/private/")}, month, true},
		"on a date":           {"Enabled", whole, s3types.LifecycleExpiration{Date: new(time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC))}, true},
		"disabled":            {"Disabled", whole, month, false},
		"another folder":      {"Enabled", filter{Prefix: new("logs/")}, month, false},
		"tagged objects":      {"Enabled", filter{Tag: &s3types.Tag{Key: new("keep"), Value: new("no")}}, month, false},
		"delete markers":      {"Enabled", whole, s3types.LifecycleExpiration{ExpiredObjectDeleteMarker: new(true)}, false},
	} {
		t.Log(name)
		ok(state.PutBucketLifecycleConfiguration(ctx, &s3.PutBucketLifecycleConfigurationInput{Bucket: new("state"), LifecycleConfiguration: &s3types.BucketLifecycleConfiguration{
			Rules: []s3types.LifecycleRule{{ID: &name, Status: c.status, Filter: &c.filter, Expiration: &c.expiry}},
		}}))
		var want []string
		if c.fails {
			want = append(want, fmt.Sprintf("failed: the lifecycle rule %q of state would delete", name))
		}
		p.wantFindings("bucket", append(want, "warning: state keeps no versions")...)
	}
}

func TestPreflightFindsADiscoveryBucketWithoutACLs(t *testing.T) {
	a, ctx := open(t), t.Context()
	discovery := a.s3In("us-east-1")
	p := a.newPlan("checked.k8s.local", `cluster: {serviceAccountIssuerDiscovery: {discoveryStore: "s3://discovery/checked"}}`)
	own := func(by s3types.ObjectOwnership) {
		ok(discovery.PutBucketOwnershipControls(ctx, &s3.PutBucketOwnershipControlsInput{
			Bucket: new("discovery"), OwnershipControls: &s3types.OwnershipControls{Rules: []s3types.OwnershipControlsRule{{ObjectOwnership: by}}},
		}))
	}
	defer func() {
		ok(discovery.DeleteBucketOwnershipControls(ctx, &s3.DeleteBucketOwnershipControlsInput{Bucket: new("discovery")}))
	}()
	const unversioned = "warning: state keeps no versions"
	own(s3types.ObjectOwnershipBucketOwnerPreferred)
	p.wantFindings("bucket", unversioned)
	own(s3types.ObjectOwnershipBucketOwnerEnforced)
	p.wantFindings("bucket", unversioned, "failed: the discovery store's bucket discovery has no public policy and refuses ACLs")
	a.Inject(awstest.Faults{PublicBucket: "discovery"})
	p.wantFindings("bucket", unversioned)
}

const publicIPv6 = `cluster: {serviceClusterIPRange: "fd00:5e4f:ce::/108", subnets: [{name: a, zone: us-east-2a, type: Public, ipv6CIDR: "/64#0"}]}`

func TestPreflightCountsTheAddressOfAPublicSubnetWithIPv6(t *testing.T) {
	a := open(t)
	a.Inject(awstest.Faults{Quotas: map[string]float64{"ec2/L-0263D0A3": 0}})
	p := a.newPlan("checked.k8s.local")
	p.wantFindings("quotas")
	p.with(publicIPv6).wantFindings("quotas", "failed: elastic addresses: the cluster needs 1,")
}

func TestPreflightCountsWarmPools(t *testing.T) {
	a := open(t)
	a.Inject(awstest.Faults{Quotas: map[string]float64{"ec2/L-DB2E81BA": 12, "ebs/L-7A658B76": 1}})
	p := a.newPlan("checked.k8s.local", `groups: {nodes: {maxSize: 9, machineType: g5.xlarge, rootVolumeSize: 200}}`)
	p.wantFindings("quotas")
	p.with(`groups: {nodes: {warmPool: {maxSize: 3}}}`).wantFindings("quotas")
	p.with(`groups: {nodes: {warmPool: {maxSize: 3, minSize: 3}, rootVolumeSize: 20}}`).wantFindings("quotas", "warning: vCPUs of G and VT on-demand machines: the cluster needs 16 while")
	p.with(`groups: {nodes: {minSize: 0, warmPool: {}}}`).wantFindings("quotas",
		"the cluster needs 36 while its warm pools fill, and us-east-2 has 12 of 12 free; "+
			"aws service-quotas request-service-quota-increase --region us-east-2 --service-code ec2 --quota-code L-DB2E81BA --desired-value 36",
		"failed: GiB of gp3 volumes: the cluster needs 1884,")
}

func TestPreflightLooksUpTheZoneOfAnExistingSubnet(t *testing.T) {
	a, ctx := open(t), t.Context()
	east := ec2.NewFromConfig(a.Config(), func(o *ec2.Options) { o.Region = "us-east-1" })
	defaults := ok(east.DescribeSubnets(ctx, &ec2.DescribeSubnetsInput{Filters: []ec2types.Filter{{Name: new("availability-zone"), Values: []string{"us-east-1e"}}}}))
	a.newPlan("checked.k8s.local", `cluster: {subnets: [{name: a, zone: us-east-1a, type: Public}, {name: theirs, type: Public, id: `+val(defaults.Subnets[0].SubnetId)+`}]}
groups: {nodes: {subnets: [theirs]}}`).wantFindings("machine types", "failed: group nodes: us-east-1e does not offer t3.medium")
}

// holdOperatorWithout takes actions out of the operator's policy.
func (a *account) holdOperatorWithout(actions ...string) {
	document := operatorPolicy(a.t)
	for i, s := range document.Statement {
		document.Statement[i].Action = without(s.Action, actions)
	}
	a.HoldOperatorTo(document)
}

func TestPreflightAsksForWhatOnlySomeClustersNeed(t *testing.T) {
	a := open(t)
	defer a.HoldOperatorTo(operatorPolicy(t))
	a.holdOperatorWithout("ec2:AssociateSubnetCidrBlock", "ec2:AssociateVpcCidrBlock", "iam:AttachRolePolicy", "route53:AssociateVPCWithHostedZone", "ec2:CreateNatGateway")
	const managed = `["arn:aws:iam::aws:policy/ReadOnlyAccess"]`
	for layer, want := range map[string]string{
		`cluster: {topology: {dns: {type: Public}}}`:  "",
		`cluster: {topology: {dns: {type: Private}}}`: "route53:AssociateVPCWithHostedZone",
		publicIPv6: "ec2:AssociateSubnetCidrBlock, ec2:CreateNatGateway",
		`cluster: {additionalNetworkCIDRs: [10.1.0.0/16]}`:        "ec2:AssociateVpcCidrBlock",
		`cluster: {externalPolicies: {node: ` + managed + `}}`:    "iam:AttachRolePolicy",
		`cluster: {externalPolicies: {bastion: ` + managed + `}}`: "",
		`cluster: {serviceAccountIssuerDiscovery: {discoveryStore: "s3://discovery/checked", enableAWSOIDCProvider: true},
  iam: {serviceAccountExternalPermissions: [{name: a, namespace: b, aws: {policyARNs: ` + managed + `}}]}}`: "iam:AttachRolePolicy",
	} {
		t.Log(layer)
		if p := a.newPlan("checked.example.com", layer); want == "" {
			p.wantFindings("permissions")
		} else {
			p.wantFindings("permissions", "may not call "+want+";")
		}
	}
}

func TestPreflightWarnsOfServiceLinkedRoles(t *testing.T) {
	a, ctx := open(t), t.Context()
	defer a.HoldOperatorTo(operatorPolicy(t))
	p := a.newPlan("checked.k8s.local")
	spot := p.with(`groups: {nodes: {maxPrice: "0.1"}}`)
	spot.wantFindings("permissions")
	a.holdOperatorWithout("iam:CreateServiceLinkedRole")
	spot.wantFindings("permissions", "unless the account has AWSServiceRoleForAutoScaling, AWSServiceRoleForEC2Spot, AWSServiceRoleForElasticLoadBalancing;")

	there := new("AWSServiceRoleForAutoScaling")
	ok(a.iam.CreateRole(ctx, &iam.CreateRoleInput{RoleName: there, AssumeRolePolicyDocument: new("{}")}))
	defer func() { ok(a.iam.DeleteRole(ctx, &iam.DeleteRoleInput{RoleName: there})) }()
	p.wantFindings("permissions", "unless the account has AWSServiceRoleForElasticLoadBalancing;")
	if run := p.preflight(); cloud.RunChecks(ctx, cloud.Check{Run: run.checkPermissions}).Stop(true) {
		t.Error("it stops the update")
	}
}
