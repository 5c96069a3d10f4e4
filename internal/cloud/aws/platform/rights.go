package platform

import (
	"reflect"
	"slices"
	"strings"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/pkg/spec"
)

// cniRegistry is the account from which the VPC CNI's chart takes its images.
const cniRegistry = "602401143452"

// Account is an addon's service account, with the rights that it needs.
type Account struct {
	Namespace, Name string
	Statements      []policy.Statement
	everywhere      bool
}

// Accounts lists the service accounts that call AWS. With useServiceAccountExternalPermissions each needs a role.
func Accounts(cluster *spec.Cluster, partition string) []Account {
	var accounts []Account
	for _, a := range addons() {
		if _, wanted := a.settings(&cluster.Spec); wanted && a.account != "" {
			accounts = append(accounts, Account{namespace, a.account, join(a.rights(scope{cluster.Metadata.Name, partition})), a.everywhere})
		}
	}
	return accounts
}

// UnmanagedCallers reports whether an addon that Keelson leaves alone may call AWS.
func UnmanagedCallers(s *spec.ClusterSpec) bool {
	callers := []string{"calico", "cert-manager"} // as kOps sets them up
	for _, a := range addons() {
		if _, wanted := a.settings(s); wanted && a.account != "" {
			callers = append(callers, a.chart.Name)
		}
	}
	return slices.ContainsFunc(s.UnmanagedAddons, func(name string) bool { return slices.Contains(callers, name) })
}

// Statements returns what the machines of a role need, apart from the store: OwnStatements, and the calls of the addons
// that have no role of their own.
func Statements(cluster *spec.Cluster, partition, uid string, role nodeconfig.Role) []policy.Statement {
	all := OwnStatements(cluster, partition, uid, role)
	for _, account := range Accounts(cluster, partition) {
		if !cluster.Spec.IAM.UseServiceAccountExternalPermissions && role != nodeconfig.Bastion && (account.everywhere || role == nodeconfig.ControlPlane) {
			all = append(all, account.Statements...)
		}
	}
	return join(all)
}

// OwnStatements returns what protokube's calls and the kubelet's pulls need.
func OwnStatements(cluster *spec.Cluster, partition, uid string, role nodeconfig.Role) []policy.Statement {
	if role == nodeconfig.Bastion {
		return nil
	}
	s := &cluster.Spec
	var all []policy.Statement
	if role == nodeconfig.ControlPlane {
		all = append(all,
			policy.Allow("*", "ec2:DescribeInstances", "ec2:DescribeVolumes", "iam:GetInstanceProfile", "autoscaling:DescribeAutoScalingInstances"),
			policy.Allow("*", "autoscaling:CompleteLifecycleAction", "ec2:AttachVolume", "ec2:DetachVolume").If("StringEquals", "aws:ResourceTag/"+names.TagUID, uid))
		if cloud.HasIPv6(s) {
			all = append(all, policy.Allow("*", "ec2:AssignIpv6Addresses").If("StringEquals", "aws:ResourceTag/"+names.TagUID, uid))
		}
		for _, etcd := range s.EtcdClusters {
			if slices.ContainsFunc(etcd.Members, func(m spec.EtcdMember) bool { return m.KMSKeyID != "" }) {
				all = append(all, volumeKeys())
			}
		}
	}
	if s.IAM.AllowContainerRegistry || s.Networking.AmazonVPC != nil {
		repositories := "*"
		if !s.IAM.AllowContainerRegistry {
			repositories = "arn:" + partition + ":ecr:*:" + cniRegistry + ":repository/*"
		}
		all = append(all, policy.Allow("*", "ecr:GetAuthorizationToken"),
			policy.Allow(repositories, actions("ecr", "BatchCheckLayerAvailability BatchGetImage GetDownloadUrlForLayer")...))
	}
	if s.Networking.Kindnet != nil {
		// kindnet turns the check off for its machine, so that EC2 carries pods' packets. No other attribute may change.
		all = append(all, policy.Allow("arn:"+partition+":ec2:*:*:instance/*", "ec2:ModifyInstanceAttribute").
			If("StringEquals", "aws:ResourceTag/"+names.TagUID, uid).If("StringEquals", "ec2:Attribute/SourceDestCheck", "false"))
	}
	return join(append(all, mirrorRights(s, partition)...))
}

// Replacing lets protokube terminate the workers of this cluster's groups that have autoRepair. The conditions are on
// the tags of the Auto Scaling group, which no machine may change.
func Replacing(uid string) policy.Statement {
	const tag = "aws:ResourceTag/"
	return policy.Allow("*", "autoscaling:TerminateInstanceInAutoScalingGroup").If("StringEquals", tag+names.TagUID, uid).
		If("StringEquals", tag+names.TagRole, string(nodeconfig.Worker)).If("StringEquals", tag+names.TagAutoRepair, "true")
}

// join makes one statement of those that differ only in their actions, since a role's policies have a limit on size.
func join(statements []policy.Statement) []policy.Statement {
	var joined []policy.Statement
	for _, s := range statements {
		i := slices.IndexFunc(joined, func(j policy.Statement) bool {
			return slices.Equal(j.Resource, s.Resource) && reflect.DeepEqual(j.Condition, s.Condition)
		})
		if i < 0 {
			i, joined = len(joined), append(joined, s)
		}
		joined[i].Action = slices.Compact(slices.Sorted(slices.Values(slices.Concat(joined[i].Action, s.Action))))
	}
	return joined
}

// scope confines statements to one cluster.
type scope struct{ cluster, partition string }

func (s scope) arn(service, resource string) string {
	return "arn:" + s.partition + ":" + service + ":*:*:" + resource
}

// ifOwned confines a statement to what carries the cluster's tag.
func (s scope) ifOwned(statement policy.Statement) policy.Statement {
	return statement.If("StringEquals", "aws:ResourceTag/"+names.ClusterTag(s.cluster), "owned", "shared")
}

// ifTagging confines a statement to calls that put the cluster's tag on what they create.
func (s scope) ifTagging(statement policy.Statement) policy.Statement {
	return statement.If("StringEquals", "aws:RequestTag/"+names.ClusterTag(s.cluster), "owned")
}

// notKeelsons keeps a statement that allows tagging away from what keelson made, and from the tag that says so.
// keelson finds its resources, its VPC and its notes by tags, and then acts on them with the operator's rights.
func notKeelsons(statement policy.Statement) policy.Statement {
	return statement.If("Null", "aws:ResourceTag/"+names.TagKey, "true").If("Null", "aws:RequestTag/"+names.TagKey, "true")
}

// balancing is what both controllers need to make balancers and open security groups to them.
func (s scope) balancing() []policy.Statement {
	const elb = "elasticloadbalancing"
	return []policy.Statement{
		// CreateLoadBalancer itself uses some of these with the caller's rights.
		policy.Allow("*", append(actions("ec2", "DescribeAccountAttributes DescribeAddresses DescribeAvailabilityZones DescribeInstances "+
			"DescribeInternetGateways DescribeSecurityGroups DescribeSubnets DescribeVpcs GetSecurityGroupsForVpc"), elb+":Describe*")...),
		policy.Allow("*", "iam:CreateServiceLinkedRole").If("StringEquals", "iam:AWSServiceName", elb+".amazonaws.com"),
		s.ifTagging(policy.Allow("*", append(actions(elb, "CreateLoadBalancer CreateTargetGroup"), "ec2:CreateSecurityGroup")...)),
		policy.Allow(s.arn("ec2", "vpc/*"), "ec2:CreateSecurityGroup"),
		notKeelsons(policy.Allow("*", "ec2:CreateTags").If("StringEquals", "ec2:CreateAction", "CreateSecurityGroup")),
		notKeelsons(policy.Allow("*", elb+":AddTags").
			If("StringEquals", elb+":CreateAction", "CreateListener", "CreateLoadBalancer", "CreateRule", "CreateTargetGroup")),
		s.ifOwned(policy.Allow("*", append(actions("ec2", "AuthorizeSecurityGroupIngress DeleteSecurityGroup RevokeSecurityGroupIngress"),
			actions(elb, "CreateListener DeleteListener DeleteLoadBalancer DeleteTargetGroup DeregisterTargets ModifyListener "+
				"ModifyLoadBalancerAttributes ModifyTargetGroup ModifyTargetGroupAttributes RegisterTargets SetSecurityGroups SetSubnets")...)...)),
		// Tags on an instance would say which group and role it has.
		notKeelsons(s.ifOwned(policy.Allow(s.arn("ec2", "security-group/*"), "ec2:CreateTags", "ec2:DeleteTags"))),
		notKeelsons(s.ifOwned(policy.Allow("*", elb+":AddTags"))),
	}
}

// volumeKeys lets EC2 use the keys of encrypted volumes on the caller's behalf, and lets the caller do nothing else with them.
func volumeKeys() policy.Statement {
	return policy.Allow("*", actions("kms", "CreateGrant Decrypt DescribeKey GenerateDataKeyWithoutPlaintext ReEncryptFrom ReEncryptTo")...).
		If("StringLike", "kms:ViaService", "ec2.*")
}

func actions(service, names string) []string {
	all := strings.Fields(names)
	for i, name := range all {
		all[i] = service + ":" + name
	}
	return all
}
